// Running iptables and ip6tables on the nat table.
import { CniError, IO_FAILURE } from "../cni/errors.ts";
import type { Family } from "../ip/address.ts";
import { readTextIfPresent } from "../sys/files.ts";
import { environment, runProgram } from "../sys/outside-text.ts";
import { findProgram } from "../sys/process.ts";
import type { Outcome } from "../sys/spawn-api.ts";

export const LOCK_WAIT_SECONDS = "20";
const TIMEOUT_MS = 30000;

/** A runtime may start DEL with another PATH than the one that the rules were made with. */
export const USUAL_DIRECTORIES: readonly string[] = ["/usr/sbin", "/sbin"];

/** The exit status for a held xtables lock, among other things. */
const RESOURCE_PROBLEM = 4;

/** Once iptables has hung, further tries, those of an undo included, would each add the whole timeout to the call. */
let hang: Outcome | undefined;

export class Iptables {
  readonly path: string;

  constructor(path: string) {
    this.path = path;
  }

  attempt(args: readonly string[]): Outcome {
    const outcome = hang ?? runProgram(this.path, ["--wait", LOCK_WAIT_SECONDS, "-t", "nat", ...args], TIMEOUT_MS);
    if (outcome.timedOut) hang = outcome;
    return outcome;
  }

  /** Throws if the program gave no answer, which must not pass for a no. */
  succeeds(args: readonly string[]): boolean {
    const outcome = this.attempt(args);
    if (outcome.status < 0) this.#output(args, outcome);
    return outcome.status === 0;
  }

  #output(args: readonly string[], outcome: Outcome): string {
    if (outcome.status === 0) return outcome.stdout;
    const cause = `${outcome.failure} ${outcome.stderr}`.trim();
    throw new CniError(IO_FAILURE, `failed to run ${this.path} -t nat ${args.join(" ")}`, cause);
  }

  run(args: readonly string[]): string {
    return this.#output(args, this.attempt(args));
  }

  /** Undefined if the program refuses. It still throws if a second try might go better. */
  runIfUsable(args: readonly string[]): string | undefined {
    const outcome = this.attempt(args);
    const isRefusal = outcome.status > 0 && !(outcome.status === RESOURCE_PROBLEM && outcome.stderr.includes("lock"));
    return isRefusal ? undefined : this.#output(args, outcome);
  }
}

export function iptablesName(family: Family): string {
  return family === 4 ? "iptables" : "ip6tables";
}

/** Looks in PATH, and then in `otherDirectories`. */
export function findIptables(family: Family, otherDirectories: readonly string[]): Iptables | undefined {
  const path = findProgram(iptablesName(family), [...environment("PATH").split(":"), ...otherDirectories]);
  return path === undefined ? undefined : new Iptables(path);
}

/** The program that lists iptables-legacy's rules. Before iptables 1.8 there was no other variant, and so no suffix. */
export function findLegacySave(family: Family): string | undefined {
  const directories = [...environment("PATH").split(":"), ...USUAL_DIRECTORIES];
  const name = iptablesName(family);
  return findProgram(`${name}-legacy-save`, directories) ?? findProgram(`${name}-save`, directories);
}

/** Whether iptables-legacy has a nat table in this namespace. If so, only the program can tell what is in it. */
export function hasLegacyNat(family: Family): boolean {
  try {
    const names = readTextIfPresent(`/proc/self/net/${family === 4 ? "ip" : "ip6"}_tables_names`, 4096) ?? "";
    return names.split("\n").includes("nat");
  } catch {
    return true;
  }
}
