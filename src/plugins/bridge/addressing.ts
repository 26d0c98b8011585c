// Turns IPAM's answer into the pod's addresses, gateways and routes. Nothing here touches the kernel.
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import type { IpConfig, Result } from "../../cni/result.ts";
import { resultShape } from "../../cni/versions.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { type Address, type Family, unspecifiedAddress } from "../../ip/address.ts";
import { IPV6_MIN_MTU } from "../../ip/mtu.ts";
import { Prefix } from "../../ip/prefix.ts";
import { plainRoute, type Route } from "../../ip/route.ts";
import { RT_SCOPE_LINK, RT_TABLE_MAIN } from "../../netlink/route/abi.ts";

/** The result lists the pod's interface after the bridge and the host's end of the veth. */
const POD_INTERFACE = 2;

export interface Addressing {
  readonly ips: readonly IpConfig[];
  readonly routes: readonly Route[];
}

export function hasFamily(ips: readonly IpConfig[], family: Family): boolean {
  return ips.some((ip) => ip.address.address.family === family);
}

function firstGateway(ips: readonly IpConfig[], family: Family): Address | undefined {
  return ips.find((ip) => ip.gateway !== undefined && ip.address.address.family === family)?.gateway;
}

/** Returns the route's next hop, or undefined for a device route, which has no gateway or has link scope. */
export function nextHopOf(route: Route, ips: readonly IpConfig[]): Address | undefined {
  const gw = route.gw;
  if (gw !== undefined) return gw.isUnspecified() ? undefined : gw;
  return (route.scope ?? 0) >= RT_SCOPE_LINK ? undefined : firstGateway(ips, route.dst.address.family);
}

/** Lists the gateways as they go on the bridge, each with the prefix length of its pod address. */
export function gatewaysOf(ips: readonly IpConfig[]): Prefix[] {
  const gateways: Prefix[] = [];
  for (const { address, gateway } of ips) {
    if (gateway !== undefined) gateways.push(new Prefix(gateway, address.length));
  }
  return gateways;
}

/** Refuses what IPAM lets pass but the kernel would not. For our own IPAM it runs before anything is changed. */
export function validateAddressing(config: BridgeConfig, ips: readonly IpConfig[], routes: readonly Route[]): void {
  for (const { address, gateway } of ips) {
    if (gateway === undefined || gateway.family === address.address.family) continue;
    const problem = `gateway ${gateway.text} is not of the same family as ${address.network().text}`;
    throw new CniError(INVALID_CONFIG, problem, "ipam: give the range a gateway inside its subnet");
  }
  routes.forEach(({ dst, gw }, position) => {
    const problem = `failed to add route '${dst.text}'`;
    if (dst.address.family === 4 && dst.hasHostBits()) {
      const remedy = `ipam.routes[${position}].dst has host bits set: write ${dst.network().text}`;
      throw new CniError(INVALID_CONFIG, `${problem}: invalid argument`, remedy);
    }
    if (gw !== undefined && gw.family !== dst.address.family) {
      const remedy = `ipam.routes[${position}].gw is ${gw.text}: use an IPv${dst.address.family} address`;
      throw new CniError(INVALID_CONFIG, `${problem}: its next hop is of the other family`, remedy);
    }
  });
  if (config.mtu !== 0 && config.mtu < IPV6_MIN_MTU && hasFamily(ips, 6)) {
    throw config.options.get("mtu").invalid(`MTU ${config.mtu} is too small for IPv6`, `use at least ${IPV6_MIN_MTU}`);
  }
}

/** Whether IPAM chose a next hop for the default route itself, or gave the very route that we would add. */
function replacesDefaultRoute(route: Route, family: Family): boolean {
  if (route.dst.length !== 0 || route.dst.address.family !== family) return false;
  const table = route.table ?? 0;
  return route.gw !== undefined || ((table === 0 || table === RT_TABLE_MAIN) && route.priority === 0);
}

export function completeAddressing(config: BridgeConfig, version: string, assigned: Result): Addressing {
  const ips = assigned.ips.map((ip): IpConfig => {
    const fallback = config.isGateway && ip.gateway === undefined ? ip.address.first().next() : undefined;
    return { address: ip.address, gateway: ip.gateway ?? fallback, interfaceIndex: POD_INTERFACE };
  });
  // The oldest results have no place for routes of a family without an address.
  const isLegacy = resultShape(version) === "legacy";
  const routes = assigned.routes.filter((route) => !isLegacy || hasFamily(ips, route.dst.address.family));
  for (const { address, gateway } of ips) {
    const family = address.address.family;
    if (!config.isDefaultGateway || routes.some((route) => replacesDefaultRoute(route, family))) continue;
    routes.push(plainRoute(new Prefix(unspecifiedAddress(family), 0), gateway));
  }
  return { ips, routes };
}
