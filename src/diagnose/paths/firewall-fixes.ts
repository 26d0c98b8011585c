// Naming a firewall rule to the operator, and the commands that get a packet past it.
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { HookName, Protocol } from "../firewall/packet.ts";
import { nftFamilyName, OMISSION, type RuleRef } from "../firewall/rule-ref.ts";
import { iptablesWords } from "../../rules/writer/parse.ts";
import { iptablesName } from "../../rules/writer/programs.ts";
import { shellWord } from "../../node/wording.ts";

/** The packets to let through. What is undefined does not matter. */
export interface Allowance {
  readonly source: Prefix | undefined;
  readonly destination: Prefix | undefined;
  readonly incoming: string | undefined;
  readonly outgoing: string | undefined;
  readonly protocol: Protocol | undefined;
  /** The destination port. It needs a protocol. */
  readonly port: number | undefined;
}

/** iptables-nft is spelt out too, since plain `iptables` may be either. */
export function iptablesProgramOf(rule: RuleRef): string {
  return `${iptablesName(rule.family === "ip6" ? 6 : 4)}${rule.backend === "iptables-legacy" ? "-legacy" : "-nft"}`;
}

export function placeOf(rule: RuleRef): string {
  const owner = rule.backend === "nftables" ? `nftables table ${rule.family}` : `${iptablesProgramOf(rule)} table`;
  return `chain ${rule.chain} of ${owner} ${rule.table}`;
}

function commandOf(words: readonly string[]): string {
  return words.map((word) => shellWord(word)).join(" ");
}

function iptablesCommand(rule: RuleRef, words: readonly string[]): string {
  return commandOf([iptablesProgramOf(rule), ...(rule.table === "filter" ? [] : ["-t", rule.table]), ...words]);
}

function protocolWord(protocol: Protocol, family: Family): string {
  // The name "ipip" stands for another number in /etc/protocols, and "ipv6-icmp" needs that file.
  if (protocol === "ipip") return "4";
  return protocol === "icmp" && family === 6 ? "icmpv6" : protocol;
}

function iptablesMatches(hook: HookName, family: Family, allowance: Allowance): string[] {
  const { source, destination, incoming, outgoing, protocol, port } = allowance;
  const words: string[] = [];
  if (source !== undefined) words.push("-s", source.network().text);
  if (destination !== undefined) words.push("-d", destination.network().text);
  if (incoming !== undefined && hook !== "output" && hook !== "postrouting") words.push("-i", incoming);
  if (outgoing !== undefined && hook !== "input" && hook !== "prerouting") words.push("-o", outgoing);
  if (protocol !== undefined) words.push("-p", protocolWord(protocol, family));
  if (port !== undefined) words.push("--dport", `${port}`);
  return words;
}

function nftMatches(rule: RuleRef, family: Family, allowance: Allowance): string[] {
  const { source, destination, incoming, outgoing, protocol, port } = allowance;
  const isBridge = rule.family === "bridge";
  const words: string[] = [];
  if (source !== undefined) words.push(nftFamilyName(family), "saddr", source.network().text);
  if (destination !== undefined) words.push(nftFamilyName(family), "daddr", destination.network().text);
  if (incoming !== undefined && rule.hook !== "output") words.push(isBridge ? "ibrname" : "iifname", `"${incoming}"`);
  if (outgoing !== undefined && rule.hook !== "input" && rule.hook !== "prerouting") {
    words.push(isBridge ? "obrname" : "oifname", `"${outgoing}"`);
  }
  if (protocol === undefined) return words;
  return [
    ...words,
    ...(port === undefined ? ["meta", "l4proto", protocolWord(protocol, family)] : [protocol, "dport", `${port}`]),
  ];
}

/** Accepts at the head of the base chain, so that no rule of that chain comes first. Other base chains still get their say. */
export function acceptCommand(rule: RuleRef, family: Family, allowance: Allowance): string {
  const chain = rule.baseChain;
  if (rule.backend !== "nftables") {
    return iptablesCommand(rule, ["-I", chain, ...iptablesMatches(rule.hook, family, allowance), "-j", "ACCEPT"]);
  }
  return commandOf([
    "nft",
    "insert",
    "rule",
    rule.family,
    rule.table,
    chain,
    ...nftMatches(rule, family, allowance),
    "accept",
  ]);
}

/** Undoes the quoting of iptables-save. */
function unquoted(word: string): string {
  if (!word.startsWith('"')) return word;
  return word
    .slice(1, -1)
    .split("\\\\")
    .map((piece) => piece.split("\\").join(""))
    .join("\\");
}

/** Undefined for a policy. */
export function deleteCommand(rule: RuleRef): string | undefined {
  const { family, table, chain, handle, text } = rule;
  if (rule.isPolicy) return undefined;
  // By its words or its handle, never by its position, which any other program may shift.
  if (handle !== undefined && (rule.backend === "nftables" || text.includes(OMISSION))) {
    return commandOf(["nft", "delete", "rule", family, table, chain, "handle", `${handle}`]);
  }
  return iptablesCommand(rule, [
    "-D",
    ...iptablesWords(text)
      .slice(1)
      .map((word) => unquoted(word)),
  ]);
}
