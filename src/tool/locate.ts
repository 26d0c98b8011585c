// Turns --root, --bin-dir and --conf-dir into the directories that a command works on.
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR, type Directories, UsageError } from "../node/spec/directories.ts";
import { EPERM, errnoOf } from "../sys/errno.ts";
import { enterRoot } from "../sys/root.ts";
import { findDistribution } from "./distributions.ts";
import { isDirectory } from "./install/atomic-files.ts";
import { absolutePath } from "./options.ts";
import type { Report } from "./report.ts";

export interface PathOptions {
  readonly root?: string;
  readonly binDir?: string[];
  readonly confDir?: string;
}

/** Validates the options, and returns the root as an absolute path. */
export function checkedRoot({ root: given, binDir, confDir }: PathOptions): string {
  // An empty path, as from an unset variable in a script, must not mean the working directory.
  if ((binDir ?? []).includes("") || confDir === "") throw new UsageError("--bin-dir and --conf-dir need a path");
  if (given === undefined) return "/";
  const root = absolutePath(given);
  if (given !== "" && isDirectory(root)) return root;
  const problem = given === "" ? "needs a path" : `${root} is not a directory`;
  throw new UsageError(`--root ${problem}: give the place where the node's / is mounted, such as /host`);
}

function chrootToNode(root: string): void {
  try {
    enterRoot(root);
  } catch (error) {
    if (errnoOf(error) !== EPERM) throw error;
    throw new Error("--root needs the capability SYS_CHROOT: run as root, or give it to the container");
  }
}

/** Returns the path as the node sees it, whether or not the operator put the root in front. */
function withoutRoot(root: string, given: string): string {
  const path = absolutePath(given);
  return path.startsWith(`${root}/`) ? path.slice(root.length) : path;
}

/** Returns the runtime's directories. With --root it also calls chroot(2), so later paths are the node's. */
export function locateNode(report: Report, options: PathOptions): Directories {
  const root = checkedRoot(options);
  const givenBins = (options.binDir ?? []).map((path) => withoutRoot(root, path));
  const givenConf = options.confDir === undefined ? undefined : withoutRoot(root, options.confDir);
  if (root !== "/") chrootToNode(root);

  const distribution = givenConf === undefined ? findDistribution() : undefined;
  const bin = givenBins.at(0) ?? distribution?.bin ?? DEFAULT_BIN_DIR;
  const conf = givenConf ?? distribution?.conf ?? DEFAULT_CONF_DIR;
  const bins = givenBins.length > 0 ? givenBins : [bin];
  if (distribution !== undefined) {
    const taken = `configs in ${conf}, plugins in ${bins.join(" and ")}`;
    report.say(`${DEFAULT_CONF_DIR} has no config, so the directories are those of ${distribution.name}: ${taken}`);
    report.set("distribution", { name: distribution.name, confDir: conf, binDirs: bins });
  }
  return { bins, bin, conf };
}
