// Decoding an nftables rule, as nft or iptables-nft wrote it.
import { Address, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { textBeforeNul } from "../../netlink/codec.ts";
import {
  NF_ACCEPT,
  NF_DROP,
  NFPROTO_IPV4,
  NFPROTO_IPV6,
  NFT_CMP_EQ,
  NFT_CMP_NEQ,
  NFT_CT_STATE,
  NFT_GOTO,
  NFT_JUMP,
  NFT_META_IIF,
  NFT_META_IIFNAME,
  NFT_META_NFPROTO,
  NFT_META_OIF,
  NFT_META_OIFNAME,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_RETURN,
  XT_CONNTRACK_STATE,
  XT_CONNTRACK_STATE_ALIAS,
} from "../../netlink/nftables/abi.ts";
import type { Expression, StoredVerdict } from "../../netlink/nftables/decode.ts";
import { FirewallRule } from "./chain.ts";
import { setIptablesTarget } from "./legacy.ts";

/** The bit of a new connection, in `ct state` and in xt_conntrack alike. */
const STATE_NEW = 8;

// Offsets in struct xt_conntrack_mtinfo3.
const CONNTRACK_MATCH_FLAGS = 146;
const CONNTRACK_INVERT_FLAGS = 148;
const CONNTRACK_STATE_MASK = 150;

/** What the last load put into the register. "link" is an interface by its index. */
type Subject = "source" | "destination" | "incoming" | "outgoing" | "link" | "family" | "state" | "other";

function leadingOnes(mask: Buffer): number {
  let count = 0;
  for (let i = 0; i < mask.length && count === i * 8; i++) count += Math.clz32(mask.readUInt8(i) ^ 0xff) - 24;
  return count;
}

function metaSubject(key: number): Subject {
  if (key === NFT_META_IIFNAME) return "incoming";
  if (key === NFT_META_OIFNAME) return "outgoing";
  if (key === NFT_META_IIF || key === NFT_META_OIF) return "link";
  return key === NFT_META_NFPROTO ? "family" : "other";
}

function payloadSubject(load: Expression, family: Family): Subject {
  if (load.key !== NFT_PAYLOAD_NETWORK_HEADER) return "other";
  const offset = load.offset;
  if (offset === (family === 4 ? 12 : 8)) return "source";
  return offset === (family === 4 ? 16 : 24) ? "destination" : "other";
}

function matchesOnlyState(info: Buffer): boolean {
  return (info.readUInt16LE(CONNTRACK_MATCH_FLAGS) & ~XT_CONNTRACK_STATE_ALIAS) === XT_CONNTRACK_STATE;
}

function matchesNewConnections(info: Buffer): boolean {
  if (info.length < CONNTRACK_STATE_MASK + 2 || !matchesOnlyState(info)) {
    return false;
  }
  const isNegated = (info.readUInt16LE(CONNTRACK_INVERT_FLAGS) & XT_CONNTRACK_STATE) !== 0;
  return ((info.readUInt16LE(CONNTRACK_STATE_MASK) & STATE_NEW) !== 0) !== isNegated;
}

class Decoder {
  readonly rule = new FirewallRule();
  readonly #family: Family;
  #subject: Subject = "other";
  #mask: Buffer = Buffer.alloc(0);

  constructor(family: Family) {
    this.#family = family;
  }

  #load(subject: Subject): void {
    this.#subject = subject;
    this.#mask = Buffer.alloc(0);
  }

  /** A prefix of whole bytes is compared without a mask, by loading only those bytes. */
  #prefix(value: Buffer): Prefix {
    const bytes = Buffer.alloc(this.#family === 4 ? 4 : 16);
    value.subarray(0, bytes.length).copy(bytes);
    return new Prefix(new Address(bytes), this.#mask.length > 0 ? leadingOnes(this.#mask) : value.length * 8);
  }

  /** Whether every new connection of our family passes this comparison. */
  #passes(value: Buffer, isNegated: boolean): boolean {
    if (this.#subject === "family" && value.length === 1) {
      return (value.readUInt8(0) === (this.#family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6)) !== isNegated;
    }
    if (this.#subject !== "state" || value.length !== 4) return false;
    const state = this.#mask.length === 4 ? this.#mask.readUInt32LE(0) & STATE_NEW : STATE_NEW;
    return (state === value.readUInt32LE(0)) !== isNegated;
  }

  #compare(operator: number, value: Buffer): void {
    const subject = this.#subject;
    const isNegated = operator === NFT_CMP_NEQ;
    if (subject === "link" || (operator !== NFT_CMP_EQ && !isNegated)) {
      this.#lookUp();
    } else if (subject === "source" || subject === "destination") {
      this.rule.addresses.push({ isSource: subject === "source", prefix: this.#prefix(value), isNegated });
    } else if (subject === "incoming" || subject === "outgoing") {
      const name = textBeforeNul(value);
      this.rule.interfaces.push({
        isIncoming: subject === "incoming",
        name,
        isWildcard: !value.includes(0),
        isNegated,
      });
    } else if (!this.#passes(value, isNegated)) {
      this.rule.isNarrow = true;
    }
  }

  #lookUp(): void {
    if (this.#subject === "other" || this.#subject === "state") this.rule.isNarrow = true;
    else this.rule.usesSet = true;
  }

  #verdict(verdict: StoredVerdict | undefined): void {
    const code = verdict?.code;
    if (code === NF_ACCEPT) this.rule.verdict = "accept";
    if (code === NF_DROP) this.rule.verdict = "drop";
    if (code === NFT_RETURN) this.rule.verdict = "return";
    if (code === NFT_JUMP) this.rule.verdict = "jump";
    if (code === NFT_GOTO) this.rule.verdict = "goto";
    this.rule.target = verdict?.chain ?? "";
  }

  /** One of iptables' own matches. */
  #extension(name: string, info: Buffer): void {
    if (name === "set") this.rule.usesSet = true;
    else if (name !== "comment" && !(name === "conntrack" && matchesNewConnections(info))) this.rule.isNarrow = true;
  }

  read(data: Expression): void {
    const name = data.name;
    if (name === "payload") this.#load(payloadSubject(data, this.#family));
    else if (name === "meta") this.#load(metaSubject(data.key));
    else if (name === "ct") this.#load(data.key === NFT_CT_STATE ? "state" : "other");
    else if (name === "bitwise") this.#mask = data.value;
    else if (name === "cmp") this.#compare(data.key, data.value);
    else if (name === "immediate") this.#verdict(data.verdict);
    else if (name === "match") this.#extension(data.subject, data.value);
    else if (name === "target") setIptablesTarget(this.rule, data.subject);
    else if (name === "reject") this.rule.verdict = "drop";
    else if (name === "limit") this.rule.isNarrow = true;
    else if (name === "lookup" || name === "range") {
      this.#lookUp();
      // A verdict map may hold anything.
      if (name === "lookup" && data.destination === 0) this.rule.verdict = "accept";
    } else this.#load("other");
  }
}

/** As it bears on packets of `family`: a table of the family inet holds rules for both. */
export function decodeFirewallRule(expressions: readonly Expression[], family: Family): FirewallRule {
  const decoder = new Decoder(family);
  for (const expression of expressions) {
    decoder.read(expression);
  }
  return decoder.rule;
}
