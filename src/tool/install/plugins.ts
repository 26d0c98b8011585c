// install's changes to the plugin directory.
import { quoted } from "../../cni/messages.ts";
import { FLANNEL, keptPath } from "../../cni/plugin-names.ts";
import { PLUGINS, type RegisteredPlugin } from "../../plugins/registry.ts";
import { parentOf, statusIfPresent } from "../../sys/files.ts";
import { executablePath } from "../../sys/outside-text.ts";
import { VERSION } from "../../version.ts";
import { isOurs, isOursAt, readBinary, TOOL } from "../node/binaries.ts";
import type { Directories } from "../node/directories.ts";
import { UsageError } from "../report/report.ts";
import { isExecutable, isSymbolicLink, keepAs, nameExists, placeFile } from "./atomic-files.ts";
import type { Plan } from "./plan.ts";

/** The names that --plugins and --all-names ask for. --plugins may be repeated, or hold a list with commas. */
export function requestedNames(values: readonly string[], allNames: boolean): string[] {
  const known = PLUGINS.map((plugin) => plugin.name);
  const words = values
    .flatMap((value) => value.split(","))
    .map((word) => word.trim())
    .filter((word) => word !== "");
  const unknown = words.find((word) => word !== "all" && !known.includes(word));
  if (unknown !== undefined || (values.length > 0 && words.length === 0)) {
    throw new UsageError(`--plugins ${quoted(unknown ?? "")} is not one of ${known.join(", ")}, or all`);
  }
  const isRequested = (plugin: RegisteredPlugin): boolean =>
    words.includes("all") || words.includes(plugin.name) || (allNames && plugin.installation === "all-names");
  return PLUGINS.filter((plugin) => isRequested(plugin)).map((plugin) => plugin.name);
}

function readPluginBeside(tool: string): Buffer {
  const path = `${parentOf(tool)}/${FLANNEL}`;
  const plugin = readBinary(path);
  if (isOurs(plugin)) return plugin;
  const problem = nameExists(path) ? "is not flannelette's plugin" : "is missing";
  throw new Error(`${path} ${problem}: run install from a directory that holds both files of a release`);
}

function planCopy(plan: Plan, path: string, binary: Buffer): void {
  if (statusIfPresent(path)?.isDirectory === true) throw new Error(`${path} is a directory: remove it`);
  if (readBinary(path).equals(binary) && isExecutable(path)) return;
  plan.add("install", path, `version ${VERSION}`, () => {
    placeFile(path, binary, 0o755);
  });
}

/**
 * Only another's plugin is ever kept, and the latest replaces any kept before. An empty file is an interrupted copy.
 * Each name gets a file of its own: through a link, a `cp` of upstream's flannel would replace bridge as well.
 */
function planPlugin(plan: Plan, path: string, plugin: Buffer): void {
  const present = readBinary(path);
  // A link may lead nowhere only because we are in a container.
  if (present.length > 0 ? !isOurs(present) : isSymbolicLink(path)) {
    plan.add("keep", keptPath(path), "the plugin that was there", () => {
      keepAs(path, keptPath(path));
    });
  }
  planCopy(plan, path, plugin);
}

export function planBinaries(plan: Plan, directories: Directories, requested: readonly string[]): void {
  const tool = executablePath();
  const binary = readPluginBeside(tool);
  for (const { name, installation } of PLUGINS) {
    const path = `${directories.bin}/${name}`;
    const fillsGap = installation === "where-absent" && !directories.bins.some((bin) => nameExists(`${bin}/${name}`));
    // A name that an earlier install added must not stay behind at the old version.
    if (installation === "always" || requested.includes(name) || fillsGap || isOursAt(path))
      planPlugin(plan, path, binary);
  }
  planCopy(plan, `${directories.bin}/${TOOL}`, readBinary(tool));
}
