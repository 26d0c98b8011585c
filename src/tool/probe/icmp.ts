// Echo requests, and what comes back for them: RFC 792 for IPv4, RFC 4443 for IPv6.
// A request's identifier and sequence number together hold one number, its ticket, which errors quote as well.
import type { Family } from "../../ip/address.ts";

const ICMP_HEADER_SIZE = 8;
const IPV4_HEADER_SIZE = 20;
const IPV6_HEADER_SIZE = 40;

interface MessageTypes {
  readonly request: number;
  readonly reply: number;
  readonly unreachable: number;
  readonly timeExceeded: number;
}

const V4_TYPES: MessageTypes = { request: 8, reply: 0, unreachable: 3, timeExceeded: 11 };
const V6_TYPES: MessageTypes = { request: 128, reply: 129, unreachable: 1, timeExceeded: 3 };

/** IPv6 has a type for this, and IPv4 a code of "unreachable". */
const V6_TOO_BIG = 2;
const V4_FRAGMENTATION_NEEDED = 4;

/** The code of "unreachable" in both families. */
const NO_ROUTE = 0;

/** "not sent" comes from no message: it is the answer of the kernel in the pod. */
export type Answer = "reply" | "no route" | "hop limit exceeded" | "too big" | "rejected or undeliverable" | "not sent";

export interface Response {
  readonly ticket: number;
  readonly answer: Answer;
}

function internetChecksum(bytes: Buffer): number {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += bytes.readUInt16BE(at);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return sum ^ 0xffff;
}

/** `size` is that of the whole IP packet, as an MTU counts it. */
export function echoRequest(family: Family, ticket: number, size: number): Buffer {
  const message = Buffer.alloc(size - (family === 4 ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE));
  message.writeUInt8((family === 4 ? V4_TYPES : V6_TYPES).request, 0);
  message.writeUInt32BE(ticket, 4);
  // The zeros after the header add nothing to the sum. For IPv6 the kernel fills it in.
  if (family === 4) message.writeUInt16BE(internetChecksum(message.subarray(0, ICMP_HEADER_SIZE)), 2);
  return message;
}

function afterIpHeader(family: Family, packet: Buffer): Buffer {
  if (packet.length === 0) return packet;
  return packet.subarray(family === 4 ? (packet.readUInt8(0) & 0x0f) * 4 : IPV6_HEADER_SIZE);
}

function errorOf(family: Family, type: number, code: number): Answer | undefined {
  const types = family === 4 ? V4_TYPES : V6_TYPES;
  if (type === types.timeExceeded) return "hop limit exceeded";
  if (family === 6 && type === V6_TOO_BIG) return "too big";
  if (type !== types.unreachable) return undefined;
  if (family === 4 && code === V4_FRAGMENTATION_NEEDED) return "too big";
  return code === NO_ROUTE ? "no route" : "rejected or undeliverable";
}

/** Reads what a raw socket received, which starts with the IP header only for IPv4. Undefined if it is about no echo. */
export function parseResponse(family: Family, received: Buffer): Response | undefined {
  const types = family === 4 ? V4_TYPES : V6_TYPES;
  const message = family === 4 ? afterIpHeader(4, received) : received;
  if (message.length < ICMP_HEADER_SIZE) return undefined;
  const type = message.readUInt8(0);
  if (type === types.reply) return { ticket: message.readUInt32BE(4), answer: "reply" };

  const answer = errorOf(family, type, message.readUInt8(1));
  const request = afterIpHeader(family, message.subarray(ICMP_HEADER_SIZE));
  if (answer === undefined || request.length < ICMP_HEADER_SIZE) return undefined;
  return request.readUInt8(0) === types.request ? { ticket: request.readUInt32BE(4), answer } : undefined;
}
