// Lets one install or uninstall run at a time. Otherwise a second install could back up our plugin over the original.
import { openLocked } from "../../cni/lock.ts";
import { openFile } from "../../sys/file.ts";
import { listDirectory } from "../../sys/files.ts";
import { isDirectory, isTemporaryName } from "./atomic-files.ts";
import type { Plan } from "./plan.ts";

/**
 * Runs `work` under a lock on the plugin directory itself, which creates no file and holds between containers. A dry
 * run takes no lock, and neither does a run on a directory that does not exist.
 */
export function exclusively(binDir: string, isDryRun: boolean, work: () => void): void {
  if (isDryRun || !isDirectory(binDir)) {
    work();
    return;
  }
  using _lock = openLocked(() => openFile(binDir, "read"));
  work();
}

/** Plans to remove temporary files. While the lock is held, any such file is from a run that was killed. */
export function planTemporaryCleanup(plan: Plan, directory: string): void {
  for (const name of listDirectory(directory)) {
    if (isTemporaryName(name)) plan.remove(`${directory}/${name}`, "left by a run that was killed");
  }
}
