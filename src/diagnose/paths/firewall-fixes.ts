// Quotes a firewall rule, and spells the commands that get a packet past it.
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { shellWord } from "../../node/wording.ts";
import { iptablesWords } from "../../rules/writer/parse.ts";
import { iptablesName } from "../../rules/writer/programs.ts";
import type { Protocol } from "../firewall/packet.ts";
import { nftFamilyName, OMISSION, type RuleRef } from "../firewall/rule-ref.ts";

/** The words that match some packets, in each program's syntax. */
interface MatchWords {
  readonly iptables: readonly string[];
  readonly nft: readonly string[];
}

/** Names the rule's program. iptables-nft is spelt out too, since plain `iptables` may be either. */
function iptablesProgramOf(rule: RuleRef): string {
  return `${iptablesName(rule.family === "ip6" ? 6 : 4)}${rule.backend === "iptables-legacy" ? "-legacy" : "-nft"}`;
}

export function quoteRule(rule: RuleRef): string {
  const owner = rule.backend === "nftables" ? `nftables table ${rule.family}` : `${iptablesProgramOf(rule)} table`;
  return `chain ${rule.chain} of ${owner} ${rule.table} has "${rule.text}"`;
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

export function prefixMatch(side: "saddr" | "daddr", prefix: Prefix): MatchWords {
  const { text, address } = prefix.network();
  return { iptables: [side === "saddr" ? "-s" : "-d", text], nft: [nftFamilyName(address.family), side, text] };
}

export function protocolMatch(family: Family, protocol: Protocol, port?: number): MatchWords {
  const word = protocolWord(protocol, family);
  if (port === undefined) return { iptables: ["-p", word], nft: ["meta", "l4proto", word] };
  return { iptables: ["-p", word, "--dport", `${port}`], nft: [protocol, "dport", `${port}`] };
}

/** Returns a command that accepts at the head of the rule's base chain. Other base chains may still drop. */
export function acceptCommand(rule: RuleRef, match: MatchWords): string {
  const { backend, family, table, baseChain } = rule;
  if (backend !== "nftables") return iptablesCommand(rule, ["-I", baseChain, ...match.iptables, "-j", "ACCEPT"]);
  return commandOf(["nft", "insert", "rule", family, table, baseChain, ...match.nft, "accept"]);
}

/** Undoes the quoting of iptables-save. */
function unquoted(word: string): string {
  if (!word.startsWith('"')) return word;
  const pieces = word.slice(1, -1).split("\\\\");
  return pieces.map((piece) => piece.split("\\").join("")).join("\\");
}

/** Returns the command that deletes a rule, or undefined for a chain's policy. */
export function deleteCommand(rule: RuleRef): string | undefined {
  const { family, table, chain, handle, text } = rule;
  if (rule.isPolicy) return undefined;
  // The rule is named by its words or its handle, since any other program may shift its position.
  if (handle !== undefined && (rule.backend === "nftables" || text.includes(OMISSION))) {
    return commandOf(["nft", "delete", "rule", family, table, chain, "handle", `${handle}`]);
  }
  const words = iptablesWords(text).slice(1);
  return iptablesCommand(rule, ["-D", ...words.map((word) => unquoted(word))]);
}
