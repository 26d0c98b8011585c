// The peers run iptables dozens of times for one pod. Where the machine has none, the fetched one starts through a shell
// script, which a node would not pay for. So they get the program itself, and the script's variables.
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { findProgram, TOOLS_PATH } from "../scripts/lib/paths.ts";
import { multiarch } from "../scripts/tools/launcher.ts";
import { toolHome, toolsBin } from "../scripts/tools/paths.ts";

/** The environment in which a plugin finds that variant under the name iptables. */
export function iptablesEnvironment(workspace: string, variant: "nft" | "legacy"): Record<string, string> {
  const isFetched = findProgram("iptables").startsWith(toolsBin);
  const home = toolHome("iptables");
  const directory = join(workspace, `sbin-${variant}`);
  const program = isFetched ? join(home, `usr/sbin/xtables-${variant}-multi`) : findProgram(`iptables-${variant}`);
  if (!existsSync(directory)) {
    mkdirSync(directory);
    for (const family of ["iptables", "ip6tables"]) {
      for (const suffix of ["", "-restore", `-${variant}-save`, `-${variant}-restore`])
        symlinkSync(program, join(directory, family + suffix));
    }
  }
  const libraries = join(home, "usr/lib", multiarch);
  const PATH = `${directory}:${TOOLS_PATH}`;
  return isFetched ? { PATH, LD_LIBRARY_PATH: libraries, XTABLES_LIBDIR: join(libraries, "xtables") } : { PATH };
}
