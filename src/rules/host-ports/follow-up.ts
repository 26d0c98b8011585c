// What has to follow a change of elements. It can be slow, so it is done once the lock is released.
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { ensureSysctl } from "../../sys/sysctl.ts";
import type { HostPort } from "./elements.ts";
import type { Forward } from "./mapping.ts";
import { endFlowsAround, endFlowsThrough } from "./udp-flows.ts";

export function forwardsIn(ports: readonly HostPort[]): Forward[] {
  return ports.map((port) => port.forward);
}

/** A packet from 127.0.0.1 may leave for a pod, and its answer come back, only on a link with route_localnet. */
function openLocalnet(routes: Netlink, ports: readonly HostPort[]): void {
  const targets = new Set<string>();
  for (const { forward, marking } of ports) {
    const target = forward.target;
    if (marking === undefined || target.family !== 4 || targets.has(target.text)) continue;
    targets.add(target.text);
    const link = linkByIndex(routes, routeTo(routes, target).linkIndex);
    if (link !== undefined) ensureSysctl(`ipv4/conf/${link.name}/route_localnet`, "1");
  }
}

export function followUp(
  nft: Nftables,
  routes: Netlink,
  added: readonly HostPort[],
  removed: readonly HostPort[],
): void {
  openLocalnet(routes, added);
  endFlowsThrough(nft, forwardsIn(removed));
  endFlowsAround(nft, routes, forwardsIn(added));
}
