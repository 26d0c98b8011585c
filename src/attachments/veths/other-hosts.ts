// Detects other host namespaces that use the node's lease directory, or have used it.
//
// A node that is itself a container (kind, k3d, LXD) keeps its disk, its host name and the machine's boot id when it
// restarts, and gets a new network namespace and an empty /run. Its earlier pods have then ended. A call from a foreign
// namespace of a running node finds another namespace in the records too, but must free nothing.
import { parseDecimal } from "../../ip/digits.ts";
import { SystemError } from "../../sys/errno.ts";
import { listUnsorted, openWithDirectories, readTextIfPresent, statusIfPresent } from "../../sys/files.ts";
import { hostName, ownNamespaceInode } from "../../sys/namespace.ts";
import { meansOutOfReach } from "./namespace-finder.ts";

/** This directory has an empty file for each host namespace in which pods were added since /run was made. */
const MARK_DIRECTORY = "/run/flannelette/hosts";

const MAX_LINK_LIST_BYTES = 16 * 1024 * 1024;

function markPath(namespace: number): string {
  return `${MARK_DIRECTORY}/${namespace}`;
}

/**
 * Marks in /run that this namespace adds pods, and returns the host name for their records. It returns "" if that
 * fails, since a missing mark then proves nothing.
 */
export function markHostNamespace(): string {
  const path = markPath(ownNamespaceInode());
  try {
    if (statusIfPresent(path) === undefined) openWithDirectories(path, "read-or-create", 0o600, 0o700).close();
    return hostName();
  } catch (error) {
    if (error instanceof SystemError) return "";
    throw error;
  }
}

function linkNamesOf(pid: string): string[] {
  const lines = (readTextIfPresent(`/proc/${pid}/net/dev`, MAX_LINK_LIST_BYTES) ?? "").split("\n");
  return lines.map((line) => (line.split(":")[0] ?? "").trim());
}

/** Whether `matches` holds for any process that we may inspect. A failed search counts as yes. */
function mayAnyProcess(matches: (pid: string, namespace: number) => boolean): boolean {
  const isMatch = (pid: string): boolean => {
    try {
      const status = statusIfPresent(`/proc/${pid}/ns/net`);
      return status !== undefined && matches(pid, status.inode);
    } catch (error) {
      if (error instanceof SystemError && meansOutOfReach(error.errno)) return false;
      throw error;
    }
  };
  try {
    return listUnsorted("/proc").some((name) => parseDecimal(name) >= 0 && isMatch(name));
  } catch (error) {
    if (error instanceof SystemError) return true;
    throw error;
  }
}

function mayHaveMark(namespace: number): boolean {
  try {
    return statusIfPresent(markPath(namespace)) !== undefined;
  } catch (error) {
    if (error instanceof SystemError) return true;
    throw error;
  }
}

/**
 * Whether `namespace`, in which pods were added during this boot under the host name `recordedName`, was this node's
 * before a restart. The caller must also have found the bridge here, which shows that a runtime adds pods here now.
 */
export function isFromBeforeRestart(namespace: number, recordedName: string, bridge: string): boolean {
  if (recordedName === "" || recordedName !== hostName() || mayHaveMark(namespace)) return false;
  // An ended namespace's inode number soon goes to a new pod's, which has neither the bridge nor a `veth…`.
  return !mayAnyProcess(
    (pid, found) => found === namespace && linkNamesOf(pid).some((name) => name === bridge || name.startsWith("veth")),
  );
}

/** Whether a process in another namespace has both the bridge and this directory, as an upstream node would. */
export function isSharedWithAnotherHost(leaseDirectory: string, bridge: string): boolean {
  const own = statusIfPresent(leaseDirectory);
  return mayAnyProcess((pid, namespace) => {
    const theirs =
      namespace === ownNamespaceInode() ? undefined : statusIfPresent(`/proc/${pid}/root/${leaseDirectory}`);
    if (own === undefined || theirs === undefined || theirs.device !== own.device || theirs.inode !== own.inode)
      return false;
    return linkNamesOf(pid).includes(bridge);
  });
}
