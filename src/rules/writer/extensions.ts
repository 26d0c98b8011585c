// The structs of the iptables extensions that we use, as the kernel's xt_*.h and nf_nat.h lay them out. iptables-nft
// carries them inside nftables rules. Numbers are in host order unless stated, and each struct is padded to 8 bytes.
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { IPPROTO_SCTP, PORT_MAX, protocolName } from "../../ip/protocol.ts";
import { Prefix } from "../../ip/prefix.ts";
import { textBeforeNul } from "../../netlink/codec.ts";
import {
  NF_NAT_RANGE_MAP_IPS,
  NF_NAT_RANGE_PROTO_RANDOM_FULLY,
  NF_NAT_RANGE_PROTO_SPECIFIED,
} from "../../netlink/nftables/abi.ts";
import {
  DESTINATION_TRANSLATED,
  IPTABLES_COMMENT_MAX,
  type IptablesRule,
  type PortRange,
  RELATED_OR_ESTABLISHED,
} from "./rule.ts";

/** One match or target of a rule. */
export interface Extension {
  readonly name: string;
  readonly revision: number;
  readonly info: Buffer;
}

const ADDRTYPE_LOCAL = 4;
const ADDRTYPE_INVERT_SOURCE = 1;
const MULTIPORT_DESTINATION = 1;
/** The offset of the flags that say, for each port, whether it begins a range. */
const MULTIPORT_RANGE_FLAGS = 32;
const MULTIPORT_INVERT = 47;
const MULTIPORT_SIZE = 48;
/** A multiport match has room for this many ports. A range takes two places. */
export const MULTIPORT_PLACES = 15;
/** The offsets of the four tests of a chunk's flags. iptables marks an unused one with the chunk type 255. */
const SCTP_CHUNK_TESTS: readonly number[] = [268, 271, 274, 277];
const SCTP_FLAGS = 284;
const SCTP_MATCHES_DESTINATION = 2;
/** Offsets in struct nf_nat_range2, which has flags, two addresses of 16 bytes, and two ports in network order. */
const NAT_ADDRESSES = 4;
const NAT_PORTS = 36;
/** The size of struct xt_conntrack_mtinfo3, and offsets in it. Each address has 16 bytes, and its mask follows. */
const CONNTRACK_SIZE = 168;
const CONNTRACK_ORIGINAL_DESTINATION = 32;
const CONNTRACK_MATCH_FLAGS = 146;
const CONNTRACK_INVERT_FLAGS = 148;
const CONNTRACK_STATES = 150;
const CONNTRACK_MATCHES_STATE = 0x1;
const CONNTRACK_MATCHES_ORIGINAL_DESTINATION = 0x8;

/** Returns the number of leading ones in a network mask. */
export function prefixLength(mask: Buffer): number {
  let length = 0;
  for (const byte of mask) length += Math.clz32(~(byte << 24));
  return length;
}

function conntrackMatch(states: number, excluded: Prefix | undefined): Extension {
  const info = Buffer.alloc(CONNTRACK_SIZE);
  const inverted = excluded === undefined ? 0 : CONNTRACK_MATCHES_ORIGINAL_DESTINATION;
  info.writeUInt16LE(CONNTRACK_MATCHES_STATE | inverted, CONNTRACK_MATCH_FLAGS);
  info.writeUInt16LE(inverted, CONNTRACK_INVERT_FLAGS);
  info.writeUInt16LE(states, CONNTRACK_STATES);
  if (excluded !== undefined) {
    excluded.address.bytes.copy(info, CONNTRACK_ORIGINAL_DESTINATION);
    excluded.mask().copy(info, CONNTRACK_ORIGINAL_DESTINATION + 16);
  }
  return { name: "conntrack", revision: 3, info };
}

/** Notes in `rule` what a conntrack match says. Returns false for any that `conntrackMatch` would not write. */
function readConntrack(rule: IptablesRule, info: Buffer, family: Family): boolean {
  if (info.length !== CONNTRACK_SIZE || rule.connectionStates !== 0) return false;
  const states = info.readUInt16LE(CONNTRACK_STATES);
  if (states !== RELATED_OR_ESTABLISHED && states !== DESTINATION_TRANSLATED) return false;
  const field = (offset: number): Buffer => Buffer.from(info.subarray(offset, offset + addressSize(family)));
  let excluded: Prefix | undefined;
  if (info.readUInt16LE(CONNTRACK_INVERT_FLAGS) !== 0) {
    const length = prefixLength(field(CONNTRACK_ORIGINAL_DESTINATION + 16));
    excluded = new Prefix(new Address(field(CONNTRACK_ORIGINAL_DESTINATION)), length);
  }
  if (!info.equals(conntrackMatch(states, excluded).info)) return false;
  rule.connectionStates = states;
  rule.excludedOriginalDestination = excluded;
  return true;
}

function commentMatch(comment: string): Extension {
  const info = Buffer.alloc(IPTABLES_COMMENT_MAX + 1);
  info.write(comment.slice(0, IPTABLES_COMMENT_MAX), 0);
  return { name: "comment", revision: 0, info };
}

function addressTypeMatch(isAboutSource: boolean): Extension {
  const info = Buffer.alloc(8);
  info.writeUInt16LE(ADDRTYPE_LOCAL, isAboutSource ? 0 : 2);
  if (isAboutSource) info.writeUInt32LE(ADDRTYPE_INVERT_SOURCE, 4);
  return { name: "addrtype", revision: 1, info };
}

/** Builds the struct of the match "mark" or the target MARK. Both begin with a value and a mask. */
function markInfo(bits: number, size: number): Buffer {
  const info = Buffer.alloc(size);
  info.writeUInt32LE(bits, 0);
  info.writeUInt32LE(bits, 4);
  return info;
}

/**
 * Returns the offset of the destination ports. They come first for sctp, and after the source ports for tcp and udp.
 */
function destinationRangeOffset(name: string): number {
  return name === "sctp" ? 0 : 4;
}

function portMatch(protocol: number, { first, last }: PortRange): Extension {
  const name = protocolName(protocol);
  const info = Buffer.alloc(protocol === IPPROTO_SCTP ? 296 : 16);
  if (protocol === IPPROTO_SCTP) {
    info.writeUInt32LE(SCTP_MATCHES_DESTINATION, SCTP_FLAGS);
    for (const offset of SCTP_CHUNK_TESTS) info.writeUInt8(0xff, offset);
  } else info.writeUInt16LE(PORT_MAX, 2);
  info.writeUInt16LE(first, destinationRangeOffset(name));
  info.writeUInt16LE(last, destinationRangeOffset(name) + 2);
  return { name, revision: 0, info };
}

function multiportMatch(ranges: readonly PortRange[]): Extension {
  const info = Buffer.alloc(MULTIPORT_SIZE);
  let count = 0;
  for (const { first, last } of ranges) {
    if (first !== last) {
      info.writeUInt8(1, MULTIPORT_RANGE_FLAGS + count);
      info.writeUInt16LE(first, 2 + 2 * count++);
    }
    info.writeUInt16LE(last, 2 + 2 * count++);
  }
  info.writeUInt8(MULTIPORT_DESTINATION, 0);
  info.writeUInt8(count, 1);
  return { name: "multiport", revision: 1, info };
}

/** Lists a rule's matches, in the order of `IptablesRule.text()`. */
export function matchesOf(rule: IptablesRule): Extension[] {
  const matches: Extension[] = [];
  if (rule.isToHost) matches.push(addressTypeMatch(false));
  if (rule.isFromOtherHost) matches.push(addressTypeMatch(true));
  if (rule.connectionStates !== 0)
    matches.push(conntrackMatch(rule.connectionStates, rule.excludedOriginalDestination));
  if (rule.markBits !== 0) matches.push({ name: "mark", revision: 1, info: markInfo(rule.markBits, 16) });
  if (!rule.usesMultiport) for (const range of rule.ports) matches.push(portMatch(rule.protocol, range));
  if (rule.comment !== "") matches.push(commentMatch(rule.comment));
  if (rule.usesMultiport) matches.push(multiportMatch(rule.ports));
  return matches;
}

function dnatTarget(address: Address, port: number): Extension {
  const info = Buffer.alloc(48);
  info.writeUInt32LE(NF_NAT_RANGE_MAP_IPS | (port === 0 ? 0 : NF_NAT_RANGE_PROTO_SPECIFIED), 0);
  address.bytes.copy(info, NAT_ADDRESSES);
  address.bytes.copy(info, NAT_ADDRESSES + 16);
  info.writeUInt16BE(port, NAT_PORTS);
  info.writeUInt16BE(port, NAT_PORTS + 2);
  return { name: "DNAT", revision: 2, info };
}

/** Returns the offset of MASQUERADE's flags. They begin a range, which in IPv4 follows the number of ranges. */
function masqueradeFlagsOffset(family: Family): number {
  return family === 4 ? 4 : 0;
}

/** Builds the MASQUERADE target. IPv4's struct is a list with one empty range, and IPv6's is an empty range. */
function masqueradeTarget(family: Family, isFullyRandom: boolean): Extension {
  const info = Buffer.alloc(family === 4 ? 24 : 40);
  if (family === 4) info.writeUInt32LE(1, 0);
  if (isFullyRandom) info.writeUInt32LE(NF_NAT_RANGE_PROTO_RANDOM_FULLY, masqueradeFlagsOffset(family));
  return { name: "MASQUERADE", revision: 0, info };
}

/** Returns a rule's target, or undefined if the rule ends in a verdict or a jump. */
export function targetOf(rule: IptablesRule, family: Family): Extension | undefined {
  const address = rule.toAddress;
  if (address !== undefined) return dnatTarget(address, rule.toPort);
  if (rule.target === "MASQUERADE") return masqueradeTarget(family, rule.isFullyRandom);
  return rule.target === "MARK" ? { name: "MARK", revision: 2, info: markInfo(rule.setsMarkBits, 8) } : undefined;
}

/**
 * Decodes a multiport match. Returns no ports if it is negated, of another revision, or not about destination ports.
 */
export function multiportRanges(info: Buffer): PortRange[] {
  const ranges: PortRange[] = [];
  if (info.length < MULTIPORT_SIZE || info.readUInt8(1) > MULTIPORT_PLACES) return ranges;
  if (info.readUInt8(0) !== MULTIPORT_DESTINATION || info.readUInt8(MULTIPORT_INVERT) !== 0) return ranges;
  for (let i = 0; i < info.readUInt8(1); i++) {
    const first = info.readUInt16LE(2 + 2 * i);
    if (info.readUInt8(MULTIPORT_RANGE_FLAGS + i) !== 0) i++;
    ranges.push({ first, last: info.readUInt16LE(2 + 2 * i) });
  }
  return ranges;
}

/** Notes in `rule` what a match says. */
export function readMatch(rule: IptablesRule, name: string, info: Buffer, family: Family): void {
  if (name === "comment") rule.comment = textBeforeNul(info);
  else if (info.length < 8) rule.hasUnknownMatch = true;
  else if (name === "tcp" || name === "udp" || name === "sctp") {
    const offset = destinationRangeOffset(name);
    rule.ports.push({ first: info.readUInt16LE(offset), last: info.readUInt16LE(offset + 2) });
  } else if (name === "multiport" && !rule.usesMultiport && multiportRanges(info).length > 0) {
    rule.usesMultiport = true;
    rule.ports = multiportRanges(info);
  } else if (name === "mark" && info.equals(markInfo(info.readUInt32LE(0), 16))) rule.markBits = info.readUInt32LE(0);
  else if (name === "addrtype" && info.equals(addressTypeMatch(false).info)) rule.isToHost = true;
  else if (name === "addrtype" && info.equals(addressTypeMatch(true).info)) rule.isFromOtherHost = true;
  else if (name !== "conntrack" || !readConntrack(rule, info, family)) rule.hasUnknownMatch = true;
}

/** Notes in `rule` what a target says. */
export function readTarget(rule: IptablesRule, name: string, info: Buffer, family: Family): void {
  rule.target = name;
  if (name === "MARK" && info.length >= 4) rule.setsMarkBits = info.readUInt32LE(0);
  else if (name === "MASQUERADE" && info.length >= 8) {
    rule.isFullyRandom = (info.readUInt32LE(masqueradeFlagsOffset(family)) & NF_NAT_RANGE_PROTO_RANDOM_FULLY) !== 0;
  } else if (name === "DNAT" && info.length >= NAT_PORTS + 2) {
    rule.toAddress = new Address(Buffer.from(info.subarray(NAT_ADDRESSES, NAT_ADDRESSES + addressSize(family))));
    rule.toPort = info.readUInt16BE(NAT_PORTS);
  }
}
