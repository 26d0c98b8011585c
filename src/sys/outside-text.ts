// The one door for text from outside. scriptc's strings must be valid UTF-8, or operations on them overrun the heap,
// and its runtime does not check what it is handed. Everything here turns invalid bytes into U+FFFD.
import { spawnSync } from "node:child_process";
import { readdirSync, realpathSync } from "node:fs";

export function decodeText(bytes: Buffer): string {
  return bytes.toString("utf8");
}

function repaired(text: string): string {
  return decodeText(Buffer.from(text));
}

/** Whether text from outside was not UTF-8, or holds a NUL, which would cut it short in a system call. */
export function isDamaged(text: string): boolean {
  return text.includes("\ufffd") || text.includes("\0");
}

/** An unset variable reads as empty. */
export function environment(name: string): string {
  // With `??` on the same line, scriptc copies the whole environment for each look-up.
  const value = process.env[name];
  return value === undefined ? "" : repaired(value);
}

/** Sets a variable for the programs that this process runs. */
export function exportVariable(name: string, value: string): void {
  process.env[name] = value;
}

/** The path that this program was run under, then its arguments. */
export function commandLine(): string[] {
  return process.argv.slice(1).map((argument) => repaired(argument));
}

export function executablePath(): string {
  return repaired(process.execPath);
}

export function directoryNames(path: string): string[] {
  return readdirSync(path).map((name) => repaired(name));
}

export function resolvedPath(path: string): string {
  return repaired(realpathSync(path));
}

export interface Outcome {
  /** The exit status, or -1 if the program did not exit by itself. */
  readonly status: number;
  /** Why it did not: it could not be started, ran out of time or was killed. */
  readonly failure: string;
  readonly started: boolean;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a program on this process's stdin and environment. */
export function runProgram(path: string, args: string[], timeoutMs: number): Outcome {
  const child = spawnSync(path, args, {
    encoding: "utf8",
    stdio: ["inherit", "pipe", "pipe"],
    timeout: timeoutMs,
    killSignal: "SIGKILL",
  });
  const signal = child.signal;
  const error = child.error;
  const started = child.status !== null || signal !== null;
  const killed = signal === null ? "" : `killed by ${signal}`;
  return {
    status: child.status ?? -1,
    failure: error === undefined ? killed : repaired(error.message),
    started,
    stdout: started ? repaired(child.stdout) : "",
    stderr: started ? repaired(child.stderr) : "",
  };
}
