// File locks with a time limit.
import type { File } from "../sys/file.ts";
import { CniError, TRY_AGAIN_LATER } from "./errors.ts";

const LOCK_TIMEOUT_SECONDS = 10;

function lockTimeout(path: string): CniError {
  const problem = `timed out after ${LOCK_TIMEOUT_SECONDS} s waiting for the lock ${path}`;
  return new CniError(TRY_AGAIN_LATER, problem, "another process holds it: `lslocks` shows which");
}

export function takeLock(file: File): void {
  if (!file.lock(performance.now() + LOCK_TIMEOUT_SECONDS * 1000)) throw lockTimeout(file.path);
}

/** Opens and locks a file. A file removed during the wait excludes nobody, so it is opened anew. */
export function openLocked(open: () => File): File {
  const deadline = performance.now() + LOCK_TIMEOUT_SECONDS * 1000;
  for (;;) {
    const file = open();
    try {
      const locked = file.lock(deadline);
      if (locked && file.status().links > 0) return file;
      if (performance.now() >= deadline) throw lockTimeout(file.path);
    } catch (error) {
      file.close();
      throw error;
    }
    file.close();
  }
}
