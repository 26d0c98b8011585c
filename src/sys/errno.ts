// Error numbers, and the error class for failed system calls.
import { libc } from "#libc";
import { EHWPOISON } from "./libc-api.ts";

// asm-generic/errno.h
export const EPERM = 1;
export const ENOENT = 2;
export const ESRCH = 3;
export const EINTR = 4;
export const EIO = 5;
export const ECHILD = 10;
export const EAGAIN = 11;
export const EACCES = 13;
export const EBUSY = 16;
export const EEXIST = 17;
export const ENODEV = 19;
export const ENOTDIR = 20;
export const EISDIR = 21;
export const EINVAL = 22;
export const EFBIG = 27;
export const ENOSPC = 28;
export const EROFS = 30;
export const ENAMETOOLONG = 36;
export const EXFULL = 54;
export const EBADMSG = 74;
export const ERESTART = 85;
export const EPROTONOSUPPORT = 93;
export const EOPNOTSUPP = 95;
export const EAFNOSUPPORT = 97;
export const EADDRNOTAVAIL = 99;
export const ENOBUFS = 105;
export const ETIMEDOUT = 110;
export const ECONNREFUSED = 111;
export const EALREADY = 114;
export const EINPROGRESS = 115;
export const EDQUOT = 122;

/** Stands for an error whose number we cannot find out. No errno of the kernel is higher. */
export const UNKNOWN_ERRNO = 4095;

interface Errno {
  readonly number: number;
  readonly name: string;
  readonly text: string;
}

/**
 * Lists errnos with the names that `node:fs` uses. The texts are glibc's and Go's, which operators search for; musl's
 * differ. The list is built on demand, to keep start-up quick.
 */
function knownErrnos(): Errno[] {
  const row = (number: number, name: string, text: string): Errno => ({ number, name, text });
  return [
    row(EPERM, "EPERM", "operation not permitted"),
    row(ENOENT, "ENOENT", "no such file or directory"),
    row(ESRCH, "ESRCH", "no such process"),
    row(EINTR, "EINTR", "interrupted system call"),
    row(EIO, "EIO", "input/output error"),
    row(6, "ENXIO", "no such device or address"),
    row(7, "E2BIG", "argument list too long"),
    row(8, "ENOEXEC", "exec format error"),
    row(9, "EBADF", "bad file descriptor"),
    row(EAGAIN, "EAGAIN", "resource temporarily unavailable"),
    row(12, "ENOMEM", "cannot allocate memory"),
    row(EACCES, "EACCES", "permission denied"),
    row(EBUSY, "EBUSY", "device or resource busy"),
    row(EEXIST, "EEXIST", "file exists"),
    row(18, "EXDEV", "invalid cross-device link"),
    row(ENODEV, "ENODEV", "no such device"),
    row(ENOTDIR, "ENOTDIR", "not a directory"),
    row(EISDIR, "EISDIR", "is a directory"),
    row(EINVAL, "EINVAL", "invalid argument"),
    row(23, "ENFILE", "too many open files in system"),
    row(24, "EMFILE", "too many open files"),
    row(26, "ETXTBSY", "text file busy"),
    row(EFBIG, "EFBIG", "file too large"),
    row(ENOSPC, "ENOSPC", "no space left on device"),
    row(29, "ESPIPE", "illegal seek"),
    row(EROFS, "EROFS", "read-only file system"),
    row(31, "EMLINK", "too many links"),
    row(32, "EPIPE", "broken pipe"),
    row(34, "ERANGE", "numerical result out of range"),
    row(ENAMETOOLONG, "ENAMETOOLONG", "file name too long"),
    row(37, "ENOLCK", "no locks available"),
    row(38, "ENOSYS", "function not implemented"),
    row(39, "ENOTEMPTY", "directory not empty"),
    row(40, "ELOOP", "too many levels of symbolic links"),
    row(EXFULL, "EXFULL", "exchange full"),
    row(EBADMSG, "EBADMSG", "bad message"),
    row(75, "EOVERFLOW", "value too large for defined data type"),
    row(90, "EMSGSIZE", "message too long"),
    row(EPROTONOSUPPORT, "EPROTONOSUPPORT", "protocol not supported"),
    row(EOPNOTSUPP, "ENOTSUP", "operation not supported"),
    row(EAFNOSUPPORT, "EAFNOSUPPORT", "address family not supported by protocol"),
    row(EADDRNOTAVAIL, "EADDRNOTAVAIL", "cannot assign requested address"),
    row(100, "ENETDOWN", "network is down"),
    row(101, "ENETUNREACH", "network is unreachable"),
    row(ENOBUFS, "ENOBUFS", "no buffer space available"),
    row(ETIMEDOUT, "ETIMEDOUT", "connection timed out"),
    row(113, "EHOSTUNREACH", "no route to host"),
    row(EDQUOT, "EDQUOT", "disk quota exceeded"),
  ];
}

function libcText(errno: number): string {
  const text = Buffer.alloc(64);
  libc.strerror(errno, text);
  return text.toString("latin1", 0, text.indexOf(0));
}

function errnoText(errno: number): string {
  if (errno === UNKNOWN_ERRNO) return "unknown error";
  const known = knownErrnos().find((row) => row.number === errno);
  if (known !== undefined) return known.text;
  const text = libcText(errno);
  return errno > EHWPOISON || text === libcText(UNKNOWN_ERRNO) ? `errno ${errno}` : text.toLowerCase();
}

export class SystemError extends Error {
  readonly errno: number;

  constructor(operation: string, errno: number, explanation: string) {
    super(`${operation}: ${errnoText(errno)}${explanation === "" ? "" : ` (${explanation})`}`);
    this.errno = errno;
  }
}

/** Types a caught value as an Error. Only then can scriptc test it for a subclass. */
export function asError(error: unknown): Error {
  if (error instanceof Error) return error;
  return new Error("unknown failure");
}

/** Returns the errno of a `SystemError`, and 0 for anything else. */
export function errnoOf(error: unknown): number {
  const failure = asError(error);
  return failure instanceof SystemError ? failure.errno : 0;
}

export function messageOf(error: unknown): string {
  return asError(error).message;
}

/** Reads an unnamed errno from scriptc's "E116" or Node's "Unknown system error -116". */
function numberAfter(prefix: string, text: string): number | undefined {
  const number = text.startsWith(prefix) ? Number(text.slice(prefix.length)) : 0;
  return number > 0 ? number : undefined;
}

export function fromNodeError(operation: string, error: unknown): SystemError {
  const code = error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : "";
  const errno =
    knownErrnos().find((known) => known.name === code)?.number ??
    numberAfter("E", code) ??
    numberAfter("Unknown system error -", code);
  return new SystemError(operation, errno ?? UNKNOWN_ERRNO, errno === undefined ? messageOf(error) : "");
}

/** Returns the errno of the libc call just made. */
export function lastErrno(): number {
  const errno = libc.errno();
  return errno > 0 ? errno : UNKNOWN_ERRNO;
}

/** Passes on the result of the libc call just made, or throws its error. */
export function checked(result: number, operation: string): number {
  if (result >= 0) return result;
  const errno = lastErrno();
  throw new SystemError(operation, errno, "");
}
