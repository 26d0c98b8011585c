// Looks at the whole node for what repair can mend.
import { sleep } from "../../sys/poll.ts";
import { Look } from "../../diagnose/checks/churn.ts";
import { PAUSE_MS } from "../../diagnose/diagnosis.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { HostSnapshot } from "../../node/snapshot/host.ts";
import { requireNetworks } from "../../node/snapshot/lease-report.ts";
import { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { RuntimeCache } from "../../node/spec/runtime-cache.ts";
import { planBridge } from "./bridge.ts";
import { planLostUpstreamPorts, planRecordedHostPorts } from "./host-ports.ts";
import { planDeadLeases, planStaleMasquerade, planStrayIfbs } from "./leftovers.ts";
import { findOwnPods, type OwnPod } from "./own-pods.ts";
import { RepairPlan } from "./plan.ts";
import { planMasquerade, planSpoofChecks } from "./rules.ts";

/** In the order of mending. What dead pods left goes before host ports are restored, since it may be in their way. */
function planNetwork(snapshot: NetworkSnapshot, look: Look): RepairPlan {
  const { network, config, isPrimary } = snapshot;
  const plan = new RepairPlan(network, look);
  // Without subnet.env, flannel's config does not say what the bridge should have.
  const isDescribed = config !== undefined && (network.env !== undefined || !network.isFlannel);
  const pods: OwnPod[] = isDescribed ? findOwnPods(snapshot, config) : [];
  plan.attempt("the bridge", () => {
    if (config !== undefined && isDescribed) planBridge(plan, snapshot, config, pods);
  });
  plan.attempt("the leases", () => {
    planDeadLeases(plan);
  });
  plan.attempt("the masquerade", () => {
    if (isPrimary) planStaleMasquerade(plan);
    planMasquerade(plan, snapshot, pods);
  });
  plan.attempt("the spoof checks", () => {
    planSpoofChecks(plan, snapshot, pods);
  });
  plan.attempt("the host ports", () => {
    const stale = planRecordedHostPorts(plan, snapshot);
    if (network.isRoutedByHost()) planLostUpstreamPorts(plan, snapshot, pods, stale);
  });
  plan.attempt("the ifbs", () => {
    if (isPrimary) planStrayIfbs(plan, snapshot);
  });
  return plan;
}

function planOnce(directories: Directories, look: Look): RepairPlan[] {
  const networks = requireNetworks(directories);
  using host = new HostSnapshot();
  const cache = new RuntimeCache();
  return networks.map((network, position) => {
    using snapshot = new NetworkSnapshot(directories, host, network, position === 0, cache);
    return planNetwork(snapshot, look);
  });
}

/** Like doctor, it takes no lock, and believes only what two looks both find. */
export function planRepairs(directories: Directories): RepairPlan[] {
  const first = new Look(undefined);
  const plans = planOnce(directories, first);
  if (plans.every((plan) => plan.repairs.length + plan.blindSpots.length === 0)) return plans;
  sleep(PAUSE_MS);
  return planOnce(directories, new Look(first));
}
