// How a verdict names the rule behind it.
import type { Family } from "../../ip/address.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import type { HookName } from "./packet.ts";

export type TableFamily = "ip" | "ip6" | "inet" | "bridge";

/** This marks a part of a rule's text that we cannot spell. */
export const OMISSION = "...";

export interface RuleRef {
  readonly backend: FirewallBackend;
  readonly family: TableFamily;
  readonly table: string;
  readonly chain: string;
  /** The packet reached `chain` from this base chain. */
  readonly baseChain: string;
  readonly hook: HookName;
  /** Only rules in nftables have a handle. */
  readonly handle: number | undefined;
  /** Rules count from 1, and a policy has 0. */
  readonly position: number;
  readonly isPolicy: boolean;
  /** The text is in the syntax of the program that made the table. */
  readonly text: string;
}

export function nftFamilyName(family: Family): TableFamily {
  return family === 4 ? "ip" : "ip6";
}
