// Replaces files atomically. Unlike the plugin's state, these files must survive a power cut, so they are synced.
import { randomBytes } from "node:crypto";
import { accessSync, chmodSync, constants, copyFileSync, fsyncSync, linkSync } from "node:fs";
import { dirname } from "node:path";
import { SystemError } from "../../sys/errno.ts";
import { fileCall, openFile } from "../../sys/file.ts";
import {
  ensureSymbolicLink,
  makeDirectories,
  nameExists,
  realPath,
  removeIfPresent,
  rename,
  statusIfPresent,
} from "../../sys/files.ts";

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

function flush(path: string): void {
  using file = openFile(path, "read");
  fileCall("sync", path, () => {
    fsyncSync(file.fd);
  });
}

const TEMPORARY_PREFIX = ".flannelette-";
const TEMPORARY_SUFFIX = ".tmp";

export function isTemporaryName(name: string): boolean {
  return name.startsWith(TEMPORARY_PREFIX) && name.endsWith(TEMPORARY_SUFFIX);
}

/**
 * Replaces `path` by the file that `make` builds under a temporary name, which no runtime would load. Whoever reads or
 * executes `path` meanwhile gets the whole of the old file or of the new one.
 */
function replace(path: string, make: (temporary: string) => void): void {
  const directory = dirname(path);
  const temporary = `${directory}/${TEMPORARY_PREFIX}${randomBytes(6).toString("hex")}${TEMPORARY_SUFFIX}`;
  if (statusIfPresent(directory) === undefined) makeDirectories(directory, 0o755);
  try {
    make(temporary);
    rename(temporary, path);
  } finally {
    removeIfPresent(temporary);
  }
  flush(directory);
}

/** Copies a file with its exact mode, whatever the umask. */
function copy(from: string, to: string): void {
  const mask = process.umask(0);
  try {
    fileCall("copy", from, () => {
      copyFileSync(from, to);
    });
  } finally {
    process.umask(mask);
  }
}

export function placeFile(path: string, bytes: Buffer, mode: number): void {
  replace(path, (temporary) => {
    using file = openFile(temporary, "create-new");
    file.writeAt(bytes, 0);
    fileCall("chmod", temporary, () => {
      chmodSync(temporary, mode);
    });
    flush(temporary);
  });
}

export function placeLink(path: string, target: string): void {
  replace(path, (temporary) => ensureSymbolicLink(target, temporary));
}

/** Replaces an existing file's content. The file keeps its mode, and a symbolic link to it stays a link. */
export function rewriteFile(path: string, bytes: Buffer): void {
  const target = realPath(path);
  replace(target, (temporary) => {
    copy(target, temporary); // the only way to carry the mode over: scriptc cannot read it
    using file = openFile(temporary, "write");
    file.writeAt(bytes, 0);
    file.truncate(bytes.length);
    flush(temporary);
  });
}

/** Gives a file a second name. A symbolic link is kept as that link. */
export function linkOrCopy(from: string, to: string): void {
  replace(to, (temporary) => {
    try {
      fileCall("link", from, () => {
        linkSync(from, temporary);
      });
    } catch (error) {
      // Some filesystems have no hard links.
      if (!(error instanceof SystemError)) throw error;
      copy(from, temporary);
      flush(temporary);
    }
  });
}
