// MTUs along the way from a pod to the wire. Small packets pass whatever they are, so no path shows these faults.
import type { Link } from "../../netlink/route/link.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import type { Peer } from "../../node/snapshot/overlay.ts";
import { describePod } from "../../node/snapshot/pods.ts";
import { Fault } from "../paths/fault.ts";
import { overheadOf } from "../paths/overlay-faults.ts";
import { internetAddress } from "../paths/path.ts";
import { byAdvice, byCommand, byRecreating, byRestartingFlanneld, type Remedy } from "../../node/findings/remedies.ts";
import { shellWord } from "../../node/wording.ts";
import type { FaultLog } from "./fault-log.ts";

function raising(link: Link, mtu: number, note: string | undefined): Remedy {
  return byCommand(`ip link set ${shellWord(link.name)} mtu ${mtu}`, note);
}

function mixed(summary: string, evidence: string, remedy: Remedy): Fault {
  return new Fault("bridge", "mixed-mtu", `${summary}, so large packets may be lost`, evidence, remedy).asWarning();
}

/** Returns the MTU that pods are meant to have, or 0 if nothing says. */
function checkPodMtus(faults: FaultLog, snapshot: NetworkSnapshot): number {
  const { network, pods } = snapshot;
  const configured = Number(network.delegate.root.peek("mtu").value.text);
  const wanted = configured > 0 ? configured : (pods.at(0)?.port.link.mtu ?? 0);
  for (const pod of pods) {
    const port = pod.port.link;
    // tuning may lower the pod's own end on purpose.
    const inside = snapshot.visitor.interiorOf(pod)?.link.mtu ?? port.mtu;
    if (port.mtu === wanted && inside <= wanted) continue;
    const summary = `${configured > 0 ? "new" : "other"} pods have ${wanted} as their MTU, and some differ`;
    faults.add(
      mixed(summary, `${describePod(pod)} has ${port.mtu === wanted ? inside : port.mtu}`, byRecreating(pod)).in(pod),
    );
  }
  const overlayMtu = network.env?.mtu ?? 0;
  if (overlayMtu === 0 || !(configured > overlayMtu)) return wanted;
  const evidence = `${network.optionPath("mtu")} is ${configured}, and FLANNEL_MTU is ${overlayMtu}`;
  const remedy = byAdvice(`remove that option from ${network.entryPath()}, and recreate the pods`);
  faults.add(mixed("pods have a larger MTU than flannel's overlay", evidence, remedy));
  return overlayMtu;
}

function uplinkOf(snapshot: NetworkSnapshot, peer: Peer): Link | undefined {
  const { host } = snapshot;
  const tunnel = peer.tunnel;
  if (tunnel === undefined) return host.linkAt(peer.route?.linkIndex ?? 0);
  const destination = peer.nodeAddress ?? internetAddress(tunnel.family);
  return host.linkAt(tunnel.settings.uplinkIndex) ?? host.linkAt(host.routeTo(destination).linkIndex);
}

function uplinkTooSmall(uplink: Link, needed: number, why: string): Fault {
  const otherwise = `if the network carries only ${uplink.mtu}, set that on every node, restart flanneld and recreate the pods`;
  const evidence = `${uplink.name} has the MTU ${uplink.mtu}, but ${why}`;
  const summary = "the uplink's MTU is too small, so large packets between nodes are lost";
  return new Fault("overlay", "mtu-mismatch", summary, evidence, raising(uplink, needed, otherwise));
}

export function checkMtus(faults: FaultLog, snapshot: NetworkSnapshot): void {
  const { host, pods, overlay } = snapshot;
  const podMtu = checkPodMtus(faults, snapshot);
  // A bridge follows its smallest port, unless someone has set its MTU.
  const bridge = host.linkNamed(snapshot.network.bridge());
  if (
    bridge !== undefined &&
    pods.length > 0 &&
    pods.every((pod) => pod.port.link.mtu > bridge.mtu && pod.port.link.master === bridge.index)
  ) {
    const evidence = `${bridge.name} has ${bridge.mtu}, and pods have ${podMtu}`;
    faults.add(mixed("the bridge has a smaller MTU than its pods", evidence, raising(bridge, podMtu, undefined)));
  }

  // One peer stands for all that are reached by the same link.
  const seen = new Set<number>();
  for (const peer of overlay.peers) {
    const tunnel = peer.tunnel;
    const index = tunnel?.link.index ?? peer.route?.linkIndex ?? 0;
    const uplink = seen.has(index) ? undefined : uplinkOf(snapshot, peer);
    seen.add(index);
    if (uplink === undefined) continue;
    if (tunnel === undefined) {
      if (uplink.mtu < podMtu) faults.add(uplinkTooSmall(uplink, podMtu, `pods have ${podMtu}`));
      continue;
    }
    const { link } = tunnel;
    const needed = link.mtu + overheadOf(tunnel);
    if (uplink.mtu < needed)
      faults.add(uplinkTooSmall(uplink, needed, `${link.name} has ${link.mtu}, which needs ${needed}`));
    // flanneld gives pods IPv4's MTU, although the IPv6 tunnel's is lower.
    if (tunnel.family === 4 && link.mtu < podMtu) {
      const evidence = `${link.name} has ${link.mtu}, and pods have ${podMtu}`;
      faults.add(mixed("the tunnel has a smaller MTU than the pods", evidence, byRestartingFlanneld()));
    }
  }
}
