// Adding, deleting and listing routes.
import { type Address, unspecifiedAddress } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import type { Route } from "../../ip/route.ts";
import {
  align,
  NLM_F_ACK,
  NLM_F_CREATE,
  NLM_F_DUMP,
  NLM_F_EXCL,
  NLM_F_REPLACE,
  Payload,
  Request,
  requireSize,
} from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  AF_INET,
  AF_INET6,
  RTAX_ADVMSS,
  RTAX_MTU,
  RTA_DST,
  RTA_GATEWAY,
  RTA_METRICS,
  RTA_MULTIPATH,
  RTA_OIF,
  RTA_PREFSRC,
  RTA_PRIORITY,
  RTA_TABLE,
  RTM_DELROUTE,
  RTM_GETROUTE,
  RTM_NEWROUTE,
  RTN_UNICAST,
  RTNH_F_ONLINK,
  RTPROT_BOOT,
  RTPROT_KERNEL,
  RT_SCOPE_LINK,
  RT_SCOPE_NOWHERE,
  RT_SCOPE_UNIVERSE,
  RT_TABLE_MAIN,
} from "./abi.ts";
import { addressFamily, addressOf } from "./address.ts";

export const RTMSG_SIZE = 12;
const RTNEXTHOP_SIZE = 8;

/** linux/ipv6_route.h */
const IP6_RT_PRIO_ADDRCONF = 256;

/** One next hop of a route. */
export interface KernelRoute {
  readonly dst: Prefix;
  readonly gateway: Address | undefined;
  readonly linkIndex: number;
  readonly table: number;
  /** An RTN_* value. */
  readonly type: number;
  /** An RTPROT_* value, which says who made the route. */
  readonly protocol: number;
  readonly metric: number;
}

function routeRequest(dst: Prefix, protocol: number, scope: number): Request {
  const header = Buffer.alloc(RTMSG_SIZE);
  header.writeUInt8(addressFamily(dst.address.family), 0);
  header.writeUInt8(dst.length, 1);
  header.writeUInt8(RT_TABLE_MAIN, 4);
  header.writeUInt8(protocol, 5);
  header.writeUInt8(scope, 6);
  header.writeUInt8(RTN_UNICAST, 7);
  const request = new Request(RTM_NEWROUTE, NLM_F_ACK | NLM_F_CREATE, header);
  request.bytes(RTA_DST, dst.address.bytes);
  return request;
}

/** Builds the route that the kernel adds with an address. It is identical, so it is also deleted with the address. */
export function newConnectedRoute(index: number, address: Prefix): Request {
  const request = routeRequest(address.network(), RTPROT_KERNEL, RT_SCOPE_LINK);
  request.u32(RTA_OIF, index);
  if (address.address.family === 4) request.bytes(RTA_PREFSRC, address.address.bytes);
  else request.u32(RTA_PRIORITY, IP6_RT_PRIO_ADDRCONF);
  return request;
}

/** Builds a request that is neither exclusive nor replacing, so a second interface can route the same destination. */
export function newRoute(index: number, route: Route, nextHop: Address | undefined): Request {
  const request = routeRequest(route.dst, RTPROT_BOOT, route.scope ?? RT_SCOPE_UNIVERSE);
  if (nextHop !== undefined) request.bytes(RTA_GATEWAY, nextHop.bytes);
  request.u32(RTA_OIF, index);
  const table = route.table ?? 0;
  if (table !== 0) request.u32(RTA_TABLE, table);
  if (route.priority !== 0) request.u32(RTA_PRIORITY, route.priority);
  if (route.mtu === 0 && route.advmss === 0) return request;
  request.nested(RTA_METRICS, () => {
    if (route.mtu !== 0) request.u32(RTAX_MTU, route.mtu);
    if (route.advmss !== 0) request.u32(RTAX_ADVMSS, route.advmss);
  });
  return request;
}

/** Returns one entry for each next hop, and none for a route that is not IPv4 or IPv6. */
export function decodeRoute(body: Buffer): KernelRoute[] {
  const attributes = new Payload(body, RTMSG_SIZE);
  const family = body.readUInt8(0);
  if (family !== AF_INET && family !== AF_INET6) return [];
  const address = addressOf(family, attributes.bytes(RTA_DST)) ?? unspecifiedAddress(family === AF_INET ? 4 : 6);
  const dst = new Prefix(address, body.readUInt8(1));
  const table = attributes.u32(RTA_TABLE, body.readUInt8(4));
  const via = (hop: Payload, linkIndex: number): KernelRoute => ({
    dst,
    gateway: addressOf(family, hop.bytes(RTA_GATEWAY)),
    linkIndex,
    table,
    type: body.readUInt8(7),
    protocol: body.readUInt8(5),
    metric: attributes.u32(RTA_PRIORITY, 0),
  });
  if (!attributes.has(RTA_MULTIPATH)) return [via(attributes, attributes.u32(RTA_OIF, 0))];

  const routes: KernelRoute[] = [];
  let hops = attributes.bytes(RTA_MULTIPATH);
  while (hops.length >= RTNEXTHOP_SIZE) {
    const length = hops.readUInt16LE(0);
    routes.push(via(new Payload(hops.subarray(0, length), RTNEXTHOP_SIZE), hops.readUInt32LE(4)));
    hops = hops.subarray(align(length));
  }
  return routes;
}

/** Lists the routes of both families and every table, local routes and blackholes included. */
export function listAllRoutes(socket: Netlink): KernelRoute[] {
  const dump = socket.dump("list routes", new Request(RTM_GETROUTE, NLM_F_DUMP, Buffer.alloc(RTMSG_SIZE)));
  return dump.bodies.flatMap((body) => decodeRoute(body));
}

/** Visits the IPv6 routes of every table, and keeps none, since a router may have a great many. */
export function forEachIpv6Route(socket: Netlink, visit: (route: KernelRoute) => void): void {
  const header = Buffer.alloc(RTMSG_SIZE);
  header.writeUInt8(AF_INET6, 0);
  socket.scan("list routes", new Request(RTM_GETROUTE, NLM_F_DUMP, header), (body) => {
    for (const route of decodeRoute(body)) visit(route);
  });
}

/** Visits the main table's routes to destinations inside `network`, and keeps none. */
export function forEachRouteInto(socket: Netlink, network: Prefix, visit: (route: KernelRoute) => void): void {
  const header = Buffer.alloc(RTMSG_SIZE);
  header.writeUInt8(addressFamily(network.address.family), 0);
  socket.scan("list routes", new Request(RTM_GETROUTE, NLM_F_DUMP, header), (body) => {
    // The header has the length of the destination, and the table if its number is small.
    if (requireSize(body, RTMSG_SIZE).readUInt8(1) < network.length || body.readUInt8(4) !== RT_TABLE_MAIN) return;
    for (const route of decodeRoute(body)) if (network.contains(route.dst.address)) visit(route);
  });
}

function exactRequest(type: number, flags: number, route: KernelRoute, scope: number, hopFlags: number): Request {
  const { dst, gateway } = route;
  const header = Buffer.alloc(RTMSG_SIZE);
  header.writeUInt8(addressFamily(dst.address.family), 0);
  header.writeUInt8(dst.length, 1);
  header.writeUInt8(route.table, 4);
  header.writeUInt8(route.protocol, 5);
  header.writeUInt8(scope, 6);
  header.writeUInt8(route.type, 7);
  header.writeUInt32LE(hopFlags, 8);
  const request = new Request(type, NLM_F_ACK | flags, header);
  request.bytes(RTA_DST, dst.address.bytes);
  request.u32(RTA_PRIORITY, route.metric);
  if (gateway !== undefined) request.bytes(RTA_GATEWAY, gateway.bytes);
  if (route.type === RTN_UNICAST) request.u32(RTA_OIF, route.linkIndex);
  return request;
}

/** Builds a request to add a route. Unless it `replaces`, it fails if one has the same destination and metric. */
export function setRoute(route: KernelRoute, isOnlink: boolean, replaces: boolean): Request {
  const scope = route.type === RTN_UNICAST && route.gateway === undefined ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE;
  const flags = NLM_F_CREATE | (replaces ? NLM_F_REPLACE : NLM_F_EXCL);
  return exactRequest(RTM_NEWROUTE, flags, route, scope, isOnlink ? RTNH_F_ONLINK : 0);
}

/** Builds a request that deletes the route only if its protocol and next hop are still the same. */
export function deleteRoute(route: KernelRoute): Request {
  return exactRequest(RTM_DELROUTE, 0, route, RT_SCOPE_NOWHERE, 0);
}
