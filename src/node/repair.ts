// Finds what can be mended on the node's pods, for `flannelette repair` and for the daemon.
import { compareNetwork } from "./compare.ts";
import type { Drift } from "./findings/drift.ts";
import { type Look, lookUntilSure } from "./looks.ts";
import { Snapshot } from "./snapshot/snapshot.ts";
import type { Directories } from "./spec/directories.ts";
import { requireNetworks } from "./spec/leases.ts";
import type { Network } from "./spec/network.ts";
import { readNodeSpec } from "./spec/node-spec.ts";

/** What there is to mend in one network. */
export interface RepairPlan {
  readonly network: Network;
  /** Each has a mend. They are in the order in which to apply them. */
  readonly drifts: readonly Drift[];
  /** Says which parts could not be read, and why. */
  readonly failures: readonly string[];
}

function planOnce(directories: Directories, look: Look): RepairPlan[] {
  const networks = requireNetworks(directories);
  using snapshot = new Snapshot();
  return readNodeSpec(directories, networks, snapshot).map((spec): RepairPlan => {
    const failures: string[] = [];
    const found = compareNetwork(spec, snapshot, (_area, part, reason) => {
      failures.push(`could not look at ${part}: ${reason}`);
      look.needsRepeat = true;
    });
    const drifts: Drift[] = [];
    if (found.list.length > 0) look.readRunningCalls(spec.network);
    for (const drift of found.list)
      if (drift.mend !== undefined && look.confirm(snapshot, drift, [])) drifts.push(drift);
    return { network: spec.network, drifts, failures };
  });
}

/** Only reads. Throws if the node has no network of ours. */
export function planRepairs(directories: Directories): RepairPlan[] {
  return lookUntilSure((look) => planOnce(directories, look));
}
