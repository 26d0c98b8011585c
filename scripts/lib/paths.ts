import { existsSync } from "node:fs";
import { join, resolve } from "node:path";

export const CHECKOUT = resolve(import.meta.dirname, "../..");
export const RELEASE_BINARY = join(CHECKOUT, "dist/flannel");
/** Debian's build of the reference plugins: bridge, host-local, portmap and the rest. */
export const UPSTREAM_PLUGINS = join(CHECKOUT, ".cache/tools/cni");

/** An ordinary user's PATH lacks the sbin directories, where distributions keep `ip` and `nft`. */
export const TOOLS_PATH = [join(CHECKOUT, ".cache/tools/bin"), "/usr/sbin:/usr/bin:/sbin:/bin", process.env["PATH"]]
  .filter(Boolean)
  .join(":");

/** Resolved here rather than by exec, so that a program can be started with an empty PATH. */
export function findProgram(name: string): string {
  if (name.includes("/")) return name;
  const found = TOOLS_PATH.split(":").find((directory) => existsSync(join(directory, name)));
  if (found === undefined) throw new Error(`${name} is not installed; "npm test" fetches the tools that tests need`);
  return join(found, name);
}
