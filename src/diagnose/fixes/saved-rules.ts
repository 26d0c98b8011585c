// Puts a raw rule into the file that the firewall is loaded from. Saving the whole ruleset would also freeze the rules of
// kube-proxy and of today's pods. A file is edited only if it holds the rule that drops, since one that fails to load would
// cost the host its firewall.
import { shellWord } from "../../node/wording.ts";
import { SystemError } from "../../sys/errno.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";

const MAX_FILE_BYTES = 16 * 1024 * 1024;

/** Debian's, Red Hat's, Arch's and Alpine's. */
const IPTABLES_FILES =
  "/etc/iptables/rules.v4 /etc/sysconfig/iptables /etc/iptables/iptables.rules /etc/iptables/rules-save";
const IP6TABLES_FILES =
  "/etc/iptables/rules.v6 /etc/sysconfig/ip6tables /etc/iptables/ip6tables.rules /etc/iptables/rules6-save";
const NFTABLES_FILES = "/etc/nftables.conf /etc/sysconfig/nftables.conf /etc/nftables/main.nft /etc/nftables.nft";

/** Returns the lines without their indentation and comments. A file that we may not read has none. */
function linesOf(path: string): string[] {
  try {
    const lines = (readTextIfPresent(path, MAX_FILE_BYTES) ?? "").split("\n");
    return lines.map((line) => (line.split("#")[0] ?? "").trim());
  } catch (error) {
    if (error instanceof SystemError) return [];
    throw error;
  }
}

function withoutCounters(text: string): string {
  const words = text.split(";").join("").split(" ");
  const isCount = (position: number): boolean =>
    ["packets", "bytes"].some((word) => words[position] === word || (position > 0 && words[position - 1] === word));
  return words.filter((word, position) => word !== "" && !word.startsWith("[") && !isCount(position)).join(" ");
}

/** Whether a file's line is this rule. Either may spell out how it rejects. */
function isSameRule(line: string, text: string): boolean {
  const bare = (rule: string): string =>
    withoutCounters(rule).split(" --reject-with ")[0]?.split("reject with ")[0] ?? "";
  const spelt = (rule: string): string => (rule.includes("reject with ") ? `${bare(rule)}reject` : bare(rule));
  return line !== "" && spelt(line) === spelt(text);
}

function iptablesEdit(path: string, rule: RuleRef, added: string): string {
  const lines = linesOf(path);
  const start = lines.indexOf(`*${rule.table}`);
  const rest: string[] = start < 0 ? [] : lines.slice(start);
  const table = rest.slice(0, Math.max(rest.indexOf("COMMIT"), 0));
  const inChain = table.filter((line) => withoutCounters(line).startsWith(`-A ${rule.chain} `));
  const position = inChain.findIndex((line) => isSameRule(line, rule.text)) + 1;
  const hasPolicy = table.some((line) => line.startsWith(`:${rule.chain} DROP`) || line === rule.text);
  if (rule.isPolicy ? !hasPolicy : position === 0) return "";
  const line = rule.isPolicy ? `-A ${rule.chain} ${added}` : `-I ${rule.chain} ${position} ${added}`;
  return `sed -i ${shellWord(`/^\\*${rule.table}/,/^COMMIT/ s|^COMMIT|${line}\\n&|`)} ${path}`;
}

function nftablesEdit(path: string, rule: RuleRef, added: string): string {
  const lines = linesOf(path);
  const isHead = (line: string, words: string): boolean => line.startsWith(`${words} {`);
  const table = lines.findIndex((line) => isHead(line, `table ${rule.family} ${rule.table}`));
  const chain = lines.findIndex((line, position) => position > table && isHead(line, `chain ${rule.chain}`));
  const between = lines.slice(table + 1, Math.max(chain, 0));
  if (table < 0 || chain < 0 || between.some((line) => line.startsWith("table "))) return "";
  if (rule.isPolicy)
    return `printf '\\n%s\\n' ${shellWord(`add rule ${rule.family} ${rule.table} ${rule.chain} ${added}`)} >>${path}`;
  const found = lines.findIndex((line, position) => position > chain && (isSameRule(line, rule.text) || line === "}"));
  // The new rule shares the line of the one that drops, so that the line numbers of further edits stay right.
  return found < 0 || lines[found] === "}" ? "" : `sed -i ${shellWord(`${found + 1}s|^|${added}; |`)} ${path}`;
}

/** Returns the command that puts `added` before the rule in the saved ruleset, or "" if no known file has that rule. */
export function savingCommand(rule: RuleRef, added: string): string {
  // These would mean something to sed. An interface's name may hold them.
  if (["|", "&", "\\"].some((character) => added.includes(character))) return "";
  const isNative = rule.backend === "nftables";
  for (const path of (isNative ? NFTABLES_FILES : rule.family === "ip6" ? IP6TABLES_FILES : IPTABLES_FILES).split(
    " ",
  )) {
    const command = isNative ? nftablesEdit(path, rule, added) : iptablesEdit(path, rule, added);
    if (command !== "") return command;
  }
  return "";
}
