// Finds what keeps a link of the host, or a pod's interface, from carrying a packet, beyond what the parts report.
import type { Address, Family } from "../../ip/address.ts";
import { ZERO_MAC } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { AreaName } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand, bySysctl, type Remedy, sysctlName } from "../../node/findings/remedies.ts";
import { remedyByHand } from "../../node/parts/mending.ts";
import { brokenInside } from "../../node/parts/pod-interfaces.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Network } from "../../node/spec/network.ts";
import { describePod, type Pod } from "../../node/spec/pods.ts";
import { shellWord } from "../../node/wording.ts";
import type { Packet } from "../firewall/packet.ts";
import { bridgeNetfilterSysctl, type NetworkView } from "./network-view.ts";
import { cutBy, type End, OPEN, type Outcome, UNKNOWN } from "./path.ts";

/** At this value the kernel answers no ARP request. */
const IGNORE_ALL_ARP = "8";

function unusable(area: AreaName, cause: string, summary: string, evidence: string, remedy: Remedy): Drift {
  return new Drift(area, "link-unusable", summary, evidence, remedy).because(cause);
}

export function arpDrift(host: Snapshot, area: AreaName, link: Link): Drift | undefined {
  // Tunnels and point-to-point links have no use for ARP.
  if (!["", "veth", "bridge", "bond", "vlan"].includes(link.kind) || link.mac.length !== ZERO_MAC.length)
    return undefined;
  const paths = ["ipv4/conf/all/arp_ignore", `ipv4/conf/${link.name}/arp_ignore`];
  const path = paths.find((candidate) => host.sysctl(candidate) === IGNORE_ALL_ARP);
  if (link.usesArp && path === undefined) return undefined;
  const evidence = path === undefined ? "it has the flag NOARP" : `${sysctlName(path)} is ${IGNORE_ALL_ARP}`;
  const remedy = path === undefined ? byCommand(`ip link set ${shellWord(link.name)} arp on`) : bySysctl(path, "0");
  return unusable(area, `${link.name} ARP`, `${link.name} does not answer ARP`, evidence, remedy);
}

/** Reports a node without an address of its own. IPv6 routes outlast a link's address, so no look-up shows that. */
export function nodeAddressDrift(host: Snapshot, subnet: Prefix, uplink: string): Drift | undefined {
  const family = subnet.address.family;
  const isNodeAddress = (address: Address): boolean => address.family === family && !subnet.contains(address);
  if (host.addresses.some(({ prefix, isGlobal }) => isGlobal && isNodeAddress(prefix.address))) return undefined;
  const summary = `the node has no IPv${family} address of its own, so no answer finds the way back`;
  const evidence = `pod traffic leaves by ${uplink}, and neither it nor another link has an address outside the pods' ${subnet.text}`;
  const remedy = byAdvice(`give ${uplink} its address again, and restart flanneld if that is a new one`);
  return unusable("routes", `IPv${family} address`, summary, evidence, remedy);
}

export function uplinkDrift(host: Snapshot, link: Link | undefined): Drift | undefined {
  if (link === undefined) return undefined;
  const { name } = link;
  const summary = `the uplink ${name} is down`;
  if (!link.isUp) {
    const remedy = byCommand(`ip link set ${shellWord(name)} up`, "then restore its routes, and restart flanneld");
    return unusable("routes", name, summary, `${name} is switched off`, remedy);
  }
  if (link.hasCarrier) return arpDrift(host, "routes", link);
  return unusable("routes", name, summary, `${name} has no carrier`, byAdvice("check the cable or the switch"));
}

/** Blames a pod's or a peer's address that the host has too, so that it keeps the packets. */
export function duplicateAddressDrift(host: Snapshot, address: Address): Drift {
  const entry = host.addresses.find((candidate) => candidate.prefix.address.equals(address));
  const place = `${entry?.prefix.text ?? address.text} dev ${shellWord(host.linkAt(entry?.linkIndex ?? 0)?.name ?? "lo")}`;
  const summary = "the host holds an address that is not its own";
  return new Drift("routes", "duplicate-address", summary, `it has ${place}`, byCommand(`ip address del ${place}`));
}

/** Reports a pod's address that the host claims too when a neighbour asks for it. The host's answer comes first. */
export function claimedAddressDrift(host: Snapshot, address: Address, bridge: string): Drift | undefined {
  if (!host.hasAddress(address)) return undefined;
  const levels = ["all", bridge].map((name) => host.sysctl(`ipv4/conf/${name}/arp_ignore`) ?? "0");
  // Only ARP answers for the addresses of other links.
  const answersForAll = address.family === 4 && levels.every((level) => level === "0" || level === "3");
  const isClaimed = answersForAll || host.isAddressOn(address, host.linkNamed(bridge)?.index ?? 0);
  return isClaimed ? duplicateAddressDrift(host, address) : undefined;
}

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

/**
 * Checks that the pod hands a packet to the right place: the host, or a neighbour on its own subnet. A frame whose
 * destination br_netfilter translates `isReaddressed`, so the MAC that the pod has put on it does not matter.
 */
export function routeInPod(
  { spec, network, host }: NetworkView,
  pod: Pod,
  packet: Packet,
  subnet: Prefix,
  isReaddressed: boolean,
): Outcome {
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
  if (pinned === undefined || isReaddressed) return OPEN;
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

export const LOAD_BRIDGE_NETFILTER = "modprobe br_netfilter; echo br_netfilter >/etc/modules-load.d/br_netfilter.conf";

export function bypassedServiceDrift({ host }: NetworkView, family: Family): Drift {
  const path = bridgeNetfilterSysctl(family);
  const isLoaded = host.sysctl(path) !== undefined;
  const summary = "bridged traffic bypasses iptables, so a Service fails when its pod is on the caller's node";
  const evidence = isLoaded
    ? `${sysctlName(path)} is 0`
    : "br_netfilter is not loaded: /proc/sys/net/bridge is missing";
  const remedy = isLoaded ? bySysctl(path, "1") : byCommand(LOAD_BRIDGE_NETFILTER);
  return new Drift("bridge", "no-br-netfilter", summary, evidence, remedy).because(isLoaded ? path : "");
}
