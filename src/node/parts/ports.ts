// The part of the node that is the host's end of each pod's veth, with its settings as a port of the bridge.
import { comparePort, type PortDifference } from "../../attachments/bridge/compare.ts";
import { reattach } from "../../attachments/bridge/reattach.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { resetPort } from "../../netlink/route/link-requests.ts";
import { linkByIndex, requireLink } from "../../netlink/route/link.ts";
import { Drift, type Drifts, type MendStep, restoring } from "../findings/drift.ts";
import type { FindingId } from "../findings/ids.ts";
import { byCommand, byRecreating } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import { toolCommand } from "../spec/directories.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describePod, type Pod } from "../spec/pods.ts";
import { shellWord } from "../wording.ts";
import { detachedSummary } from "./bridge.ts";
import { announceGateway, networkStep, remedyUnlessMendable } from "./mending.ts";

const PORT_DOWN = "the host's end of a pod's link is down";

function reattaching(spec: NetworkSpec, pod: Pod, config: BridgeConfig): MendStep {
  const link = pod.port.link;
  return networkStep(spec, ({ socket }) => {
    const bridge = requireLink(socket, config.bridge);
    try {
      reattach(socket, bridge, { link, addresses: [], config });
      socket.change(`set up port ${link.name}`, resetPort(link.index, config.hairpinMode, config.portIsolation));
    } catch (error) {
      // The pod may have been deleted meanwhile.
      if (linkByIndex(socket, link.index) !== undefined) throw error;
    }
    if (link.master === 0) announceGateway(socket, config, [link]);
  });
}

function describeDifference(spec: NetworkSpec, isBridgeGone: boolean, pod: Pod, difference: PortDifference): Drift {
  const place = `${describePod(pod)} on ${pod.port.link.name}`;
  const drift = (id: FindingId, summary: string, found: string): Drift =>
    new Drift("bridge", id, summary, `${place} ${found}`, remedyUnlessMendable(spec, pod));
  if (difference === "on no bridge")
    return drift("detached-pods", detachedSummary(spec.network.bridge(), isBridgeGone), "is on no bridge");
  if (difference === "down") return drift("port-down", PORT_DOWN, "is switched off");
  if (difference === "hairpin off")
    return drift("port-options", "a pod cannot reach itself through a Service", "has hairpin off").because(difference);
  if (difference === "hairpin on")
    return drift("port-options", "a pod's port has hairpin on, unlike the config", "has hairpin on")
      .because(difference)
      .asWarning();
  return drift("port-options", "a pod's port isolation is not the config's", `is ${difference}`)
    .because("isolation")
    .asWarning();
}

/** Someone has moved the port on purpose, or the pod was added with another bridge. Either way repair leaves it there. */
function otherBridgeDrift(spec: NetworkSpec, pod: Pod, master: string): Drift {
  const veth = pod.port.link.name;
  const moveBack = byCommand(
    `ip link set ${shellWord(veth)} nomaster; ${toolCommand(spec.directories, "repair")}`,
    undefined,
  );
  const remedy = spec.configOf(pod)?.bridge === master ? byRecreating(pod) : moveBack;
  const summary = `pods are on another bridge than ${spec.network.bridge()}`;
  return new Drift(
    "bridge",
    "detached-pods",
    summary,
    `${describePod(pod)} on ${veth} is a port of ${master}`,
    remedy,
  ).because("moved");
}

function blockedDrift(pod: Pod): Drift {
  const veth = pod.port.link.name;
  const remedy = byCommand(`bridge link set dev ${shellWord(veth)} state 3`, undefined);
  const evidence = `${describePod(pod)} on ${veth} is blocked`;
  return new Drift("bridge", "port-down", "the bridge does not forward for a pod", evidence, remedy).because("blocked");
}

function compareBridgePort(spec: NetworkSpec, snapshot: Snapshot, pod: Pod, drifts: Drifts): void {
  const port = pod.port.link;
  const bridge = snapshot.linkNamed(spec.network.bridge());
  const config = spec.configOf(pod);
  const difference = comparePort(port, bridge?.index ?? 0, config);
  if (difference === "on another bridge") {
    drifts.add(otherBridgeDrift(spec, pod, snapshot.linkAt(port.master)?.name ?? "").in(pod));
    return;
  }
  if (
    bridge !== undefined &&
    bridge.isUp &&
    !bridge.runsStp &&
    port.master !== 0 &&
    port.hasCarrier &&
    !port.isForwarding
  )
    drifts.add(blockedDrift(pod).in(pod));
  if (difference === undefined) return;
  const drift = describeDifference(spec, bridge === undefined, pod, difference).in(pod);
  if (config !== undefined && spec.mayMend(pod))
    drift.mendedBy(
      restoring("port", `${port.name} of ${describePod(pod)}`, difference, reattaching(spec, pod, config)),
    );
  drifts.add(drift);
}

export function comparePorts(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  for (const pod of spec.pods) {
    const { name, isUp } = pod.port.link;
    if (spec.network.usesBridge()) compareBridgePort(spec, snapshot, pod, drifts);
    else if (spec.network.isRoutedByHost() && !isUp)
      drifts.add(
        new Drift(
          "bridge",
          "port-down",
          PORT_DOWN,
          `${describePod(pod)} on ${name} is switched off`,
          byRecreating(pod),
        ).in(pod),
      );
  }
}
