// Finding and running the programs of iptables and nft.
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import type { Family } from "../../ip/address.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { environment, type Outcome, runProgram } from "../../sys/outside-text.ts";
import { findProgram, runWithInput } from "../../sys/process.ts";
import { ranOutOfTime } from "../../sys/spawn-api.ts";

const TIMEOUT_MS = 30000;
const LOCK_WAIT_SECONDS = "20";
/** A runtime may start DEL with another PATH than the one that the rules were made with. */
const USUAL_DIRECTORIES: readonly string[] = ["/usr/sbin", "/sbin"];

/** After a program has hung, further tries until this time fail at once. Each would add the whole timeout to the call. */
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

/** Finds a program such as iptables-legacy-save. Where only one variant is installed, its name may not say which. */
export function findIptablesProgram(family: Family, variant: string, verb: string): string | undefined {
  const name = iptablesName(family);
  return findFirewallProgram(`${name}-${variant}-${verb}`) ?? findFirewallProgram(`${name}-${verb}`);
}

/** A program of the firewall has ended with an error. */
export class ProgramFailure extends CniError {
  /** The exit status, or -1 if the program did not end by itself. */
  readonly status: number;

  constructor(path: string, outcome: Outcome) {
    super(IO_FAILURE, `failed to run ${path}`, `${outcome.failure} ${outcome.stderr}`.trim());
    this.status = outcome.status;
  }
}

/** Returns what the program printed. An empty `input` leaves its stdin empty. */
export function runFirewallProgram(path: string, args: string[], input: string): string {
  if (performance.now() < hungUntil) throw new ProgramFailure(path, ranOutOfTime(TIMEOUT_MS));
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
  runFirewallProgram(
    program,
    ["--noflush", "--wait", LOCK_WAIT_SECONDS],
    `*${table}\n${commands.join("\n")}\nCOMMIT\n`,
  );
}

/** Whether iptables-legacy has this table in our network namespace. Only its program can tell what is in it. */
export function hasLegacyTable(family: Family, table: string): boolean {
  try {
    const names = readTextIfPresent(`/proc/self/net/${family === 4 ? "ip" : "ip6"}_tables_names`, 4096) ?? "";
    return names.split("\n").includes(table);
  } catch {
    return true;
  }
}
