// One install or uninstall at a time. Otherwise the second could keep our own plugin in place of the one that it replaced.
import { openLocked } from "../../cni/lock.ts";
import { openFile } from "../../sys/file.ts";
import { listDirectory, statusIfPresent } from "../../sys/files.ts";
import { isTemporaryName } from "./atomic-files.ts";
import type { Plan } from "./plan.ts";

/**
 * Runs `work` under a lock on the plugin directory itself, which leaves no file there and holds between containers. A
 * dry run takes none, and a directory that does not exist has nothing to lose.
 */
export function exclusively(binDir: string, isDryRun: boolean, work: () => void): void {
  if (isDryRun || statusIfPresent(binDir)?.isDirectory !== true) {
    work();
    return;
  }
  using _lock = openLocked(() => openFile(binDir, "read"));
  work();
}

/** Under the lock, any temporary file is that of a run that was killed. */
export function planSweep(plan: Plan, directory: string): void {
  for (const name of listDirectory(directory)) {
    if (isTemporaryName(name)) plan.remove(`${directory}/${name}`, "left by a run that was killed");
  }
}
