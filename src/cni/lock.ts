import type { File } from "../sys/file.ts";
import { CniError, TRY_AGAIN_LATER } from "./errors.ts";

const LOCK_TIMEOUT_SECONDS = 10;

/** Opens and locks a file. One that was removed during the wait excludes nobody, so it is opened anew. */
export function openLocked(open: () => File): File {
  const deadline = performance.now() + LOCK_TIMEOUT_SECONDS * 1000;
  for (;;) {
    const file = open();
    try {
      const locked = file.lock(deadline);
      if (locked && file.status().links > 0) return file;
      if (performance.now() >= deadline) {
        const problem = `timed out after ${LOCK_TIMEOUT_SECONDS} s waiting for the lock ${file.path}`;
        throw new CniError(TRY_AGAIN_LATER, problem, "another process holds it: `lslocks` shows which");
      }
    } catch (error) {
      file.close();
      throw error;
    }
    file.close();
  }
}
