// Replaces a file so that a reader, or a power cut, finds the old content or the new, whole. The calls of `node:fs` are
// made without `fileCall`, which keeps each error for good: a daemon tries again and again.
import { randomBytes } from "node:crypto";
import { chmodSync, copyFileSync, existsSync, fsyncSync, mkdirSync, renameSync, unlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { openFile } from "./file.ts";

/** `make` builds the file under a name with no ending that a container runtime would load. */
function replace(path: string, make: (temporary: string) => void): void {
  const directory = dirname(path);
  const temporary = join(directory, `.flannelette-${randomBytes(6).toString("hex")}.tmp`);
  mkdirSync(directory, { recursive: true, mode: 0o755 });
  try {
    make(temporary);
    using file = openFile(temporary, "read");
    fsyncSync(file.fd);
    renameSync(temporary, path);
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    if (existsSync(temporary)) unlinkSync(temporary);
    // With the random name in it, the same failure would read differently each time.
    throw new Error(error.message.split(temporary).join(path));
  }
}

export function replaceFile(path: string, content: Buffer, mode: number): void {
  replace(path, (temporary) => {
    using file = openFile(temporary, "create-new");
    file.writeAt(content, 0);
    chmodSync(temporary, mode);
  });
}

/** The copy has the mode of its source, less the umask. */
export function replaceWithCopy(path: string, source: string): void {
  replace(path, (temporary) => {
    copyFileSync(source, temporary);
  });
}
