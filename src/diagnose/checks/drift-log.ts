// Turns drifts into findings: one for each cause, with the paths that it cuts and the pods that it affects.
import type { Areas } from "../../node/findings/areas.ts";
import type { Drift } from "../../node/findings/drift.ts";
import type { FindingId } from "../../node/findings/ids.ts";
import { byAdvice, byCommand, fixText } from "../../node/findings/remedies.ts";
import type { Look } from "../../node/looks.ts";
import { toolCommand } from "../../node/spec/directories.ts";
import { describePeer } from "../../node/spec/overlay.ts";
import { describePod, type Pod } from "../../node/spec/pods.ts";
import { distinct, someOf } from "../../node/wording.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { Path, PathKind } from "../paths/path.ts";

interface LoggedDrift {
  readonly drift: Drift;
  readonly pods: readonly Pod[];
  /** The path that the drift cuts, if it was found on one. */
  readonly path: Path | undefined;
}

const PATH_PHRASES: Record<PathKind, string> = {
  gateway: "to the gateway",
  node: "to the node",
  "node-port": "to the node's ports",
  "from-node": "from the node",
  "node-to-peer": "from the node to other nodes' pods",
  "peer-to-node": "from other nodes to this one",
  service: "to Services",
  neighbour: "between pods",
  "to-peer": "to other nodes",
  "from-peer": "from other nodes",
  outside: "to the outside",
  "host-port": "to host ports",
};

function withCutPaths(entries: readonly LoggedDrift[], evidence: string): string {
  const kinds: string[] = [];
  const pods: string[] = [];
  const peers: string[] = [];
  for (const entry of entries) {
    const { path, drift } = entry;
    if (path === undefined) continue;
    kinds.push(PATH_PHRASES[path.kind]);
    if (drift.pod !== undefined) continue;
    for (const pod of entry.pods) pods.push(describePod(pod));
    const peer = path.from.peer ?? path.to.peer;
    if (peer !== undefined && drift.area !== "overlay") peers.push(describePeer(peer));
  }
  if (kinds.length === 0) return evidence;
  const whose = [someOf(distinct(pods)), someOf(distinct(peers))].filter((names) => names !== "").join(" and ");
  return `${evidence}; this cuts the paths ${distinct(kinds).join(", ")}${whose === "" ? "" : `, for ${whose}`}`;
}

export class DriftLog {
  readonly #view: NetworkView;
  readonly #entries: LoggedDrift[] = [];

  constructor(view: NetworkView) {
    this.#view = view;
  }

  add(drift: Drift): void {
    const pod = drift.pod;
    this.#entries.push({ drift, pods: pod === undefined ? [] : [pod], path: undefined });
  }

  addOn(path: Path, drift: Drift): void {
    const pods: Pod[] = [];
    for (const { pod } of [path.from, path.to]) if (pod !== undefined) pods.push(pod);
    this.#entries.push({ drift, pods, path });
  }

  has(id: FindingId, subject: string): boolean {
    return this.#entries.some(({ drift }) => drift.id === id && drift.subject === subject);
  }

  #report(areas: Areas, entries: readonly LoggedDrift[]): void {
    const { spec } = this.#view;
    const drifts = entries.map((entry) => entry.drift);
    const first = drifts.at(0);
    if (first === undefined) return;
    const byRepair = byCommand(toolCommand(spec.directories, "repair"));
    const remedies = drifts.map((drift) => drift.remedy ?? byRepair);
    if (first.mend !== undefined && first.remedy !== undefined)
      remedies.push(byAdvice("flannelette repair mends this too"));
    // Without pods nothing is cut off yet.
    const isProblem = spec.pods.length > 0 && drifts.some((drift) => !drift.isWarning);
    areas.get(first.area).findings.add({
      severity: isProblem ? "problem" : "warning",
      id: first.id,
      summary: first.summary,
      evidence: withCutPaths(entries, someOf(distinct(drifts.map((drift) => drift.evidence)))),
      fix: fixText(remedies),
      isRepairable: first.mend !== undefined,
    });
  }

  /** Makes one finding of the confirmed drifts of each cause. Repairable drifts are kept apart from the others. */
  reportTo(areas: Areas, look: Look): void {
    if (this.#entries.length === 0) return;
    look.readRunningCalls(this.#view.network);
    const groups = new Map<string, LoggedDrift[]>();
    for (const entry of this.#entries) {
      const { drift, pods } = entry;
      if (!look.confirm(this.#view.host, drift, pods)) continue;
      const key = `${drift.area} ${drift.id} ${drift.cause} ${drift.mend === undefined}`;
      const group = groups.get(key) ?? [];
      group.push(entry);
      groups.set(key, group);
    }
    for (const group of groups.values()) this.#report(areas, group);
  }
}
