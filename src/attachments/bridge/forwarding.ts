// Turns IP forwarding on for the pods, without costing the host its own route.
import type { Family } from "../../ip/address.ts";
import { RTPROT_RA } from "../../netlink/route/abi.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { forEachIpv6Route } from "../../netlink/route/route.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { ensureSysctl, readSysctl, trySysctl } from "../../sys/sysctl.ts";

export function forwardingSysctl(family: Family): string {
  return family === 4 ? "ipv4/ip_forward" : "ipv6/conf/all/forwarding";
}

/**
 * Lets each link that has a route from a router advertisement go on accepting them. At 1, accept_ra holds only while
 * forwarding is off: turning it on deletes those routes at once. At 2 it holds either way.
 */
function keepRouterAdvertisements(host: Netlink): void {
  const indexes = new Set<number>();
  forEachIpv6Route(host, (route) => {
    if (route.protocol === RTPROT_RA) indexes.add(route.linkIndex);
  });
  for (const index of indexes) {
    const link = linkByIndex(host, index);
    if (link === undefined) continue;
    const sysctl = `ipv6/conf/${link.name}/accept_ra`;
    if (readSysctl(sysctl) === "1") trySysctl(sysctl, "2");
  }
}

export function ensureForwarding(host: Netlink, family: Family): void {
  const sysctl = forwardingSysctl(family);
  if (readSysctl(sysctl) === "1") return;
  if (family === 6) keepRouterAdvertisements(host);
  ensureSysctl(sysctl, "1");
}
