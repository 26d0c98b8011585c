// Runs the tool as `cp`. flannel's manifest and Helm chart run `cp -f /flannel /opt/cni/bin/flannel` in an image of the
// operator's choice, so answering that one command lets our image replace upstream's.
import { basename, dirname } from "node:path";
import { quoted } from "../../cni/messages.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { UsageError } from "../../node/spec/directories.ts";
import { reasonOf } from "../../node/wording.ts";
import { realPath, statusIfPresent } from "../../sys/files.ts";
import { VERSION } from "../../version.ts";
import { isDirectory } from "../install/atomic-files.ts";
import { exclusively, planTemporaryCleanup } from "../install/exclusive.ts";
import { installPluginsThatFit } from "../install/init-container.ts";
import { Plan } from "../install/plan.ts";
import { installTool, pluginBesideTool } from "../install/plugins.ts";
import { absolutePath } from "../options.ts";
import { printFindings } from "../print-findings.ts";
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE, Report } from "../report.ts";

function refusal(reason: string): UsageError {
  const form = `cp -f ${pluginBesideTool()} PLUGIN-DIRECTORY/${FLANNEL}`;
  return new UsageError(
    `${reason}. This cp is flannelette, and only installs its plugin: ${form}. Copy other files with another image`,
  );
}

function isOwnPlugin(path: string): boolean {
  const own = pluginBesideTool();
  return path === own || (statusIfPresent(path) !== undefined && realPath(path) === own);
}

/** Returns the plugin directory. cp's destination is either that directory or the new file in it. */
function parseArguments(args: readonly string[]): string {
  const operands = args.filter((word) => word !== "-f" && word !== "--force");
  const option = operands.find((word) => word.startsWith("-"));
  if (option !== undefined) throw refusal(`${quoted(option)} is not supported`);
  const source = operands[0] ?? "";
  const destination = operands[1] ?? "";
  if (operands.length !== 2 || source === "" || destination === "")
    throw refusal("give one source and one destination");
  if (!isOwnPlugin(source)) throw refusal(`${quoted(source)} is not the plugin`);
  const path = absolutePath(destination);
  if (basename(destination) === FLANNEL) return dirname(path);
  if (destination.endsWith("/") || isDirectory(path)) return path;
  throw refusal(`${quoted(destination)} is neither a directory nor named ${FLANNEL}`);
}

function installInto(report: Report, binDir: string): void {
  // In a container, a directory that we made would vanish with it, and the node would be left without the plugin.
  if (!isDirectory(binDir)) throw new Error(`${binDir} is not a directory: mount the node's plugin directory there`);
  exclusively(binDir, false, () => {
    const plan = new Plan(report, false);
    planTemporaryCleanup(plan, binDir);
    // Absent plugins are not added: a rollback to upstream's image overwrites only flannel, and would leave them in use.
    installPluginsThatFit(plan, binDir, []);
    installTool(plan, binDir);
    if (plan.isEmpty() && plan.findings.list.length === 0)
      report.say(`flannelette ${VERSION} is already installed in ${binDir}`);
    printFindings(report, plan.findings);
  });
}

/** Returns the exit status. */
export function runAsCp(args: readonly string[]): number {
  const report = new Report();
  try {
    installInto(report, parseArguments(args));
  } catch (error) {
    report.print(false, reasonOf(error));
    return error instanceof UsageError ? EXIT_USAGE : EXIT_PROBLEM;
  }
  // A failed write to stdout is ignored, because flanneld starts only if this command succeeds.
  report.print(false, "");
  return EXIT_FINE;
}
