// Folds the nodes' reports of unreachable peers. A peer that many cannot reach is one outage, and so is a node that
// cannot reach many.
import type { Loss } from "../../overlay/health.ts";
import type { NodeStatus } from "./node-status.ts";

export class Outage {
  readonly loss: Loss;
  /** One of the two lists has a single node. */
  readonly from: string[] = [];
  readonly to: string[] = [];
  /** The peers that a node has counted, but had no room to name. */
  unnamed = 0;

  constructor(loss: Loss) {
    this.loss = loss;
  }

  size(): number {
    return this.from.length + this.to.length + this.unnamed;
  }
}

/** Returns the largest outages first. */
export function foldOutages(nodes: readonly NodeStatus[]): Outage[] {
  const witnesses = new Map<string, number>();
  for (const node of nodes) {
    for (const { peer, loss } of node.health.unreachable) {
      witnesses.set(`${loss} ${peer}`, (witnesses.get(`${loss} ${peer}`) ?? 0) + 1);
    }
  }
  const outages = new Map<string, Outage>();
  const outageAt = (key: string, loss: Loss): Outage => {
    const outage = outages.get(key) ?? new Outage(loss);
    outages.set(key, outage);
    return outage;
  };
  for (const node of nodes) {
    const { unreachable, unreachableCount } = node.health;
    let own: Outage | undefined;
    for (const { peer, loss } of unreachable) {
      // Each pair goes to the end that explains more.
      const isPeersFault = (witnesses.get(`${loss} ${peer}`) ?? 0) >= unreachableCount;
      const outage = outageAt(isPeersFault ? `to ${loss} ${peer}` : `from ${loss} ${node.name}`, loss);
      if (isPeersFault || outage.from.length === 0) outage.from.push(node.name);
      if (!isPeersFault || outage.to.length === 0) outage.to.push(peer);
      if (!isPeersFault) own = outage;
    }
    const unnamed = unreachableCount - unreachable.length;
    if (unnamed === 0) continue;
    const rest = own ?? outageAt(`from all ${node.name}`, "all");
    if (rest.from.length === 0) rest.from.push(node.name);
    rest.unnamed = unnamed;
  }
  const list: Outage[] = [];
  for (const outage of outages.values()) list.push(outage);
  return list.sort((a, b) => b.size() - a.size());
}
