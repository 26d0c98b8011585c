// The part of the node that is the bridge device.
import { compareBridge } from "../../attachments/bridge/compare.ts";
import { ensureBridge } from "../../attachments/bridge/device.ts";
import { setUp } from "../../netlink/route/link-requests.ts";
import { requireLink } from "../../netlink/route/link.ts";
import { Drift, type Drifts, restoring } from "../findings/drift.ts";
import type { FindingId } from "../findings/ids.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { networkStep } from "./mending.ts";

export const BRIDGE_IDS: readonly FindingId[] = ["bridge-down", "detached-pods"];

export function detachedSummary(bridge: string, isGone: boolean): string {
  return `pods are cut off from ${bridge}${isGone ? ", which is gone" : ""}`;
}

export function compareBridgePart(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  const { network, config, pods } = spec;
  const name = network.bridge();
  const bridge = snapshot.linkNamed(name);
  // A link of another kind that has the name is not ours to delete. A bridge without pods is made by the next ADD.
  if (
    !network.usesBridge() ||
    (bridge === undefined ? !pods.some((pod) => spec.mayMend(pod)) : bridge.kind !== "bridge")
  )
    return;
  const state = bridge === undefined ? "gone" : compareBridge(bridge, config);
  if (state === undefined) return;
  const step = networkStep(spec, (host) => {
    if (config !== undefined) ensureBridge(host.socket, config, (_bridge) => pods.length > 0);
    else host.socket.change(`bring ${name} up`, setUp(requireLink(host.socket, name).index));
  });
  const add = (id: FindingId, cause: string, summary: string, evidence: string): void => {
    const drift = new Drift("bridge", id, summary, evidence, undefined).because(cause).about(name);
    drifts.add(drift.mendedBy(restoring("bridge", name, state, step)));
  };
  if (bridge === undefined) add("detached-pods", "", detachedSummary(name, true), `there is no link ${name}`);
  else if (!bridge.isUp) add("bridge-down", "", `the bridge ${name} is down`, `${name} is switched off`);
  else {
    const evidence = `${name} is not promiscuous, although the config has promiscMode`;
    add("port-options", "promiscMode", "pods cannot reach themselves through a Service", evidence);
  }
}
