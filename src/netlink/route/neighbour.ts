// The neighbour table (ARP and NDP) and a VXLAN device's forwarding database (FDB).
import { type Address, type Family, unspecifiedAddress } from "../../ip/address.ts";
import { formatMac, macBytes } from "../../ip/mac.ts";
import { NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE, Payload, Request, requireSize } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  AF_BRIDGE,
  AF_INET,
  AF_INET6,
  NDA_DST,
  NDA_IFINDEX,
  NDA_LLADDR,
  NDA_PORT,
  NDA_VNI,
  NTF_SELF,
  NUD_PERMANENT,
  RTM_DELNEIGH,
  RTM_GETNEIGH,
  RTM_NEWNEIGH,
  RTN_UNICAST,
} from "./abi.ts";
import { addressFamily, addressOf } from "./address.ts";

const NDMSG_SIZE = 12;

export interface Neighbour {
  readonly linkIndex: number;
  readonly address: Address;
  /** The MAC, or undefined until the neighbour has answered. */
  readonly mac: string | undefined;
  /** Whether the entry is static, so that the kernel never corrects it. */
  readonly isPermanent: boolean;
}

/** Where a VXLAN device sends the frames for one MAC. */
export interface FdbEntry {
  readonly mac: string;
  readonly destination: Address;
  /** The port and the VNI are present only where they differ from the device's. */
  readonly port: number | undefined;
  readonly vni: number | undefined;
  /** Whether the entry is static, as opposed to learnt from a packet. */
  readonly isPermanent: boolean;
}

/** Reads a port attribute, which is in network order. */
export function portIn(attributes: Payload, type: number): number | undefined {
  return attributes.has(type) ? requireSize(attributes.bytes(type), 2).readUInt16BE(0) : undefined;
}

function neighbourHeader(family: number, linkIndex: number): Buffer {
  const header = Buffer.alloc(NDMSG_SIZE);
  header.writeUInt8(family, 0);
  header.writeUInt32LE(linkIndex, 4);
  return header;
}

function isPermanent(body: Buffer): boolean {
  return (body.readUInt16LE(8) & NUD_PERMANENT) !== 0;
}

function decodeNeighbour(body: Buffer): Neighbour | undefined {
  const attributes = new Payload(body, NDMSG_SIZE);
  const address = addressOf(body.readUInt8(0), attributes.bytes(NDA_DST));
  if (address === undefined) return undefined;
  const mac = attributes.has(NDA_LLADDR) ? formatMac(attributes.bytes(NDA_LLADDR)) : undefined;
  return { linkIndex: body.readUInt32LE(4), address, mac, isPermanent: isPermanent(body) };
}

export function listNeighbours(socket: Netlink, family: Family): Neighbour[] {
  const request = new Request(RTM_GETNEIGH, NLM_F_DUMP, neighbourHeader(addressFamily(family), 0));
  const neighbours: Neighbour[] = [];
  for (const body of socket.dump("list neighbours", request).bodies) {
    const neighbour = decodeNeighbour(body);
    if (neighbour !== undefined) neighbours.push(neighbour);
  }
  return neighbours;
}

/** Visits the neighbours on one link, and keeps none. */
export function forEachNeighbour(
  socket: Netlink,
  linkIndex: number,
  family: Family,
  visit: (neighbour: Neighbour) => void,
): void {
  const request = new Request(RTM_GETNEIGH, NLM_F_DUMP, neighbourHeader(addressFamily(family), 0));
  request.u32(NDA_IFINDEX, linkIndex);
  socket.scan("list neighbours", request, (body) => {
    const neighbour = decodeNeighbour(body);
    if (neighbour !== undefined && neighbour.linkIndex === linkIndex) visit(neighbour);
  });
}

function fdbQuery(socket: Netlink, vxlanIndex: number): Request {
  // Only a strict dump takes the link from a struct ndmsg. An older kernel lists every link's entries.
  socket.enableStrictDumps();
  return new Request(RTM_GETNEIGH, NLM_F_DUMP, neighbourHeader(AF_BRIDGE, vxlanIndex));
}

/** Returns undefined for an entry of another link, or one that leads to no address. */
function decodeFdbEntry(body: Buffer, vxlanIndex: number): FdbEntry | undefined {
  const attributes = new Payload(body, NDMSG_SIZE);
  const bytes = attributes.bytes(NDA_DST);
  const destination = addressOf(bytes.length === 4 ? AF_INET : AF_INET6, bytes);
  if (destination === undefined || body.readUInt32LE(4) !== vxlanIndex) return undefined;
  return {
    mac: formatMac(attributes.bytes(NDA_LLADDR)),
    destination,
    port: portIn(attributes, NDA_PORT),
    vni: attributes.has(NDA_VNI) ? attributes.u32(NDA_VNI, 0) : undefined,
    isPermanent: isPermanent(body),
  };
}

export function listFdb(socket: Netlink, vxlanIndex: number): FdbEntry[] {
  const entries: FdbEntry[] = [];
  for (const body of socket.dump("list FDB entries", fdbQuery(socket, vxlanIndex)).bodies) {
    const entry = decodeFdbEntry(body, vxlanIndex);
    if (entry !== undefined) entries.push(entry);
  }
  return entries;
}

/** Visits a VXLAN device's FDB entries, and keeps none. */
export function forEachFdbEntry(socket: Netlink, vxlanIndex: number, visit: (entry: FdbEntry) => void): void {
  socket.scan("list FDB entries", fdbQuery(socket, vxlanIndex), (body) => {
    const entry = decodeFdbEntry(body, vxlanIndex);
    if (entry !== undefined) visit(entry);
  });
}

function entryRequest(type: number, family: number, linkIndex: number, address: Address): Request {
  const header = neighbourHeader(family, linkIndex);
  header.writeUInt16LE(NUD_PERMANENT, 8);
  header.writeUInt8(family === AF_BRIDGE ? NTF_SELF : 0, 10);
  header.writeUInt8(RTN_UNICAST, 11);
  const request = new Request(type, NLM_F_ACK | (type === RTM_NEWNEIGH ? NLM_F_CREATE | NLM_F_REPLACE : 0), header);
  request.bytes(NDA_DST, address.bytes);
  return request;
}

/** Builds a request to add a permanent neighbour, in place of any entry for that address. */
export function setNeighbour(linkIndex: number, address: Address, mac: string): Request {
  const request = entryRequest(RTM_NEWNEIGH, addressFamily(address.family), linkIndex, address);
  request.bytes(NDA_LLADDR, macBytes(mac));
  return request;
}

export function deleteNeighbour(linkIndex: number, address: Address): Request {
  return entryRequest(RTM_DELNEIGH, addressFamily(address.family), linkIndex, address);
}

/** Builds a request to add a permanent FDB entry, in place of any entry for that MAC. */
export function setFdbEntry(vxlanIndex: number, mac: string, destination: Address): Request {
  const request = entryRequest(RTM_NEWNEIGH, AF_BRIDGE, vxlanIndex, destination);
  request.bytes(NDA_LLADDR, macBytes(mac));
  return request;
}

/** The unspecified address stands for every destination, port and VNI that the MAC has. */
export function deleteFdbEntry(vxlanIndex: number, mac: string, family: Family): Request {
  const request = entryRequest(RTM_DELNEIGH, AF_BRIDGE, vxlanIndex, unspecifiedAddress(family));
  request.bytes(NDA_LLADDR, macBytes(mac));
  return request;
}
