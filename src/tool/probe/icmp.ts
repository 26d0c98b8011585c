// Encodes echo requests and decodes their answers: RFC 792 for IPv4, RFC 4443 for IPv6. A request's identifier and
// sequence number together hold one 32-bit id, which ICMP errors quote as well.
import type { Family } from "../../ip/address.ts";
import { internetChecksum } from "../../ip/checksum.ts";

const ICMP_HEADER_SIZE = 8;
const IPV4_HEADER_SIZE = 20;
const IPV6_HEADER_SIZE = 40;

const V4_TYPES = { request: 8, reply: 0, unreachable: 3, timeExceeded: 11 };
const V6_TYPES = { request: 128, reply: 129, unreachable: 1, timeExceeded: 3 };

/** "Packet too big" is a type in IPv6, and a code of "unreachable" in IPv4. */
const V6_TOO_BIG = 2;
const V4_FRAGMENTATION_NEEDED = 4;

/** This code of "unreachable" is the same in both families. */
const NO_ROUTE = 0;

/** "not sent" is no ICMP message: it means that sendto(2) failed in the pod. */
export type EchoAnswer =
  "reply" | "no route" | "hop limit exceeded" | "too big" | "rejected or undeliverable" | "not sent";

interface EchoResponse {
  readonly id: number;
  readonly answer: EchoAnswer;
}

/** Returns an echo request whose whole IP packet has `size` bytes, as an MTU counts them. */
export function echoRequest(family: Family, id: number, size: number): Buffer {
  const message = Buffer.alloc(size - (family === 4 ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE));
  message.writeUInt8((family === 4 ? V4_TYPES : V6_TYPES).request, 0);
  message.writeUInt32BE(id, 4);
  // The zeros after the header do not change the checksum. For IPv6 the kernel computes it.
  if (family === 4) message.writeUInt16BE(internetChecksum(message.subarray(0, ICMP_HEADER_SIZE)), 2);
  return message;
}

function afterIpHeader(family: Family, packet: Buffer): Buffer {
  if (packet.length === 0) return packet;
  return packet.subarray(family === 4 ? (packet.readUInt8(0) & 0x0f) * 4 : IPV6_HEADER_SIZE);
}

function errorOf(family: Family, type: number, code: number): EchoAnswer | undefined {
  const types = family === 4 ? V4_TYPES : V6_TYPES;
  if (type === types.timeExceeded) return "hop limit exceeded";
  if (family === 6 && type === V6_TOO_BIG) return "too big";
  if (type !== types.unreachable) return undefined;
  if (family === 4 && code === V4_FRAGMENTATION_NEEDED) return "too big";
  return code === NO_ROUTE ? "no route" : "rejected or undeliverable";
}

/** Decodes a raw socket's packet, which has its IP header only in IPv4. Returns undefined unless it answers an echo. */
export function parseResponse(family: Family, received: Buffer): EchoResponse | undefined {
  const types = family === 4 ? V4_TYPES : V6_TYPES;
  const message = family === 4 ? afterIpHeader(4, received) : received;
  if (message.length < ICMP_HEADER_SIZE) return undefined;
  const type = message.readUInt8(0);
  if (type === types.reply) return { id: message.readUInt32BE(4), answer: "reply" };

  const answer = errorOf(family, type, message.readUInt8(1));
  const request = afterIpHeader(family, message.subarray(ICMP_HEADER_SIZE));
  if (answer === undefined || request.length < ICMP_HEADER_SIZE) return undefined;
  return request.readUInt8(0) === types.request ? { id: request.readUInt32BE(4), answer } : undefined;
}
