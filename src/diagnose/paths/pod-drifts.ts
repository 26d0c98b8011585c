// What keeps a packet from leaving a pod or reaching it, beyond the drifts of its own parts.
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand } from "../../node/findings/remedies.ts";
import { remedyByHand } from "../../node/parts/mending.ts";
import { brokenInside } from "../../node/parts/pod-interfaces.ts";
import { describePod, type Pod } from "../../node/spec/pods.ts";
import { shellWord } from "../../node/wording.ts";
import type { NetworkView } from "./network-view.ts";
import { cutBy, OPEN, type Outcome, UNKNOWN } from "./path.ts";

export function isolationDrift(view: NetworkView, pod: Pod): Drift {
  const evidence = `${describePod(pod)} on ${pod.port.link.name} is isolated`;
  const summary = "isolated ports keep pods from each other, although the config does not ask for that";
  const mend = view.drifts.find(pod.port.link.name, ["port-options"])?.mend;
  const remedy = mend === undefined ? remedyByHand(view.spec, pod) : undefined;
  return new Drift("bridge", "port-options", summary, evidence, remedy).because("isolated").in(pod).mendedBy(mend);
}

export function noDefaultRouteDrift(view: NetworkView, family: Family): Drift {
  const option = view.spec.network.optionPath("isDefaultGateway");
  const route = `{"dst": "${family === 4 ? "0.0.0.0" : "::"}/0"}`;
  const remedy = view.spec.network.usesBridge() ? `set ${option} to true` : `add ${route} to ipam.routes`;
  return new Drift(
    "config",
    "no-pod-default-route",
    "pods get no default route, so they reach neither Services nor the outside",
    `${view.spec.network.entryPath()} has neither isDefaultGateway nor ${route} in ipam.routes`,
    byAdvice(`${remedy}, then recreate the pods`),
  );
}

/** Whether the pod hands a packet for `destination` to the right place: the host, or a neighbour on its own subnet. */
export function departureFrom(
  view: NetworkView,
  pod: Pod,
  source: Address,
  destination: Address,
  subnet: Prefix,
): Outcome {
  const interior = view.host.interiorOf(pod.port.link);
  const route = view.host.visitor.routeFrom(pod.port.link, source, destination);
  if (interior === undefined || route === undefined) return OPEN;
  const family = destination.family;
  if (route.errno !== 0) {
    const needsDefault = !view.spec.podNetworkOf(subnet).contains(destination);
    if (needsDefault && !view.spec.givesDefaultRoute(family)) return cutBy(noDefaultRouteDrift(view, family));
    return cutBy(brokenInside(pod, `has no route to ${needsDefault ? "the outside" : destination.text}`));
  }
  // A VPN sidecar, or a second network, has taken this destination over.
  if (route.linkIndex !== interior.link.index) return UNKNOWN;
  const nextHop = route.gateway ?? destination;
  const isHost = view.host.hasAddress(nextHop) || nextHop.equals(view.spec.gatewayOf(subnet).address);
  if (!isHost && route.gateway === undefined && !subnet.contains(destination)) {
    return cutBy(brokenInside(pod, `looks for ${destination.text} on its own link`));
  }
  if (!isHost && route.gateway !== undefined) {
    const isHeld = view.host.inventory.holdersOf(nextHop).length > 0 || !subnet.contains(nextHop);
    return isHeld ? UNKNOWN : cutBy(brokenInside(pod, `routes through ${nextHop.text}, which nothing holds`));
  }
  const pinned = interior.neighbours.find((entry) => entry.isPermanent && entry.address.equals(nextHop));
  if (pinned === undefined) return OPEN;
  const holder = view.spec.pods.find((other) => other.addresses.some((own) => own.address.equals(nextHop)));
  const hostLink = view.spec.network.usesBridge() ? view.host.linkNamed(view.spec.gatewayLinkName()) : pod.port.link;
  const mac = holder === undefined ? hostLink?.mac : view.host.interiorOf(holder.port.link)?.link.mac;
  if (mac === undefined || mac === pinned.mac) return OPEN;
  return cutBy(brokenInside(pod, `has a permanent neighbour entry with the wrong MAC for ${nextHop.text}`));
}

/** The host's neighbour entry for a pod, if someone has pinned it to another MAC. */
export function pinnedNeighbourDrift(view: NetworkView, pod: Pod, link: Link, address: Address): Drift | undefined {
  const entry = view.host.neighbour(link, address);
  if (entry === undefined || !entry.isPermanent) return undefined;
  const mac = view.host.interiorOf(pod.port.link)?.link.mac;
  if (mac === undefined || mac === entry.mac) return undefined;
  return new Drift(
    "bridge",
    "wrong-neighbour",
    "the host sends a pod's packets to another MAC",
    `${describePod(pod)} has ${mac}, but a permanent neighbour entry says ${entry.mac ?? "nothing"}`,
    byCommand(`ip neighbour del ${address.text} dev ${shellWord(link.name)}`, undefined),
  ).in(pod);
}
