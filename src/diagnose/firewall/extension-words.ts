// iptables-nft stores an extension as its C struct. This puts the struct into the words that iptables-save prints.
// The layouts are those of linux/netfilter/xt_*.h, and a test compares the words with iptables-save's own.
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { formatHex } from "../../ip/digits.ts";
import { textBeforeNul } from "../../netlink/codec.ts";
import { ipsetName } from "../../netlink/ipset.ts";
import {
  NF_NAT_RANGE_MAP_IPS,
  NF_NAT_RANGE_PERSISTENT,
  NF_NAT_RANGE_PROTO_RANDOM,
  NF_NAT_RANGE_PROTO_RANDOM_FULLY,
  NF_NAT_RANGE_PROTO_SPECIFIED,
} from "../../netlink/nftables/abi.ts";
import type { Expression } from "../../netlink/nftables/decode.ts";
import { isAllZero, prefixLengthOf } from "./bytes.ts";
import { ADDRESS_TYPES, IPTABLES_STATES, Names, PACKET_TYPES, TCP_FLAGS } from "./names.ts";
import { OMISSION } from "./rule-ref.ts";

const IPV4_REJECTIONS = new Names(
  "icmp-net-unreachable=0 icmp-host-unreachable=1 icmp-proto-unreachable=2 icmp-port-unreachable=3 " +
    "icmp-net-prohibited=5 icmp-host-prohibited=6 tcp-reset=7 icmp-admin-prohibited=8",
);
const IPV6_REJECTIONS = new Names(
  "icmp6-no-route=0 icmp6-adm-prohibited=1 icmp6-addr-unreachable=3 icmp6-port-unreachable=4 tcp-reset=6 " +
    "icmp6-policy-fail=7 icmp6-reject-route=8",
);

/** This option stands for what we do not decode. No match knows it, so the rule cannot be judged. */
const UNDECODED = `--${OMISSION}`;

export function negated(isNegated: boolean, words: string): string {
  return isNegated ? `! ${words}` : words;
}

export function markText(value: number, mask: number): string {
  return `0x${formatHex(value)}${mask === 0xffffffff ? "" : `/0x${formatHex(mask)}`}`;
}

export function portRangeText(first: number, last: number): string {
  return first === last ? `${first}` : `${first}:${last}`;
}

export function tcpFlagsWords(mask: number, wanted: number): string {
  return `--tcp-flags ${`${TCP_FLAGS.wordsFor(mask)} ${TCP_FLAGS.wordsFor(wanted)}`.toUpperCase()}`;
}

export function commentWords(comment: string): string {
  const plain = "abcdefghijklmnopqrstuvwxyz0123456789_-";
  const isPlain = comment !== "" && [...comment.toLowerCase()].every((character) => plain.includes(character));
  const escaped = comment.split("\\").join("\\\\").split('"').join('\\"').split("'").join("\\'");
  return `--comment ${isPlain ? comment : `"${escaped}"`}`;
}

class OptionList {
  readonly words: string[] = [];
  readonly info: Buffer;
  readonly revision: number;
  readonly family: Family;

  constructor(extension: Expression, family: Family) {
    this.info = extension.value;
    this.revision = extension.revision;
    this.family = family;
  }

  add(words: string, isNegated: boolean = false): void {
    this.words.push(negated(isNegated, words));
  }

  /** Adds the words if `bit` is in `present`, after a "!" if it is in `inverted` too. */
  addIf(bit: number, present: number, inverted: number, words: string): void {
    if ((present & bit) !== 0) this.add(words, (inverted & bit) !== 0);
  }

  addPorts(option: string, offset: number, isNegated: boolean): void {
    const first = this.info.readUInt16LE(offset);
    const last = this.info.readUInt16LE(offset + 2);
    if (first > 0 || last < 0xffff || isNegated) this.add(`${option} ${portRangeText(first, last)}`, isNegated);
  }

  address(offset: number): Address {
    return new Address(this.info.subarray(offset, offset + addressSize(this.family)));
  }

  /** Reads an address, and its mask 16 bytes later. */
  network(offset: number): string {
    const address = this.address(offset);
    const mask = this.address(offset + 16);
    const length = prefixLengthOf(mask.bytes);
    if (length === mask.bytes.length * 8) return address.text;
    return `${address.text}/${length === undefined ? mask.text : `${length}`}`;
  }

  name(offset: number): string {
    return textBeforeNul(this.info.subarray(offset, offset + 16));
  }
}

function readPorts(options: OptionList, isTcp: boolean): void {
  const info = options.info;
  const inverted = info.readUInt8(isTcp ? 11 : 8);
  options.addPorts("--sport", 0, (inverted & 1) !== 0);
  options.addPorts("--dport", 4, (inverted & 2) !== 0);
  if (!isTcp) return;
  if (info.readUInt8(8) !== 0) options.add(UNDECODED);
  if (info.readUInt8(9) !== 0) options.add(tcpFlagsWords(info.readUInt8(9), info.readUInt8(10)), (inverted & 4) !== 0);
}

function readSctp(options: OptionList): void {
  const present = options.info.readUInt32LE(284);
  const inverted = options.info.readUInt32LE(288);
  if ((present & 1) !== 0) options.addPorts("--sport", 4, (inverted & 1) !== 0);
  if ((present & 2) !== 0) options.addPorts("--dport", 0, (inverted & 2) !== 0);
  options.addIf(4, present, 0, UNDECODED);
}

function readMultiport(options: OptionList): void {
  const info = options.info;
  let list = "";
  for (let i = 0; i < info.readUInt8(1); i++) {
    if (i > 0) list += info.readUInt8(32 + i - 1) === 0 ? "," : ":";
    list += `${info.readUInt16LE(2 + 2 * i)}`;
  }
  const option = ["--sports", "--dports"][info.readUInt8(0)] ?? "--ports";
  options.add(`${option} ${list}`, info.readUInt8(47) !== 0);
}

function readIcmp(options: OptionList, option: string): void {
  const info = options.info;
  const type = info.readUInt8(0);
  const code = info.readUInt8(1) === 0 && info.readUInt8(2) === 0xff ? "" : `/${info.readUInt8(1)}`;
  options.add(`${option} ${type === 0xff && options.family === 4 ? "any" : `${type}${code}`}`, info.readUInt8(3) !== 0);
}

const CONNTRACK_FLAGS_OFFSET = 146;
/** This flag says only that the rule was written as "-m state". */
const CONNTRACK_STATE_ALIAS = 0x2000;

function isStateAlias(info: Buffer): boolean {
  return (info.readUInt16LE(CONNTRACK_FLAGS_OFFSET) & CONNTRACK_STATE_ALIAS) !== 0;
}

function readConntrack(options: OptionList): void {
  const info = options.info;
  const present = info.readUInt16LE(CONNTRACK_FLAGS_OFFSET);
  const inverted = info.readUInt16LE(148);
  const states = IPTABLES_STATES.wordsFor(info.readUInt16LE(150)).toUpperCase();
  options.addIf(0x1, present, inverted, `${isStateAlias(info) ? "--state" : "--ctstate"} ${states}`);
  options.addIf(0x2, present, inverted, `--ctproto ${info.readUInt16LE(136)}`);
  options.addIf(0x4, present, inverted, `--ctorigsrc ${options.network(0)}`);
  options.addIf(0x8, present, inverted, `--ctorigdst ${options.network(32)}`);
  const ports = portRangeText(info.readUInt16LE(140), info.readUInt16LE(156));
  options.addIf(0x200, present, inverted, `--ctorigdstport ${ports}`);
  options.addIf(0x1000, present, 0, `--ctdir ${(inverted & 0x1000) === 0 ? "ORIGINAL" : "REPLY"}`);
  options.addIf(0xdf0, present, 0, UNDECODED);
}

function addressTypesText(bits: number): string {
  const types: string[] = [];
  for (let type = 0; type < 16; type++) {
    if ((bits & (1 << type)) !== 0) types.push(ADDRESS_TYPES.wordFor(type).toUpperCase());
  }
  return types.join(",");
}

function readAddressType(options: OptionList): void {
  const source = options.info.readUInt16LE(0);
  const destination = options.info.readUInt16LE(2);
  const flags = options.info.readUInt32LE(4);
  if (source !== 0) options.add(`--src-type ${addressTypesText(source)}`, (flags & 1) !== 0);
  if (destination !== 0) options.add(`--dst-type ${addressTypesText(destination)}`, (flags & 2) !== 0);
  options.addIf(4, flags, 0, "--limit-iface-in");
  options.addIf(8, flags, 0, "--limit-iface-out");
}

function readPhysdev(options: OptionList): void {
  const inverted = options.info.readUInt8(64);
  const present = options.info.readUInt8(65);
  options.addIf(0x08, present, inverted, "--physdev-is-in");
  options.addIf(0x01, present, inverted, `--physdev-in ${options.name(0)}`);
  options.addIf(0x10, present, inverted, "--physdev-is-out");
  options.addIf(0x02, present, inverted, `--physdev-out ${options.name(32)}`);
  options.addIf(0x04, present, inverted, "--physdev-is-bridged");
}

function readAddressRange(options: OptionList): void {
  const flags = options.info.readUInt8(64);
  options.addIf(1, flags, flags >> 4, `--src-range ${options.address(0).text}-${options.address(16).text}`);
  options.addIf(2, flags, flags >> 4, `--dst-range ${options.address(32).text}-${options.address(48).text}`);
}

function readSet(options: OptionList): void {
  const info = options.info;
  const flags = info.readUInt8(3);
  const sides: string[] = [];
  for (let dimension = 1; dimension <= info.readUInt8(2); dimension++)
    sides.push((flags & (1 << dimension)) === 0 ? "dst" : "src");
  options.add(`--match-set ${ipsetName(info.readUInt16LE(0)) ?? OMISSION} ${sides.join(",")}`, (flags & 1) !== 0);
  // Counters and --return-nomatch are not decoded.
  if ((flags & 0x80) !== 0 || !isAllZero(info.subarray(8))) options.add(UNDECODED);
}

function readReversePath(options: OptionList): void {
  const flags = options.info.readUInt8(0);
  ["--loose", "--validmark", "--accept-local", "--invert"].forEach((option, bit) =>
    options.addIf(1 << bit, flags, 0, option),
  );
}

/** Reads a match. Older revisions have other layouts, but predate iptables-nft. */
function readMatch(name: string, options: OptionList): void {
  const { info, revision } = options;
  if (name === "comment") options.add(commentWords(textBeforeNul(info)));
  else if (name === "tcp" || name === "udp") readPorts(options, name === "tcp");
  else if (name === "sctp") readSctp(options);
  else if (name === "multiport" && revision === 1) readMultiport(options);
  else if (name === "icmp") readIcmp(options, "--icmp-type");
  else if (name === "icmp6") readIcmp(options, "--icmpv6-type");
  else if (name === "conntrack" && revision === 3) readConntrack(options);
  else if ((name === "mark" || name === "connmark") && revision === 1) {
    options.add(`--mark ${markText(info.readUInt32LE(0), info.readUInt32LE(4))}`, info.readUInt8(8) !== 0);
  } else if (name === "addrtype" && revision === 1) readAddressType(options);
  else if (name === "physdev") readPhysdev(options);
  else if (name === "iprange" && revision === 1) readAddressRange(options);
  else if (name === "set" && revision >= 1) readSet(options);
  else if (name === "rpfilter") readReversePath(options);
  else if (name === "hl" && info.readUInt8(0) === 0) options.add(`--hl-eq ${info.readUInt8(1)}`);
  else if (name === "pkttype") {
    const type = info.readUInt32LE(0);
    options.add(`--pkt-type ${type === 0 ? "unicast" : PACKET_TYPES.wordFor(type)}`, info.readUInt32LE(4) !== 0);
  } else options.add(UNDECODED);
}

/** Reads a NAT target. Revision 0 is IPv4's own struct, led by a count. Later ones are struct nf_nat_range. */
function readNat(options: OptionList, option: string | undefined): void {
  const isOld = options.revision === 0 && options.family === 4;
  const flags = options.info.readUInt32LE(isOld ? 4 : 0);
  const portOffset = isOld ? 16 : 36;
  const hasPort = (flags & NF_NAT_RANGE_PROTO_SPECIFIED) !== 0;
  if (option !== undefined) {
    const first = options.address(isOld ? 8 : 4).text;
    const last = options.address(isOld ? 12 : 20).text;
    const range = first === last ? first : `${first}-${last}`;
    const addresses =
      (flags & NF_NAT_RANGE_MAP_IPS) === 0 ? "" : hasPort && options.family === 6 ? `[${range}]` : range;
    const ports = portRangeText(options.info.readUInt16BE(portOffset), options.info.readUInt16BE(portOffset + 2));
    options.add(`${option} ${addresses}${hasPort ? `:${ports.split(":").join("-")}` : ""}`);
  } else if (hasPort) options.add(UNDECODED);
  options.addIf(NF_NAT_RANGE_PROTO_RANDOM, flags, 0, "--random");
  options.addIf(NF_NAT_RANGE_PROTO_RANDOM_FULLY, flags, 0, "--random-fully");
  options.addIf(NF_NAT_RANGE_PERSISTENT, flags, 0, "--persistent");
}

function hexAt(info: Buffer, offset: number): string {
  return `0x${formatHex(info.readUInt32LE(offset))}`;
}

function readConnectionMarking(options: OptionList): void {
  const info = options.info;
  const mode = info.readUInt8(options.revision === 1 ? 12 : 14);
  const masks = `--nfmask ${hexAt(info, 8)} --ctmask ${hexAt(info, 4)}`;
  if (options.revision === 2 && info.readUInt8(13) !== 0) options.add(UNDECODED);
  else if (mode === 0) options.add(`--set-xmark ${hexAt(info, 0)}/${hexAt(info, 4)}`);
  else options.add(`${mode === 1 ? "--save-mark" : "--restore-mark"} ${masks}`);
}

function readTarget(name: string, options: OptionList): void {
  const { info, revision } = options;
  const rejections = options.family === 4 ? IPV4_REJECTIONS : IPV6_REJECTIONS;
  if (name === "REJECT") options.add(`--reject-with ${rejections.wordFor(info.readUInt32LE(0))}`);
  else if (name === "MARK" && revision === 2) options.add(`--set-xmark ${hexAt(info, 0)}/${hexAt(info, 4)}`);
  else if (name === "CONNMARK" && revision >= 1) readConnectionMarking(options);
  else if (name === "DNAT") readNat(options, "--to-destination");
  else if (name === "SNAT") readNat(options, "--to-source");
  else if (name === "MASQUERADE") readNat(options, undefined);
  else if (name === "CT" && (info.readUInt16LE(0) & 1) !== 0) options.add("--notrack");
  else if (name !== "NOTRACK") options.add(UNDECODED);
}

export function extensionWords(extension: Expression, family: Family): string {
  const options = new OptionList(extension, family);
  const name = extension.subject;
  if (extension.name === "target") readTarget(name, options);
  else readMatch(name, options);
  const shown = name === "conntrack" && extension.revision === 3 && isStateAlias(extension.value) ? "state" : name;
  return [extension.name === "target" ? "-j" : "-m", shown, ...options.words].join(" ");
}
