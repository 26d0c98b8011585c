// The packets of the daemon's probes. They are echo requests, and UDP to closed ports, so any Linux host answers them with
// no daemon of ours and no open port. A request's payload also tells one of our daemons how its sender is.
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { internetChecksum } from "../../ip/checksum.ts";
import { IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_UDP } from "../../ip/protocol.ts";

/** What a probe is for. An echo carries this number, and a datagram goes to this port after `FIRST_PORT`. */
export const SMALL = 0;
export const LARGE = 1;
export const DIRECT = 2;
export const OFFLOADED = 3;
export const SUMMED = 4;

/** Firewalls and their administrators know these ports from traceroute. */
export const FIRST_PORT = 33434;
export const LAST_PORT = FIRST_PORT + SUMMED;

/** The flags of a request. The first three are only about the direct way between the two nodes. */
export const OFFERS = 1;
export const REFUSES = 2;
export const HEARS = 4;
export const DROPS_PINGS = 8;

/** An echo's payload is this word ("fln1"), then a byte each for the purpose and the flags, the period and a token. */
export const MAGIC = 0x666c6e31;
export const ICMP_HEADER_SIZE = 8;
const PAYLOAD_SIZE = 12;
const UDP_HEADER_SIZE = 8;
const HOP_LIMIT = 64;

export function ipHeaderSize(family: Family): number {
  return family === 4 ? 20 : 40;
}

export function icmpProtocol(family: Family): number {
  return family === 4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
}

export function unreachableType(family: Family): number {
  return family === 4 ? 3 : 1;
}

function requestType(family: Family): number {
  return family === 4 ? 8 : 128;
}

function replyType(family: Family): number {
  return family === 4 ? 0 : 129;
}

export interface Echo {
  readonly purpose: number;
  readonly flags: number;
  /** The seconds between the sender's direct probes. */
  readonly period: number;
  /** Tells this daemon's replies from those of any other. */
  readonly token: number;
  readonly identifier: number;
}

/** Returns an echo request whose IP packet has at least `size` bytes. Under IPv6 the checksum is left open. */
export function echoRequest(family: Family, echo: Echo, size: number): Buffer {
  const message = Buffer.alloc(Math.max(size - ipHeaderSize(family), ICMP_HEADER_SIZE + PAYLOAD_SIZE));
  message.writeUInt8(requestType(family), 0);
  message.writeUInt16BE(echo.identifier, 4);
  message.writeUInt32BE(MAGIC, 8);
  message.writeUInt8(echo.purpose, 12);
  message.writeUInt8(echo.flags, 13);
  message.writeUInt16BE(echo.period, 14);
  message.writeUInt32BE(echo.token, 16);
  // The zeros that follow do not change the checksum.
  if (family === 4) message.writeUInt16BE(internetChecksum(message.subarray(0, ICMP_HEADER_SIZE + PAYLOAD_SIZE)), 2);
  return message;
}

/** Returns an empty datagram, with its checksum left open. */
export function datagram(purpose: number, sourcePort: number): Buffer {
  const header = Buffer.alloc(UDP_HEADER_SIZE);
  header.writeUInt16BE(sourcePort, 0);
  header.writeUInt16BE(FIRST_PORT + purpose, 2);
  header.writeUInt16BE(UDP_HEADER_SIZE, 4);
  return header;
}

/** Puts an IP header before a small message, and fills in the checksum that covers the addresses. */
export function ipPacket(source: Address, destination: Address, protocol: number, message: Buffer): Buffer {
  const addresses = Buffer.concat([source.bytes, destination.bytes]);
  if (protocol !== IPPROTO_ICMP) {
    const sum = internetChecksum(Buffer.concat([addresses, Buffer.from([0, protocol, 0, message.length]), message]));
    message.writeUInt16BE(sum === 0 ? 0xffff : sum, protocol === IPPROTO_UDP ? 6 : 2);
  }
  // The kernel fills in the length, the identifier and the checksum of an IPv4 header.
  const v4Start = [0x45, 0, 0, 0, 0, 0, 0, 0, HOP_LIMIT, protocol, 0, 0];
  const v6Start = [0x60, 0, 0, 0, 0, message.length, protocol, HOP_LIMIT];
  return Buffer.concat([Buffer.from(source.family === 4 ? v4Start : v6Start), addresses, message]);
}

/** A packet of a probe that has arrived. A refusal is the answer to a datagram. */
export interface Arrival {
  readonly kind: "request" | "reply" | "refusal";
  /** The address that is probed on the other node. */
  readonly peer: string;
  readonly purpose: number;
  readonly flags: number;
  readonly period: number;
  readonly token: number;
  readonly linkIndex: number;
}

function addressAt(bytes: Buffer, offset: number, family: Family): Address {
  return new Address(Buffer.from(bytes.subarray(offset, offset + addressSize(family))));
}

/** Reads an ICMP message. Returns undefined unless it belongs to a probe. */
export function parseIcmp(sender: Address, message: Buffer, linkIndex: number): Arrival | undefined {
  const family = sender.family;
  if (message.length < ICMP_HEADER_SIZE + PAYLOAD_SIZE) return undefined;
  const type = message.readUInt8(0);
  if (type === unreachableType(family)) {
    const quotedUdp = ICMP_HEADER_SIZE + ipHeaderSize(family);
    if (message.length < quotedUdp + UDP_HEADER_SIZE) return undefined;
    const peer = addressAt(message, quotedUdp - addressSize(family), family);
    // A router on the way, or this host itself, may refuse a datagram that has never arrived.
    if (!peer.equals(sender)) return undefined;
    const purpose = message.readUInt16BE(quotedUdp + 2) - FIRST_PORT;
    return { kind: "refusal", peer: peer.text, purpose, flags: 0, period: 0, token: 0, linkIndex };
  }
  if (message.readUInt32BE(8) !== MAGIC || (type !== requestType(family) && type !== replyType(family)))
    return undefined;
  return {
    kind: type === replyType(family) ? "reply" : "request",
    peer: sender.text,
    purpose: message.readUInt8(12),
    flags: message.readUInt8(13),
    period: message.readUInt16BE(14),
    token: message.readUInt32BE(16),
    linkIndex,
  };
}

/** Reads an ICMP message that still has its IP header. */
export function parseIpPacket(family: Family, packet: Buffer, linkIndex: number): Arrival | undefined {
  const size = ipHeaderSize(family);
  if (packet.length < size) return undefined;
  const sender = addressAt(packet, size - 2 * addressSize(family), family);
  return parseIcmp(sender, packet.subarray(family === 4 ? (packet.readUInt8(0) & 0x0f) * 4 : size), linkIndex);
}
