// Finds what keeps a link of the host from carrying packets, whatever their route.
import type { Address } from "../../ip/address.ts";
import { ZERO_MAC } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { AreaName } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand, bySysctl, type Remedy, sysctlName } from "../../node/findings/remedies.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import { shellWord } from "../../node/wording.ts";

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
