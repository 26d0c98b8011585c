// The plugin as it was released, built from the project's history.
import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, mkdtempDisposableSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { MAY_COMPILE } from "../../support/effort.ts";
import { CHECKOUT } from "../../support/index.ts";

export const RELEASES = { "0.1.0": "24c3d36", "0.2.0": "9175442" };

/** Makes the binary that was released, by that commit's own script. It takes a minute. */
function compile(sources: string) {
  symlinkSync(join(CHECKOUT, "node_modules"), join(sources, "node_modules"));
  execFileSync(process.execPath, ["scripts/build.ts", "plugin"], { cwd: sources });
}

/** Makes a script for Node of the same source, at once. */
function bundle(sources: string) {
  const outfile = join(sources, "dist/flannel");
  buildSync({
    entryPoints: ["bin/flannel.ts"],
    absWorkingDir: sources,
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    external: ["node:ffi"],
    banner: { js: `#!${process.execPath} --no-warnings` },
  });
  chmodSync(outfile, 0o755);
}

/** Returns a directory with that commit's `flannel`: the binary where tests may compile, and otherwise the script. */
export function releasedPlugins(commit: string) {
  const cache = join(CHECKOUT, ".cache/released");
  // The script names the Node that runs it, so a checkout that has moved needs another.
  const directory = join(cache, MAY_COMPILE ? commit : `${commit}-${hash("sha256", process.execPath).slice(0, 8)}`);
  if (existsSync(directory)) return directory;
  mkdirSync(cache, { recursive: true });
  using scratch = mkdtempDisposableSync(join(cache, "tmp-"));
  const archive = execFileSync("git", ["archive", commit], { cwd: CHECKOUT, maxBuffer: 1 << 26 });
  execFileSync("tar", ["-x"], { cwd: scratch.path, input: archive });
  (MAY_COMPILE ? compile : bundle)(scratch.path);
  try {
    renameSync(join(scratch.path, "dist"), directory);
  } catch (error) {
    // Another test file may have built it meanwhile.
    if (!existsSync(directory)) throw error;
  }
  return directory;
}
