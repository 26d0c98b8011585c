// All text from outside the process enters here, with invalid bytes replaced by U+FFFD. scriptc does not check its
// strings, and operations on invalid UTF-8 overrun the heap.
import { readdirSync, realpathSync } from "node:fs";
import { spawn } from "#spawn";
import type { ProgramResult } from "./spawn-api.ts";

export type { ProgramResult };

export function decodeText(bytes: Buffer): string {
  return bytes.toString("utf8");
}

function toValidUtf8(text: string): string {
  return decodeText(Buffer.from(text));
}

/** Whether text from outside was not UTF-8, or holds a NUL, which would cut it short in a system call. */
export function hasInvalidCharacters(text: string): boolean {
  return text.includes("\ufffd") || text.includes("\0");
}

/** Returns a variable's value, or "" if it is not set. */
export function environment(name: string): string {
  // With `??` on the same line, scriptc copies the whole environment for each look-up.
  const value = process.env[name];
  return value === undefined ? "" : toValidUtf8(value);
}

/** Sets a variable for the programs that this process runs. */
export function exportVariable(name: string, value: string): void {
  process.env[name] = value;
}

/** Returns the path that this program was run under, then its arguments. */
export function commandLine(): string[] {
  return process.argv.slice(1).map((argument) => toValidUtf8(argument));
}

export function executablePath(): string {
  return toValidUtf8(process.execPath);
}

export function directoryNames(path: string): string[] {
  return readdirSync(path).map((name) => toValidUtf8(name));
}

export function resolvedPath(path: string): string {
  return toValidUtf8(realpathSync(path));
}

/**
 * Runs a program in this process's environment, with an empty stdin unless it shares ours. At the timeout, it is killed
 * with its process group.
 */
export function runProgram(
  path: string,
  args: string[],
  timeoutMs: number,
  sharesStdin: boolean = false,
): ProgramResult {
  return spawn(path, args, timeoutMs, sharesStdin);
}
