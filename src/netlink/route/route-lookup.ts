// Asking the kernel what it would do with a packet, as `ip route get` does. Policy rules, blackholes, the forwarding
// switch and rp_filter all count. No packet is sent.
import type { Address } from "../../ip/address.ts";
import { ENODEV } from "../../sys/errno.ts";
import { Payload, Request } from "../codec.ts";
import { KernelError, type Netlink } from "../socket.ts";
import {
  RTA_DST,
  RTA_GATEWAY,
  RTA_IIF,
  RTA_MARK,
  RTA_OIF,
  RTA_PREFSRC,
  RTA_SRC,
  RTM_F_LOOKUP_TABLE,
  RTM_GETROUTE,
  RTN_LOCAL,
} from "./abi.ts";
import { addressFamily, addressOf } from "./address.ts";
import { RTMSG_SIZE } from "./route.ts";

export interface RouteQuery {
  /** The source address, or undefined to let the kernel choose one of the host's. */
  readonly source: Address | undefined;
  readonly destination: Address;
  /** The link that the packet arrives on, or 0 for a packet of the host's own. */
  readonly incomingIndex: number;
  /** The link that the sender is bound to, or 0. */
  readonly boundIndex: number;
  readonly mark: number;
}

export interface RouteAnswer {
  /** The errno for which the kernel would drop the packet, or 0. */
  readonly errno: number;
  readonly isLocal: boolean;
  readonly linkIndex: number;
  readonly gateway: Address | undefined;
  /** The address that the host would send from. */
  readonly preferredSource: Address | undefined;
}

function encodeQuery(query: RouteQuery): Request {
  const { source, destination } = query;
  const bits = destination.bytes.length * 8;
  const header = Buffer.alloc(RTMSG_SIZE);
  header.writeUInt8(addressFamily(destination.family), 0);
  header.writeUInt8(bits, 1);
  header.writeUInt8(source === undefined ? 0 : bits, 2);
  // IPv6 refuses this flag.
  header.writeUInt32LE(destination.family === 4 ? RTM_F_LOOKUP_TABLE : 0, 8);
  const request = new Request(RTM_GETROUTE, 0, header);
  request.bytes(RTA_DST, destination.bytes);
  if (source !== undefined) request.bytes(RTA_SRC, source.bytes);
  if (query.incomingIndex !== 0) request.u32(RTA_IIF, query.incomingIndex);
  if (query.boundIndex !== 0) request.u32(RTA_OIF, query.boundIndex);
  if (query.mark !== 0) request.u32(RTA_MARK, query.mark);
  return request;
}

function refusal(errno: number): RouteAnswer {
  return { errno, isLocal: false, linkIndex: 0, gateway: undefined, preferredSource: undefined };
}

export function lookUpRoute(socket: Netlink, query: RouteQuery): RouteAnswer {
  try {
    const body = socket.get("look up a route", encodeQuery(query), ENODEV);
    if (body === undefined) return refusal(ENODEV);
    const attributes = new Payload(body, RTMSG_SIZE);
    const family = body.readUInt8(0);
    return {
      errno: 0,
      isLocal: body.readUInt8(7) === RTN_LOCAL,
      linkIndex: attributes.u32(RTA_OIF, 0),
      gateway: addressOf(family, attributes.bytes(RTA_GATEWAY)),
      preferredSource: addressOf(family, attributes.bytes(RTA_PREFSRC)),
    };
  } catch (error) {
    if (error instanceof KernelError) return refusal(error.errno);
    throw error;
  }
}

/** Looks up the route of a packet that the host itself sends. */
export function routeTo(socket: Netlink, destination: Address): RouteAnswer {
  return lookUpRoute(socket, { source: undefined, destination, incomingIndex: 0, boundIndex: 0, mark: 0 });
}
