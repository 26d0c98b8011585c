// Reads and writes on descriptors that do not block. Only the daemon's build binds these calls.
import { checked, EAGAIN, EINTR, lastErrno, SystemError } from "./errno.ts";

declare function cRead(fd: number, into: Uint8Array): number;
declare function cWrite(fd: number, data: Uint8Array): number;
declare function cPipe2(ends: Uint8Array, flags: number): number;

// fcntl.h
export const O_NONBLOCK = 0x800;
export const O_CLOEXEC = 0x80000;

/** The result of a read or a write that has to wait for the descriptor. */
export const WOULD_BLOCK = -1;

function countOrWouldBlock(count: number, operation: string): number {
  if (count >= 0) return count;
  const errno = lastErrno();
  if (errno === EAGAIN || errno === EINTR) return WOULD_BLOCK;
  throw new SystemError(operation, errno, "");
}

/** Returns the number of bytes read, 0 at the end, or WOULD_BLOCK. */
export function readSome(fd: number, into: Buffer): number {
  return countOrWouldBlock(cRead(fd, into), "read");
}

/** Returns the number of bytes written, or WOULD_BLOCK. */
export function writeSome(fd: number, data: Buffer): number {
  return countOrWouldBlock(cWrite(fd, data), "write");
}

export interface Pipe {
  readonly reader: number;
  readonly writer: number;
}

/** Opens a pipe whose ends block, and which no executed program inherits. */
export function openPipe(): Pipe {
  const ends = Buffer.alloc(8);
  checked(cPipe2(ends, O_CLOEXEC), "open a pipe");
  return { reader: ends.readInt32LE(0), writer: ends.readInt32LE(4) };
}
