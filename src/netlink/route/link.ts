// Reading links.
import { formatMac } from "../../ip/mac.ts";
import { ENODEV, SystemError } from "../../sys/errno.ts";
import { NLM_F_DUMP, Payload, Request, requireSize } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  AF_UNSPEC,
  BR_STATE_FORWARDING,
  IFF_LOWER_UP,
  IFF_NOARP,
  IFF_PROMISC,
  IFF_UP,
  IFLA_ADDRESS,
  IFLA_ALT_IFNAME,
  IFLA_BRPORT_ISOLATED,
  IFLA_BRPORT_MODE,
  IFLA_BRPORT_STATE,
  IFLA_BR_STP_STATE,
  IFLA_BR_VLAN_DEFAULT_PVID,
  IFLA_EXT_MASK,
  IFLA_IFALIAS,
  IFLA_IFNAME,
  IFLA_INFO_DATA,
  IFLA_INFO_KIND,
  IFLA_INFO_SLAVE_DATA,
  IFLA_INFO_SLAVE_KIND,
  IFLA_LINK,
  IFLA_LINKINFO,
  IFLA_LINK_NETNSID,
  IFLA_MASTER,
  IFLA_MTU,
  IFLA_OPERSTATE,
  IF_OPER_UNKNOWN,
  IF_OPER_UP,
  NETNSA_FD,
  NETNSA_NSID,
  RTEXT_FILTER_SKIP_STATS,
  RTM_GETLINK,
  RTM_GETNSID,
} from "./abi.ts";

export const IFINFOMSG_SIZE = 16;

/** The longest alias of a link, in bytes. */
export const ALIAS_MAX = 255;

/** Stands for a namespace that has no id, such as one that is being destroyed. */
export const NO_NAMESPACE = -1;

/** The fields of a link that are known as soon as it is made. */
export interface NamedLink {
  readonly index: number;
  readonly name: string;
  readonly mac: string;
}

export interface Link {
  readonly index: number;
  readonly name: string;
  readonly kind: string;
  readonly mac: string;
  readonly mtu: number;
  readonly alias: string;
  readonly isUp: boolean;
  /** Whether the link is up, with a carrier that the kernel has acted on. */
  readonly isRunning: boolean;
  /** A veth has a carrier when both ends are up. */
  readonly hasCarrier: boolean;
  readonly usesArp: boolean;
  readonly isPromiscuous: boolean;
  /** The index of the link's bridge or other master, or 0. */
  readonly master: number;
  /** The index of a veth's peer, or 0 once the peer is being removed. */
  readonly peerIndex: number;
  /** The id of the peer's namespace, or undefined if both ends are in the same one. */
  readonly peerNamespace: number | undefined;
  /** The next three fields apply to a bridge port. */
  readonly isForwarding: boolean;
  readonly hairpin: boolean;
  readonly isolated: boolean;
  /** The next two fields apply to a bridge. */
  readonly runsStp: boolean;
  readonly defaultVlan: number;
}

/** Builds a struct ifinfomsg that turns `flagsOn` on and leaves other flags alone. */
export function linkHeader(family: number, index: number, flagsOn: number): Buffer {
  const header = Buffer.alloc(IFINFOMSG_SIZE);
  header.writeUInt8(family, 0);
  header.writeUInt32LE(index, 4);
  header.writeUInt32LE(flagsOn, 8);
  header.writeUInt32LE(flagsOn, 12);
  return header;
}

export function linkIndexOf(body: Buffer): number {
  return requireSize(body, IFINFOMSG_SIZE).readUInt32LE(4);
}

export function decodeLink(body: Buffer): Link {
  const attributes = new Payload(body, IFINFOMSG_SIZE);
  const index = body.readUInt32LE(4);
  const flags = body.readUInt32LE(8);
  const info = attributes.nested(IFLA_LINKINFO);
  const kind = info.string(IFLA_INFO_KIND);
  const none = new Payload(Buffer.alloc(0), 0);
  const bridge = kind === "bridge" ? info.nested(IFLA_INFO_DATA) : none;
  const port = info.string(IFLA_INFO_SLAVE_KIND) === "bridge" ? info.nested(IFLA_INFO_SLAVE_DATA) : none;
  return {
    index,
    name: attributes.string(IFLA_IFNAME),
    kind,
    mac: formatMac(attributes.bytes(IFLA_ADDRESS)),
    mtu: attributes.u32(IFLA_MTU, 0),
    alias: attributes.string(IFLA_IFALIAS),
    isUp: (flags & IFF_UP) !== 0,
    isRunning: attributes.u8(IFLA_OPERSTATE, 0) === IF_OPER_UP,
    hasCarrier: (flags & IFF_LOWER_UP) !== 0,
    usesArp: (flags & IFF_NOARP) === 0,
    isPromiscuous: (flags & IFF_PROMISC) !== 0,
    master: attributes.u32(IFLA_MASTER, 0),
    // Older kernels leave the peer out when its index happens to be ours.
    peerIndex: attributes.u32(IFLA_LINK, index),
    peerNamespace: attributes.has(IFLA_LINK_NETNSID) ? attributes.s32(IFLA_LINK_NETNSID, NO_NAMESPACE) : undefined,
    isForwarding: port.u8(IFLA_BRPORT_STATE, 0) === BR_STATE_FORWARDING,
    hairpin: port.u8(IFLA_BRPORT_MODE, 0) !== 0,
    isolated: port.u8(IFLA_BRPORT_ISOLATED, 0) !== 0,
    runsStp: bridge.u32(IFLA_BR_STP_STATE, 0) !== 0,
    defaultVlan: bridge.u16(IFLA_BR_VLAN_DEFAULT_PVID, 1),
  };
}

function linkQuery(index: number, flags: number): Request {
  const request = new Request(RTM_GETLINK, flags, linkHeader(AF_UNSPEC, index, 0));
  request.u32(IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
  return request;
}

function linkByNameAttribute(socket: Netlink, type: number, name: string): Link | undefined {
  const request = linkQuery(0, 0);
  request.string(type, name);
  const body = socket.get(`look up link ${name}`, request, ENODEV);
  return body === undefined ? undefined : decodeLink(body);
}

export function linkByName(socket: Netlink, name: string): Link | undefined {
  return linkByNameAttribute(socket, IFLA_IFNAME, name);
}

export function linkByAlternativeName(socket: Netlink, name: string): Link | undefined {
  return linkByNameAttribute(socket, IFLA_ALT_IFNAME, name);
}

export function linkMessage(socket: Netlink, index: number): Buffer | undefined {
  return index === 0 ? undefined : socket.get(`look up link ${index}`, linkQuery(index, 0), ENODEV);
}

export function linkByIndex(socket: Netlink, index: number): Link | undefined {
  const body = linkMessage(socket, index);
  return body === undefined ? undefined : decodeLink(body);
}

/**
 * Whether a link carries packets, without decoding all of it. A new bridge has a carrier, but its state stays unknown
 * until the carrier changes, which may never happen. A veth in that state is still waiting for the kernel.
 */
export function isLinkRunning(socket: Netlink, index: number): boolean {
  const body = linkMessage(socket, index);
  if (body === undefined) return false;
  const state = new Payload(body, IFINFOMSG_SIZE).u8(IFLA_OPERSTATE, IF_OPER_UNKNOWN);
  if (state !== IF_OPER_UNKNOWN) return state === IF_OPER_UP;
  return (body.readUInt32LE(8) & IFF_LOWER_UP) !== 0 && decodeLink(body).kind === "bridge";
}

export interface LinkList {
  readonly links: readonly Link[];
  readonly isConsistent: boolean;
}

/** Lists all links. That takes time for each pod on the node, so the usual paths look up single links instead. */
export function listLinks(socket: Netlink): LinkList {
  const dump = socket.dump("list links", linkQuery(0, NLM_F_DUMP));
  return { links: dump.bodies.map((body) => decodeLink(body)), isConsistent: dump.isConsistent };
}

/** Lists the links of one kind. The kernel filters the dump, unless it does not know the kind. */
export function listLinksOfKind(socket: Netlink, kind: string): LinkList {
  const request = linkQuery(0, NLM_F_DUMP);
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, kind);
  });
  const dump = socket.dump(`list ${kind} links`, request);
  const links = dump.bodies.map((body) => decodeLink(body)).filter((link) => link.kind === kind);
  return { links, isConsistent: dump.isConsistent };
}

/** Returns the id by which this socket's namespace knows another, or NO_NAMESPACE. */
export function namespaceId(socket: Netlink, namespaceFd: number): number {
  const request = new Request(RTM_GETNSID, 0, Buffer.alloc(4));
  request.u32(NETNSA_FD, namespaceFd);
  const body = socket.get("look up a namespace's id", request, ENODEV);
  return body === undefined ? NO_NAMESPACE : new Payload(body, 4).s32(NETNSA_NSID, NO_NAMESPACE);
}

export function requireLink(socket: Netlink, name: string): Link {
  const link = linkByName(socket, name);
  if (link === undefined) throw new SystemError(`look up ${name}`, ENODEV, "something else has just deleted it");
  return link;
}

/** lo has this index in every namespace. */
export const LOOPBACK_INDEX = 1;
