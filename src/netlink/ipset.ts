// Reading ipsets.
import { Address } from "../ip/address.ts";
import { Prefix } from "../ip/prefix.ts";
import { netfilterRequest, NLM_F_DUMP, Payload, type Request } from "./codec.ts";
import { NFPROTO_IPV4 } from "./nftables/abi.ts";
import { NFGENMSG_SIZE } from "./nftables/decode.ts";
import { NETLINK_NETFILTER, openNetlink } from "./socket.ts";

// linux/netfilter/nfnetlink.h
const NFNL_SUBSYS_IPSET = 6;

// linux/netfilter/ipset/ip_set.h
const IPSET_PROTOCOL = 7;
const IPSET_PROTOCOL_MIN = 6;
const IPSET_CMD_LIST = 7;
const IPSET_CMD_HEADER = 12;
const IPSET_CMD_GET_BYINDEX = 15;
const IPSET_ATTR_PROTOCOL = 1;
const IPSET_ATTR_SETNAME = 2;
const IPSET_ATTR_TYPENAME = 3;
const IPSET_ATTR_DATA = 7;
const IPSET_ATTR_ADT = 8;
const IPSET_ATTR_INDEX = 11;
const IPSET_ATTR_IP = 1;
const IPSET_ATTR_CIDR = 3;
const IPSET_ATTR_PORT = 4;
const IPSET_ATTR_PROTO = 7;
const IPSET_ATTR_CADT_FLAGS = 8;
const IPSET_ATTR_NETMASK = 20;
const IPSET_ATTR_IP2 = 20;
const IPSET_ATTR_CIDR2 = 21;
const IPSET_ATTR_IPADDR_IPV4 = 1;
const IPSET_ATTR_IPADDR_IPV6 = 2;
const IPSET_FLAG_NOMATCH = 4;

// linux/netlink.h
const NLA_F_NET_BYTEORDER = 0x4000;

export interface Ipset {
  readonly name: string;
  /** Such as "hash:ip,port". */
  readonly type: string;
}

export interface IpsetEntry {
  /** The entry's addresses or networks: none, one or two. */
  readonly prefixes: Prefix[];
  readonly protocol: number;
  readonly port: number;
  /** Whether the entry has the flag "nomatch". */
  readonly isException: boolean;
}

function ipsetRequest(command: number, flags: number, version: number): Request {
  const request = netfilterRequest(NFNL_SUBSYS_IPSET, command, flags, NFPROTO_IPV4);
  request.u8(IPSET_ATTR_PROTOCOL, version);
  return request;
}

/**
 * Returns the reply, or undefined if the kernel refuses: the set has gone, or the kernel is too old for the request.
 */
function query(request: Request): Payload | undefined {
  using socket = openNetlink(NETLINK_NETFILTER);
  const body = socket.tryGet("read an ipset", request);
  return body === undefined ? undefined : new Payload(body, NFGENMSG_SIZE);
}

/** Returns the name for the index by which a rule refers to a set. This needs Linux 5.0. */
export function ipsetName(index: number): string | undefined {
  const request = ipsetRequest(IPSET_CMD_GET_BYINDEX, 0, IPSET_PROTOCOL);
  request.bytes(IPSET_ATTR_INDEX | NLA_F_NET_BYTEORDER, Buffer.from([index >> 8, index & 0xff]));
  return query(request)?.string(IPSET_ATTR_SETNAME);
}

export function findIpset(name: string): Ipset | undefined {
  const request = ipsetRequest(IPSET_CMD_HEADER, 0, IPSET_PROTOCOL_MIN);
  request.string(IPSET_ATTR_SETNAME, name);
  const header = query(request);
  return header === undefined ? undefined : { name, type: header.string(IPSET_ATTR_TYPENAME) };
}

function prefixIn(entry: Payload, addressType: number, length: number): Prefix[] {
  if (!entry.has(addressType)) return [];
  const address = entry.nested(addressType);
  const bytes = address.bytes(address.has(IPSET_ATTR_IPADDR_IPV4) ? IPSET_ATTR_IPADDR_IPV4 : IPSET_ATTR_IPADDR_IPV6);
  return [new Prefix(new Address(bytes), Math.min(length, bytes.length * 8))];
}

export function ipsetEntries(name: string): IpsetEntry[] {
  using socket = openNetlink(NETLINK_NETFILTER);
  const request = ipsetRequest(IPSET_CMD_LIST, NLM_F_DUMP, IPSET_PROTOCOL_MIN);
  request.string(IPSET_ATTR_SETNAME, name);
  const entries: IpsetEntry[] = [];
  // A set with the option "netmask" stores networks of that length. Only its first message has the option.
  let length = 128;
  for (const body of socket.dump(`read ipset ${name}`, request).bodies) {
    const message = new Payload(body, NFGENMSG_SIZE);
    length = message.nested(IPSET_ATTR_DATA).u8(IPSET_ATTR_NETMASK, length);
    for (const entry of message.nested(IPSET_ATTR_ADT).list(IPSET_ATTR_DATA)) {
      entries.push({
        prefixes: [
          ...prefixIn(entry, IPSET_ATTR_IP, entry.u8(IPSET_ATTR_CIDR, length)),
          ...prefixIn(entry, IPSET_ATTR_IP2, entry.u8(IPSET_ATTR_CIDR2, length)),
        ],
        protocol: entry.u8(IPSET_ATTR_PROTO, 0),
        port: entry.has(IPSET_ATTR_PORT) ? entry.bytes(IPSET_ATTR_PORT).readUInt16BE(0) : 0,
        isException: (entry.u32be(IPSET_ATTR_CADT_FLAGS, 0) & IPSET_FLAG_NOMATCH) !== 0,
      });
    }
  }
  return entries;
}
