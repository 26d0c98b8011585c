// The addresses of interfaces.
import { Address, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { EAGAIN, ENODEV, SystemError } from "../../sys/errno.ts";
import { NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, Payload, Request } from "../codec.ts";
import { KernelError, type Netlink } from "../socket.ts";
import {
  AF_INET,
  AF_INET6,
  AF_UNSPEC,
  IFA_ADDRESS,
  IFA_BROADCAST,
  IFA_F_DADFAILED,
  IFA_F_NODAD,
  IFA_F_TENTATIVE,
  IFA_LOCAL,
  IFA_TARGET_NETNSID,
  RTM_DELADDR,
  RTM_GETADDR,
  RTM_NEWADDR,
  RT_SCOPE_UNIVERSE,
} from "./abi.ts";
import { NO_NAMESPACE } from "./link.ts";

const IFADDRMSG_SIZE = 8;
const EVERY_LINK = 0;

export interface LinkAddress {
  readonly linkIndex: number;
  readonly prefix: Prefix;
  readonly isGlobal: boolean;
  readonly isTentative: boolean;
  readonly isDuplicate: boolean;
  /** The namespace that the kernel says it read, or NO_NAMESPACE for the socket's own. */
  readonly namespace: number;
}

export function addressFamily(family: Family): number {
  return family === 4 ? AF_INET : AF_INET6;
}

/** Decodes an address. Returns undefined for a family other than IPv4 and IPv6, or bytes of the wrong size. */
export function addressOf(family: number, bytes: Buffer): Address | undefined {
  const fits = family === AF_INET ? bytes.length === 4 : family === AF_INET6 && bytes.length === 16;
  return fits ? new Address(bytes) : undefined;
}

function addressHeader(family: number, length: number, flags: number, index: number): Buffer {
  const header = Buffer.alloc(IFADDRMSG_SIZE);
  header.writeUInt8(family, 0);
  header.writeUInt8(length, 1);
  header.writeUInt8(flags, 2);
  header.writeUInt32LE(index, 4);
  return header;
}

function addressRequest(type: number, flags: number, index: number, prefix: Prefix, addressFlags: number): Request {
  const header = addressHeader(addressFamily(prefix.address.family), prefix.length, addressFlags, index);
  const request = new Request(type, NLM_F_ACK | flags, header);
  request.bytes(IFA_LOCAL, prefix.address.bytes);
  request.bytes(IFA_ADDRESS, prefix.address.bytes);
  return request;
}

/** Builds a request to add an address. Without duplicate detection, an IPv6 address can be used at once. */
export function newAddress(index: number, prefix: Prefix, detectDuplicates: boolean): Request {
  const isV4 = prefix.address.family === 4;
  const addressFlags = isV4 || detectDuplicates ? 0 : IFA_F_NODAD;
  const request = addressRequest(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, index, prefix, addressFlags);
  if (isV4 && prefix.hostBits() > 1) request.bytes(IFA_BROADCAST, prefix.last().bytes);
  return request;
}

export function deleteAddress(index: number, prefix: Prefix): Request {
  return addressRequest(RTM_DELADDR, 0, index, prefix, 0);
}

export function decodeAddress(body: Buffer): LinkAddress | undefined {
  const attributes = new Payload(body, IFADDRMSG_SIZE);
  // On a point-to-point link IFA_ADDRESS is the far end's.
  const address = addressOf(body.readUInt8(0), attributes.bytes(attributes.has(IFA_LOCAL) ? IFA_LOCAL : IFA_ADDRESS));
  if (address === undefined) return undefined;
  const flags = body.readUInt8(2);
  return {
    linkIndex: body.readUInt32LE(4),
    prefix: new Prefix(address, body.readUInt8(1)),
    isGlobal: body.readUInt8(3) === RT_SCOPE_UNIVERSE,
    isTentative: (flags & IFA_F_TENTATIVE) !== 0,
    isDuplicate: (flags & IFA_F_DADFAILED) !== 0,
    namespace: attributes.s32(IFA_TARGET_NETNSID, NO_NAMESPACE),
  };
}

function dumpAddresses(socket: Netlink, family: number, index: number, namespace: number): LinkAddress[] {
  socket.enableStrictDumps();
  const request = new Request(RTM_GETADDR, NLM_F_DUMP, addressHeader(family, 0, 0, index));
  if (namespace !== NO_NAMESPACE) request.u32(IFA_TARGET_NETNSID, namespace);
  const found: LinkAddress[] = [];
  try {
    const dump = socket.dump("list addresses", request);
    for (const body of dump.bodies) {
      const address = decodeAddress(body);
      if (address !== undefined && (index === EVERY_LINK || address.linkIndex === index)) found.push(address);
    }
    if (namespace !== NO_NAMESPACE && !dump.isConsistent) throw new SystemError("list addresses", EAGAIN, "");
  } catch (error) {
    if (!(error instanceof KernelError && error.errno === ENODEV)) throw error;
  }
  return found;
}

/** Lists a link's addresses. A link that is gone has none. */
export function listAddresses(socket: Netlink, index: number): LinkAddress[] {
  return dumpAddresses(socket, AF_UNSPEC, index, NO_NAMESPACE);
}

export function listAllAddresses(socket: Netlink): LinkAddress[] {
  return listAddresses(socket, EVERY_LINK);
}

/** Lists one family's addresses. It filters them itself, since a kernel that lacks the family lists all the others. */
function dumpFamily(socket: Netlink, family: Family, index: number, namespace: number): LinkAddress[] {
  const addresses = dumpAddresses(socket, addressFamily(family), index, namespace);
  return addresses.filter((address) => address.prefix.address.family === family);
}

export function listAddressesOf(socket: Netlink, index: number, family: Family): LinkAddress[] {
  return dumpFamily(socket, family, index, NO_NAMESPACE);
}

/**
 * Lists the addresses of a link in another namespace, without entering it. This needs strict dumps. The kernel answers
 * EINVAL for a namespace that is being destroyed.
 */
export function listAddressesIn(socket: Netlink, namespace: number, index: number, family: Family): LinkAddress[] {
  const addresses = dumpFamily(socket, family, index, namespace);
  if (addresses.every((address) => address.namespace === namespace)) return addresses;
  throw new SystemError("list addresses", EAGAIN, "the kernel answered for another namespace");
}
