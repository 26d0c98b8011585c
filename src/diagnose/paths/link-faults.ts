// What keeps a link of the host from carrying packets, whatever their route.
import type { Address, Family } from "../../ip/address.ts";
import { ZERO_MAC } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import { forwardingSysctl } from "../../attachments/bridge/forwarding.ts";
import { iptablesName } from "../../rules/writer/programs.ts";
import { toolCommand } from "../../node/spec/directories.ts";
import type { HostSnapshot } from "../../node/snapshot/host.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import type { AreaName } from "../../node/findings/areas.ts";
import { byAdvice, byCommand, byRepair, bySysctl, sysctlName } from "../../node/findings/remedies.ts";
import { shellWord } from "../../node/wording.ts";
import { Fault } from "./fault.ts";

/** At this value the kernel answers no ARP request. */
const IGNORE_ALL_ARP = "8";

function arpFault(host: HostSnapshot, area: AreaName, link: Link): Fault | undefined {
  // Tunnels and point-to-point links have no use for ARP.
  if (!["", "veth", "bridge", "bond", "vlan"].includes(link.kind) || link.mac.length !== ZERO_MAC.length)
    return undefined;
  const paths = ["ipv4/conf/all/arp_ignore", `ipv4/conf/${link.name}/arp_ignore`];
  const path = paths.find((candidate) => host.sysctl(candidate) === IGNORE_ALL_ARP);
  if (link.usesArp && path === undefined) return undefined;
  const summary = `${link.name} does not answer ARP`;
  const switchOn = byCommand(`ip link set ${shellWord(link.name)} arp on`, undefined);
  if (path === undefined) return new Fault(area, "link-unusable", summary, "it has the flag NOARP", switchOn);
  return new Fault(area, "link-unusable", summary, `${sysctlName(path)} is ${IGNORE_ALL_ARP}`, bySysctl(path, "0"));
}

/** Under IPv6 the routes through a link outlast its address, so no look-up shows that it is gone. */
export function nodeAddressFault(host: HostSnapshot, subnet: Prefix, uplink: string): Fault | undefined {
  const family = subnet.address.family;
  const isNodeAddress = (address: Address): boolean => address.family === family && !subnet.contains(address);
  if (host.addresses.some(({ prefix, isGlobal }) => isGlobal && isNodeAddress(prefix.address))) return undefined;
  return new Fault(
    "routes",
    "link-unusable",
    `the node has no IPv${family} address of its own, so no answer finds the way back`,
    `pod traffic leaves by ${uplink}, and neither it nor another link has an address outside the pods' ${subnet.text}`,
    byAdvice(`give ${uplink} its address again, and restart flanneld if that is a new one`),
  );
}

export function uplinkFault(host: HostSnapshot, link: Link | undefined): Fault | undefined {
  if (link === undefined) return undefined;
  const summary = `the uplink ${link.name} is down`;
  if (!link.isUp) {
    const remedy = byCommand(`ip link set ${shellWord(link.name)} up`, "then restore its routes, and restart flanneld");
    return new Fault("routes", "link-unusable", summary, `${link.name} is switched off`, remedy);
  }
  if (link.hasCarrier) return arpFault(host, "routes", link);
  return new Fault(
    "routes",
    "link-unusable",
    summary,
    `${link.name} has no carrier`,
    byAdvice("check the cable or the switch"),
  );
}

/** A bridge that is gone shows in its pods' ports instead. */
export function bridgeFault(snapshot: NetworkSnapshot): Fault | undefined {
  const bridge = snapshot.host.linkNamed(snapshot.network.bridge());
  if (!snapshot.network.usesBridge() || bridge === undefined || bridge.isUp) return undefined;
  const summary = `the bridge ${bridge.name} is down`;
  return new Fault("bridge", "bridge-down", summary, `${bridge.name} is switched off`, byRepair(snapshot.directories));
}

/** What keeps the host from being the gateway of a subnet's pods. They may still reach each other. */
export function gatewayFault(snapshot: NetworkSnapshot, subnet: Prefix): Fault | undefined {
  const link = snapshot.host.linkNamed(snapshot.gatewayLinkName());
  if (!snapshot.network.usesBridge() || link === undefined) return undefined;
  const gateway = snapshot.gatewayOf(subnet);
  if (snapshot.host.addressesOn(link).some((address) => address.text === gateway.text))
    return arpFault(snapshot.host, "bridge", link);
  const summary = `${link.name} lacks the pods' gateway address`;
  const evidence = `${gateway.text} is not on ${link.name}`;
  const switchedOff = `ipv6/conf/${link.name}/disable_ipv6`;
  if (gateway.address.family === 4 || snapshot.host.sysctl(switchedOff) !== "1") {
    return new Fault("bridge", "gateway-missing", summary, evidence, byRepair(snapshot.directories));
  }
  const remedy = byCommand(
    `${bySysctl(switchedOff, "0").command ?? ""}; ${toolCommand(snapshot.directories, "repair")}`,
    undefined,
  );
  return new Fault("bridge", "gateway-missing", summary, `${evidence}, since ${sysctlName(switchedOff)} is 1`, remedy);
}

/** IPv4 forwards what arrives on a link that has the setting. IPv6 has one switch. */
export function forwardingFault(
  snapshot: NetworkSnapshot,
  family: Family,
  incoming: string | undefined,
): Fault | undefined {
  const general = forwardingSysctl(family);
  const path =
    family === 4 && incoming !== undefined && snapshot.host.linkNamed(incoming) !== undefined
      ? `ipv4/conf/${incoming}/forwarding`
      : general;
  if (snapshot.host.sysctl(path) !== "0") return undefined;
  const summary = `IPv${family} forwarding is off, so pods reach nothing beyond the node`;
  if (snapshot.host.sysctl(general) !== "0")
    return new Fault("routes", "forwarding-off", summary, `${sysctlName(path)} is 0`, bySysctl(path, "1"));
  const evidence = `${sysctlName(general)} is 0; each ADD turns it on, but reloading the sysctls may turn it off again`;
  const { command, note } = bySysctl(general, "1");
  const isRepair = snapshot.pods.length > 0 && snapshot.network.usesBridge();
  return new Fault("routes", "forwarding-off", summary, evidence, { command, note, isRepair });
}

/** The host has an address of the pod network that is a pod's or a peer's, and keeps the packets for it. */
export function usurpedAddressFault(host: HostSnapshot, address: Address): Fault {
  const entry = host.addresses.find((candidate) => candidate.prefix.address.equals(address));
  const place = `${entry?.prefix.text ?? address.text} dev ${shellWord(host.linkAt(entry?.linkIndex ?? 0)?.name ?? "lo")}`;
  const remedy = byCommand(`ip address del ${place}`, undefined);
  return new Fault(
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
