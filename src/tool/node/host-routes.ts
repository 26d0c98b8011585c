// The host's main routing table, with what doctor needs beyond the plugin's view of a route.
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { RT_TABLE_MAIN, RTPROT_RA } from "../../netlink/route/abi.ts";
import { listLinks } from "../../netlink/route/link.ts";
import { listRoutes } from "../../netlink/route/route.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";

export interface HostRoute {
  readonly dst: Prefix;
  readonly gateway: Address | undefined;
  readonly linkName: string;
  /** Learnt from a router advertisement. */
  readonly isAdvertised: boolean;
}

export function readHostRoutes(): HostRoute[] {
  using host = openNetlink(NETLINK_ROUTE);
  const names = new Map<number, string>();
  for (const link of listLinks(host).links) names.set(link.index, link.name);
  const routes: HostRoute[] = [];
  for (const { dst, gateway, linkIndex, table, protocol } of listRoutes(host)) {
    const isAdvertised = protocol === RTPROT_RA;
    if (table === RT_TABLE_MAIN) routes.push({ dst, gateway, linkName: names.get(linkIndex) ?? "", isAdvertised });
  }
  return routes;
}

export function routeText(route: HostRoute): string {
  const gateway = route.gateway;
  return `${route.dst.text}${gateway === undefined ? "" : ` via ${gateway.text}`} dev ${route.linkName}`;
}
