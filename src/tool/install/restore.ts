// Plans uninstall's changes to the plugin directory. The kept plugin is the backup that install made.
import { basename, dirname } from "node:path";
import { backupPath } from "../../cni/plugin-names.ts";
import { isOursAt, readBinary } from "../../node/spec/binaries.ts";
import {
  isExecutable,
  isSymbolicLink,
  listDirectory,
  nameExists,
  realPath,
  rename,
  statusIfPresent,
} from "../../sys/files.ts";
import { placeLink } from "./atomic-files.ts";
import type { Plan } from "./plan.ts";

/** k3s's plugins are all links to one file of this name, in a directory that changes with each release. */
const MULTI_CALL_BINARY = "cni";

/** Whether this is a plugin that a runtime can start. An empty file is an interrupted copy. */
export function canRun(path: string): boolean {
  const status = statusIfPresent(path);
  return status !== undefined && status.isRegular && status.size > 0 && isExecutable(path);
}

function multiCallTargetOf(path: string): string | undefined {
  const target = isSymbolicLink(path) && canRun(path) ? realPath(path) : undefined;
  return target !== undefined && basename(target) === MULTI_CALL_BINARY ? target : undefined;
}

/**
 * Returns the target that a kept link should have by now, if it has another. An upgrade of k3s renews its own links but
 * not the kept one, and later deletes the old release.
 */
function renewedTarget(kept: string): string | undefined {
  const old = multiCallTargetOf(kept);
  if (!isSymbolicLink(kept) || (old === undefined && canRun(kept))) return undefined;
  const directory = dirname(kept);
  for (const name of [MULTI_CALL_BINARY, ...listDirectory(directory)]) {
    const current = name.endsWith(backupPath("")) ? undefined : multiCallTargetOf(`${directory}/${name}`);
    if (current !== undefined) return current === old ? undefined : current;
  }
  return undefined;
}

/** Whether a plugin that is not ours will have this name after `planRestore`. */
export function willHaveOtherPlugin(path: string): boolean {
  return nameExists(path) && !isOursAt(path) ? canRun(path) : nameExists(backupPath(path));
}

/** Whether the kept plugin will stay after `planRestore`. It stays if it differs from the plugin in use. */
export function leavesKeptPlugin(path: string): boolean {
  const kept = backupPath(path);
  return nameExists(kept) && nameExists(path) && !isOursAt(path) && !readBinary(kept).equals(readBinary(path));
}

export function planRestore(plan: Plan, path: string): void {
  const kept = backupPath(path);
  if (nameExists(path) && !isOursAt(path)) {
    // Someone has put another plugin back already.
    if (nameExists(kept) && !leavesKeptPlugin(path)) plan.remove(kept, "already back in place");
    return;
  }
  if (!nameExists(kept)) {
    if (nameExists(path)) plan.remove(path, "it replaced nothing");
    return;
  }
  const target = renewedTarget(kept);
  if (target === undefined && !canRun(kept)) {
    const fault = statusIfPresent(kept) === undefined ? "is a link that leads nowhere" : "cannot be run";
    throw new Error(`${kept} ${fault}: put a working plugin in its place, or remove it to be left with none`);
  }
  plan.add("restore", path, target === undefined ? "the plugin from before flannelette" : `a link to ${target}`, () => {
    if (target !== undefined) placeLink(kept, target);
    rename(kept, path);
  });
}
