// The peers of a WireGuard device, through generic netlink. The kernel's answer holds keys too, which are not read.
import type { Address } from "../ip/address.ts";
import { Prefix } from "../ip/prefix.ts";
import { ENOENT, SystemError } from "../sys/errno.ts";
import { NLM_F_DUMP, Payload, Request } from "./codec.ts";
import { AF_INET, AF_UNSPEC } from "./route/abi.ts";
import { addressOf } from "./route/address.ts";
import { type Netlink, openNetlink } from "./socket.ts";

// linux/netlink.h and linux/genetlink.h
const NETLINK_GENERIC = 16;
const GENL_ID_CTRL = 16;
const GENL_HDRLEN = 4;
const CTRL_CMD_GETFAMILY = 3;
const CTRL_ATTR_FAMILY_ID = 1;
const CTRL_ATTR_FAMILY_NAME = 2;

// linux/wireguard.h
const WG_GENL_VERSION = 1;
const WG_CMD_GET_DEVICE = 0;
const WGDEVICE_A_IFINDEX = 1;
const WGDEVICE_A_LISTEN_PORT = 6;
const WGDEVICE_A_PEERS = 8;
const WGPEER_A_ENDPOINT = 4;
const WGPEER_A_ALLOWEDIPS = 9;
const WGALLOWEDIP_A_FAMILY = 1;
const WGALLOWEDIP_A_IPADDR = 2;
const WGALLOWEDIP_A_CIDR_MASK = 3;

/** The type of every item in WireGuard's lists. */
const ITEM = 0;

/** Addresses that the device sends to one peer. */
export interface WireguardRoute {
  readonly subnet: Prefix;
  readonly endpoint: Address | undefined;
}

function familyId(socket: Netlink): number {
  const operation = "look up WireGuard's netlink family";
  const request = new Request(GENL_ID_CTRL, 0, Buffer.from([CTRL_CMD_GETFAMILY, 1, 0, 0]));
  request.string(CTRL_ATTR_FAMILY_NAME, "wireguard");
  const body = socket.get(operation, request, ENOENT);
  if (body === undefined) throw new SystemError(operation, ENOENT, "");
  return new Payload(body, GENL_HDRLEN).u16(CTRL_ATTR_FAMILY_ID, 0);
}

/** Reads a struct sockaddr_in or sockaddr_in6. */
function endpointOf(bytes: Buffer): Address | undefined {
  const family = bytes.length < 2 ? AF_UNSPEC : bytes.readUInt16LE(0);
  return addressOf(family, family === AF_INET ? bytes.subarray(4, 8) : bytes.subarray(8, 24));
}

function routesTo(peer: Payload): WireguardRoute[] {
  const endpoint = endpointOf(peer.bytes(WGPEER_A_ENDPOINT));
  const routes: WireguardRoute[] = [];
  for (const allowed of peer.nested(WGPEER_A_ALLOWEDIPS).list(ITEM)) {
    const address = addressOf(allowed.u16(WGALLOWEDIP_A_FAMILY, AF_UNSPEC), allowed.bytes(WGALLOWEDIP_A_IPADDR));
    if (address === undefined) continue;
    routes.push({ subnet: new Prefix(address, allowed.u8(WGALLOWEDIP_A_CIDR_MASK, 0)), endpoint });
  }
  return routes;
}

export interface WireguardDevice {
  readonly port: number;
  readonly routes: readonly WireguardRoute[];
}

export function readWireguard(linkIndex: number): WireguardDevice {
  using socket = openNetlink(NETLINK_GENERIC);
  const request = new Request(familyId(socket), NLM_F_DUMP, Buffer.from([WG_CMD_GET_DEVICE, WG_GENL_VERSION, 0, 0]));
  request.u32(WGDEVICE_A_IFINDEX, linkIndex);
  const { bodies } = socket.dump("list WireGuard's peers", request);
  const parts = bodies.map((body) => new Payload(body, GENL_HDRLEN));
  const peers = parts.flatMap((part) => part.nested(WGDEVICE_A_PEERS).list(ITEM));
  return { port: parts.at(0)?.u16(WGDEVICE_A_LISTEN_PORT, 0) ?? 0, routes: peers.flatMap((peer) => routesTo(peer)) };
}
