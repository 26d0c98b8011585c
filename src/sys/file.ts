// Open files, and the errors of file operations.
import { closeSync, fstatSync, readSync, type Stats } from "node:fs";
import { libc } from "#libc";
import {
  checked,
  EAGAIN,
  EFBIG,
  EINTR,
  ENAMETOOLONG,
  ENOENT,
  ENOTDIR,
  fromNodeError,
  lastErrno,
  SystemError,
} from "./errno.ts";
import { LOCK_EX, LOCK_NB } from "./libc-api.ts";
import { pathToOpen } from "./root.ts";

export interface FileStatus {
  readonly device: number;
  readonly inode: number;
  readonly links: number;
  readonly size: number;
  readonly modifiedMs: number;
  readonly changedMs: number;
  readonly isRegular: boolean;
  readonly isDirectory: boolean;
}

export function statusOf(stats: Stats): FileStatus {
  return {
    device: stats.dev,
    inode: stats.ino,
    links: stats.nlink,
    size: stats.size,
    modifiedMs: stats.mtimeMs,
    changedMs: stats.ctimeMs,
    isRegular: stats.isFile(),
    isDirectory: stats.isDirectory(),
  };
}

/** Returns a text that differs once the file has been changed or replaced, even by the same content. */
export function fileRevision(status: FileStatus | undefined): string {
  return status === undefined ? "" : `${status.inode}@${Math.floor(status.changedMs)}`;
}

export type Access = "read" | "read-or-create" | "write" | "update" | "update-or-create" | "create-new" | "append";

// fcntl.h
const O_RDONLY = 0;
const O_WRONLY = 1;
const O_RDWR = 2;
const O_CREAT = 0x40;
const O_EXCL = 0x80;
const O_APPEND = 0x400;
const O_NONBLOCK = 0x800;
const O_CLOEXEC = 0x80000;

function flagsFor(access: Access): number {
  switch (access) {
    case "read":
      return O_RDONLY;
    case "read-or-create":
      return O_RDONLY | O_CREAT;
    case "write":
      return O_WRONLY;
    case "update":
      return O_RDWR;
    case "update-or-create":
      return O_RDWR | O_CREAT;
    case "create-new":
      return O_WRONLY | O_CREAT | O_EXCL;
    case "append":
      return O_WRONLY | O_CREAT | O_APPEND;
  }
}

/** Calls open(2). O_NONBLOCK keeps a FIFO in a file's place from hanging the plugin. */
function openDescriptor(path: string, access: Access, mode: number): number {
  return libc.open(pathToOpen(path), flagsFor(access) | O_NONBLOCK | O_CLOEXEC, mode);
}

/** Runs a call of `node:fs`, whose errors differ between the two builds, and reports a failure as a `SystemError`. */
export function fileCall<T>(operation: string, path: string, call: () => T): T {
  try {
    return call();
  } catch (error) {
    throw fromNodeError(`${operation} ${path}`, error);
  }
}

/** Whether an errno says that no file has the path. None can have one that is too long. */
export function meansAbsence(errno: number): boolean {
  return errno === ENOENT || errno === ENOTDIR || errno === ENAMETOOLONG;
}

/** Whether an error of `node:fs` says that no file has the path. Both builds begin the message with the code. */
function saysAbsent(error: Error): boolean {
  const message = error.message;
  return message.startsWith("ENOENT:") || message.startsWith("ENOTDIR:") || message.startsWith("ENAMETOOLONG:");
}

/**
 * Works like `fileCall`, but returns `absent` if the path does not exist. It tests the catch binding itself: scriptc
 * keeps every error that is passed as `unknown` in a list, which would take quadratic time over many leases.
 */
export function fileCallOr<T>(absent: T, operation: string, path: string, call: () => T): T {
  try {
    return call();
  } catch (error) {
    if (error instanceof Error && saysAbsent(error)) return absent;
    throw fromNodeError(`${operation} ${path}`, error);
  }
}

export function closeDescriptor(fd: number): void {
  try {
    closeSync(fd);
  } catch {
    // Linux releases the descriptor whatever close reports, and nothing here depends on delayed writes.
  }
}

const FIRST_READ_SIZE = 512;
const LARGE_SIZE = 1024 * 1024;

/** Returns the size that a full buffer grows to: fourfold while it is small, and then by a quarter. */
export function grownSize(length: number): number {
  return length < LARGE_SIZE ? length * 4 : length + (length >> 2);
}

export function resized(buffer: Buffer, size: number): Buffer {
  const copy = Buffer.alloc(size);
  buffer.copy(copy);
  return copy;
}

/**
 * Collects what `read` yields until it returns 0, and throws EFBIG beyond `limit` bytes. A large input gets a buffer of
 * `expectedSize`, to avoid growing it repeatedly.
 */
export function readToEnd(
  path: string,
  limit: number,
  read: (into: Buffer, position: number) => number,
  expectedSize: () => number = () => 0,
): Buffer {
  let buffer: Buffer = Buffer.alloc(FIRST_READ_SIZE);
  let length = 0;
  for (;;) {
    const count = read(buffer.subarray(length), length);
    if (count === 0) return buffer.subarray(0, length);
    length += count;
    if (length > limit) throw new SystemError(`read ${path}`, EFBIG, `the limit is ${limit} bytes`);
    if (length < buffer.length) continue;
    const expected = length < LARGE_SIZE / 4 ? 0 : expectedSize();
    buffer = resized(buffer, Math.min(expected >= length ? expected + 1 : grownSize(length), limit + 1));
  }
}

/** An open descriptor, closed by `using`. */
export class File {
  readonly fd: number;
  readonly path: string;

  constructor(fd: number, path: string) {
    this.fd = fd;
    this.path = path;
  }

  [Symbol.dispose](): void {
    this.close();
  }

  close(): void {
    closeDescriptor(this.fd);
  }

  status(): FileStatus {
    return fileCall("stat", this.path, () => statusOf(fstatSync(this.fd)));
  }

  readAt(into: Buffer, position: number): number {
    return fileCall("read", this.path, () => readSync(this.fd, into, 0, into.length, position));
  }

  readAll(limit: number): Buffer {
    // Most files are small, and a file's first read is short only at its end.
    return readToEnd(
      this.path,
      limit,
      (into, position) => (position > 0 && position < FIRST_READ_SIZE ? 0 : this.readAt(into, position)),
      () => this.status().size,
    );
  }

  /** Writes all of the bytes. A file that was opened to append ignores the position. */
  writeAt(bytes: Buffer, position: number): void {
    const operation = `write ${this.path}`;
    let written = 0;
    while (written < bytes.length) {
      const rest = bytes.subarray(written);
      written += checked(libc.pwrite(this.fd, rest, position + written), operation);
    }
  }

  truncate(size: number): void {
    const operation = `truncate ${this.path}`;
    checked(libc.ftruncate(this.fd, size), operation);
  }

  /** Sets the access and modification times to a whole second since the epoch. */
  setTime(seconds: number): void {
    const times = Buffer.alloc(32); // two struct timespec
    times.writeUInt32LE(seconds, 0);
    times.writeUInt32LE(seconds, 16);
    const operation = `set the time of ${this.path}`;
    checked(libc.futimens(this.fd, times), operation);
  }

  /** Takes flock(2) exclusively, until the file is closed. Returns false if it is still held at the deadline. */
  lock(deadline: number): boolean {
    let result = libc.flock(this.fd, LOCK_EX | LOCK_NB);
    while (result < 0) {
      const errno = lastErrno();
      if (errno !== EAGAIN && errno !== EINTR) throw new SystemError(`lock ${this.path}`, errno, "");
      if (performance.now() >= deadline) return false;
      result = libc.awaitFlock(this.fd);
    }
    return true;
  }
}

export function openFile(path: string, access: Access, mode: number = 0o600): File {
  const fd = openDescriptor(path, access, mode);
  if (fd >= 0) return new File(fd, path);
  const errno = lastErrno();
  throw new SystemError(`open ${path}`, errno, "");
}

export function openIfPresent(path: string, access: Access): File | undefined {
  const fd = openDescriptor(path, access, 0);
  if (fd >= 0) return new File(fd, path);
  const errno = lastErrno();
  if (meansAbsence(errno)) return undefined;
  throw new SystemError(`open ${path}`, errno, "");
}
