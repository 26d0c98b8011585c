// Reading the neighbour table (ARP and NDP) and a VXLAN device's forwarding database (FDB).
import type { Address, Family } from "../../ip/address.ts";
import { formatMac } from "../../ip/mac.ts";
import { NLM_F_DUMP, Payload, Request, requireSize } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  AF_BRIDGE,
  AF_INET,
  AF_INET6,
  NDA_DST,
  NDA_LLADDR,
  NDA_PORT,
  NDA_VNI,
  NUD_PERMANENT,
  RTM_GETNEIGH,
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
}

/** Reads a port attribute, which is in network order. */
export function portIn(attributes: Payload, type: number): number | undefined {
  return attributes.has(type) ? requireSize(attributes.bytes(type), 2).readUInt16BE(0) : undefined;
}

export function listNeighbours(socket: Netlink, family: Family): Neighbour[] {
  const header = Buffer.alloc(NDMSG_SIZE);
  header.writeUInt8(addressFamily(family), 0);
  const neighbours: Neighbour[] = [];
  for (const body of socket.dump("list neighbours", new Request(RTM_GETNEIGH, NLM_F_DUMP, header)).bodies) {
    const attributes = new Payload(body, NDMSG_SIZE);
    const address = addressOf(body.readUInt8(0), attributes.bytes(NDA_DST));
    if (address === undefined) continue;
    neighbours.push({
      linkIndex: body.readUInt32LE(4),
      address,
      mac: attributes.has(NDA_LLADDR) ? formatMac(attributes.bytes(NDA_LLADDR)) : undefined,
      isPermanent: (body.readUInt16LE(8) & NUD_PERMANENT) !== 0,
    });
  }
  return neighbours;
}

export function listFdb(socket: Netlink, vxlanIndex: number): FdbEntry[] {
  // Only a strict dump takes the link from a struct ndmsg. An older kernel lists every link's entries.
  socket.enableStrictDumps();
  const header = Buffer.alloc(NDMSG_SIZE);
  header.writeUInt8(AF_BRIDGE, 0);
  header.writeUInt32LE(vxlanIndex, 4);
  const entries: FdbEntry[] = [];
  for (const body of socket.dump("list FDB entries", new Request(RTM_GETNEIGH, NLM_F_DUMP, header)).bodies) {
    const attributes = new Payload(body, NDMSG_SIZE);
    const bytes = attributes.bytes(NDA_DST);
    const destination = addressOf(bytes.length === 4 ? AF_INET : AF_INET6, bytes);
    if (destination === undefined || body.readUInt32LE(4) !== vxlanIndex) continue;
    entries.push({
      mac: formatMac(attributes.bytes(NDA_LLADDR)),
      destination,
      port: portIn(attributes, NDA_PORT),
      vni: attributes.has(NDA_VNI) ? attributes.u32(NDA_VNI, 0) : undefined,
    });
  }
  return entries;
}
