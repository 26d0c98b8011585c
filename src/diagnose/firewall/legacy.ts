// iptables-legacy's tables, which only its own program can read.
import type { Family } from "../../ip/address.ts";
import { parsePrefix } from "../../ip/prefix.ts";
import { NF_IP_PRI_FILTER, NF_IP_PRI_MANGLE, NF_IP_PRI_RAW, NF_IP_PRI_SECURITY } from "../../netlink/nftables/abi.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import { findIptablesProgram, iptablesName } from "../../rules/writer/programs.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { decodeText, runProgram } from "../../sys/outside-text.ts";
import { addIptablesWords } from "./iptables-rule.ts";
import { HOOK_NAMES, type HookName } from "./packet.ts";
import { nftFamilyName } from "./rule-ref.ts";
import { FirewallRule, type RuleContext } from "./rule.ts";
import { type BaseChain, type ChainSource, natPriority, type SoleAddress, type TableSource } from "./table.ts";

const TIMEOUT_MS = 30000;
const NEWLINE = 0x0a;

/** Runs iptables-legacy-save, which unlike `iptables -S` makes no lock file. */
function save(family: Family, table: string): Buffer {
  const program = findIptablesProgram(family, "legacy", "save");
  if (program === undefined)
    throw new Error(`the legacy ${table} table is in use, but ${iptablesName(family)}-legacy-save is missing`);
  const outcome = runProgram(program, ["-t", table], TIMEOUT_MS);
  if (outcome.status !== 0) throw new Error(`${program} failed: ${outcome.failure || outcome.stderr.trim()}`);
  return Buffer.from(outcome.stdout);
}

/** Returns what follows `start` in the first run of lines that begin with it. Other lines are not decoded. */
function linesAfter(saved: Buffer, start: string): string[] {
  const marker = Buffer.from(`\n${start}`);
  const lines: string[] = [];
  let offset = saved.indexOf(marker);
  while (offset >= 0 && saved.subarray(offset, offset + marker.length).equals(marker)) {
    const end = saved.indexOf(NEWLINE, offset + 1);
    if (end >= 0) lines.push(decodeText(saved.subarray(offset + marker.length, end)));
    offset = end;
  }
  return lines;
}

function priorityOf(table: string, hook: HookName): number {
  if (table === "nat") return natPriority(hook);
  if (table === "raw") return NF_IP_PRI_RAW;
  if (table === "mangle") return NF_IP_PRI_MANGLE;
  return table === "security" ? NF_IP_PRI_SECURITY : NF_IP_PRI_FILTER;
}

/** Finds a whole address among -s and -d, which the save program prints first. */
function soleAddressIn(line: string): SoleAddress | undefined {
  const words = line.split(" ", 4);
  for (let i = 0; words[i] === "-s" || words[i] === "-d"; i += 2) {
    const prefix = parsePrefix(words[i + 1] ?? "");
    if (prefix !== undefined && prefix.hostBits() === 0)
      return { isSource: words[i] === "-s", bytes: prefix.address.bytes };
  }
  return undefined;
}

function chainIn(saved: Buffer, name: string, context: RuleContext): ChainSource | undefined {
  if (linesAfter(saved, `:${name} `).length === 0) return undefined;
  const lines = linesAfter(saved, `-A ${name} `);
  return {
    length: lines.length,
    compile: (position) => {
      const rule = new FirewallRule(context);
      rule.text = lines[position] ?? "";
      addIptablesWords(rule, rule.text);
      return rule;
    },
    soleAddress: (position) => soleAddressIn(lines[position] ?? ""),
    comment: (position) => (lines[position] ?? "").split('--comment "')[1]?.split('"')[0] ?? "",
  };
}

function readTable(name: string, context: RuleContext): TableSource {
  const saved = save(context.family, name);
  const baseChains: BaseChain[] = [];
  for (const hook of HOOK_NAMES) {
    const chain = hook.toUpperCase();
    const policy = linesAfter(saved, `:${chain} `).at(0);
    // A chain of the user's has "-" for its policy, whatever its name.
    if (policy === undefined || policy.startsWith("-")) continue;
    const priority = priorityOf(name, hook);
    baseChains.push({ name: chain, hook, priority, isNat: name === "nat", dropsByDefault: policy.startsWith("DROP") });
  }
  const family = nftFamilyName(context.family);
  const readChain = (chain: string): ChainSource | undefined => chainIn(saved, chain, context);
  const elementsOf = (_set: string): readonly StoredElement[] => [];
  return { backend: "iptables-legacy", family, name, baseChains, readChain, elementsOf };
}

/** Reads only the tables in use, since asking for another would create it. */
export function readLegacyTables(context: RuleContext): TableSource[] {
  const inUse = readTextIfPresent(`/proc/self/net/${nftFamilyName(context.family)}_tables_names`, 4096) ?? "";
  return inUse
    .split("\n")
    .filter((name) => name !== "")
    .map((name) => readTable(name, context));
}
