import { spawnSync } from "node:child_process";
import { toolsEnv } from "./paths.ts";

interface Options {
  readonly cwd?: string;
  readonly env?: NodeJS.ProcessEnv;
}

/** Runs a program quietly and returns its stdout. A failure carries what the program said. */
export function run(program: string, args: readonly string[], options: Options = {}): string {
  const child = spawnSync(program, args, {
    cwd: options.cwd,
    env: { ...toolsEnv(), LC_ALL: "C", ...options.env },
    encoding: "utf8",
    stdio: ["ignore", "pipe", "pipe"],
    maxBuffer: 64 << 20,
  });
  if (child.error !== undefined) throw new Error(`cannot run ${program}: ${child.error.message}`);
  if (child.status !== 0) {
    throw new Error(`${program} ${args.join(" ")} failed:\n${(child.stdout + child.stderr).slice(-2000)}`);
  }
  return child.stdout;
}
