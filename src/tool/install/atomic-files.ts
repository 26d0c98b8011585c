// Replaces files atomically. Unlike the plugin's state, these files must survive a power cut, so they are synced.
import { accessSync, constants, linkSync } from "node:fs";
import { dirname } from "node:path";
import { SystemError } from "../../sys/errno.ts";
import { fileCall, openFile } from "../../sys/file.ts";
import { ensureSymbolicLink, nameExists, realPath, statusIfPresent } from "../../sys/files.ts";
import { copyWithMode, flushToDisk, isTemporaryName, replaceBy } from "../../sys/replace-file.ts";

export { replaceFile as placeFile } from "../../sys/replace-file.ts";
export { isTemporaryName };

export function isDirectory(path: string): boolean {
  return statusIfPresent(path)?.isDirectory === true;
}

/** Throws unless files can be made in this directory, which need not exist yet. */
export function requireWritable(directory: string): void {
  let existing = directory;
  while (!nameExists(existing)) existing = dirname(existing);
  const nearest = existing;
  // The trailing dot makes a plain file fail as "not a directory".
  fileCall("write to", nearest, () => {
    accessSync(`${nearest}/.`, constants.W_OK);
  });
}

export function placeLink(path: string, target: string): void {
  replaceBy(path, (temporary) => ensureSymbolicLink(target, temporary));
}

/** Replaces an existing file's content. The file keeps its mode, and a symbolic link to it stays a link. */
export function rewriteFile(path: string, bytes: Buffer): void {
  const target = realPath(path);
  replaceBy(target, (temporary) => {
    copyWithMode(target, temporary); // the only way to carry the mode over: scriptc cannot read it
    using file = openFile(temporary, "write");
    file.writeAt(bytes, 0);
    file.truncate(bytes.length);
    flushToDisk(temporary);
  });
}

/** Gives a file a second name. A symbolic link is kept as that link. */
export function linkOrCopy(from: string, to: string): void {
  replaceBy(to, (temporary) => {
    try {
      fileCall("link", from, () => {
        linkSync(from, temporary);
      });
    } catch (error) {
      // Some filesystems have no hard links.
      if (!(error instanceof SystemError)) throw error;
      copyWithMode(from, temporary);
      flushToDisk(temporary);
    }
  });
}
