// Finds what keeps a packet from leaving a pod or reaching it, beyond the drifts that the parts report.
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand } from "../../node/findings/remedies.ts";
import { remedyByHand } from "../../node/parts/mending.ts";
import { brokenInside } from "../../node/parts/pod-interfaces.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Network } from "../../node/spec/network.ts";
import { describePod, type Pod } from "../../node/spec/pods.ts";
import { shellWord } from "../../node/wording.ts";
import type { Packet } from "../firewall/packet.ts";
import type { NetworkView } from "./network-view.ts";
import { cutBy, type End, OPEN, type Outcome, UNKNOWN } from "./path.ts";

export function isolationDrift({ spec, drifts }: NetworkView, pod: Pod): Drift {
  const evidence = `${describePod(pod)} on ${pod.port.link.name} is isolated`;
  const summary = "isolated ports keep pods from each other, although the config does not ask for that";
  const mend = drifts.find(pod.port.link.name, ["port-options"])?.mend;
  const remedy = mend === undefined ? remedyByHand(spec, pod) : undefined;
  return new Drift("bridge", "port-options", summary, evidence, remedy).because("isolated").in(pod).mendedBy(mend);
}

export function noDefaultRouteDrift(network: Network, family: Family): Drift {
  const route = `{"dst": "${family === 4 ? "0.0.0.0" : "::"}/0"}`;
  const summary = "pods get no default route, so they reach neither Services nor the outside";
  const evidence = `${network.entryPath()} has neither isDefaultGateway nor ${route} in ipam.routes`;
  const fix = network.usesBridge()
    ? `set ${network.optionPath("isDefaultGateway")} to true`
    : `add ${route} to ipam.routes`;
  return new Drift("config", "no-pod-default-route", summary, evidence, byAdvice(`${fix}, then recreate the pods`));
}

/** Checks that the pod hands a packet to the right place: the host, or a neighbour on its own subnet. */
export function routeInPod({ spec, network, host }: NetworkView, pod: Pod, packet: Packet, subnet: Prefix): Outcome {
  const { source, destination } = packet;
  const interior = host.interiorOf(pod.port.link);
  const route = host.visitor.routeFrom(pod.port.link, source, destination);
  if (interior === undefined || route === undefined) return OPEN;
  const family = destination.family;
  if (route.errno !== 0) {
    const needsDefault = !spec.podNetworkOf(subnet).contains(destination);
    if (needsDefault && !spec.givesDefaultRoute(family)) return cutBy(noDefaultRouteDrift(network, family));
    return cutBy(brokenInside(pod, `has no route to ${needsDefault ? "the outside" : destination.text}`));
  }
  // A VPN sidecar, or a second network, has taken this destination over.
  if (route.linkIndex !== interior.link.index) return UNKNOWN;
  const nextHop = route.gateway ?? destination;
  const isHost = host.hasAddress(nextHop) || nextHop.equals(spec.gatewayOf(subnet).address);
  if (!isHost && route.gateway === undefined && !subnet.contains(destination))
    return cutBy(brokenInside(pod, `looks for ${destination.text} on its own link`));
  if (!isHost && route.gateway !== undefined) {
    const isHeld = host.inventory.holdersOf(nextHop).length > 0 || !subnet.contains(nextHop);
    return isHeld ? UNKNOWN : cutBy(brokenInside(pod, `routes through ${nextHop.text}, which nothing holds`));
  }
  const pinned = interior.neighbours.find((entry) => entry.isPermanent && entry.address.equals(nextHop));
  if (pinned === undefined) return OPEN;
  const holder = spec.pods.find((other) => other.addresses.some((own) => own.address.equals(nextHop)));
  const hostLink = network.usesBridge() ? host.linkNamed(spec.gatewayLinkName()) : pod.port.link;
  const mac = holder === undefined ? hostLink?.mac : host.interiorOf(holder.port.link)?.link.mac;
  if (mac === undefined || mac === pinned.mac) return OPEN;
  return cutBy(brokenInside(pod, `has a permanent neighbour entry with the wrong MAC for ${nextHop.text}`));
}

/** Reports a permanent neighbour entry on the host that gives a pod's address another MAC. */
export function pinnedNeighbourDrift(host: Snapshot, { pod, address }: End, link: Link | undefined): Drift | undefined {
  if (pod === undefined || link === undefined) return undefined;
  const entry = host.neighbour(link, address);
  if (entry === undefined || !entry.isPermanent) return undefined;
  const mac = host.interiorOf(pod.port.link)?.link.mac;
  if (mac === undefined || mac === entry.mac) return undefined;
  const summary = "the host sends a pod's packets to another MAC";
  const evidence = `${describePod(pod)} has ${mac}, but a permanent neighbour entry says ${entry.mac ?? "nothing"}`;
  const remedy = byCommand(`ip neighbour del ${address.text} dev ${shellWord(link.name)}`);
  return new Drift("bridge", "wrong-neighbour", summary, evidence, remedy).in(pod);
}
