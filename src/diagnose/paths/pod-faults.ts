// What is wrong with one pod: its port on the host, its own interface, and its own routes.
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePod, type Pod } from "../../node/snapshot/pods.ts";
import { byAdvice, byCommand, byRecreating, byRepair } from "../../node/findings/remedies.ts";
import { shellWord } from "../../node/wording.ts";
import { Fault } from "./fault.ts";
import { cutBy, OPEN, type Outcome, UNKNOWN } from "./path.ts";

function brokenInside(pod: Pod, what: string): Fault {
  const summary = "the network inside a pod is not as ADD left it";
  return new Fault("bridge", "pod-broken", summary, `${describePod(pod)} ${what}`, byRecreating(pod)).in(pod);
}

export function portFault(snapshot: NetworkSnapshot, pod: Pod): Fault | undefined {
  const { host, network } = snapshot;
  const port = pod.port.link;
  const place = `${describePod(pod)} on ${port.name}`;
  const repair = network.usesBridge() ? byRepair(snapshot.directories) : byRecreating(pod);
  const bridge = network.bridge();
  const master = host.linkAt(port.master);
  if (network.usesBridge() && master === undefined) {
    const summary = `pods are cut off from ${bridge}${host.linkNamed(bridge) === undefined ? ", which is gone" : ""}`;
    return new Fault("bridge", "detached-pods", summary, `${place} is on no bridge`, repair).in(pod);
  }
  if (network.usesBridge() && master !== undefined && master.name !== bridge) {
    const moveBack = byCommand(`ip link set ${shellWord(port.name)} nomaster; ${repair.command ?? ""}`, undefined);
    const remedy = snapshot.configOf(pod)?.bridge === master.name ? byRecreating(pod) : moveBack;
    const evidence = `${place} is a port of ${master.name}`;
    return new Fault("bridge", "detached-pods", `pods are on another bridge than ${bridge}`, evidence, remedy).in(pod);
  }
  const summary = "the host's end of a pod's link is down";
  if (!port.isUp) return new Fault("bridge", "port-down", summary, `${place} is switched off`, repair).in(pod);
  if (snapshot.config?.disableContainerInterface === true) return undefined;
  if (!port.hasCarrier) return brokenInside(pod, "has its interface down");
  if (master === undefined || !master.isUp || port.isForwarding || master.runsStp) return undefined;
  const remedy = byCommand(`bridge link set dev ${shellWord(port.name)} state 3`, undefined);
  return new Fault("bridge", "port-down", "the bridge does not forward for a pod", `${place} is blocked`, remedy).in(
    pod,
  );
}

export function interfaceFault(snapshot: NetworkSnapshot, pod: Pod, address: Address): Fault | undefined {
  const interior = snapshot.visitor.interiorOf(pod);
  if (interior === undefined) return undefined;
  const name = interior.link.name;
  const held = interior.addresses.find((entry) => entry.prefix.address.equals(address));
  if (held === undefined) return brokenInside(pod, `has lost ${address.text} from ${name}`);
  if (held.isDuplicate) return brokenInside(pod, `found ${address.text} in use by another`);
  return interior.link.usesArp ? undefined : brokenInside(pod, `has ARP switched off on ${name}`);
}

/** The port's options, which cut only some paths. */
export function portOptionFault(snapshot: NetworkSnapshot, pod: Pod): Fault | undefined {
  const config = snapshot.configOf(pod);
  const port = pod.port.link;
  if (config === undefined || port.master === 0) return undefined;
  const differing = (summary: string, what: string): Fault =>
    new Fault(
      "bridge",
      "port-options",
      summary,
      `${describePod(pod)} on ${port.name} ${what}`,
      byRepair(snapshot.directories),
    ).in(pod);
  if (config.hairpinMode && !port.hairpin)
    return differing("a pod cannot reach itself through a Service", "has hairpin off");
  if (port.isolated !== config.portIsolation) {
    return differing(
      "a pod's port isolation is not the config's",
      port.isolated ? "is isolated" : "is not isolated",
    ).asWarning();
  }
  return port.hairpin === config.hairpinMode
    ? undefined
    : differing("a pod's port has hairpin on, unlike the config", "has hairpin on").asWarning();
}

export function isolationFault(snapshot: NetworkSnapshot, pod: Pod): Fault {
  const evidence = `${describePod(pod)} on ${pod.port.link.name} is isolated`;
  const summary = "isolated ports keep pods from each other, although the config does not ask for that";
  return new Fault("bridge", "port-options", summary, evidence, byRepair(snapshot.directories)).in(pod);
}

/** A route that ADD made and that is gone. The default route may do its work for now. */
export function lostRouteFault(snapshot: NetworkSnapshot, pod: Pod, address: Prefix): Fault | undefined {
  const interior = snapshot.visitor.interiorOf(pod);
  if (interior === undefined || snapshot.config === undefined || address.hostBits() === 0) return undefined;
  const subnet = address.network();
  const promised = pod.cached?.result.routes
    .filter((route) => route.dst.length > 0)
    .map((route) => route.dst.network());
  const wanted = [subnet, ...(promised ?? [])].filter((dst) => dst.address.family === subnet.address.family);
  const lost = wanted.find((dst) => !interior.routes.some((route) => route.dst.text === dst.text));
  return lost === undefined ? undefined : brokenInside(pod, `has lost its route to ${lost.text}`).asWarning();
}

export function noDefaultRouteFault(snapshot: NetworkSnapshot, family: Family): Fault {
  const option = snapshot.network.optionPath("isDefaultGateway");
  const route = `{"dst": "${family === 4 ? "0.0.0.0" : "::"}/0"}`;
  const remedy = snapshot.network.usesBridge() ? `set ${option} to true` : `add ${route} to ipam.routes`;
  return new Fault(
    "config",
    "no-pod-default-route",
    "pods get no default route, so they reach neither Services nor the outside",
    `${snapshot.network.entryPath()} has neither isDefaultGateway nor ${route} in ipam.routes`,
    byAdvice(`${remedy}, then recreate the pods`),
  );
}

/** Whether the pod hands a packet for `destination` to the right place: the host, or a neighbour on its own subnet. */
export function departureFrom(
  snapshot: NetworkSnapshot,
  pod: Pod,
  source: Address,
  destination: Address,
  subnet: Prefix,
): Outcome {
  const interior = snapshot.visitor.interiorOf(pod);
  const route = snapshot.visitor.routeFrom(pod, source, destination);
  if (interior === undefined || route === undefined) return OPEN;
  const family = destination.family;
  if (route.errno !== 0) {
    const needsDefault = !snapshot.podNetworkOf(subnet).contains(destination);
    if (needsDefault && !snapshot.givesDefaultRoute(family)) return cutBy(noDefaultRouteFault(snapshot, family));
    return cutBy(brokenInside(pod, `has no route to ${needsDefault ? "the outside" : destination.text}`));
  }
  // A VPN sidecar, or a second network, has taken this destination over.
  if (route.linkIndex !== interior.link.index) return UNKNOWN;
  const nextHop = route.gateway ?? destination;
  const isHost = snapshot.host.hasAddress(nextHop) || nextHop.equals(snapshot.gatewayOf(subnet).address);
  if (!isHost && route.gateway === undefined && !subnet.contains(destination)) {
    return cutBy(brokenInside(pod, `looks for ${destination.text} on its own link`));
  }
  if (!isHost && route.gateway !== undefined) {
    const isHeld = snapshot.host.inventory.holdersOf(nextHop).length > 0 || !subnet.contains(nextHop);
    return isHeld ? UNKNOWN : cutBy(brokenInside(pod, `routes through ${nextHop.text}, which nothing holds`));
  }
  const pinned = interior.neighbours.find((entry) => entry.isPermanent && entry.address.equals(nextHop));
  if (pinned === undefined) return OPEN;
  const holder = snapshot.pods.find((other) => other.addresses.some((own) => own.address.equals(nextHop)));
  const hostLink = snapshot.network.usesBridge() ? snapshot.host.linkNamed(snapshot.gatewayLinkName()) : pod.port.link;
  const mac = holder === undefined ? hostLink?.mac : snapshot.visitor.interiorOf(holder)?.link.mac;
  if (mac === undefined || mac === pinned.mac) return OPEN;
  return cutBy(brokenInside(pod, `has a permanent neighbour entry with the wrong MAC for ${nextHop.text}`));
}

/** The host's neighbour entry for a pod, if someone has pinned it to another MAC. */
export function pinnedNeighbourFault(
  snapshot: NetworkSnapshot,
  pod: Pod,
  link: Link,
  address: Address,
): Fault | undefined {
  const entry = snapshot.host.neighbour(link, address);
  if (entry === undefined || !entry.isPermanent) return undefined;
  const mac = snapshot.visitor.interiorOf(pod)?.link.mac;
  if (mac === undefined || mac === entry.mac) return undefined;
  return new Fault(
    "bridge",
    "wrong-neighbour",
    "the host sends a pod's packets to another MAC",
    `${describePod(pod)} has ${mac}, but a permanent neighbour entry says ${entry.mac ?? "nothing"}`,
    byCommand(`ip neighbour del ${address.text} dev ${shellWord(link.name)}`, undefined),
  ).in(pod);
}
