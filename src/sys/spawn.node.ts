// Running a program, for the Node build.
import { spawnSync, type SpawnSyncOptionsWithBufferEncoding } from "node:child_process";
import { libc } from "#libc";
import { SIGKILL } from "./libc-api.ts";
import { type ProgramResult, MAX_OUTPUT_BYTES, timeoutResult } from "./spawn-api.ts";

export function spawn(path: string, args: string[], timeoutMs: number, sharesStdin: boolean): ProgramResult {
  // `detached` gives the program a process group of its own. Node's types leave it out for spawnSync.
  const options: SpawnSyncOptionsWithBufferEncoding & { detached: boolean } = {
    detached: true,
    stdio: [sharesStdin ? "inherit" : "ignore", "pipe", "pipe"],
    timeout: timeoutMs,
    killSignal: SIGKILL,
    maxBuffer: MAX_OUTPUT_BYTES,
  };
  const { pid, status, signal, error, stdout, stderr } = spawnSync(path, args, options);
  if (error?.message.endsWith("ETIMEDOUT") === true) {
    libc.kill(-pid, SIGKILL);
    return timeoutResult(timeoutMs);
  }
  const started = status !== null || signal !== null;
  return {
    status: status ?? -1,
    failure: error?.message ?? (signal === null ? "" : `killed by ${signal}`),
    started,
    timedOut: false,
    stdout: started ? stdout.toString() : "",
    stderr: started ? stderr.toString() : "",
  };
}
