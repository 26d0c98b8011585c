// How a verdict names the rule behind it.
import type { Family } from "../../ip/address.ts";
import type { HookName } from "./packet.ts";

export type Backend = "iptables-legacy" | "iptables-nft" | "nftables";

export type TableFamily = "ip" | "ip6" | "inet" | "bridge";

/** Stands in a rule's text for a part that we cannot spell. */
export const OMISSION = "...";

export interface RuleRef {
  readonly backend: Backend;
  readonly family: TableFamily;
  readonly table: string;
  readonly chain: string;
  /** The chain on the hook, from which the packet got to `chain`. */
  readonly baseChain: string;
  readonly hook: HookName;
  /** nftables' number for the rule. */
  readonly handle: number | undefined;
  /** From 1, or 0 for a policy. */
  readonly position: number;
  readonly isPolicy: boolean;
  /** In the syntax of the program that made the table. */
  readonly text: string;
}

export function nftFamilyName(family: Family): TableFamily {
  return family === 4 ? "ip" : "ip6";
}
