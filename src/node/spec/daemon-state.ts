// What our running daemon tells `doctor`, in a file beside subnet.env. Its first line has what the daemon has found. Its
// second has the nodes that the daemon has accepted, as a Kubernetes NodeList, whatever its store is.
//
// The file is not saved state: it counts only while a daemon holds a shared lock on its directory. So a rollback to
// upstream, or a daemon that was killed, leaves nothing that misleads.
import { basename, dirname, join } from "node:path";
import { libc } from "#libc";
import { at, isTrueAt, textAt } from "../../json/members.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { JSON_NULL, type Json } from "../../json/value.ts";
import { openFile, openIfPresent } from "../../sys/file.ts";
import { LOCK_EX, LOCK_NB } from "../../sys/libc-api.ts";

export const DAEMON_STATE_VERSION = 1;

// sys/file.h
export const LOCK_SH = 1;

const MAX_HEAD_BYTES = 65536;

/** Something that the operator should know. */
export interface Notice {
  /** The id of a finding. */
  readonly id: string;
  readonly text: string;
  readonly isWarning: boolean;
}

export interface DaemonStateHead {
  readonly version: number;
  readonly ownName: string;
  /** Whether the list has every node. */
  readonly isWhole: boolean;
  readonly notices: readonly Notice[];
}

/** Several daemons, each with a network and a subnet file of its own, may share a directory. */
export function daemonStatePath(subnetFile: string): string {
  const name = basename(subnetFile);
  return join(dirname(subnetFile), name === "subnet.env" ? "flanneld.json" : `${name}.flanneld.json`);
}

export function decodeNotices(list: Json): Notice[] {
  const notices: Notice[] = [];
  for (const item of list.items) {
    notices.push({ id: textAt(item, "id"), text: textAt(item, "text"), isWarning: isTrueAt(item, "isWarning") });
  }
  return notices;
}

/** Tests the lock beside a state file. It takes two tries, since another reader may be making the same test. */
export function isDaemonRunning(path: string): boolean {
  using directory = openFile(dirname(path), "read");
  if (libc.flock(directory.fd, LOCK_EX | LOCK_NB) === 0) return false;
  return libc.flock(directory.fd, LOCK_SH | LOCK_NB) === 0 && libc.flock(directory.fd, LOCK_EX | LOCK_NB) !== 0;
}

/** Returns undefined unless our daemon is running, and has written a version that this program knows. */
export function readDaemonStateHead(path: string): DaemonStateHead | undefined {
  const opened = openIfPresent(path, "read");
  if (opened === undefined) return undefined;
  using file = opened;
  if (!isDaemonRunning(path)) return undefined;
  const start = Buffer.alloc(MAX_HEAD_BYTES);
  file.readAt(start, 0);
  const head = parseObjectIfWhole(start.subarray(0, Math.max(start.indexOf(0x0a), 0))) ?? JSON_NULL;
  if (textAt(head, "version") !== `${DAEMON_STATE_VERSION}`) return undefined;
  return {
    version: DAEMON_STATE_VERSION,
    ownName: textAt(head, "ownName"),
    isWhole: isTrueAt(head, "isWhole"),
    notices: decodeNotices(at(head, "notices")),
  };
}
