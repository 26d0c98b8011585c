// The plugin as it was released, built from the project's history.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempDisposableSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "../../support/index.ts";

export const RELEASES = { "0.1.0": "24c3d36", "0.2.0": "9175442" };

/** Returns a directory with that commit's `flannel`. It is built once, by that commit's own script. */
export function releasedPlugins(commit: string) {
  const cache = join(CHECKOUT, ".cache/released");
  const directory = join(cache, commit);
  if (existsSync(directory)) return directory;
  mkdirSync(cache, { recursive: true });
  using scratch = mkdtempDisposableSync(join(cache, "tmp-"));
  const archive = execFileSync("git", ["archive", commit], { cwd: CHECKOUT, maxBuffer: 1 << 26 });
  execFileSync("tar", ["-x"], { cwd: scratch.path, input: archive });
  symlinkSync(join(CHECKOUT, "node_modules"), join(scratch.path, "node_modules"));
  execFileSync(process.execPath, ["scripts/build.ts", "plugin"], { cwd: scratch.path });
  renameSync(join(scratch.path, "dist"), directory);
  return directory;
}
