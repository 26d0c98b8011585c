import { libc } from "#libc";

// asm-generic/errno.h
export const EPERM = 1;
export const ENOENT = 2;
export const EINTR = 4;
export const EIO = 5;
export const EAGAIN = 11;
export const EACCES = 13;
export const EEXIST = 17;
export const ENODEV = 19;
export const ENOTDIR = 20;
export const EISDIR = 21;
export const EINVAL = 22;
export const EFBIG = 27;
export const EXFULL = 54;
export const EBADMSG = 74;
export const ERESTART = 85;
export const EPROTONOSUPPORT = 93;
export const EOPNOTSUPP = 95;
export const EAFNOSUPPORT = 97;
export const EADDRNOTAVAIL = 99;
export const ENOBUFS = 105;
export const ETIMEDOUT = 110;

interface Errno {
  readonly number: number;
  readonly name: string;
  readonly text: string;
  /** Where musl words it differently from glibc. */
  readonly muslText: string;
}

/** The texts are glibc's and Go's, which operators search for. Built on demand, to keep it out of start-up. */
function knownErrnos(): Errno[] {
  const row = (number: number, name: string, text: string, muslText: string = ""): Errno => ({
    number,
    name,
    text,
    muslText,
  });
  return [
    row(EPERM, "EPERM", "operation not permitted"),
    row(ENOENT, "ENOENT", "no such file or directory"),
    row(3, "ESRCH", "no such process"),
    row(EINTR, "EINTR", "interrupted system call"),
    row(EIO, "EIO", "input/output error", "i/o error"),
    row(6, "ENXIO", "no such device or address"),
    row(8, "ENOEXEC", "exec format error"),
    row(9, "EBADF", "bad file descriptor"),
    row(EAGAIN, "EAGAIN", "resource temporarily unavailable"),
    row(12, "ENOMEM", "cannot allocate memory", "out of memory"),
    row(EACCES, "EACCES", "permission denied"),
    row(16, "EBUSY", "device or resource busy", "resource busy"),
    row(EEXIST, "EEXIST", "file exists"),
    row(18, "EXDEV", "invalid cross-device link", "cross-device link"),
    row(ENODEV, "ENODEV", "no such device"),
    row(ENOTDIR, "ENOTDIR", "not a directory"),
    row(EISDIR, "EISDIR", "is a directory"),
    row(EINVAL, "EINVAL", "invalid argument"),
    row(24, "EMFILE", "too many open files", "no file descriptors available"),
    row(26, "ETXTBSY", "text file busy"),
    row(EFBIG, "EFBIG", "file too large"),
    row(28, "ENOSPC", "no space left on device"),
    row(29, "ESPIPE", "illegal seek", "invalid seek"),
    row(30, "EROFS", "read-only file system"),
    row(32, "EPIPE", "broken pipe"),
    row(34, "ERANGE", "numerical result out of range", "result not representable"),
    row(36, "ENAMETOOLONG", "file name too long", "filename too long"),
    row(37, "ENOLCK", "no locks available"),
    row(38, "ENOSYS", "function not implemented"),
    row(39, "ENOTEMPTY", "directory not empty"),
    row(40, "ELOOP", "too many levels of symbolic links", "symbolic link loop"),
    row(EXFULL, "EXFULL", "exchange full"),
    row(EBADMSG, "EBADMSG", "bad message"),
    row(90, "EMSGSIZE", "message too long", "message too large"),
    row(EPROTONOSUPPORT, "EPROTONOSUPPORT", "protocol not supported"),
    row(EOPNOTSUPP, "ENOTSUP", "operation not supported", "not supported"),
    row(EAFNOSUPPORT, "EAFNOSUPPORT", "address family not supported by protocol"),
    row(EADDRNOTAVAIL, "EADDRNOTAVAIL", "cannot assign requested address", "address not available"),
    row(100, "ENETDOWN", "network is down"),
    row(101, "ENETUNREACH", "network is unreachable", "network unreachable"),
    row(ENOBUFS, "ENOBUFS", "no buffer space available"),
    row(ETIMEDOUT, "ETIMEDOUT", "connection timed out", "operation timed out"),
    row(113, "EHOSTUNREACH", "no route to host", "host is unreachable"),
    row(122, "EDQUOT", "disk quota exceeded", "quota exceeded"),
  ];
}

function errnoText(errno: number): string {
  return knownErrnos().find((known) => known.number === errno)?.text ?? `errno ${errno}`;
}

/** A system call or a kernel request that failed. */
export class SystemError extends Error {
  readonly errno: number;

  constructor(operation: string, errno: number, explanation: string) {
    super(`${operation}: ${errnoText(errno)}${explanation === "" ? "" : ` (${explanation})`}`);
    this.errno = errno;
  }
}

/** scriptc can test for a subclass of Error only once the value is typed as one. */
export function asError(error: unknown): Error {
  if (error instanceof Error) return error;
  return new Error("unknown failure");
}

/** The errno of a `SystemError`, and 0 for anything else. */
export function errnoOf(error: unknown): number {
  const failure = asError(error);
  return failure instanceof SystemError ? failure.errno : 0;
}

export function messageOf(error: unknown): string {
  return asError(error).message;
}

/** The errno behind an error of `node:fs`. scriptc spells those it has no name for as "E" and the number. */
export function errnoOfNodeError(error: unknown): number {
  if (!(error instanceof Error && "code" in error)) return EIO;
  const code = typeof error.code === "string" ? error.code : "";
  if (code === "ENOENT") return ENOENT;
  const unnamed = Number(code.slice(1));
  return unnamed > 0 ? unnamed : (knownErrnos().find((known) => known.name === code)?.number ?? EIO);
}

// Allocated ahead, because allocating may overwrite errno.
const errnoFormat = Buffer.from("%m\0");
const errnoOutput = Buffer.alloc(64);

/** The errno of the libc call just made. FFI cannot read the variable, but printf's `%m` spells it out. */
export function lastErrno(): number {
  const length = Math.min(libc.snprintf(errnoOutput, errnoFormat), errnoOutput.length - 1);
  const text = errnoOutput.toString("latin1", 0, length).toLowerCase();
  if (text === "resource temporarily unavailable") return EAGAIN; // the one that a healthy call meets
  return knownErrnos().find((known) => known.text === text || known.muslText === text)?.number ?? EIO;
}

/** Passes on the result of the libc call just made, or throws its error. */
export function checked(result: number, operation: string): number {
  if (result >= 0) return result;
  const errno = lastErrno();
  throw new SystemError(operation, errno, "");
}
