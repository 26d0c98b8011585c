// The host's firewall, in as much detail as it takes to tell what becomes of a pod's packet.
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";

export type Backend = "iptables-legacy" | "iptables-nft" | "nftables";
export type Verdict = "continue" | "accept" | "drop" | "return" | "jump" | "goto";

export interface AddressMatch {
  readonly isSource: boolean;
  readonly prefix: Prefix;
  readonly isNegated: boolean;
}

export interface InterfaceMatch {
  readonly isIncoming: boolean;
  readonly name: string;
  /** Whether any name that starts with `name` matches. */
  readonly isWildcard: boolean;
  readonly isNegated: boolean;
}

export class FirewallRule {
  readonly addresses: AddressMatch[] = [];
  readonly interfaces: InterfaceMatch[] = [];
  /** It is for some traffic only: a protocol, a port, a mark, or connections that exist already. */
  isNarrow = false;
  /** It looks an address or an interface up in a set, which may or may not hold the pods. */
  usesSet = false;
  verdict: Verdict = "continue";
  /** The chain of a jump or a goto. */
  target = "";

  /** In iptables' syntax, as far as we know it. */
  text(chain: string): string {
    const words = ["-A", chain];
    for (const { isSource, prefix, isNegated } of this.addresses) {
      words.push(`${isNegated ? "! " : ""}${isSource ? "-s" : "-d"} ${prefix.text}`);
    }
    for (const { isIncoming, name, isWildcard, isNegated } of this.interfaces) {
      words.push(`${isNegated ? "! " : ""}${isIncoming ? "-i" : "-o"} ${name}${isWildcard ? "+" : ""}`);
    }
    if (this.isNarrow || this.usesSet) words.push("...");
    return `${words.join(" ")} -j ${this.target || this.verdict.toUpperCase()}`;
  }
}

export interface Chain {
  readonly name: string;
  /** Of a base chain. */
  readonly isForwardHook: boolean;
  readonly dropsByDefault: boolean;
  readonly rules: FirewallRule[];
}

export interface FirewallTable {
  readonly backend: Backend;
  /** As nft spells it: ip, ip6 or inet. */
  readonly family: string;
  readonly name: string;
  readonly chains: Chain[];
}

export function nftFamilyName(family: Family): string {
  return family === 4 ? "ip" : "ip6";
}

export function chainNamed(table: FirewallTable, name: string): Chain | undefined {
  return table.chains.find((chain) => chain.name === name);
}

/** The first packet of a connection, of no protocol in particular. */
export interface Packet {
  readonly source: Address;
  readonly destination: Address;
  readonly incoming: string;
  readonly outgoing: string;
}

export function matchesInterface(match: InterfaceMatch, name: string): boolean {
  return (match.isWildcard ? name.startsWith(match.name) : name === match.name) !== match.isNegated;
}

/** A set gets the benefit of the doubt, so that a firewall that we cannot follow raises no alarm. */
function applies(rule: FirewallRule, packet: Packet): boolean {
  if (rule.isNarrow || (rule.usesSet && (rule.verdict === "drop" || rule.verdict === "return"))) return false;
  const addressed = rule.addresses.every(
    (match) => match.prefix.contains(match.isSource ? packet.source : packet.destination) !== match.isNegated,
  );
  return (
    addressed &&
    rule.interfaces.every((match) => matchesInterface(match, match.isIncoming ? packet.incoming : packet.outgoing))
  );
}

/** nftables' own limit. */
export const MAX_JUMPS = 16;

function traverse(table: FirewallTable, chain: Chain, packet: Packet, depth: number): Verdict {
  for (const rule of chain.rules) {
    if (rule.verdict === "continue" || !applies(rule, packet)) continue;
    if (rule.verdict !== "jump" && rule.verdict !== "goto") return rule.verdict;
    const target = depth < MAX_JUMPS ? chainNamed(table, rule.target) : undefined;
    const verdict = target === undefined ? "return" : traverse(table, target, packet, depth + 1);
    if (verdict !== "return" || rule.verdict === "goto") return verdict;
  }
  return "return";
}

export function letsThrough(table: FirewallTable, chain: Chain, packet: Packet): boolean {
  const verdict = traverse(table, chain, packet, 0);
  return verdict === "accept" || (verdict === "return" && !chain.dropsByDefault);
}
