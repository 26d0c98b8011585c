// Signals as events of the loop. Only the daemon's build binds the calls in this file.
import { libc } from "#libc";
import { O_CLOEXEC, O_NONBLOCK, readSome } from "./descriptor.ts";
import { checked } from "./errno.ts";
import { type EventLoop, POLLIN } from "./event-loop.ts";

declare function cSignalfd(fd: number, set: Uint8Array, flags: number): number;
declare function cSigprocmask(how: number, set: Uint8Array): number;

// signal.h
const SIGINT = 2;
const SIGPIPE = 13;
const SIGTERM = 15;
const SIGCHLD = 17;
const SIG_SETMASK = 2;
const SET_SIZE = 128;
const SIGNAL_INFO_SIZE = 128;

// sys/wait.h
const WNOHANG = 1;
const ANY_CHILD = -1;

function signalSet(signals: readonly number[]): Buffer {
  const set = Buffer.alloc(SET_SIZE);
  for (const signal of signals) set.writeUInt32LE(set.readUInt32LE(0) | (1 << (signal - 1)), 0);
  return set;
}

/** Reaps orphans too, since they come to a container's first process. */
function reapChildren(): void {
  // FFI passes the length of the status as the options.
  const status = Buffer.alloc(4).subarray(0, WNOHANG);
  while (libc.waitpid(ANY_CHILD, status) > 0);
}

/**
 * Has the loop call `onEnd` for SIGTERM and SIGINT, and reap every child that ends. SIGPIPE stays blocked, so that a
 * write to a closed connection is an error like any other.
 */
export function handleSignals(loop: EventLoop, onEnd: () => void): void {
  checked(cSigprocmask(SIG_SETMASK, signalSet([SIGINT, SIGTERM, SIGCHLD, SIGPIPE])), "block signals");
  const fd = checked(cSignalfd(-1, signalSet([SIGINT, SIGTERM, SIGCHLD]), O_NONBLOCK | O_CLOEXEC), "signalfd");
  const info = Buffer.alloc(SIGNAL_INFO_SIZE);
  loop.watch(fd, POLLIN, () => {
    if (readSome(fd, info) < SIGNAL_INFO_SIZE) return;
    if (info.readUInt32LE(0) === SIGCHLD) reapChildren();
    else onEnd();
  });
}

/** Undoes the blocking in a forked child, since the programs that it runs would inherit it. */
export function unblockSignals(): void {
  cSigprocmask(SIG_SETMASK, signalSet([]));
}
