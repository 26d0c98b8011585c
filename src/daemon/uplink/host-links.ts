// What the choice of an uplink needs to know of the host: its links, their addresses and the default routes.
import type { Address, Family } from "../../ip/address.ts";
import { NLM_F_DUMP, Request } from "../../netlink/codec.ts";
import { RT_TABLE_MAIN, RTM_GETADDR, RTM_GETROUTE, RTN_UNICAST } from "../../netlink/route/abi.ts";
import { addressFamily, decodeAddress } from "../../netlink/route/address.ts";
import { listLinks } from "../../netlink/route/link.ts";
import { decodeRoute, type KernelRoute, RTMSG_SIZE } from "../../netlink/route/route.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { isHostAddress } from "../../overlay/peer.ts";

// linux/if_addr.h. In IPv4 the first flag marks a secondary address.
const IFA_F_TEMPORARY = 0x01;
const IFA_F_DEPRECATED = 0x20;
const IFA_F_PERMANENT = 0x80;
const IFADDRMSG_SIZE = 8;

export interface HostLink {
  readonly index: number;
  readonly name: string;
  readonly mtu: number;
  /** All that the link holds. */
  readonly addresses: readonly Address[];
  /** Those that may be chosen unasked, the best first. */
  readonly preferred: readonly Address[];
}

interface RankedAddress {
  readonly linkIndex: number;
  readonly address: Address;
  /** The lower, the better. An address that is never chosen unasked has -1. */
  readonly rank: number;
}

export function isLinkLocal(address: Address): boolean {
  const start = address.bytes.readUInt16BE(0);
  return address.family === 4 ? start === 0xa9fe : start >> 6 === 0xfe80 >> 6;
}

/** Upstream's order: global before link-local, then permanent before dynamic, and temporary last. */
function rankOf(address: Address, flags: number): number {
  if ((flags & IFA_F_DEPRECATED) !== 0 || !isHostAddress(address)) return -1;
  return (isLinkLocal(address) ? 4 : 0) + ((flags & IFA_F_PERMANENT) === 0 ? 2 : 0) + (flags & IFA_F_TEMPORARY);
}

function listRankedAddresses(socket: Netlink): RankedAddress[] {
  const ranked: RankedAddress[] = [];
  const request = new Request(RTM_GETADDR, NLM_F_DUMP, Buffer.alloc(IFADDRMSG_SIZE));
  for (const body of socket.dump("list addresses", request).bodies) {
    const found = decodeAddress(body);
    if (found === undefined) continue;
    const address = found.prefix.address;
    const rank = found.isDuplicate ? -1 : rankOf(address, body.readUInt8(2));
    ranked.push({ linkIndex: found.linkIndex, address, rank });
  }
  return ranked;
}

/** Lists the links in the kernel's order. */
export function listHostLinks(socket: Netlink): HostLink[] {
  const ranked = listRankedAddresses(socket);
  return listLinks(socket).links.map((link) => {
    const own = ranked.filter((entry) => entry.linkIndex === link.index);
    const usable = own.filter((entry) => entry.rank >= 0).sort((a, b) => a.rank - b.rank);
    const addresses = own.map((entry) => entry.address);
    const preferred = usable.map((entry) => entry.address);
    return { index: link.index, name: link.name, mtu: link.mtu, addresses, preferred };
  });
}

/** Returns the link of the best default route in the main table, or 0. The peers' routes are passed over undecoded. */
export function defaultRouteLink(socket: Netlink, family: Family): number {
  const header = Buffer.alloc(RTMSG_SIZE);
  header.writeUInt8(addressFamily(family), 0);
  const defaults: KernelRoute[] = [];
  socket.scan("list routes", new Request(RTM_GETROUTE, NLM_F_DUMP, header), (body) => {
    if (body.readUInt8(1) !== 0) return; // the length of the destination
    for (const route of decodeRoute(body)) {
      const isUsable = route.table === RT_TABLE_MAIN && route.type === RTN_UNICAST;
      if (isUsable && route.dst.address.family === family) defaults.push(route);
    }
  });
  return defaults.sort((a, b) => a.metric - b.metric).shift()?.linkIndex ?? 0;
}
