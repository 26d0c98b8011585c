// Plans install's changes to the plugin directory.
import { dirname, join } from "node:path";
import { quoted } from "../../cni/messages.ts";
import { FLANNEL, backupPath } from "../../cni/plugin-names.ts";
import { type OwnPlugin, PLUGINS } from "../../config/plugins.ts";
import { isOurs, isOursAt, readBinary, TOOL } from "../../node/spec/binaries.ts";
import { type Directories, UsageError } from "../../node/spec/directories.ts";
import { reasonOf } from "../../node/wording.ts";
import { isExecutable, isSymbolicLink, nameExists } from "../../sys/files.ts";
import { executablePath } from "../../sys/outside-text.ts";
import { VERSION } from "../../version.ts";
import { splitAtCommas } from "../options.ts";
import { isDirectory, linkOrCopy, placeFile } from "./atomic-files.ts";
import type { Plan } from "./plan.ts";

/** Returns the plugin names that --plugins and --all-names ask for. */
export function requestedNames(values: readonly string[], allNames: boolean): string[] {
  const known = PLUGINS.map((plugin) => plugin.name);
  const words = splitAtCommas(values)
    .map((word) => word.trim())
    .filter((word) => word !== "");
  const unknown = words.find((word) => word !== "all" && !known.includes(word));
  if (unknown !== undefined || (values.length > 0 && words.length === 0)) {
    throw new UsageError(`--plugins ${quoted(unknown ?? "")} is not one of ${known.join(", ")}, or all`);
  }
  const isRequested = (plugin: OwnPlugin): boolean =>
    words.includes("all") || words.includes(plugin.name) || (allNames && plugin.installation === "all-names");
  return PLUGINS.filter((plugin) => isRequested(plugin)).map((plugin) => plugin.name);
}

/** Returns the plugins that install adds because no directory of the runtime has them. */
export function absentNames(directories: Directories, isInitContainer: boolean): string[] {
  return PLUGINS.filter(
    (plugin) => plugin.installation === "where-absent" && (plugin.servesKubernetes || !isInitContainer),
  )
    .map((plugin) => plugin.name)
    .filter((name) => !directories.bins.some((bin) => nameExists(`${bin}/${name}`)));
}

/** Returns the path of the plugin binary that install copies. */
export function pluginBesideTool(): string {
  return join(dirname(executablePath()), FLANNEL);
}

export function readOwnPlugin(): Buffer {
  const path = pluginBesideTool();
  const plugin = readBinary(path);
  if (isOurs(plugin)) return plugin;
  const problem = nameExists(path) ? "is not flannelette's plugin" : "is missing";
  throw new Error(`${path} ${problem}: run install from a directory that holds both files of a release`);
}

function planCopy(plan: Plan, path: string, binary: Buffer): void {
  if (isDirectory(path)) throw new Error(`${path} is a directory: remove it`);
  if (readBinary(path).equals(binary) && isExecutable(path)) return;
  plan.add("install", path, `version ${VERSION}`, () => placeFile(path, binary, 0o755));
}

/**
 * Whether the file is a plugin that is not ours, and is whole. Upstream's cp writes in place, so an interrupted copy
 * leaves an empty file, or the first bytes of the plugin that we backed up.
 */
function needsBackup(path: string): boolean {
  const present = readBinary(path);
  // A link that dangles inside our container may work on the node.
  if (present.length === 0) return isSymbolicLink(path);
  if (isOurs(present)) return false;
  const kept = readBinary(backupPath(path));
  return kept.length <= present.length || !kept.subarray(0, present.length).equals(present);
}

/**
 * Plans to install the plugin at `path`, after a backup that replaces any earlier one. Each name gets its own copy:
 * through a link, a `cp` of upstream's flannel would replace bridge as well.
 */
export function planPlugin(plan: Plan, path: string, plugin: Buffer): void {
  if (needsBackup(path)) {
    plan.add("keep", backupPath(path), "the plugin that was there", () => linkOrCopy(path, backupPath(path)));
  }
  planCopy(plan, path, plugin);
}

/** Returns the paths that get the plugin: flannel's, those of `names`, and those that are ours already. */
export function pluginPaths(binDir: string, names: readonly string[]): string[] {
  // A name that an earlier install added must not stay behind at the old version.
  return PLUGINS.filter(
    ({ name, installation }) => installation === "always" || names.includes(name) || isOursAt(`${binDir}/${name}`),
  ).map((plugin) => `${binDir}/${plugin.name}`);
}

export function planPlugins(plan: Plan, binDir: string, names: readonly string[]): void {
  const binary = readOwnPlugin();
  for (const path of pluginPaths(binDir, names)) planPlugin(plan, path, binary);
}

/** Copies the tool. Pods do not need it, so call this last. A failure is only a warning. */
export function installTool(plan: Plan, binDir: string): void {
  const path = `${binDir}/${TOOL}`;
  try {
    planCopy(plan, path, readBinary(executablePath()));
    plan.carryOut();
  } catch (error) {
    const fix = "pods do not need it; to have it there, remove that cause and install again";
    plan.findings.warning("tool-not-installed", `the tool could not be copied to ${path}`, reasonOf(error), fix);
  }
}
