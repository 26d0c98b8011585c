// What a config says about the host's firewall.

/** What a config says about the backend. "iptables" leaves the choice of variant to us. */
export type BackendRequest = "automatic" | "iptables" | "nftables";

/** The longest name of an iptables chain. */
export const CHAIN_LENGTH = 28;

/** Which clients of a port are masqueraded: none, those that could not be answered otherwise, or all. */
export type Masquerade = "none" | "local" | "all";

/** The options of portmap's config that shape the rules. */
export interface PortOptions {
  readonly masquerade: Masquerade;
  /** The bit of the packet mark that asks for masquerade. */
  readonly markBit: number;
  /** Another program's chain that sets the mark instead, or "". */
  readonly markChain: string;
  readonly backend: BackendRequest;
  /** Words that a packet must match, in the language of the backend's program. */
  readonly conditionsV4: readonly string[];
  readonly conditionsV6: readonly string[];
}
