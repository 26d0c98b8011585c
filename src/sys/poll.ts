// Waiting for a descriptor, or for a time.
import { libc } from "#libc";
import { EINTR, lastErrno, SystemError } from "./errno.ts";

const POLLIN = 1;

/** Waits until a read would not block. Returns false at the deadline, which is a time of `performance.now()`. */
export function awaitReadable(fd: number, deadline: number): boolean {
  const pollfd = Buffer.alloc(8);
  pollfd.writeInt32LE(fd, 0);
  pollfd.writeUInt16LE(POLLIN, 4);
  const oneEntry = pollfd.subarray(0, 1);
  for (;;) {
    const ready = libc.poll(oneEntry, Math.max(0, Math.ceil(deadline - performance.now())));
    if (ready >= 0) return ready > 0;
    const errno = lastErrno();
    if (errno !== EINTR) throw new SystemError("poll", errno, "");
  }
}

export function sleep(milliseconds: number): void {
  libc.poll(Buffer.alloc(0), milliseconds);
}
