// Judges one node by its Node. A daemon's record outlives the daemon, so it counts only while nothing speaks against it.
import { decodeHealthRecord, type HealthRecord, type Reporter, startMarkOf } from "../../cluster/health-record.ts";
import { annotationOf, bootIdOf, conditionOf, HEALTH_ANNOTATION, type NodeFormat } from "../../cluster/node-object.ts";
import { excerpt } from "../../cni/messages.ts";
import { textAt } from "../../json/members.ts";
import type { Json } from "../../json/value.ts";
import { distinctNonEmpty } from "../../node/wording.ts";
import type { NodeHealth } from "../../overlay/health.ts";
import type { NodeEntry } from "../../overlay/peer.ts";

/**
 * - `fine`, `trouble`: as our daemon reports.
 * - `unknown`: its daemon may not be running.
 * - `unreported`: it runs a flanneld that reports nothing, such as upstream's.
 * - `absent`: no flanneld has announced it.
 */
export type NodeState = "fine" | "trouble" | "unknown" | "unreported" | "absent";

const NO_HEALTH: NodeHealth = { isPaused: false, troubles: [], mended: [], unreachable: [], unreachableCount: 0 };

export class NodeStatus {
  readonly name: string;
  readonly backend: string;
  readonly addresses: string[];
  readonly subnets: string[];
  state: NodeState = "unknown";
  /** Why the state is `unknown`, or another remark. */
  note = "";
  /** These three are empty unless the daemon's record counts. The pod is NAMESPACE/NAME. */
  version = "";
  pod = "";
  health: NodeHealth = NO_HEALTH;

  constructor({ name, subnets, announcement }: NodeEntry, isAnnounced: boolean) {
    this.name = name;
    this.backend = isAnnounced ? excerpt(announcement.backendType || "alloc") : "";
    this.addresses = distinctNonEmpty([excerpt(announcement.publicIp), excerpt(announcement.publicIpv6)]);
    this.subnets = distinctNonEmpty(subnets);
  }

  /** Sets a state that does not rest on the daemon's record. */
  overrule(state: NodeState, note: string): void {
    this.state = state;
    this.note = note;
    this.version = "";
    this.pod = "";
    this.health = NO_HEALTH;
  }

  believe({ reporter, health }: HealthRecord): void {
    this.state = health.troubles.length > 0 ? "trouble" : "fine";
    this.version = reporter.version;
    this.pod = reporter.pod;
    this.health = health;
  }
}

function hasRebootedSince(node: Json, reporter: Reporter): boolean {
  const current = bootIdOf(node);
  return current !== "" && reporter.bootId !== "" && current !== reporter.bootId;
}

export function judgeNode(node: Json, format: NodeFormat): NodeStatus {
  const isAnnounced = format.isAnnounced(node);
  const status = new NodeStatus(format.entryOf(node), isAnnounced);
  const text = annotationOf(node, HEALTH_ANNOTATION);
  const record = decodeHealthRecord(text);
  const ready = textAt(conditionOf(node, "Ready"), "status");
  if (text === "" && !isAnnounced) status.overrule("absent", "no flanneld has announced it");
  else if (ready === "Unknown") status.overrule("unknown", "its kubelet has stopped reporting");
  else if (text === "") status.overrule("unreported", "");
  else if (record === undefined) status.overrule("unknown", "its report cannot be read; try a newer flannelette");
  else if (startMarkOf(node) !== "" && startMarkOf(node) !== record.reporter.startMark) {
    status.overrule("unreported", "another flanneld has started since the last report");
  } else if (hasRebootedSince(node, record.reporter)) {
    status.overrule("unknown", "its daemon has not reported since the node rebooted");
  } else status.believe(record);
  if (status.note === "" && ready === "False") status.note = "its Node is not Ready";
  return status;
}
