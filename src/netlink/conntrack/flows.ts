// The kernel's table of tracked connections. These functions take a NETLINK_NETFILTER socket.
import type { Address, Family } from "../../ip/address.ts";
import { IPPROTO_UDP, portBytes } from "../../ip/protocol.ts";
import { EINVAL, ENOENT } from "../../sys/errno.ts";
import { netfilterRequest, NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP, Payload, type Request } from "../codec.ts";
import { NFGENMSG_SIZE } from "../nftables/decode.ts";
import { addressFamily, addressOf } from "../route/address.ts";
import type { BatchedChange, Netlink } from "../socket.ts";
import {
  CTA_FILTER,
  CTA_FILTER_ORIG_FLAGS,
  CTA_FILTER_REPLY_FLAGS,
  CTA_ID,
  CTA_IP_V4_DST,
  CTA_IP_V4_SRC,
  CTA_IP_V6_DST,
  CTA_IP_V6_SRC,
  CTA_PROTO_DST_PORT,
  CTA_PROTO_NUM,
  CTA_PROTO_SRC_PORT,
  CTA_STATUS,
  CTA_TUPLE_IP,
  CTA_TUPLE_ORIG,
  CTA_TUPLE_PROTO,
  CTA_TUPLE_REPLY,
  CTA_ZONE,
  IPCTNL_MSG_CT_DELETE,
  IPCTNL_MSG_CT_GET,
  IPS_DST_NAT,
  NFNL_SUBSYS_CTNETLINK,
} from "./abi.ts";

// The fields that the kernel filters by. No header has them: see CTA_FILTER_F_* in nf_conntrack_netlink.c.
const FILTER_BY_SOURCE = 1;
const FILTER_BY_DESTINATION = 2;
const FILTER_BY_PROTOCOL = 8;
const FILTER_BY_SOURCE_PORT = 16;
const FILTER_BY_DESTINATION_PORT = 32;

export interface Flow {
  /** Where the first packet was sent, before any translation. */
  readonly destination: Address;
  readonly destinationPort: number;
  /** Where the first packet went after translation. */
  readonly responder: Address;
  readonly responderPort: number;
}

/** Builds a dump request. The kernel can filter by one port only, so several ports get the whole protocol. */
function dumpRequest(family: Family, protocol: number, ports: ReadonlySet<number>): Request {
  const onlyPort = ports.size === 1 ? [...ports].pop() : undefined;
  const request = netfilterRequest(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET, NLM_F_DUMP, addressFamily(family));
  request.nested(CTA_TUPLE_ORIG, () => {
    request.nested(CTA_TUPLE_PROTO, () => {
      request.u8(CTA_PROTO_NUM, protocol);
      if (onlyPort !== undefined) request.bytes(CTA_PROTO_DST_PORT, portBytes(onlyPort));
    });
  });
  request.nested(CTA_FILTER, () => {
    request.u32(CTA_FILTER_ORIG_FLAGS, FILTER_BY_PROTOCOL | (onlyPort === undefined ? 0 : FILTER_BY_DESTINATION_PORT));
  });
  return request;
}

function portIn(transport: Payload, type: number): number {
  const bytes = transport.bytes(type);
  return bytes.length === 2 ? bytes.readUInt16BE(0) : 0;
}

/** Decodes a flow, or returns undefined if it was not asked for. Before Linux 5.8 the kernel ignores the filter. */
function decodeFlow(entry: Payload, family: Family, protocol: number, ports: ReadonlySet<number>): Flow | undefined {
  const original = entry.nested(CTA_TUPLE_ORIG);
  const transport = original.nested(CTA_TUPLE_PROTO);
  const destinationPort = portIn(transport, CTA_PROTO_DST_PORT);
  if (transport.u8(CTA_PROTO_NUM, 0) !== protocol || !ports.has(destinationPort)) return undefined;
  const reply = entry.nested(CTA_TUPLE_REPLY);
  const addressIn = (tuple: Payload, type: number): Address | undefined =>
    addressOf(addressFamily(family), tuple.nested(CTA_TUPLE_IP).bytes(type));
  const destination = addressIn(original, family === 4 ? CTA_IP_V4_DST : CTA_IP_V6_DST);
  const responder = addressIn(reply, family === 4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC);
  if (destination === undefined || responder === undefined) return undefined;
  const responderPort = portIn(reply.nested(CTA_TUPLE_PROTO), CTA_PROTO_SRC_PORT);
  return { destination, destinationPort, responder, responderPort };
}

/** Builds a request to delete one flow. Without the tuple it would empty the table. The id spares a newer flow. */
function deleteRequest(entry: Payload, family: Family): Request {
  const request = netfilterRequest(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE, NLM_F_ACK, addressFamily(family));
  request.bytes(CTA_TUPLE_ORIG | NLA_F_NESTED, entry.bytes(CTA_TUPLE_ORIG));
  for (const type of [CTA_ZONE, CTA_ID]) {
    if (entry.has(type)) request.bytes(type, entry.bytes(type));
  }
  return request;
}

/**
 * Deletes the selected flows to any of `ports`, so that the next packet of each meets the NAT rules again. The kernel
 * walks its whole hash table for this, which takes milliseconds even when it is empty.
 */
export function deleteFlows(
  socket: Netlink,
  family: Family,
  protocol: number,
  ports: ReadonlySet<number>,
  isSelected: (flow: Flow) => boolean,
): void {
  const deletions: BatchedChange[] = [];
  socket.scan("list tracked connections", dumpRequest(family, protocol, ports), (body) => {
    const entry = new Payload(body, NFGENMSG_SIZE);
    const flow = decodeFlow(entry, family, protocol, ports);
    if (flow === undefined || !isSelected(flow)) return;
    deletions.push({
      operation: "delete a tracked connection",
      request: deleteRequest(entry, family),
      ignoredErrno: ENOENT,
    });
  });
  socket.changeAll(deletions);
}

/** The flows that NAT has sent to one responder. Without a destination, they may have been addressed to any. */
export interface Translation {
  readonly destination: Address | undefined;
  readonly destinationPort: number;
  readonly responder: Address;
  readonly responderPort: number;
}

/**
 * Has the kernel delete a translation's UDP flows. That is many times quicker than `deleteFlows`, since the kernel passes
 * over empty buckets without their locks. Returns false before Linux 6.12, which refuses the request's partial tuple.
 *
 * This is for UDP over IPv4 only. Many kernels' filters ignore SCTP's ports, and invert the test of an IPv6 address.
 */
export function flushUdpFlows(socket: Netlink, translation: Translation): boolean {
  const destination = translation.destination;
  const request = netfilterRequest(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE, NLM_F_ACK, addressFamily(4));
  request.nested(CTA_TUPLE_ORIG, () => {
    if (destination !== undefined) request.nested(CTA_TUPLE_IP, () => request.bytes(CTA_IP_V4_DST, destination.bytes));
    request.nested(CTA_TUPLE_PROTO, () => {
      request.u8(CTA_PROTO_NUM, IPPROTO_UDP);
      request.bytes(CTA_PROTO_DST_PORT, portBytes(translation.destinationPort));
    });
  });
  request.nested(CTA_TUPLE_REPLY, () => {
    request.nested(CTA_TUPLE_IP, () => request.bytes(CTA_IP_V4_SRC, translation.responder.bytes));
    request.nested(CTA_TUPLE_PROTO, () => {
      request.u8(CTA_PROTO_NUM, IPPROTO_UDP);
      request.bytes(CTA_PROTO_SRC_PORT, portBytes(translation.responderPort));
    });
  });
  request.u32be(CTA_STATUS, IPS_DST_NAT);
  request.nested(CTA_FILTER, () => {
    const byDestination = destination === undefined ? 0 : FILTER_BY_DESTINATION;
    request.u32(CTA_FILTER_ORIG_FLAGS, FILTER_BY_PROTOCOL | FILTER_BY_DESTINATION_PORT | byDestination);
    request.u32(CTA_FILTER_REPLY_FLAGS, FILTER_BY_PROTOCOL | FILTER_BY_SOURCE_PORT | FILTER_BY_SOURCE);
  });
  return socket.changeUnless(EINVAL, "delete tracked connections", request);
}
