// Turns faults into findings: one for each cause, with the paths that it cuts and the pods that it affects.
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePeer } from "../../node/snapshot/overlay.ts";
import { describePod, type Pod } from "../../node/snapshot/pods.ts";
import type { Fault } from "../paths/fault.ts";
import { type Path, type PathKind, podsOn } from "../paths/path.ts";
import type { Areas } from "../../node/findings/areas.ts";
import { fixText } from "../../node/findings/remedies.ts";
import { distinct, someOf } from "../../node/wording.ts";
import { Churn, type Look } from "./churn.ts";

interface Entry {
  readonly fault: Fault;
  readonly pods: readonly Pod[];
  /** The path that it cuts, if it was found on one. */
  readonly path: Path | undefined;
}

function pathPhrase(kind: PathKind): string {
  switch (kind) {
    case "gateway":
      return "to the gateway";
    case "node":
      return "to the node";
    case "neighbour":
      return "between pods";
    case "to-peer":
      return "to other nodes";
    case "from-peer":
      return "from other nodes";
    case "outside":
      return "to the outside";
    case "host-port":
      return "to host ports";
  }
}

function consequences(entries: readonly Entry[], evidence: string): string {
  const kinds: string[] = [];
  const pods: string[] = [];
  const peers: string[] = [];
  for (const entry of entries) {
    const { path, fault } = entry;
    if (path === undefined) continue;
    kinds.push(pathPhrase(path.kind));
    if (fault.pod !== undefined) continue;
    for (const pod of entry.pods) pods.push(describePod(pod));
    const peer = path.from.peer ?? path.to.peer;
    if (peer !== undefined && fault.area !== "overlay") peers.push(describePeer(peer));
  }
  if (kinds.length === 0) return evidence;
  const whose = [someOf(distinct(pods)), someOf(distinct(peers))].filter((names) => names !== "").join(" and ");
  return `${evidence}; this cuts the paths ${distinct(kinds).join(", ")}${whose === "" ? "" : `, for ${whose}`}`;
}

export class FaultLog {
  readonly #snapshot: NetworkSnapshot;
  readonly #entries: Entry[] = [];

  constructor(snapshot: NetworkSnapshot) {
    this.#snapshot = snapshot;
  }

  add(fault: Fault | undefined): void {
    const pod = fault?.pod;
    if (fault !== undefined) this.#entries.push({ fault, pods: pod === undefined ? [] : [pod], path: undefined });
  }

  addOn(path: Path, fault: Fault): void {
    this.#entries.push({ fault, pods: podsOn(path), path });
  }

  mentions(text: string): boolean {
    return this.#entries.some((entry) => entry.fault.evidence.includes(text));
  }

  #report(areas: Areas, entries: readonly Entry[]): void {
    const first = entries.at(0)?.fault;
    if (first === undefined) return;
    const faults = entries.map((entry) => entry.fault);
    const remedies = faults.map((fault) => fault.remedy);
    // Without pods nothing is cut off yet.
    const isProblem = this.#snapshot.pods.length > 0 && faults.some((fault) => !fault.isWarning);
    areas.get(first.area).findings.add({
      severity: isProblem ? "problem" : "warning",
      id: first.id,
      summary: first.summary,
      evidence: consequences(entries, someOf(distinct(faults.map((fault) => fault.evidence)))),
      fix: fixText(remedies),
      isRepairable: remedies.every((remedy) => remedy.isRepair),
    });
  }

  reportTo(areas: Areas, look: Look): void {
    if (this.#entries.length === 0) return;
    const { host, network } = this.#snapshot;
    const churn = new Churn(network);
    const groups = new Map<string, Entry[]>();
    for (const entry of this.#entries) {
      const { fault, pods } = entry;
      if (pods.some((pod) => churn.touches(host, pod))) continue;
      const cause = `${fault.id} ${fault.summary}`;
      const ports = pods.map((pod) => pod.port.link.name).join(" ");
      if (!look.confirms(`${cause} ${fault.pod?.port.link.name ?? ports}`)) continue;
      const group = groups.get(cause) ?? [];
      group.push(entry);
      groups.set(cause, group);
    }
    for (const group of groups.values()) this.#report(areas, group);
  }
}
