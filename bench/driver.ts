// Our end of the C program that starts and times the calls inside a node.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import type { Namespace } from "../testbed/namespace.ts";

/** In a chain, the driver puts the output of the call before in place of this JSON string. */
export const PREVIOUS_RESULT = "<previous result>";

export interface Call {
  readonly argv: readonly string[];
  readonly env?: Readonly<Record<string, string>>;
  readonly input?: string;
  /** A link that has to be gone when the call returns. */
  readonly link?: string;
}

/** Times are in milliseconds. */
export interface Sample {
  readonly start: number;
  readonly wall: number;
  /** With that of all descendants, detached or not. */
  readonly cpu: number;
  /** Under `trace`, the time spent in netlink calls. Under `unlink`, the time until the link was gone. */
  readonly kernel: number;
  /** Under `trace`, the CPU time spent in opening network sysctls. */
  readonly sysctls: number;
  /** Under `trace`, the CPU time spent on everything but those and netlink. */
  readonly own: number;
  /** Of the largest process. */
  readonly peakBytes: number;
  readonly output: string;
}

export interface Batch {
  /**
   * In a chain, no call waits for what the one before left running. `unlink` runs nothing, and deletes each call's link
   * with a bare request.
   */
  readonly mode?: "time" | "trace" | "chain" | "trace-chain" | "unlink";
  readonly atOnce?: number;
}

function encode({ argv, env = {}, input = "", link = "" }: Call): string {
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  return [input, link, ...argv, "", ...variables, ""].join("\0") + "\0";
}

export class Driver {
  readonly emptyProgram: string;
  readonly connectProgram: string;
  readonly #program: string;

  /** Compiles into `directory`. */
  constructor(directory: string) {
    this.emptyProgram = join(directory, "empty");
    this.connectProgram = join(directory, "connect");
    this.#program = join(directory, "driver");
    const gcc = (output: string, ...inputs: string[]): Buffer =>
      execFileSync("gcc", ["-O2", "-Wall", "-static", "-s", "-o", output, ...inputs], {
        cwd: join(import.meta.dirname, "driver"),
      });
    gcc(this.emptyProgram, "-nostartfiles", "empty.c");
    gcc(this.connectProgram, "connect.c");
    gcc(this.#program, "main.c", "floor.c");
  }

  /** Every call has to succeed: the time of a failure means nothing. */
  async run(node: Namespace, calls: readonly Call[], { mode = "time", atOnce = 1 }: Batch = {}): Promise<Sample[]> {
    const { status, signal, stdout, stderr } = await node.runAsync([this.#program, mode, String(atOnce)], {
      input: calls.map(encode).join(""),
    });
    if (status !== 0) throw new Error(`the driver ended with ${signal ?? status}: ${stderr}`);
    const lines = stdout.split("\n");
    return calls.map(({ argv, env }, position) => {
      const fields = (lines[position] ?? "").split(" ");
      const field = (number: number): number => Number(fields[number]);
      const ms = (number: number): number => field(number) / 1e6;
      const output = fields.slice(8).join(" ");
      if (fields[0] !== "0") throw new Error(`${argv.join(" ")} ${env?.["CNI_COMMAND"] ?? ""}: ${output}\n${stderr}`);
      const traced = { kernel: ms(4), sysctls: ms(5), own: ms(6) };
      return { start: ms(1), wall: ms(2) - ms(1), cpu: ms(3), ...traced, peakBytes: field(7) * 1024, output };
    });
  }
}
