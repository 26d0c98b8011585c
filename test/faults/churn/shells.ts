// Shells that stay inside a namespace. One of them starts a program for a tenth of what Node and nsenter spend on it.
import { once } from "node:events";
import { findProgram } from "../../../scripts/lib/paths.ts";
import { shellQuote } from "../../../scripts/tools/launcher.ts";
import type { Outcome, RunOptions } from "../../../testbed/namespace.ts";
import type { Namespace, TestNode } from "../../support/index.ts";

/** It only ever ends a run that hangs. */
const TIMEOUT_MS = 120_000;

interface Shell {
  process: ReturnType<Namespace["start"]>;
  /** The files of a command's output begin with this. */
  output: string;
}

export class Shells {
  readonly #node: TestNode;
  readonly #namespace: Namespace;
  readonly #all: Shell[] = [];
  readonly #idle: Shell[] = [];

  constructor(node: TestNode, namespace: Namespace) {
    this.#node = node;
    this.#namespace = namespace;
  }

  #start() {
    const shell = { process: this.#namespace.start(["sh"]), output: `/run/shell-${this.#all.length}` };
    shell.process.stderr.resume();
    this.#all.push(shell);
    return shell;
  }

  /** A program that a signal ends has the shell's status for it: 128 and the signal's number. */
  async runAsync([program, ...args]: readonly string[], { env = {}, input = "" }: RunOptions = {}): Promise<Outcome> {
    const shell = this.#idle.pop() ?? this.#start();
    const variables = Object.entries(env).map(([name, value]) => `${name}=${shellQuote(value ?? "")}`);
    const command = [...variables, ...[findProgram(program), ...args].map(shellQuote)].join(" ");
    const { process, output } = shell;
    process.stdin.write(`${command} >${output}.out 2>${output}.err <<'END'\n${String(input)}\nEND\necho $?\n`);
    const timer = setTimeout(() => process.stdout.destroy(new Error(`${command} hangs`)), TIMEOUT_MS);
    const [status] = await once(process.stdout, "data");
    clearTimeout(timer);
    const [stdout, stderr] = [this.#node.read(`${output}.out`), this.#node.read(`${output}.err`)];
    this.#idle.push(shell);
    return { status: Number(String(status)), signal: null, stdout, stderr };
  }

  close() {
    for (const shell of this.#all) shell.process.stdin.end();
  }
}
