// The peers run iptables dozens of times for one pod. Where the machine has none, the fetched one starts through a shell
// script, which a node would not pay for. So they get the program itself, and the script's variables.
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { findProgram, TOOLS_PATH } from "../scripts/lib/paths.ts";
import { multiarch } from "../scripts/tools/launcher.ts";
import { toolHome, toolsBin } from "../scripts/tools/paths.ts";

/** The environment in which a plugin finds iptables. */
export function iptablesEnvironment(workspace: string): Record<string, string> {
  if (!findProgram("iptables").startsWith(toolsBin)) return { PATH: TOOLS_PATH };
  const home = toolHome("iptables");
  const directory = join(workspace, "sbin");
  mkdirSync(directory);
  for (const name of ["iptables", "ip6tables"])
    symlinkSync(join(home, "usr/sbin/xtables-nft-multi"), join(directory, name));
  const libraries = join(home, "usr/lib", multiarch);
  return { PATH: `${directory}:${TOOLS_PATH}`, LD_LIBRARY_PATH: libraries, XTABLES_LIBDIR: join(libraries, "xtables") };
}
