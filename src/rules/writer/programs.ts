// Finding and running the programs of iptables and nft.
import { basename } from "node:path";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import type { Family } from "../../ip/address.ts";
import { EACCES, errnoOf } from "../../sys/errno.ts";
import { readText, readTextIfPresent, realPath, statusIfPresent } from "../../sys/files.ts";
import { environment, type ProgramResult, runProgram } from "../../sys/outside-text.ts";
import { findProgram, runWithInput } from "../../sys/process.ts";
import { timeoutResult } from "../../sys/spawn-api.ts";
import type { FirewallBackend } from "./rule-table.ts";

const TIMEOUT_MS = 30000;
const MAX_SCRIPT_BYTES = 16 * 1024;
const LOCK_WAIT_SECONDS = "20";
/** Directories to search after PATH, since a runtime may give DEL another PATH than it gave ADD. */
const USUAL_DIRECTORIES: readonly string[] = ["/usr/sbin", "/sbin"];

/** The time until which runs fail at once, because a program has hung. Each would add a whole timeout to the call. */
let hungUntil = 0;

export function iptablesName(family: Family): string {
  return family === 4 ? "iptables" : "ip6tables";
}

export function findOnPath(name: string): string | undefined {
  return findProgram(name, environment("PATH").split(":"));
}

export function findFirewallProgram(name: string): string | undefined {
  return findOnPath(name) ?? findProgram(name, USUAL_DIRECTORIES);
}

/** Returns the variant of iptables that a text names, if it names just one. */
function variantNamedIn(text: string): FirewallBackend | undefined {
  const namesNft = text.includes("tables-nft") || text.includes("(nf_tables)");
  const namesLegacy = text.includes("tables-legacy") || text.includes("xtables-multi");
  if (namesNft === namesLegacy) return undefined;
  return namesNft ? "iptables-nft" : "iptables-legacy";
}

/** Returns the text of a short script, or "" for any other file. */
function scriptAt(path: string): string {
  const text = (statusIfPresent(path)?.size ?? 0) < MAX_SCRIPT_BYTES ? readText(path, MAX_SCRIPT_BYTES) : "";
  return text.startsWith("#!") ? text : "";
}

/** Tells a program's variant without running it, from the name of the file that it links to or from its script. */
export function variantByName(path: string): FirewallBackend | undefined {
  const file = realPath(path);
  return variantNamedIn(basename(file)) ?? variantNamedIn(scriptAt(file));
}

/** Asks a program for its variant. Before 1.8, iptables was always legacy and did not say so. */
export function variantByRunning(path: string): FirewallBackend {
  return variantNamedIn(runFirewallProgram(path, ["--version"], "")) ?? "iptables-legacy";
}

export function variantOf(path: string): FirewallBackend {
  return variantByName(path) ?? variantByRunning(path);
}

/**
 * Finds a program such as iptables-legacy-save. Where only one variant is installed, its name may not say which. The other
 * variant's program will not do: it would show one table's rules as a second table's.
 */
export function findIptablesProgram(family: Family, variant: string, verb: string): string | undefined {
  const name = iptablesName(family);
  const named = findFirewallProgram(`${name}-${variant}-${verb}`);
  if (named !== undefined) return named;
  const plain = findFirewallProgram(`${name}-${verb}`);
  return plain !== undefined && variantOf(plain) === `iptables-${variant}` ? plain : undefined;
}

export class ProgramFailure extends CniError {
  /** The exit status, or -1 if the program did not end by itself. */
  readonly status: number;

  constructor(path: string, outcome: ProgramResult) {
    super(IO_FAILURE, `failed to run ${path}`, `${outcome.failure} ${outcome.stderr}`.trim());
    this.status = outcome.status;
  }
}

/** Runs a program with `input` on its stdin, and returns its stdout. Throws `ProgramFailure` unless it exits with 0. */
export function runFirewallProgram(path: string, args: string[], input: string): string {
  if (performance.now() < hungUntil) throw new ProgramFailure(path, timeoutResult(TIMEOUT_MS));
  const outcome =
    input === "" ? runProgram(path, args, TIMEOUT_MS) : runWithInput(path, Buffer.from(input), TIMEOUT_MS, args);
  if (outcome.timedOut) hungUntil = performance.now() + TIMEOUT_MS;
  if (outcome.status !== 0) throw new ProgramFailure(path, outcome);
  return outcome.stdout;
}

export function missingProgram(name: string): CniError {
  return new CniError(IO_FAILURE, `failed to locate iptables: no ${name} in PATH`, `put ${name} on the runtime's PATH`);
}

/** Makes all of the changes to a table in one transaction, and leaves its other rules alone. */
export function restoreRules(family: Family, variant: string, table: string, commands: readonly string[]): void {
  const program = findIptablesProgram(family, variant, "restore");
  if (program === undefined) throw missingProgram(`${iptablesName(family)}-restore`);
  const input = `*${table}\n${commands.join("\n")}\nCOMMIT\n`;
  runFirewallProgram(program, ["--noflush", "--wait", LOCK_WAIT_SECONDS], input);
}

/** Whether iptables-legacy has this table in our network namespace. Only its program can tell what is in it. */
export function hasLegacyTable(family: Family, table: string): boolean {
  try {
    const names = readTextIfPresent(`/proc/self/net/${family === 4 ? "ip" : "ip6"}_tables_names`, 4096) ?? "";
    return names.split("\n").includes(table);
  } catch (error) {
    if (errnoOf(error) !== EACCES) return true;
    // The list may be closed to a rootless caller. Only that caller's own iptables can have made tables in its namespace.
    const program = findFirewallProgram("iptables");
    return program !== undefined && variantOf(program) === "iptables-legacy";
  }
}
