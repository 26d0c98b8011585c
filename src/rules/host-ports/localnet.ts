// Host ports on 127.0.0.1. The kernel lets such a packet leave for a pod, and its answer come back, only on a link that has
// route_localnet. But that also lets whatever is behind the link reach the node's own services on 127.0.0.1, so the link is
// guarded twice:
//
// - A firewall rule drops what arrives for 127.0.0.0/8. It comes before NAT, so the answers of host ports pass.
// - Traffic-control filters, which no flush of the firewall removes, drop what has an address in 127.0.0.0/8 on the wire.
//   A bridge cannot test the destination of what it receives: br_netfilter has translated an answer back by then.
import { bestEffort } from "../../cni/steps.ts";
import type { Address } from "../../ip/address.ts";
import { destinationOffset, sourceOffset } from "../../netlink/nftables/expressions.ts";
import { listAddressesOf } from "../../netlink/route/address.ts";
import { type Link, linkByIndex, listLinksOfKind } from "../../netlink/route/link.ts";
import { hasLoopbackFilter, newLoopbackFilter } from "../../netlink/route/loopback-filter.ts";
import { hasClsactQdisc, newClsactQdisc } from "../../netlink/route/qdisc.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import { KernelError, type Netlink } from "../../netlink/socket.ts";
import { EEXIST } from "../../sys/errno.ts";
import { ensureSysctl, readSysctl } from "../../sys/sysctl.ts";
import type { HostTables } from "../writer/host-tables.ts";
import { hasLegacyTable } from "../writer/programs.ts";
import type { FirewallBackend, RuleTable } from "../writer/rule-table.ts";
import { IptablesRule } from "../writer/rule.ts";
import { loopbackPrefix } from "./layout.ts";

function settingOf(link: Link): string {
  return `ipv4/conf/${link.name}/route_localnet`;
}

export function isOpenToLocalhost(link: Link): boolean {
  return readSysctl(settingOf(link)) === "1";
}

/**
 * Returns the link on which the host reaches the pod directly: its veth, its bridge, or a link in its subnet. Returns
 * undefined if the route leads elsewhere, as it does to the uplink while the pod's bridge is gone.
 */
export function linkToPod(routes: Netlink, address: Address, vethIndex: number): Link | undefined {
  const route = routeTo(routes, address);
  const link = route.gateway === undefined && !route.isLocal ? linkByIndex(routes, route.linkIndex) : undefined;
  if (link === undefined || link.index === vethIndex) return link;
  if (vethIndex !== 0 && linkByIndex(routes, vethIndex)?.master === link.index) return link;
  // A VLAN's gateway is a veth that stays on the host.
  if (vethIndex !== 0 && (link.kind !== "veth" || link.peerNamespace !== undefined)) return undefined;
  return listAddressesOf(routes, link.index, 4).some(({ prefix }) => prefix.contains(address)) ? link : undefined;
}

export function hasFilters(routes: Netlink, link: Link): boolean {
  return hasLoopbackFilter(routes, link.index, "outgoing");
}

/** Lists the bridges on which we set route_localnet. Our filters tell them from bridges on which someone else did. */
export function guardedBridges(routes: Netlink): Link[] {
  return listLinksOfKind(routes, "bridge").links.filter(
    (bridge) => isOpenToLocalhost(bridge) && hasFilters(routes, bridge),
  );
}

/**
 * Adds the tc filters, unless the kernel lacks them or the link has a plain ingress qdisc, which takes no egress
 * filter.
 */
function addFilters(routes: Netlink, link: Link): void {
  const operation = `guard 127.0.0.1 on ${link.name}`;
  const source = sourceOffset(4);
  try {
    const isNew = routes.changeUnless(EEXIST, operation, newClsactQdisc(link.index));
    if (!isNew && !hasClsactQdisc(routes, link.index)) return;
    const received = link.kind === "bridge" ? [source] : [source, destinationOffset(4)];
    routes.change(operation, newLoopbackFilter(link.index, "incoming", received));
    routes.change(operation, newLoopbackFilter(link.index, "outgoing", [source]));
  } catch (error) {
    if (!(error instanceof KernelError)) throw error;
  }
}

/** Builds the firewall rule for a link. Pods' veths come and go, so one rule covers all whose names begin alike. */
function guardRule(link: Link): IptablesRule {
  const isPodsOwn = link.kind === "veth" && link.peerNamespace !== undefined;
  const rule = new IptablesRule("PREROUTING", "DROP");
  rule.inInterface = isPodsOwn ? `${link.name.slice(0, 4)}+` : link.name;
  rule.destination = loopbackPrefix(4);
  rule.comment = "flannelette: route_localnet is only for host ports";
  return rule;
}

/** Whether it is proven that no backend has the link's firewall rule. */
export function lacksGuardRule(tables: HostTables, link: Link): boolean {
  const isIn = (backend: FirewallBackend): boolean => tables.open(backend, 4, "mangle").hasRule(guardRule(link));
  if (isIn("iptables-nft") || isIn("nftables")) return false;
  return !hasLegacyTable(4, "mangle") || (tables.canReadLegacy(4, "mangle") && !isIn("iptables-legacy"));
}

function addRule(table: RuleTable, link: Link): void {
  const rule = guardRule(link);
  table.edit(`guard 127.0.0.1 on ${link.name}`, (edit) => {
    if (!table.hasRule(rule)) edit.insert(rule);
  });
}

/** Adds both guards. `mangle` is IPv4's table. `mayAddQdisc` is false if a qdisc would make a later plugin fail. */
export function guardLink(routes: Netlink, mangle: RuleTable, link: Link, mayAddQdisc: boolean): void {
  if ((link.kind === "bridge" || link.kind === "veth") && mayAddQdisc) addFilters(routes, link);
  bestEffort(`keep what is behind ${link.name} from 127.0.0.1`, () => {
    addRule(mangle, link);
  });
}

/** Sets route_localnet. Call `guardLink` first. */
export function openToLocalhost(link: Link): void {
  ensureSysctl(settingOf(link), "1");
}
