// Runs the tool as `cp`. flannel's manifest and Helm chart copy the plugin with `cp -f /flannel /opt/cni/bin/flannel`, and
// before v0.28.6 also the CNI config. Answering those two commands lets our image replace both of upstream's.
import { basename, dirname } from "node:path";
import { quoted } from "../../cni/messages.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { readBinary } from "../../node/spec/binaries.ts";
import { CONFIG_ENDINGS } from "../../node/spec/conf-dir.ts";
import { DEFAULT_CONF_DIR, UsageError } from "../../node/spec/directories.ts";
import { reasonOf } from "../../node/wording.ts";
import { realPath, statusIfPresent } from "../../sys/files.ts";
import { environment } from "../../sys/outside-text.ts";
import { VERSION } from "../../version.ts";
import { isDirectory, placeFile } from "../install/atomic-files.ts";
import { exclusively, planTemporaryCleanup } from "../install/exclusive.ts";
import { installPluginsThatFit } from "../install/init-container.ts";
import { Plan } from "../install/plan.ts";
import { installTool, pluginBesideTool, requestedNames } from "../install/plugins.ts";
import { absolutePath } from "../options.ts";
import { printFindings } from "../print-findings.ts";
import { EXIT_FINE, EXIT_PROBLEM, EXIT_USAGE, Report } from "../report.ts";
import { install } from "./install.ts";

/** The option that makes the copy fail until a file exists. Our own manifest repeats it until subnet.env is written. */
const AFTER = "--after=";

interface Copy {
  readonly source: string;
  readonly destination: string;
  /** The files that have to exist first. */
  readonly awaited: readonly string[];
}

function refusal(reason: string): UsageError {
  const forms = `cp -f ${pluginBesideTool()} PLUGIN-DIRECTORY/${FLANNEL}, or cp -f FILE CONFIG-DIRECTORY/NAME.conflist`;
  return new UsageError(
    `${reason}. This cp is flannelette, and only installs its plugin or a CNI config: ${forms}. Copy other files with another image`,
  );
}

function isOwnPlugin(path: string): boolean {
  const own = pluginBesideTool();
  return path === own || (statusIfPresent(path) !== undefined && realPath(path) === own);
}

function parseArguments(args: readonly string[]): Copy {
  const awaited = args.filter((word) => word.startsWith(AFTER)).map((word) => word.slice(AFTER.length));
  if (awaited.includes("")) throw refusal(`${AFTER} needs a path`);
  const operands = args.filter((word) => word !== "-f" && word !== "--force" && !word.startsWith(AFTER));
  const option = operands.find((word) => word.startsWith("-"));
  if (option !== undefined) throw refusal(`${quoted(option)} is not supported`);
  const source = operands[0] ?? "";
  const destination = operands[1] ?? "";
  if (operands.length !== 2 || source === "" || destination === "")
    throw refusal("give one source and one destination");
  return { source, destination, awaited };
}

/** cp's destination is either the plugin directory or the new file in it. */
function pluginDirectoryOf(destination: string): string {
  const path = absolutePath(destination);
  if (basename(destination) === FLANNEL) return dirname(path);
  if (destination.endsWith("/") || isDirectory(path)) return path;
  throw refusal(`${quoted(destination)} is neither a directory nor named ${FLANNEL}`);
}

/** In a container, a directory that we made would vanish with it, and the node would be left without the file. */
function requireMounted(directory: string, kind: string): void {
  if (!isDirectory(directory))
    throw new Error(`${directory} is not a directory: mount the node's ${kind} directory there`);
}

function installFlannelAlone(report: Report, binDir: string): void {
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

function installPlugins(report: Report, binDir: string): void {
  requireMounted(binDir, "plugin");
  // This is a variable and not an option, so that the same container still runs with upstream's image.
  const plugins = environment("FLANNELETTE_PLUGINS");
  if (plugins === "") return installFlannelAlone(report, binDir);
  install(
    report,
    { bins: [binDir], bin: binDir, conf: DEFAULT_CONF_DIR },
    {
      isDryRun: false,
      names: requestedNames([plugins], false),
      writesConfig: false,
      isInitContainer: true,
      subnetEnv: undefined,
    },
  );
}

/** An equal file is left alone, so that the runtime does not reload it and a full disk does not stop flanneld. */
function installConfig(report: Report, source: string, path: string): void {
  requireMounted(dirname(path), "config");
  const config = readBinary(source);
  if (config.length === 0) throw new Error(`${source} is missing or empty`);
  if (readBinary(path).equals(config)) return report.say(`${path} is up to date`);
  placeFile(path, config, 0o644);
  report.say(`wrote ${path}`);
}

function carryOut(report: Report, { source, destination, awaited }: Copy): void {
  const missing = awaited.find((path) => statusIfPresent(path) === undefined);
  if (missing !== undefined) throw new Error(`${destination} is installed only once ${missing} exists`);
  if (isOwnPlugin(source)) return installPlugins(report, pluginDirectoryOf(destination));
  if (!CONFIG_ENDINGS.some((ending) => destination.endsWith(ending)))
    throw refusal(`${quoted(source)} is not the plugin, and ${quoted(destination)} is not the name of a CNI config`);
  installConfig(report, source, absolutePath(destination));
}

/** Returns the exit status. */
export function runAsCp(args: readonly string[]): number {
  const report = new Report();
  try {
    carryOut(report, parseArguments(args));
  } catch (error) {
    report.print(false, reasonOf(error));
    return error instanceof UsageError ? EXIT_USAGE : EXIT_PROBLEM;
  }
  // A failed write to stdout is ignored, because flanneld starts only if this command succeeds.
  report.print(false, "");
  return EXIT_FINE;
}
