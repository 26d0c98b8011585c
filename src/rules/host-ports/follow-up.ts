// What has to follow a change of elements. It can be slow, so it is done once the lock is released.
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { HostPort } from "./elements.ts";
import { openLocalnet } from "./localnet.ts";
import type { Forward } from "./mapping.ts";
import { endFlowsAround, endFlowsThrough } from "./udp-flows.ts";

export function forwardsIn(ports: readonly HostPort[]): Forward[] {
  return ports.map((port) => port.forward);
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
