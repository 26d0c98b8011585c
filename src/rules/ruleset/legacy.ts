// iptables-legacy's tables, which only its own program can read.
import type { Family } from "../../ip/address.ts";
import { parsePrefix } from "../../ip/prefix.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { environment, runProgram } from "../../sys/outside-text.ts";
import { findProgram } from "../../sys/process.ts";
import { iptablesName } from "../iptables.ts";
import { type Chain, FirewallRule, type FirewallTable, nftFamilyName } from "./chain.ts";

const TIMEOUT_MS = 30000;
const SYSTEM_DIRECTORIES: readonly string[] = ["/usr/sbin", "/sbin"];

/** Splits at spaces outside double quotes. The quotes stay, so that a comment is never taken for an option. */
function wordsOf(line: string): string[] {
  const words: string[] = [];
  let start = 0;
  let isQuoted = false;
  for (let i = 0; i < line.length; i++) {
    const character = line.charAt(i);
    if (character === "\\") i++;
    else if (character === '"') isQuoted = !isQuoted;
    else if (character === " " && !isQuoted) {
      words.push(line.slice(start, i));
      start = i + 1;
    }
  }
  return [...words, line.slice(start)].filter((word) => word !== "");
}

export function setIptablesTarget(rule: FirewallRule, target: string): void {
  if (target === "ACCEPT") rule.verdict = "accept";
  else if (target === "DROP" || target === "REJECT") rule.verdict = "drop";
  else if (target === "RETURN") rule.verdict = "return";
  else {
    // LOG, MARK and their kin are like a jump to a chain with no rules.
    rule.verdict = "jump";
    rule.target = target;
  }
}

function addMatch(rule: FirewallRule, option: string, value: string, isNegated: boolean): void {
  const prefix = option === "-s" || option === "-d" ? parsePrefix(value) : undefined;
  if (prefix !== undefined) {
    rule.addresses.push({ isSource: option === "-s", prefix, isNegated });
  } else if (option === "-i" || option === "-o") {
    const isWildcard = value.endsWith("+");
    rule.interfaces.push({
      isIncoming: option === "-i",
      name: isWildcard ? value.slice(0, -1) : value,
      isWildcard,
      isNegated,
    });
  } else if (option === "--ctstate" || option === "--state") {
    if (value.split(",").includes("NEW") === isNegated) rule.isNarrow = true;
  } else if (option === "--match-set") {
    rule.usesSet = true;
  } else if (option !== "-m" && option !== "--comment") {
    rule.isNarrow = true;
  }
}

/** `words` follow "-A <chain>". */
function parseRule(words: readonly string[]): FirewallRule {
  const rule = new FirewallRule();
  for (let i = 0; i < words.length; i++) {
    const option = words[i] ?? "";
    const value = words[i + 1] ?? "";
    if (option === "-j" || option === "-g") {
      setIptablesTarget(rule, value);
      if (option === "-g") rule.verdict = "goto";
      break;
    }
    if (option.startsWith("-")) addMatch(rule, option, value, i > 0 && words[i - 1] === "!");
    if (option === "--comment") i++;
  }
  return rule;
}

function parseChains(saved: string): Chain[] {
  const chains = new Map<string, Chain>();
  for (const line of saved.split("\n")) {
    const words = wordsOf(line);
    const first = words[0] ?? "";
    const second = words[1] ?? "";
    const name = first.slice(1);
    if (first.startsWith(":")) {
      chains.set(name, { name, isForwardHook: name === "FORWARD", dropsByDefault: second === "DROP", rules: [] });
    } else if (first === "-A") {
      chains.get(second)?.rules.push(parseRule(words.slice(2)));
    }
  }
  return [...chains.values()];
}

/** Asking for a table that is not in use would create it. Unlike `iptables -S`, the save program makes no lock file. */
export function readLegacyTable(family: Family, name: string): FirewallTable[] {
  const inUse = readTextIfPresent(`/proc/self/net/${nftFamilyName(family)}_tables_names`, 4096) ?? "";
  if (!inUse.split("\n").includes(name)) return [];
  const directories = [...environment("PATH").split(":"), ...SYSTEM_DIRECTORIES];
  const tool = iptablesName(family);
  // Before iptables 1.8 there was no other variant, and so no such suffix.
  const program = findProgram(`${tool}-legacy-save`, directories) ?? findProgram(`${tool}-save`, directories);
  if (program === undefined) throw new Error(`the legacy ${name} table is in use, but ${tool}-legacy-save is missing`);
  const outcome = runProgram(program, ["-t", name], TIMEOUT_MS);
  if (outcome.status !== 0) throw new Error(`${program} failed: ${outcome.failure || outcome.stderr.trim()}`);
  return [{ backend: "iptables-legacy", family: nftFamilyName(family), name, chains: parseChains(outcome.stdout) }];
}
