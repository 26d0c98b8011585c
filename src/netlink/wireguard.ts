// The keys and peers of a WireGuard device, through generic netlink. Keys are passed around in base64.
import type { Address } from "../ip/address.ts";
import { Prefix } from "../ip/prefix.ts";
import { socketAddress } from "../ip/socket-address.ts";
import { ENODEV, ENOENT, SystemError } from "../sys/errno.ts";
import { NLM_F_ACK, NLM_F_DUMP, Payload, Request, requireSize } from "./codec.ts";
import { AF_INET, AF_UNSPEC } from "./route/abi.ts";
import { addressFamily, addressOf } from "./route/address.ts";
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
export const WG_KEY_LEN = 32;
const WG_CMD_GET_DEVICE = 0;
const WG_CMD_SET_DEVICE = 1;
const WGDEVICE_A_IFINDEX = 1;
const WGDEVICE_A_PRIVATE_KEY = 3;
const WGDEVICE_A_PUBLIC_KEY = 4;
const WGDEVICE_A_LISTEN_PORT = 6;
const WGDEVICE_A_PEERS = 8;
const WGPEER_F_REMOVE_ME = 1;
const WGPEER_F_REPLACE_ALLOWEDIPS = 2;
const WGPEER_A_PUBLIC_KEY = 1;
const WGPEER_A_PRESHARED_KEY = 2;
const WGPEER_A_FLAGS = 3;
const WGPEER_A_ENDPOINT = 4;
const WGPEER_A_PERSISTENT_KEEPALIVE_INTERVAL = 5;
const WGPEER_A_LAST_HANDSHAKE_TIME = 6;
const WGPEER_A_ALLOWEDIPS = 9;
const WGALLOWEDIP_A_FAMILY = 1;
const WGALLOWEDIP_A_IPADDR = 2;
const WGALLOWEDIP_A_CIDR_MASK = 3;

/** The type of every item in WireGuard's lists. */
const ITEM = 0;

/** A device's own settings. The keys are empty until it is given one. */
export interface WireguardSettings {
  readonly port: number;
  /** This is a secret. */
  readonly privateKey: string;
  readonly publicKey: string;
}

export interface WireguardPeer {
  readonly publicKey: string;
  /** This is a secret. It is empty for none. */
  readonly presharedKey: string;
  readonly keepaliveSeconds: number;
  readonly endpoint: Address | undefined;
  readonly port: number;
  /** The allowed addresses: those that are sent to the peer, and accepted from it. */
  readonly subnets: readonly Prefix[];
}

/** Receives a peer, and the time of its latest handshake in seconds since 1970, or 0. */
export type WireguardPeerVisitor = (peer: WireguardPeer, handshakeTime: number) => void;

/** A device can be addressed only with the number that the kernel has given to WireGuard's netlink family. */
export interface WireguardTarget {
  readonly familyId: number;
  readonly linkIndex: number;
}

export function openGenericNetlink(): Netlink {
  return openNetlink(NETLINK_GENERIC);
}

export function wireguardTarget(socket: Netlink, linkIndex: number): WireguardTarget {
  const operation = "look up WireGuard's netlink family";
  const request = new Request(GENL_ID_CTRL, 0, Buffer.from([CTRL_CMD_GETFAMILY, 1, 0, 0]));
  request.string(CTRL_ATTR_FAMILY_NAME, "wireguard");
  const body = socket.get(operation, request, ENOENT);
  if (body === undefined) throw new SystemError(operation, ENOENT, "");
  return { familyId: new Payload(body, GENL_HDRLEN).u16(CTRL_ATTR_FAMILY_ID, 0), linkIndex };
}

function deviceRequest(target: WireguardTarget, command: number): Request {
  const flags = command === WG_CMD_GET_DEVICE ? NLM_F_DUMP : NLM_F_ACK;
  const request = new Request(target.familyId, flags, Buffer.from([command, WG_GENL_VERSION, 0, 0]));
  request.u32(WGDEVICE_A_IFINDEX, target.linkIndex);
  return request;
}

/** The kernel reports a key that is not set as zeros, or not at all. */
function keyIn(attributes: Payload, type: number): string {
  const key = attributes.bytes(type);
  return key.equals(Buffer.alloc(WG_KEY_LEN)) ? "" : key.toString("base64");
}

/** Reads only the first message of the dump, so that the cost does not grow with the peers. */
export function readWireguardSettings(linkIndex: number): WireguardSettings {
  const operation = "read WireGuard's settings";
  using socket = openGenericNetlink();
  const body = socket.get(operation, deviceRequest(wireguardTarget(socket, linkIndex), WG_CMD_GET_DEVICE), ENODEV);
  if (body === undefined) throw new SystemError(operation, ENODEV, "");
  const attributes = new Payload(body, GENL_HDRLEN);
  return {
    port: attributes.u16(WGDEVICE_A_LISTEN_PORT, 0),
    privateKey: keyIn(attributes, WGDEVICE_A_PRIVATE_KEY),
    publicKey: keyIn(attributes, WGDEVICE_A_PUBLIC_KEY),
  };
}

function subnetsOf(peer: Payload): Prefix[] {
  const subnets: Prefix[] = [];
  for (const allowed of peer.nested(WGPEER_A_ALLOWEDIPS).list(ITEM)) {
    const address = addressOf(allowed.u16(WGALLOWEDIP_A_FAMILY, AF_UNSPEC), allowed.bytes(WGALLOWEDIP_A_IPADDR));
    if (address !== undefined) subnets.push(new Prefix(address, allowed.u8(WGALLOWEDIP_A_CIDR_MASK, 0)));
  }
  return subnets;
}

/** A peer that does not fit into one message goes on in the next, with just its key and further subnets. */
function visitPeer(pieces: readonly Payload[], visit: WireguardPeerVisitor): void {
  const first = pieces.at(0);
  if (first === undefined) return;
  const endpoint = first.bytes(WGPEER_A_ENDPOINT); // struct sockaddr_in or sockaddr_in6
  const family = endpoint.length === 0 ? AF_UNSPEC : requireSize(endpoint, 4).readUInt16LE(0);
  const peer: WireguardPeer = {
    publicKey: first.bytes(WGPEER_A_PUBLIC_KEY).toString("base64"),
    presharedKey: keyIn(first, WGPEER_A_PRESHARED_KEY),
    keepaliveSeconds: first.u16(WGPEER_A_PERSISTENT_KEEPALIVE_INTERVAL, 0),
    endpoint: addressOf(family, family === AF_INET ? endpoint.subarray(4, 8) : endpoint.subarray(8, 24)),
    port: family === AF_UNSPEC ? 0 : endpoint.readUInt16BE(2),
    subnets: pieces.flatMap((piece) => subnetsOf(piece)),
  };
  visit(peer, first.u32(WGPEER_A_LAST_HANDSHAKE_TIME, 0));
}

/** Visits a device's peers, and keeps none. */
export function forEachWireguardPeer(linkIndex: number, visit: WireguardPeerVisitor): void {
  using socket = openGenericNetlink();
  let pieces: Payload[] = [];
  let key = "";
  const request = deviceRequest(wireguardTarget(socket, linkIndex), WG_CMD_GET_DEVICE);
  socket.scan("list WireGuard's peers", request, (body) => {
    for (const piece of new Payload(body, GENL_HDRLEN).nested(WGDEVICE_A_PEERS).list(ITEM)) {
      const pieceKey = piece.bytes(WGPEER_A_PUBLIC_KEY).toString("base64");
      if (pieceKey !== key) {
        visitPeer(pieces, visit);
        pieces = [];
      }
      key = pieceKey;
      pieces.push(piece);
    }
  });
  visitPeer(pieces, visit);
}

function u16Bytes(value: number): Buffer {
  return Buffer.from([value & 0xff, value >> 8]);
}

/** Builds a request that leaves the peers alone. The kernel derives the public key. */
export function setWireguardSettings(target: WireguardTarget, privateKey: string, port: number): Request {
  const request = deviceRequest(target, WG_CMD_SET_DEVICE);
  request.bytes(WGDEVICE_A_PRIVATE_KEY, Buffer.from(privateKey, "base64"));
  request.bytes(WGDEVICE_A_LISTEN_PORT, u16Bytes(port));
  return request;
}

function peerRequest(
  target: WireguardTarget,
  publicKey: string,
  flags: number,
  fill: (request: Request) => void,
): Request {
  const request = deviceRequest(target, WG_CMD_SET_DEVICE);
  request.nested(WGDEVICE_A_PEERS, () => {
    request.nested(ITEM, () => {
      request.bytes(WGPEER_A_PUBLIC_KEY, Buffer.from(publicKey, "base64"));
      request.u32(WGPEER_A_FLAGS, flags);
      fill(request);
    });
  });
  return request;
}

/** Builds a request to add or change a peer. Without an endpoint, the peer keeps the one that it has. */
export function setWireguardPeer(target: WireguardTarget, peer: WireguardPeer): Request {
  const { endpoint, presharedKey } = peer;
  return peerRequest(target, peer.publicKey, WGPEER_F_REPLACE_ALLOWEDIPS, (request) => {
    const key = presharedKey === "" ? Buffer.alloc(WG_KEY_LEN) : Buffer.from(presharedKey, "base64");
    request.bytes(WGPEER_A_PRESHARED_KEY, key);
    request.bytes(WGPEER_A_PERSISTENT_KEEPALIVE_INTERVAL, u16Bytes(peer.keepaliveSeconds));
    if (endpoint !== undefined) request.bytes(WGPEER_A_ENDPOINT, socketAddress(endpoint, peer.port));
    request.nested(WGPEER_A_ALLOWEDIPS, () => {
      for (const subnet of peer.subnets) {
        request.nested(ITEM, () => {
          request.bytes(WGALLOWEDIP_A_FAMILY, u16Bytes(addressFamily(subnet.address.family)));
          request.bytes(WGALLOWEDIP_A_IPADDR, subnet.address.bytes);
          request.u8(WGALLOWEDIP_A_CIDR_MASK, subnet.length);
        });
      }
    });
  });
}

export function deleteWireguardPeer(target: WireguardTarget, publicKey: string): Request {
  return peerRequest(target, publicKey, WGPEER_F_REMOVE_ME, (_request) => {});
}
