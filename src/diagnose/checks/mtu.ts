// Checks the MTUs from a pod to the wire. Small packets pass any MTU, so no traced path shows these drifts.
import { tuningIn, TUNINGS } from "../../attachments/tuning/records.ts";
import { activePodRecord } from "../../attachments/veths/pod-records.ts";
import type { Link } from "../../netlink/route/link.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand, byRecreating, byRestartingFlanneld, type Remedy } from "../../node/findings/remedies.ts";
import type { Peer, Tunnel } from "../../node/spec/overlay.ts";
import { describePod, type Pod } from "../../node/spec/pods.ts";
import { shellWord } from "../../node/wording.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { internetAddress } from "../paths/path.ts";
import type { DriftLog } from "./drift-log.ts";

function bySettingMtu(link: Link, mtu: number, note?: string): Remedy {
  return byCommand(`ip link set ${shellWord(link.name)} mtu ${mtu}`, note);
}

function mixedMtu(cause: string, problem: string, evidence: string, remedy: Remedy): Drift {
  const summary = `${problem}, so large packets may be lost`;
  return new Drift("bridge", "mixed-mtu", summary, evidence, remedy).because(cause).asWarning();
}

function tunedMtuOf({ owner }: Pod): number | undefined {
  const record = owner === undefined ? undefined : activePodRecord(TUNINGS, owner);
  return record === undefined ? undefined : tuningIn(record).link.mtu;
}

/** Returns the MTU that pods are meant to have, or 0 if nothing says. */
function checkPodMtus(log: DriftLog, { spec, network, host }: NetworkView): number {
  const { pods } = spec;
  const configured = Number(network.delegate.root.peek("mtu").value.text);
  const wanted = configured > 0 ? configured : (pods.at(0)?.port.link.mtu ?? 0);
  for (const pod of pods) {
    const port = pod.port.link;
    // The tuning plugin may lower the pod's own end on purpose.
    const inside = host.interiorOf(port)?.link.mtu ?? port.mtu;
    if ((port.mtu === wanted && inside <= wanted) || tunedMtuOf(pod) === inside) continue;
    const summary = `${configured > 0 ? "new" : "other"} pods have ${wanted} as their MTU, and some differ`;
    const evidence = `${describePod(pod)} has ${port.mtu === wanted ? inside : port.mtu}`;
    log.add(mixedMtu("pods", summary, evidence, byRecreating(pod)).in(pod));
  }
  const overlayMtu = network.env?.mtu ?? 0;
  if (overlayMtu === 0 || !(configured > overlayMtu)) return wanted;
  const evidence = `${network.optionPath("mtu")} is ${configured}, and FLANNEL_MTU is ${overlayMtu}`;
  const remedy = byAdvice(`remove that option from ${network.entryPath()}, and recreate the pods`);
  log.add(mixedMtu("config", "pods have a larger MTU than flannel's overlay", evidence, remedy));
  return overlayMtu;
}

function uplinkOf({ host }: NetworkView, peer: Peer): Link | undefined {
  const tunnel = peer.tunnel;
  if (tunnel === undefined) return host.linkAt(peer.route?.linkIndex ?? 0);
  const destination = peer.nodeAddress ?? internetAddress(tunnel.family);
  return host.linkAt(tunnel.settings.uplinkIndex) ?? host.linkAt(host.routeTo(destination).linkIndex);
}

function tooSmall(uplink: Link, why: string, remedy: Remedy): Drift {
  const summary = "the uplink's MTU is too small, so large packets between nodes are lost";
  return new Drift("overlay", "mtu-mismatch", summary, `${uplink.name} has the MTU ${uplink.mtu}, but ${why}`, remedy);
}

/** `lowering` is what makes the overlay fit the uplink as it is, before flanneld's restart. */
function byRaising(uplink: Link, needed: number, lowering: string): Remedy {
  const otherwise = `if the network carries only ${uplink.mtu}, then on every node ${lowering}restart flanneld and recreate the pods`;
  return bySettingMtu(uplink, needed, `and in the uplink's own settings; ${otherwise}`);
}

/** Upstream's flanneld writes a new MTU to subnet.env when it starts, but never changes that of an existing tunnel. */
function tunnelTooLarge({ network }: NetworkView, tunnel: Tunnel, uplink: Link): Drift {
  const { link } = tunnel;
  const needed = link.mtu + overheadOf(tunnel);
  const fitting = uplink.mtu - overheadOf(tunnel);
  // FLANNEL_MTU leaves room for IPv4's headers only.
  const hasFollowed =
    (network.env?.mtu ?? needed) <= fitting + (tunnel.backend === "vxlan" && tunnel.family === 6 ? 20 : 0);
  const lower = bySettingMtu(link, fitting, "which flanneld does not do by itself");
  const remedy = hasFollowed ? lower : byRaising(uplink, needed, `run \`${lower.command ?? ""}\`, `);
  return tooSmall(uplink, `${link.name} has ${link.mtu}, which needs ${needed}`, remedy);
}

/** Returns the bytes that a backend adds to a packet. Over IPv6 it is 20 more, which WireGuard's figure includes. */
function overheadOf(tunnel: Tunnel): number {
  if (tunnel.backend === "wireguard") return 80;
  if (tunnel.backend === "vxlan") return tunnel.family === 4 ? 50 : 70;
  return tunnel.backend === "ipip" ? 20 : 28;
}

export function checkMtus(log: DriftLog, view: NetworkView): void {
  const { network, host } = view;
  const { pods, overlay } = view.spec;
  const podMtu = checkPodMtus(log, view);
  // A bridge follows its smallest port, unless someone has set its MTU.
  const bridge = host.linkNamed(network.bridge());
  const isLargerPort = (link: Link): boolean => link.master === bridge?.index && link.mtu > bridge.mtu;
  if (bridge !== undefined && pods.length > 0 && pods.every((pod) => isLargerPort(pod.port.link))) {
    const evidence = `${bridge.name} has ${bridge.mtu}, and pods have ${podMtu}`;
    log.add(mixedMtu("bridge", "the bridge has a smaller MTU than its pods", evidence, bySettingMtu(bridge, podMtu)));
  }

  // One peer stands for all that are reached by the same link.
  const seen = new Set<number>();
  for (const peer of overlay.peers) {
    const tunnel = peer.tunnel;
    const index = tunnel?.link.index ?? peer.route?.linkIndex ?? 0;
    const uplink = seen.has(index) ? undefined : uplinkOf(view, peer);
    seen.add(index);
    if (uplink === undefined) continue;
    if (tunnel === undefined) {
      // A VPN's link has a small MTU by design, and answers larger packets with their limit.
      if (uplink.mtu < podMtu && peer.nodeAddress !== undefined)
        log.add(tooSmall(uplink, `pods have ${podMtu}`, byRaising(uplink, podMtu, "")));
      continue;
    }
    const { link } = tunnel;
    const fitting = uplink.mtu - overheadOf(tunnel);
    if (link.mtu > fitting) log.add(tunnelTooLarge(view, tunnel, uplink));
    // flanneld gives pods IPv4's MTU, although the IPv6 tunnel's is lower.
    if (tunnel.family === 4 && link.mtu < podMtu) {
      const evidence = `${link.name} has ${link.mtu}, and pods have ${podMtu}`;
      const remedy = podMtu <= fitting ? bySettingMtu(link, podMtu) : byRestartingFlanneld(view.spec.setup);
      log.add(mixedMtu("tunnel", "the tunnel has a smaller MTU than the pods", evidence, remedy));
    }
  }
}
