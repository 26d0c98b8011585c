// libc for the scriptc build. libc.ffi.json binds each declaration to its C symbol.
import { type Libc, LOCK_EX } from "./libc-api.ts";
import { scratch } from "./scratch.ts";

declare function cSocket(domain: number, type: number, protocol: number): number;
declare function cBind(fd: number, address: Uint8Array): number;
declare function cSetsockopt(fd: number, level: number, option: number, value: Uint8Array): number;
declare function cSend(fd: number, data: Uint8Array, flags: number): number;
declare function cSendto(fd: number, data: Uint8Array, flags: number, address: Uint8Array): number;
declare function cConnect(fd: number, address: Uint8Array): number;
declare function cRecv(fd: number, into: Uint8Array, flags: number): number;
declare function cPoll(pollfds: Uint8Array, timeoutMs: number): number;
declare function cFlock(fd: number, operation: number): number;
declare function cSetns(fd: number, type: number): number;
declare function cUnshare(flags: number): number;
declare function cChroot(path: Uint8Array): number;
declare function cSighold(signal: number): number;
declare function cSigpending(into: Uint8Array): number;
declare function cIoctl(fd: number, request: number): number;
declare function cFutimens(fd: number, times: Uint8Array): number;
declare function cPwrite(fd: number, data: Uint8Array, position: number): number;
declare function cFtruncate(fd: number, size: number): number;
declare function cSymlinkat(target: Uint8Array, path: Uint8Array): number;
declare function cSysconf(name: number): number;
declare function cGethostname(into: Uint8Array): number;
declare function cDup2(from: number, to: number): number;
declare function cMemfdCreate(name: Uint8Array): number;
declare function cErrno(): number;
declare function cStrerror(errno: number, into: Uint8Array): number;
declare function cOpenat(directory: number, path: Uint8Array, mode: number): number;
declare function cPipe(ends: Uint8Array): number;
declare function cSetpgid(pid: number, group: number): number;
declare function cPrctl(option: number, argument: number): number;
declare function cKill(pid: number, signal: number): number;
declare function cWaitpid(pid: number, status: Uint8Array): number;
declare function cUalarm(microseconds: number, interval: number): number;
declare function cSigset(signal: number, handler: (signal: number) => void): void;
declare function cFork(): number;
declare function cExit(status: number): void;

const AT_FDCWD = -100;
const SIGALRM = 14;
const SIGXFSZ = 25;

const ALARM_MICROSECONDS = 500000;

const caughtSignals = new Set<number>();

/** Makes a signal interrupt the call under way, and do no more. Unlike signal(), sigset() does not restart the call. */
function catchSignal(signal: number): void {
  if (!caughtSignals.has(signal)) cSigset(signal, (_signal: number): void => {});
  caughtSignals.add(signal);
}

/** Waits for the lock until an alarm interrupts flock. The alarm repeats, as a stalled process may get it too early. */
function awaitFlock(fd: number): number {
  catchSignal(SIGALRM);
  cUalarm(ALARM_MICROSECONDS, ALARM_MICROSECONDS);
  const result = cFlock(fd, LOCK_EX);
  cUalarm(0, 0);
  return result;
}

/** The buffer for a path. A path that is cut off here is still too long for the kernel, which takes 4096 bytes. */
const pathBuffer = scratch.subarray(0, 8192);

/**
 * Calls openat(2), since musl's open() makes a second system call for O_CLOEXEC. FFI puts the path's length where C takes
 * the flags, so the path goes in a view of that length.
 */
function open(path: string, flags: number, mode: number): number {
  scratch.writeUInt8(0, pathBuffer.write(path, 0));
  return cOpenat(AT_FDCWD, scratch.subarray(0, flags), mode);
}

/** Calls pwrite(2) with SIGXFSZ caught, so that a limit on file size is an error that ADD can undo. */
function pwrite(fd: number, data: Uint8Array, position: number): number {
  catchSignal(SIGXFSZ);
  return cPwrite(fd, data, position);
}

export const libc: Libc = {
  open,
  socket: (domain, type, protocol) => cSocket(domain, type, protocol),
  bind: (fd, address) => cBind(fd, address),
  setsockopt: (fd, level, option, value) => cSetsockopt(fd, level, option, value),
  send: (fd, data, flags) => cSend(fd, data, flags),
  sendto: (fd, data, flags, address) => cSendto(fd, data, flags, address),
  connect: (fd, address) => cConnect(fd, address),
  recv: (fd, into, flags) => cRecv(fd, into, flags),
  poll: (pollfds, timeoutMs) => cPoll(pollfds, timeoutMs),
  flock: (fd, operation) => cFlock(fd, operation),
  awaitFlock,
  setns: (fd, type) => cSetns(fd, type),
  unshare: (flags) => cUnshare(flags),
  chroot: (path) => cChroot(path),
  sighold: (signal) => cSighold(signal),
  sigpending: (into) => cSigpending(into),
  ioctl: (fd, request) => cIoctl(fd, request),
  futimens: (fd, times) => cFutimens(fd, times),
  pwrite,
  ftruncate: (fd, size) => cFtruncate(fd, size),
  symlinkat: (target, path) => cSymlinkat(target, path),
  presetErrno: () => cSysconf(-1) < 0,
  gethostname: (into) => cGethostname(into),
  dup2: (from, to) => cDup2(from, to),
  memfdCreate: (name) => cMemfdCreate(name),
  errno: () => cErrno(),
  strerror: (errno, into) => cStrerror(errno, into),
  pipe: (ends) => cPipe(ends),
  setpgid: (pid, group) => cSetpgid(pid, group),
  prctl: (option, argument) => cPrctl(option, argument),
  kill: (pid, signal) => cKill(pid, signal),
  waitpid: (pid, status) => cWaitpid(pid, status),
  fork: () => cFork(),
  exit: (status) => {
    cExit(status);
  },
};
