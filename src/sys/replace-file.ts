// Replaces a file so that a reader, or a power cut, finds the old content or the new, whole.
import { randomBytes } from "node:crypto";
import { chmodSync, copyFileSync, existsSync, fsyncSync, mkdirSync, renameSync, unlinkSync } from "node:fs";
import { dirname } from "node:path";
import { EINVAL, fromNodeError, SystemError } from "./errno.ts";
import { File, openFile } from "./file.ts";

/** No container runtime loads a file with such a name. */
const TEMPORARY_PREFIX = ".flannelette-";
const TEMPORARY_SUFFIX = ".tmp";

/** The errno of each code of `node:fs` that has been met. */
const errnos = new Map<string, number>();

export function isTemporaryName(name: string): boolean {
  return name.startsWith(TEMPORARY_PREFIX) && name.endsWith(TEMPORARY_SUFFIX);
}

/**
 * Runs a call of `node:fs`, and returns the errno of its failure, or 0. `fileCall` would keep each error for good, and
 * a daemon tries again and again. This keeps one of each kind.
 */
function errnoAfter(call: () => void): number {
  try {
    call();
    return 0;
  } catch (error) {
    const code = error instanceof Error ? (error.message.split(":")[0] ?? "") : "";
    if (!errnos.has(code)) errnos.set(code, fromNodeError("", error).errno);
    return errnos.get(code) ?? EINVAL;
  }
}

function run(operation: string, call: () => void): void {
  const errno = errnoAfter(call);
  if (errno !== 0) throw new SystemError(operation, errno, "");
}

function flushOpenFile(file: File): void {
  const errno = errnoAfter(() => fsyncSync(file.fd));
  // Some filesystems cannot sync a directory.
  if (errno !== 0 && errno !== EINVAL) throw new SystemError(`sync ${file.path}`, errno, "");
}

/** Waits until a file's content, or a directory's names, would survive a power cut. */
export function flushToDisk(path: string): void {
  using file = openFile(path, "read");
  flushOpenFile(file);
}

export function ensureDurableDirectory(directory: string, mode: number): void {
  if (existsSync(directory)) return;
  run(`mkdir ${directory}`, () => {
    mkdirSync(directory, { recursive: true, mode });
  });
  flushToDisk(dirname(directory));
}

/**
 * Replaces `path` by the file that `make` builds and flushes under a temporary name. Whoever reads or executes `path`
 * meanwhile gets the whole of the old file or of the new one.
 */
export function replaceBy(path: string, make: (temporary: string) => void): void {
  const directory = dirname(path);
  const temporary = `${directory}/${TEMPORARY_PREFIX}${randomBytes(6).toString("hex")}${TEMPORARY_SUFFIX}`;
  ensureDurableDirectory(directory, 0o755);
  try {
    make(temporary);
    run(`replace ${path}`, () => renameSync(temporary, path));
  } finally {
    // The name also stays if it was a second name of the same file.
    errnoAfter(() => unlinkSync(temporary));
  }
  flushToDisk(directory);
}

/** Errors name `path`. With the random name in them, the same failure would read differently each time. */
function createFor(path: string, temporary: string): File {
  try {
    return new File(openFile(temporary, "create-new").fd, path);
  } catch (error) {
    if (error instanceof SystemError) throw new SystemError(`create ${path}`, error.errno, "");
    throw error;
  }
}

/** The file is private until it has its mode. */
export function replaceFile(path: string, content: Buffer, mode: number): void {
  replaceBy(path, (temporary) => {
    using file = createFor(path, temporary);
    file.writeAt(content, 0);
    run(`chmod ${path}`, () => chmodSync(temporary, mode));
    flushOpenFile(file);
  });
}

/** Copies a file with its exact mode, whatever the umask. */
export function copyWithMode(from: string, to: string): void {
  const mask = process.umask(0);
  try {
    run(`copy ${from}`, () => copyFileSync(from, to));
  } finally {
    process.umask(mask);
  }
}

export function replaceWithCopy(path: string, source: string): void {
  replaceBy(path, (temporary) => {
    copyWithMode(source, temporary);
    flushToDisk(temporary);
  });
}
