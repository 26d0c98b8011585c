// Operations on files by name.
import { accessSync, constants, lstatSync, mkdirSync, renameSync, statSync, unlinkSync } from "node:fs";
import { dirname } from "node:path";
import { libc } from "#libc";
import { EEXIST, EINVAL, ENOENT, errnoOf, lastErrno, SystemError } from "./errno.ts";
import {
  type Access,
  type File,
  fileCall,
  fileCallOr,
  type FileStatus,
  meansAbsence,
  openFile,
  openIfPresent,
  statusOf,
} from "./file.ts";
import { decodeText, directoryNames, resolvedPath } from "./outside-text.ts";
import { pathToOpen } from "./root.ts";

/** The longest name in a directory, in bytes. */
export const NAME_MAX = 255;

export function isAbsence(error: unknown): boolean {
  return meansAbsence(errnoOf(error));
}

export function makeDirectories(path: string, mode: number): void {
  fileCall("mkdir", path, () => {
    mkdirSync(path, { recursive: true, mode });
  });
}

/** Opens a file to create it, making its directories only if that turns out to be needed. */
export function openWithDirectories(path: string, access: Access, mode: number, directoryMode: number): File {
  try {
    return openFile(path, access, mode);
  } catch (error) {
    if (errnoOf(error) !== ENOENT) throw error;
  }
  makeDirectories(dirname(path), directoryMode);
  return openFile(path, access, mode);
}

export function readBytes(path: string, limit: number): Buffer {
  using file = openFile(path, "read");
  return file.readAll(limit);
}

export function readText(path: string, limit: number): string {
  return decodeText(readBytes(path, limit));
}

export function readBytesIfPresent(path: string, limit: number): Buffer | undefined {
  const opened = openIfPresent(path, "read");
  if (opened === undefined) return undefined;
  using file = opened;
  return file.readAll(limit);
}

export function readTextIfPresent(path: string, limit: number): string | undefined {
  const bytes = readBytesIfPresent(path, limit);
  return bytes === undefined ? undefined : decodeText(bytes);
}

/**
 * Writes a private file in place. Emptying the file first, or renaming another over it, would make ext4 flush it to
 * disk, which costs more than the rest of an ADD. Readers must cope with a torn file. Returns false if someone
 * removed the file meanwhile.
 */
export function overwrite(path: string, text: string): boolean {
  const bytes = Buffer.from(text);
  using file = openWithDirectories(path, "update-or-create", 0o600, 0o700);
  file.writeAt(bytes, 0);
  const status = file.status();
  if (status.size > bytes.length) file.truncate(bytes.length);
  return status.links > 0;
}

/** Creates a private file. Returns undefined if the name is taken, and leaves no file if it cannot be filled. */
export function createExclusively(path: string, bytes: Buffer): FileStatus | undefined {
  let created = false;
  try {
    using file = openFile(path, "create-new");
    created = true;
    file.writeAt(bytes, 0);
    return file.status();
  } catch (error) {
    if (created) removeIfPresent(path);
    else if (errnoOf(error) === EEXIST) return undefined;
    throw error;
  }
}

export function removeIfPresent(path: string): void {
  try {
    fileCallOr(false, "remove", path, () => {
      unlinkSync(path);
      return true;
    });
  } catch (error) {
    // A read-only filesystem refuses before it looks for the name.
    if (statusIfPresent(path) !== undefined) throw error;
  }
}

export function rename(from: string, to: string): void {
  fileCall("rename", from, () => {
    renameSync(from, to);
  });
}

/** Creates a link at `path`, which must be absolute, unless the name is taken. */
export function ensureSymbolicLink(target: string, path: string): void {
  if (libc.symlinkat(Buffer.from(`${target}\0`), Buffer.from(`${path}\0`)) === 0) return;
  const errno = lastErrno();
  if (errno !== EEXIST) throw new SystemError(`link ${path}`, errno, "");
}

export function realPath(path: string): string {
  return fileCall("resolve", path, () => resolvedPath(path));
}

/** Returns a file's status, following symbolic links. */
export function statusIfPresent(path: string): FileStatus | undefined {
  return fileCallOr<FileStatus | undefined>(undefined, "stat", path, () => statusOf(statSync(pathToOpen(path))));
}

/** Lists a directory, in an order that differs between builds. A directory that does not exist is empty. */
export function listUnsorted(path: string): string[] {
  // scriptc takes a failed read for the end of the directory, and only errno tells. Node throws.
  const watchesErrno = libc.presetErrno();
  const names = fileCallOr<string[]>([], "list", path, () => directoryNames(pathToOpen(path)));
  const errno = watchesErrno ? lastErrno() : EINVAL;
  if (errno !== EINVAL && !meansAbsence(errno)) throw new SystemError(`list ${path}`, errno, "");
  return names;
}

export function listDirectory(path: string): string[] {
  return listUnsorted(path).sort();
}

/** Whether the name is in use, if only by a link that leads nowhere. */
export function nameExists(path: string): boolean {
  return fileCallOr(false, "stat", path, () => lstatSync(path).size >= 0);
}

export function isSymbolicLink(path: string): boolean {
  return nameExists(path) && fileCall("stat", path, () => lstatSync(path).isSymbolicLink());
}

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
