// The libc calls that `node:fs` does not offer. `#libc` is libc.native.ts or libc.node.ts, depending on the build.

/**
 * Each call returns what C returns, and leaves errno for `lastErrno()`.
 *
 * A `Uint8Array` becomes two C arguments, its address and its length. Where C wants something else in the second
 * place, the comment says what the length stands for.
 */
export interface Libc {
  /** Replaces `openSync`, which cannot make a descriptor close-on-exec under scriptc. */
  readonly open: (path: string, flags: number, mode: number) => number;
  readonly socket: (domain: number, type: number, protocol: number) => number;
  readonly bind: (fd: number, address: Uint8Array) => number;
  readonly setsockopt: (fd: number, level: number, option: number, value: Uint8Array) => number;
  readonly send: (fd: number, data: Uint8Array, flags: number) => number;
  readonly sendto: (fd: number, data: Uint8Array, flags: number, address: Uint8Array) => number;
  readonly connect: (fd: number, address: Uint8Array) => number;
  readonly recv: (fd: number, into: Uint8Array, flags: number) => number;
  /** The length is `nfds`. */
  readonly poll: (pollfds: Uint8Array, timeoutMs: number) => number;
  readonly flock: (fd: number, operation: number) => number;
  /** Waits for an exclusive lock. Returns early, with EINTR or EAGAIN, after at most half a second. */
  readonly awaitFlock: (fd: number) => number;
  readonly setns: (fd: number, type: number) => number;
  readonly unshare: (flags: number) => number;
  /** `path` ends in NUL. */
  readonly chroot: (path: Uint8Array) => number;
  /** Blocks a signal. Node's other threads would still take it, so only the native build is shielded. */
  readonly sighold: (signal: number) => number;
  readonly sigpending: (into: Uint8Array) => number;
  readonly ioctl: (fd: number, request: number) => number;
  readonly futimens: (fd: number, times: Uint8Array) => number;
  /** Does what `writeSync` does, without the three calls that scriptc spends on masking signals around each write. */
  readonly pwrite: (fd: number, data: Uint8Array, position: number) => number;
  readonly ftruncate: (fd: number, size: number) => number;
  /** `path` must be absolute: the length of `target` lands in `newdirfd`. Both end in NUL. */
  readonly symlinkat: (target: Uint8Array, path: Uint8Array) => number;
  /** Sets errno to EINVAL without a system call. Returns false in a build whose runtime may change errno at any time. */
  readonly presetErrno: () => boolean;
  readonly gethostname: (into: Uint8Array) => number;
  readonly dup2: (from: number, to: number) => number;
  /** The length is `flags`. */
  readonly memfdCreate: (name: Uint8Array) => number;
  readonly errno: () => number;
  readonly strerror: (errno: number, into: Uint8Array) => number;
  readonly pipe: (ends: Uint8Array) => number;
  readonly setpgid: (pid: number, group: number) => number;
  readonly prctl: (option: number, argument: number) => number;
  readonly kill: (pid: number, signal: number) => number;
  /** The length is `options`. */
  readonly waitpid: (pid: number, status: Uint8Array) => number;
  /** Returns -1 in a build that cannot fork. */
  readonly fork: () => number;
  readonly exit: (status: number) => void;
}

// sys/file.h
export const LOCK_EX = 2;
export const LOCK_NB = 4;

export const STDIN = 0;
export const STDOUT = 1;
export const STDERR = 2;

/** The highest errno that libc has a text for. */
export const EHWPOISON = 133;

export const SIGKILL = 9;
