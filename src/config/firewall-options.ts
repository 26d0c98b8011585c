// What a config says about the host's firewall.

/** "iptables" leaves the choice between its legacy and nft variants to us. */
export type BackendRequest = "automatic" | "iptables" | "nftables";

/** iptables allows this many characters in a chain's name. */
export const MAX_CHAIN_LENGTH = 28;

/** "local" masquerades only the clients of a port that could not be answered otherwise. */
export type Masquerade = "none" | "local" | "all";

/** These options of portmap shape its rules. */
export interface PortOptions {
  readonly masquerade: Masquerade;
  /** This bit of the packet mark asks for masquerade. */
  readonly markBit: number;
  /** This chain of another program sets the mark instead, unless the name is "". */
  readonly markChain: string;
  readonly backend: BackendRequest;
  /** A packet must match these conditions, which are in the syntax of iptables or nft. */
  readonly conditionsV4: readonly string[];
  readonly conditionsV6: readonly string[];
}
