// Spelling the conditions of an nftables rule: as nft would, or as iptables would if iptables-nft made the rule.
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { formatHex } from "../../ip/digits.ts";
import { formatMac } from "../../ip/mac.ts";
import { Prefix } from "../../ip/prefix.ts";
import { align, textBeforeNul } from "../../netlink/codec.ts";
import { NFPROTO_IPV4 } from "../../netlink/nftables/abi.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import { allOnes, hostNumber, isAllZero, masked, prefixLengthOf, reversedBytes } from "./bytes.ts";
import { markText, negated, portRangeText, tcpFlagsWords } from "./extension-words.ts";
import { etherTypeOf, Load, type PacketField } from "./load.ts";
import type { SetLookup } from "./members.ts";
import {
  ADDRESS_TYPES,
  CONNECTION_STATUSES,
  ICMP_TYPES,
  ICMPV6_TYPES,
  NFT_STATES,
  PACKET_TYPES,
  PROTOCOLS,
  TCP_FLAGS,
} from "./names.ts";
import { OMISSION } from "./rule-ref.ts";
import type { RuleDecision } from "./rule-run.ts";

const MAX_MEMBERS_SHOWN = 8;

/** A comparison tests a load against a range, most often of one value. */
export interface Comparison {
  readonly load: Load;
  readonly first: Buffer;
  readonly last: Buffer;
  readonly isNegated: boolean;
}

/** Returns the prefix that a comparison of an address asks for, if it is one. */
export function prefixOf(comparison: Comparison, family: Family): Prefix | undefined {
  const { load, first, last } = comparison;
  if (!load.isAddress() || !first.equals(last) || !isAllZero(load.xor)) return undefined;
  const length = load.mask.length === 0 ? first.length * 8 : prefixLengthOf(load.mask);
  if (length === undefined) return undefined;
  const bytes = Buffer.alloc(addressSize(family));
  first.subarray(0, bytes.length).copy(bytes);
  const prefix = new Prefix(new Address(bytes), length);
  return prefix.hasHostBits() ? undefined : prefix;
}

function valueText(load: Load, stored: Buffer): string {
  const field = load.field;
  const value = load.isReversed ? reversedBytes(stored) : stored;
  const number = hostNumber(value);
  if (load.isAddress() && (value.length === 4 || value.length === 16)) return new Address(value).text;
  if (field.endsWith("port") && value.length === 2) return `${value.readUInt16BE(0)}`;
  if (field.endsWith("name")) return `"${textBeforeNul(value)}${value.includes(0) ? "" : "*"}"`;
  if (field.endsWith("mark")) return `0x${formatHex(number).padStart(8, "0")}`;
  if (field.endsWith("addr type")) return ADDRESS_TYPES.wordFor(number);
  if (field.endsWith("reverse path")) return number === 0 ? "missing" : "exists";
  if (field === "l4proto") return PROTOCOLS.wordFor(number);
  if (field === "nfproto") return number === NFPROTO_IPV4 ? "ipv4" : "ipv6";
  if (field === "ether type" && value.equals(etherTypeOf(4))) return "ip";
  if (field === "ether type" && value.equals(etherTypeOf(6))) return "ip6";
  if (field === "ct state") return NFT_STATES.wordsFor(number);
  if (field === "ct status") return CONNECTION_STATUSES.wordsFor(number);
  if (field === "ct direction") return number === 0 ? "original" : "reply";
  if (field === "tcp flags") return number === 0 ? "0x0" : TCP_FLAGS.wordsFor(number);
  if (field === "pkttype") return PACKET_TYPES.wordFor(number);
  if (field === "icmp type") return (load.text.startsWith("icmpv6") ? ICMPV6_TYPES : ICMP_TYPES).wordFor(number);
  if (load.text.startsWith("ether") && value.length === 6) return formatMac(value);
  const isHostOrder = value.length === 1 || (value.length === 4 && !load.text.startsWith("@"));
  return isHostOrder ? `${number}` : `0x${value.toString("hex")}`;
}

function rangeText(load: Load, first: Buffer, last: Buffer): string {
  if (first.equals(last)) return valueText(load, first);
  if (load.field.endsWith("name")) return `"${textBeforeNul(first)}*"`;
  const ones = allOnes(first.length);
  const length = load.isAddress() ? prefixLengthOf(masked(first, ones, masked(last, ones, ones))) : undefined;
  if (length !== undefined) {
    const prefix = new Prefix(new Address(first), length);
    if (!prefix.hasHostBits()) return prefix.text;
  }
  return `${valueText(load, first)}-${valueText(load, last)}`;
}

export function loadText(load: Load): string {
  if (load.mask.length === 0) return load.text;
  const ones = allOnes(load.mask.length);
  if (masked(load.mask, ones, load.xor).equals(ones)) return `${load.text} | ${valueText(load, load.xor)}`;
  return `${load.text} & ${valueText(load, load.mask)}${isAllZero(load.xor) ? "" : ` ^ ${valueText(load, load.xor)}`}`;
}

export function constantText(field: PacketField, value: Buffer): string {
  return valueText(new Load(field, "", value.length), value);
}

export function nftComparisonText(comparison: Comparison, family: Family): string {
  const { load, first, last, isNegated } = comparison;
  const prefix = prefixOf(comparison, family);
  const operator = isNegated ? " != " : " ";
  if (prefix !== undefined)
    return `${load.text}${operator}${prefix.hostBits() === 0 ? prefix.address.text : prefix.text}`;
  if (load.mask.length === 0 && !first.equals(last) && !load.isAddress()) {
    if (isAllZero(first)) return `${load.text} ${isNegated ? ">" : "<="} ${valueText(load, last)}`;
    if (last.equals(allOnes(last.length))) return `${load.text} ${isNegated ? "<" : ">="} ${valueText(load, first)}`;
  }
  if (load.mask.length === 0) return `${load.text}${operator}${rangeText(load, first, last)}`;
  const isFlagTest = ["ct state", "ct status", "tcp flags"].includes(load.field) && isAllZero(last);
  if (isFlagTest) return `${load.text} ${isNegated ? "" : "! "}${valueText(load, load.mask)}`;
  return `${loadText(load)} ${isNegated ? "!=" : "=="} ${rangeText(load, first, last)}`;
}

export function nftVerdictText(decision: RuleDecision): string {
  return decision.chain === undefined ? decision.action : `${decision.action} ${decision.chain}`;
}

/** Spells an anonymous set as it stands in its rule. `suffixOf` spells what a map gives for a key. */
export function membersText(lookup: SetLookup, suffixOf: (element: StoredElement) => string): string {
  const members = lookup.members();
  const ranges = members.keyRanges().sort((a, b) => Buffer.compare(a.first, b.first));
  const texts = ranges.slice(0, MAX_MEMBERS_SHOWN).map(({ first, last }) => {
    const parts: string[] = [];
    const key: Buffer[] = [];
    let start = 0;
    for (const load of lookup.key) {
      const end = start + load.length;
      key.push(first.subarray(start, end));
      parts.push(first.length === 0 ? "*" : rangeText(load, first.subarray(start, end), last.subarray(start, end)));
      start = align(end);
    }
    const element = members.find(key);
    return `${parts.join(" . ")}${element === undefined ? "" : suffixOf(element)}`;
  });
  return `{ ${texts.join(", ")}${ranges.length > MAX_MEMBERS_SHOWN ? `, ${OMISSION}` : ""} }`;
}

/** Spells a comparison as iptables would. Each version of iptables-nft writes more matches as such expressions. */
export function iptablesComparisonText(comparison: Comparison, family: Family): string {
  const { load, first, last, isNegated } = comparison;
  const field = load.field;
  const prefix = prefixOf(comparison, family);
  const module = `-m ${load.text.split(" ")[0] ?? ""}`;
  const mask = load.mask.length === 0 ? 0xffffffff : hostNumber(load.mask);
  const signed = (words: string): string => negated(isNegated, words);
  const side = field === "saddr" ? "-s" : "-d";
  if (prefix !== undefined) return signed(`${side} ${prefix.text}`);
  if (load.isAddress()) return signed(`${side} ${valueText(load, first)}/${valueText(load, load.mask)}`);
  if (field === "iifname" || field === "oifname") {
    return signed(`${field === "iifname" ? "-i" : "-o"} ${textBeforeNul(first)}${first.includes(0) ? "" : "+"}`);
  }
  if (field === "l4proto") return signed(`-p ${valueText(load, first)}`);
  if (field.endsWith("port") && first.length === 2) {
    return `${module} ${signed(`--${field} ${portRangeText(first.readUInt16BE(0), last.readUInt16BE(0))}`)}`;
  }
  if (field === "tcp flags") return `${module} ${signed(tcpFlagsWords(mask, hostNumber(first)))}`;
  if (field === "mark") return `-m mark ${signed(`--mark ${markText(hostNumber(first), mask)}`)}`;
  return OMISSION;
}

/** Puts the parts of a rule that iptables-nft made in the order of iptables-save, and names each match once. */
export function joinIptablesPhrases(phrases: readonly string[]): string {
  const leading = ["-s", "-d", "-i", "-o", "-p"];
  const rankOf = (phrase: string): number => {
    const rank = leading.indexOf(phrase.slice(phrase.startsWith("! ") ? 2 : 0).slice(0, 2));
    return rank < 0 ? leading.length : rank;
  };
  const words: string[] = [];
  let module = "";
  for (const phrase of [...phrases].sort((a, b) => rankOf(a) - rankOf(b))) {
    const start = phrase.slice(0, "-m tcp ".length);
    const isRepeated = start === module && (start === "-m tcp " || start === "-m udp ");
    words.push(isRepeated ? phrase.slice(start.length) : phrase);
    module = start;
  }
  return words.join(" ");
}
