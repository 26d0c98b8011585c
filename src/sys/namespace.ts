// Network namespaces, and what identifies this host and boot.
import { libc } from "#libc";
import { checked, EINVAL, errnoOf, SystemError } from "./errno.ts";
import { type File, type FileStatus, openFile } from "./file.ts";
import { isAbsence, readText, statusIfPresent } from "./files.ts";
import { BOOT_ID_FILE } from "./host-proc.ts";
import { decodeText } from "./outside-text.ts";

const NS_GET_NSTYPE = 0xb703; // linux/nsfs.h
const CLONE_NEWNET = 0x40000000; // linux/sched.h

const HOST_NAME_MAX = 64;

const OWN_NAMESPACE = "/proc/self/ns/net";

let ownNamespace: File | undefined;

/** Returns the namespace that this process started in. It stays open, since each walk through /proc is slow. */
function hostNamespace(): File {
  const file = ownNamespace ?? openFile(OWN_NAMESPACE, "read");
  ownNamespace = file;
  return file;
}

let ownStatus: FileStatus | undefined;

function hostStatus(): FileStatus {
  const status = ownStatus ?? hostNamespace().status();
  ownStatus = status;
  return status;
}

function returnTo(hostFd: number): void {
  checked(libc.setns(hostFd, CLONE_NEWNET), "return to the host's network namespace");
}

export class Namespace {
  readonly file: File;

  constructor(file: File) {
    this.file = file;
  }

  [Symbol.dispose](): void {
    this.file.close();
  }

  /** Runs `work` inside this namespace. The sockets and sysctls that it opens belong to the namespace. */
  enter<T>(work: () => T): T {
    const hostFd = hostNamespace().fd;
    checked(libc.setns(this.file.fd, CLONE_NEWNET), "enter the pod's network namespace");
    try {
      return work();
    } finally {
      returnTo(hostFd);
    }
  }
}

/** Tests for a network namespace by entering and leaving it. Emulators such as qemu-user lack NS_GET_NSTYPE. */
function tryEntering(file: File): boolean {
  const hostFd = hostNamespace().fd;
  if (libc.setns(file.fd, CLONE_NEWNET) < 0) return false;
  returnTo(hostFd);
  return true;
}

/** Throws EINVAL for a file that is not a network namespace. */
export function openNamespace(path: string): Namespace {
  const file = openFile(path, "read");
  const type = libc.ioctl(file.fd, NS_GET_NSTYPE);
  if (type === CLONE_NEWNET || (type < 0 && tryEntering(file))) return new Namespace(file);
  file.close();
  throw new SystemError(`open ${path}`, EINVAL, "not a network namespace");
}

/** Returns undefined if the path is gone or no longer leads to a network namespace, as after its pod has ended. */
export function openNamespaceIfPresent(path: string): Namespace | undefined {
  try {
    return openNamespace(path);
  } catch (error) {
    if (isAbsence(error) || errnoOf(error) === EINVAL) return undefined;
    throw error;
  }
}

/** Creates a namespace with no name and no process. It ends when it is closed, or when this process does. */
export function createNamespace(): Namespace {
  const hostFd = hostNamespace().fd;
  checked(libc.unshare(CLONE_NEWNET), "make a network namespace");
  try {
    return new Namespace(openFile(OWN_NAMESPACE, "read"));
  } finally {
    returnTo(hostFd);
  }
}

/** Returns a number that no other existing namespace has. The kernel reuses it once the namespace has ended. */
export function ownNamespaceInode(): number {
  return hostStatus().inode;
}

export function isOwnNamespace(path: string): boolean {
  try {
    const other = statusIfPresent(path);
    const own = hostStatus();
    return other !== undefined && other.device === own.device && other.inode === own.inode;
  } catch {
    return false;
  }
}

let knownBootId: string | undefined;

export function bootId(): string {
  const id = knownBootId ?? readText(BOOT_ID_FILE, 64).trim();
  knownBootId = id;
  return id;
}

/** Returns "" if the name cannot be read. */
export function hostName(): string {
  const name = Buffer.alloc(HOST_NAME_MAX + 1);
  return libc.gethostname(name) < 0 ? "" : decodeText(name.subarray(0, name.indexOf(0)));
}
