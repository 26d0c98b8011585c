// From --root, --bin-dir and --conf-dir to the directories that a command works on.
import { jsonObject, jsonString, jsonStrings } from "../json/value.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR, type Directories, UsageError } from "../node/spec/directories.ts";
import { EPERM, errnoOf } from "../sys/errno.ts";
import { statusIfPresent } from "../sys/files.ts";
import { enterRoot } from "../sys/root.ts";
import { findDistribution } from "./distributions.ts";
import { absolutePath } from "./install/atomic-files.ts";
import type { Report } from "./report.ts";

/** As the operator gave them. */
export interface Places {
  readonly root: string | undefined;
  readonly bins: readonly string[];
  readonly conf: string | undefined;
}

/** Refuses places that make no sense, and returns the root as an absolute path. */
export function checkedRoot(places: Places): string {
  // An unset variable in a script must not come to mean the working directory.
  if (places.bins.includes("") || places.conf === "") throw new UsageError("--bin-dir and --conf-dir need a path");
  const given = places.root;
  if (given === undefined) return "/";
  const root = absolutePath(given);
  if (given !== "" && statusIfPresent(root)?.isDirectory === true) return root;
  const problem = given === "" ? "needs a path" : `${root} is not a directory`;
  throw new UsageError(`--root ${problem}: give the place where the node's / is mounted, such as /host`);
}

function enterNode(root: string): void {
  try {
    enterRoot(root);
  } catch (error) {
    if (errnoOf(error) !== EPERM) throw error;
    throw new Error("--root needs the capability SYS_CHROOT: run as root, or give it to the container");
  }
}

/** The path as the node knows it, whether or not the operator put the root in front. */
function onNode(root: string, given: string): string {
  const path = absolutePath(given);
  return path.startsWith(`${root}/`) ? path.slice(root.length) : path;
}

function sayTaken(report: Report, distribution: string, { bins, conf }: Directories): void {
  const taken = `configs in ${conf}, plugins in ${bins.join(" and ")}`;
  report.say(`${DEFAULT_CONF_DIR} has no config, so the directories are those of ${distribution}: ${taken}`);
  const json = jsonObject()
    .add("name", jsonString(distribution))
    .add("confDir", jsonString(conf))
    .add("binDirs", jsonStrings(bins));
  report.set("distribution", json);
}

/** With a root, every path that this process opens afterwards is the node's. */
export function locateNode(report: Report, places: Places): Directories {
  const root = checkedRoot(places);
  const givenBins = places.bins.map((path) => onNode(root, path));
  const typedConf = places.conf;
  const givenConf = typedConf === undefined ? undefined : onNode(root, typedConf);
  if (root !== "/") enterNode(root);

  const distribution = givenConf === undefined ? findDistribution() : undefined;
  const bin = givenBins.at(0) ?? distribution?.bin ?? DEFAULT_BIN_DIR;
  const conf = givenConf ?? distribution?.conf ?? DEFAULT_CONF_DIR;
  const directories: Directories = { bins: givenBins.length > 0 ? givenBins : [bin], bin, conf };
  if (distribution !== undefined) sayTaken(report, distribution.name, directories);
  return directories;
}
