// Installs the plugins from an init container of flannel's pod. flanneld starts only if that succeeds, and a node
// without flanneld loses its overlay. So a full disk is a failure only if it leaves the node with no flannel plugin.
import { basename } from "node:path";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { isOursAt, TOOL } from "../../node/spec/binaries.ts";
import { EDQUOT, ENOSPC, SystemError } from "../../sys/errno.ts";
import { executablePath } from "../../sys/outside-text.ts";
import type { Plan } from "./plan.ts";
import { planPlugin, pluginPaths, readOwnPlugin } from "./plugins.ts";
import { canRun } from "./restore.ts";

/** Installs one plugin. Returns the error message if the disk had no room for it, and otherwise "". */
function tryInstall(plan: Plan, path: string, binary: Buffer): string {
  try {
    planPlugin(plan, path, binary);
    plan.carryOut();
    return "";
  } catch (error) {
    if (!(error instanceof SystemError && (error.errno === ENOSPC || error.errno === EDQUOT))) throw error;
    return error.message;
  }
}

export function installPluginsThatFit(plan: Plan, binDir: string, names: readonly string[]): void {
  const binary = readOwnPlugin();
  const tool = `${binDir}/${TOOL}`;
  for (const path of pluginPaths(binDir, names)) {
    let failure = tryInstall(plan, path, binary);
    if (failure !== "" && tool !== executablePath() && isOursAt(tool)) {
      plan.remove(tool, "to make room for a plugin");
      failure = tryInstall(plan, path, binary);
    }
    if (failure === "") continue;
    if (basename(path) === FLANNEL && !canRun(path)) throw new Error(failure);
    const fix = `make room in ${binDir}, and delete flannel's pod on this node`;
    plan.findings.warning("plugin-not-installed", `${path} is left as it was`, failure, fix);
  }
}
