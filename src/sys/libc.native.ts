// libc for the scriptc build. libc.ffi.json binds each declaration to its C symbol.
import { type Libc, LOCK_EX } from "./libc-api.ts";

declare function cSocket(domain: number, type: number, protocol: number): number;
declare function cBind(fd: number, address: Uint8Array): number;
declare function cSetsockopt(fd: number, level: number, option: number, value: Uint8Array): number;
declare function cSend(fd: number, data: Uint8Array, flags: number): number;
declare function cRecv(fd: number, into: Uint8Array, flags: number): number;
declare function cPoll(pollfds: Uint8Array, timeoutMs: number): number;
declare function cFlock(fd: number, operation: number): number;
declare function cSetns(fd: number, type: number): number;
declare function cIoctl(fd: number, request: number): number;
declare function cFutimens(fd: number, times: Uint8Array): number;
declare function cPwrite(fd: number, data: Uint8Array, position: number): number;
declare function cFtruncate(fd: number, size: number): number;
declare function cDup2(from: number, to: number): number;
declare function cMemfdCreate(name: Uint8Array): number;
declare function cSnprintf(into: Uint8Array, format: Uint8Array): number;
declare function cAlarm(seconds: number): number;
declare function cSigset(signal: number, handler: (signal: number) => void): void;
declare function cFork(): number;
declare function cExit(status: number): void;

const SIGALRM = 14;
const SIGXFSZ = 25;

const disarmed = new Set<number>();

/** Makes a signal interrupt the call under way, and do no more. Unlike signal(), sigset() does not restart the call. */
function disarm(signal: number): void {
  if (!disarmed.has(signal)) cSigset(signal, (_signal: number): void => {});
  disarmed.add(signal);
}

/** flock has no timeout, so an alarm ends the wait. */
function awaitFlock(fd: number): number {
  disarm(SIGALRM);
  cAlarm(1);
  const result = cFlock(fd, LOCK_EX);
  cAlarm(0);
  return result;
}

/** A limit on file size must be an error that ADD can undo, not a signal that kills it. */
function pwrite(fd: number, data: Uint8Array, position: number): number {
  disarm(SIGXFSZ);
  return cPwrite(fd, data, position);
}

export const libc: Libc = {
  socket: (domain, type, protocol) => cSocket(domain, type, protocol),
  bind: (fd, address) => cBind(fd, address),
  setsockopt: (fd, level, option, value) => cSetsockopt(fd, level, option, value),
  send: (fd, data, flags) => cSend(fd, data, flags),
  recv: (fd, into, flags) => cRecv(fd, into, flags),
  poll: (pollfds, timeoutMs) => cPoll(pollfds, timeoutMs),
  flock: (fd, operation) => cFlock(fd, operation),
  awaitFlock,
  setns: (fd, type) => cSetns(fd, type),
  ioctl: (fd, request) => cIoctl(fd, request),
  futimens: (fd, times) => cFutimens(fd, times),
  pwrite,
  ftruncate: (fd, size) => cFtruncate(fd, size),
  dup2: (from, to) => cDup2(from, to),
  memfdCreate: (name) => cMemfdCreate(name),
  snprintf: (into, format) => cSnprintf(into, format),
  fork: () => cFork(),
  exit: (status) => {
    cExit(status);
  },
};
