// What keeps a link of the host from carrying packets, whatever their route.
import type { Address, Family } from "../../ip/address.ts";
import { ZERO_MAC } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { AreaName } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand, bySysctl, sysctlName } from "../../node/findings/remedies.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import { shellWord } from "../../node/wording.ts";
import { iptablesName } from "../../rules/writer/programs.ts";

/** At this value the kernel answers no ARP request. */
const IGNORE_ALL_ARP = "8";

export function arpDrift(host: Snapshot, area: AreaName, link: Link): Drift | undefined {
  // Tunnels and point-to-point links have no use for ARP.
  if (!["", "veth", "bridge", "bond", "vlan"].includes(link.kind) || link.mac.length !== ZERO_MAC.length)
    return undefined;
  const paths = ["ipv4/conf/all/arp_ignore", `ipv4/conf/${link.name}/arp_ignore`];
  const path = paths.find((candidate) => host.sysctl(candidate) === IGNORE_ALL_ARP);
  if (link.usesArp && path === undefined) return undefined;
  const summary = `${link.name} does not answer ARP`;
  const switchOn = byCommand(`ip link set ${shellWord(link.name)} arp on`, undefined);
  if (path === undefined)
    return new Drift(area, "link-unusable", summary, "it has the flag NOARP", switchOn).because(`${link.name} ARP`);
  return new Drift(
    area,
    "link-unusable",
    summary,
    `${sysctlName(path)} is ${IGNORE_ALL_ARP}`,
    bySysctl(path, "0"),
  ).because(`${link.name} ARP`);
}

/** Under IPv6 the routes through a link outlast its address, so no look-up shows that it is gone. */
export function nodeAddressDrift(host: Snapshot, subnet: Prefix, uplink: string): Drift | undefined {
  const family = subnet.address.family;
  const isNodeAddress = (address: Address): boolean => address.family === family && !subnet.contains(address);
  if (host.addresses.some(({ prefix, isGlobal }) => isGlobal && isNodeAddress(prefix.address))) return undefined;
  return new Drift(
    "routes",
    "link-unusable",
    `the node has no IPv${family} address of its own, so no answer finds the way back`,
    `pod traffic leaves by ${uplink}, and neither it nor another link has an address outside the pods' ${subnet.text}`,
    byAdvice(`give ${uplink} its address again, and restart flanneld if that is a new one`),
  ).because(`IPv${family} address`);
}

export function uplinkDrift(host: Snapshot, link: Link | undefined): Drift | undefined {
  if (link === undefined) return undefined;
  const summary = `the uplink ${link.name} is down`;
  if (!link.isUp) {
    const remedy = byCommand(`ip link set ${shellWord(link.name)} up`, "then restore its routes, and restart flanneld");
    return new Drift("routes", "link-unusable", summary, `${link.name} is switched off`, remedy).because(link.name);
  }
  if (link.hasCarrier) return arpDrift(host, "routes", link);
  return new Drift(
    "routes",
    "link-unusable",
    summary,
    `${link.name} has no carrier`,
    byAdvice("check the cable or the switch"),
  ).because(link.name);
}

/** The host has an address of the pod network that is a pod's or a peer's, and keeps the packets for it. */
export function usurpedAddressDrift(host: Snapshot, address: Address): Drift {
  const entry = host.addresses.find((candidate) => candidate.prefix.address.equals(address));
  const place = `${entry?.prefix.text ?? address.text} dev ${shellWord(host.linkAt(entry?.linkIndex ?? 0)?.name ?? "lo")}`;
  const remedy = byCommand(`ip address del ${place}`, undefined);
  return new Drift(
    "routes",
    "duplicate-address",
    "the host holds an address that is not its own",
    `it has ${place}`,
    remedy,
  );
}

export function bridgeNetfilterSysctl(family: Family): string {
  return `bridge/bridge-nf-call-${iptablesName(family)}`;
}
