// This process's streams, and the processes that it starts.
import { readSync, writeSync } from "node:fs";
import { libc } from "#libc";
import { checked, EAGAIN, EIO, errnoOf, ETIMEDOUT, SystemError } from "./errno.ts";
import { closeDescriptor, File, fileCall, readToEnd } from "./file.ts";
import { statusIfPresent } from "./files.ts";
import { STDERR, STDIN, STDOUT } from "./libc-api.ts";
import { type ProgramResult, runProgram } from "./outside-text.ts";
import { awaitReadable, sleep } from "./poll.ts";

/** linux/proc_ns.h */
const PROC_PID_INIT_INO = 0xeffffffc;

const WRITE_TIMEOUT_MS = 5000;

/** Returns a function that reads the next piece of a descriptor that may be a pipe. It gives 0 from the end on. */
export function streamReader(fd: number, name: string, timeoutMs: number): (into: Buffer) => number {
  const deadline = performance.now() + timeoutMs;
  let hasEnded = false;
  return (into) => {
    if (hasEnded) return 0;
    if (performance.now() > deadline || !awaitReadable(fd, deadline))
      throw new SystemError(`read ${name}`, ETIMEDOUT, "it was never closed");
    const count = fileCall("read", name, () => readSync(fd, into, 0, into.length, null));
    hasEnded = count === 0;
    return count;
  };
}

/** Reads a descriptor that may be a pipe, to its end. */
export function readStream(fd: number, name: string, limit: number, timeoutMs: number): Buffer {
  const read = streamReader(fd, name, timeoutMs);
  return readToEnd(name, limit, (into, _position) => read(into));
}

export function readStdin(limit: number, timeoutMs: number): Buffer {
  return readStream(STDIN, "stdin", limit, timeoutMs);
}

function writeStream(fd: number, text: string): boolean {
  const bytes = Buffer.from(text);
  const deadline = performance.now() + WRITE_TIMEOUT_MS;
  let written = 0;
  while (written < bytes.length) {
    const from = written;
    try {
      written += fileCall("write", "stream", () => writeSync(fd, bytes, from, bytes.length - from, null));
    } catch (error) {
      // The caller may have handed over a non-blocking pipe.
      if (errnoOf(error) !== EAGAIN || performance.now() > deadline) return false;
      sleep(1);
    }
  }
  return true;
}

/** Returns false if the text could not be delivered. */
export function writeStdout(text: string): boolean {
  return writeStream(STDOUT, text);
}

export function writeStderr(text: string): void {
  writeStream(STDERR, text);
}

/** Returns the path of the first regular file of that name in the directories. */
export function findProgram(name: string, directories: readonly string[]): string | undefined {
  for (const directory of directories) {
    const path = `${directory}/${name}`;
    try {
      if (directory !== "" && statusIfPresent(path)?.isRegular === true) return path;
    } catch (error) {
      // A directory that we may not search is skipped. An I/O error does not prove absence, so it is thrown, as in
      // execvp.
      if (errnoOf(error) === EIO) throw error;
    }
  }
  return undefined;
}

/** Runs a program with `input` on its stdin. That replaces our own stdin, so it must have been read. */
export function runWithInput(path: string, input: Buffer, timeoutMs: number, args: string[] = []): ProgramResult {
  // The name is empty. Its length, 1, is passed as the flag MFD_CLOEXEC.
  using memory = new File(checked(libc.memfdCreate(Buffer.alloc(1)), "memfd_create"), "a plugin's input");
  memory.writeAt(input, 0);
  checked(libc.dup2(memory.fd, STDIN), "dup2");
  return runProgram(path, args, timeoutMs, true);
}

/** Whether an orphan would be reaped. Inside a container, PID 1 may never do so. */
export function orphansAreReaped(): boolean {
  try {
    return statusIfPresent("/proc/self/ns/pid")?.inode === PROC_PID_INIT_INO;
  } catch {
    return false;
  }
}

/**
 * Runs `work` in a child that nobody waits for. Returns false if this process cannot fork. The child shares every
 * descriptor but the standard streams, so the caller must hold no lock.
 */
export function runDetached(work: () => void): boolean {
  const pid = libc.fork();
  if (pid !== 0) return pid > 0;
  try {
    for (const fd of [STDIN, STDOUT, STDERR]) closeDescriptor(fd);
    work();
  } finally {
    libc.exit(0);
  }
  return false;
}
