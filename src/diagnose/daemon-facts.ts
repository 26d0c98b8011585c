// Adds what our running daemon knows of the cluster to what the operator has given.
import { DEFAULT_SUBNET_FILE } from "../config/flannel.ts";
import { readConfDir } from "../node/spec/conf-dir.ts";
import { type DaemonStateHead, daemonStatePath, readDaemonStateHead } from "../node/spec/daemon-state.ts";
import { type Directories, UsageError } from "../node/spec/directories.ts";
import { attachingEntry, ownConfigs, subnetFileOf } from "../node/spec/network.ts";
import { type KubernetesNode, readNodeList } from "../node/spec/node-list.ts";
import { SystemError } from "../sys/errno.ts";
import { sleep } from "../sys/poll.ts";
import { isAboutProbes } from "./checks/daemon.ts";
import type { ClusterFacts } from "./diagnosis.ts";

/** Within this time the daemon has probed a lost peer again, and has written down its answer. */
const RECOVERY_MS = 1800;

function subnetFileIn(directories: Directories): string {
  const file = ownConfigs(readConfDir(directories.conf)).at(0);
  const entry = file === undefined ? undefined : attachingEntry(file);
  return entry === undefined ? DEFAULT_SUBNET_FILE : subnetFileOf(entry);
}

/** An operator who has just mended the way to a peer must not be told that it is still lost. */
function readSettledHead(path: string): DaemonStateHead | undefined {
  const head = readDaemonStateHead(path);
  if (head === undefined || !head.notices.some((notice) => isAboutProbes(notice.id))) return head;
  sleep(RECOVERY_MS);
  return readDaemonStateHead(path);
}

/** The operator's own list of Nodes wins. A list that is not whole would make the missing peers look departed. */
export function withDaemonFacts(directories: Directories, given: ClusterFacts): ClusterFacts {
  try {
    const path = daemonStatePath(subnetFileIn(directories));
    const head = readSettledHead(path);
    if (head === undefined) return given;
    const nodes: readonly KubernetesNode[] = given.nodes.length > 0 || !head.isWhole ? given.nodes : readNodeList(path);
    return { cidrs: given.cidrs, nodes, ownName: head.ownName, notices: head.notices };
  } catch (error) {
    // The diagnosis reports a directory that cannot be read, and says so if it has no Nodes to compare with.
    if (error instanceof SystemError || error instanceof UsageError) return given;
    throw error;
  }
}
