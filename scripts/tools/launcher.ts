// The entries of .cache/tools/bin. Each appears by rename, since another process may be running the one it replaces.
import { existsSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { findProgram, toolsBin } from "./paths.ts";

export const multiarch = `${process.arch === "arm64" ? "aarch64" : "x86_64"}-linux-gnu`;

export function link(target: string, path: string): void {
  rmSync(`${path}.new`, { force: true });
  symlinkSync(target, `${path}.new`);
  renameSync(`${path}.new`, path);
}

export function shellQuote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

/** Makes `name` run `program` of the packages unpacked in `root`, with the libraries and modules found there. */
export function expose(name: string, root: string, program: string, env: Record<string, string> = {}): void {
  const directories = ["usr/bin", "usr/sbin", "bin", "sbin"].map((dir) => join(root, dir));
  const target = findProgram(program, directories);
  if (target === undefined) throw new Error(`its packages hold no ${program}`);

  const libraries = [`usr/lib/${multiarch}`, `lib/${multiarch}`].map((dir) => join(root, dir)).filter(existsSync);
  const variables = Object.entries(libraries.length > 0 ? { LD_LIBRARY_PATH: libraries.join(":"), ...env } : env);
  const path = join(toolsBin, name);
  if (variables.length === 0) {
    link(target, path);
    return;
  }
  const exports = variables.map(([key, value]) => `export ${key}=${shellQuote(value)}\n`).join("");
  writeFileSync(`${path}.new`, `#!/bin/sh\n${exports}exec ${shellQuote(target)} "$@"\n`, { mode: 0o755 });
  renameSync(`${path}.new`, path);
}
