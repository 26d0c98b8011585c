// Quotes a firewall rule, and spells the raw commands that get a packet past it.
import { shellWord } from "../../node/wording.ts";
import { iptablesWords } from "../../rules/writer/parse.ts";
import { iptablesName } from "../../rules/writer/programs.ts";
import { nftFamilyName, OMISSION, type RuleRef } from "../firewall/rule-ref.ts";
import { ifSet, type Opening } from "./opening.ts";

/** Names the rule's program. iptables-nft is spelt out too, since plain `iptables` may be either. */
function iptablesProgramOf(rule: RuleRef): string {
  return `${iptablesName(rule.family === "ip6" ? 6 : 4)}${rule.backend === "iptables-legacy" ? "-legacy" : "-nft"}`;
}

export function quoteRule(rule: RuleRef): string {
  const owner = rule.backend === "nftables" ? `nftables table ${rule.family}` : `${iptablesProgramOf(rule)} table`;
  return `chain ${rule.chain} of ${owner} ${rule.table} has "${rule.text}"`;
}

export function commandOf(words: readonly string[]): string {
  return words.map((word) => shellWord(word)).join(" ");
}

function iptablesCommand(rule: RuleRef, words: readonly string[]): string {
  return commandOf([iptablesProgramOf(rule), ...(rule.table === "filter" ? [] : ["-t", rule.table]), ...words]);
}

function iptablesMatch(opening: Opening): string[] {
  const { connection } = opening;
  return [
    ...ifSet("-i", opening.incoming),
    ...ifSet("-o", opening.outgoing),
    ...ifSet("-s", opening.source),
    ...ifSet("-d", opening.destination),
    ...ifSet("-p", opening.protocolWord()),
    ...ifSet("--dport", `${opening.port}`),
    ...ifSet(
      connection === "direct" ? "-m conntrack ! --ctstate" : "-m conntrack --ctstate",
      connection === "" ? "" : connection === "established" ? "ESTABLISHED,RELATED" : "DNAT",
    ),
  ];
}

function nftMatch(opening: Opening): string[] {
  const { connection, port } = opening;
  const ip = nftFamilyName(opening.family);
  return [
    ...ifSet("iifname", opening.incoming),
    ...ifSet("oifname", opening.outgoing),
    ...ifSet(`${ip} saddr`, opening.source),
    ...ifSet(`${ip} daddr`, opening.destination),
    ...(port === 0 ? ifSet("meta l4proto", opening.protocolWord()) : ifSet(`${opening.protocol} dport`, `${port}`)),
    ...ifSet("ct state", connection === "established" ? "established,related" : ""),
    ...ifSet("ct status", connection === "redirected" ? "dnat" : ""),
    ...ifSet("ct status and dnat eq", connection === "direct" ? "0x0" : ""),
  ];
}

/** Returns the words that match the opening's packets, in the syntax of the rule's program. */
export function matchWords(rule: RuleRef, opening: Opening): string[] {
  return rule.backend === "nftables" ? nftMatch(opening) : iptablesMatch(opening);
}

/**
 * Returns a command that puts a new rule right before this one, or at the end of the chain if this is its policy. So every
 * earlier rule, such as a network policy's, still has its say.
 */
export function insertCommand(rule: RuleRef, words: readonly string[]): string {
  const { backend, family, table, chain, handle, isPolicy } = rule;
  if (backend !== "nftables")
    return iptablesCommand(rule, [...(isPolicy ? ["-A", chain] : ["-I", chain, `${rule.position}`]), ...words]);
  const place: string[] = handle === undefined ? [] : ["position", `${handle}`];
  return commandOf(["nft", isPolicy ? "add" : "insert", "rule", family, table, chain, ...place, ...words]);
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
