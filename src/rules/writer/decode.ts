// Decoding an nftables rule into an `IptablesRule`. It reads both forms that encode.ts writes, and also what newer
// versions of iptables and nft make of the same rules.
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { PORT_MAX } from "../../ip/protocol.ts";
import { textBeforeNul } from "../../netlink/codec.ts";
import {
  NFTA_FIB_F_DADDR,
  NFTA_FIB_F_SADDR,
  NFT_CMP_EQ,
  NFT_CMP_GTE,
  NFT_CMP_LTE,
  NFT_CMP_NEQ,
  NFT_CT_DST,
  NFT_CT_DST_IP,
  NFT_CT_STATE,
  NFT_CT_STATUS,
  NFT_META_IIFNAME,
  NFT_META_L4PROTO,
  NFT_META_MARK,
  NFT_META_OIFNAME,
  NFT_NAT_DNAT,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_PAYLOAD_TRANSPORT_HEADER,
  NFT_RANGE_EQ,
  NF_ACCEPT,
  NF_DROP,
  NF_NAT_RANGE_PROTO_RANDOM_FULLY,
} from "../../netlink/nftables/abi.ts";
import { Expression, type Rule } from "../../netlink/nftables/decode.ts";
import {
  DESTINATION_PORT_OFFSET,
  destinationOffset,
  IPV4_PROTOCOL_OFFSET,
  sourceOffset,
} from "../../netlink/nftables/expressions.ts";
import { RTN_LOCAL } from "../../netlink/route/abi.ts";
import { prefixLength, readMatch, readTarget } from "./extensions.ts";
import { DESTINATION_TRANSLATED, IptablesRule, RELATED_OR_ESTABLISHED } from "./rule.ts";

// linux/netfilter/nf_conntrack_common.h
const IPS_DST_NAT = 0x20;

/** Follows a rule's expressions in order. A comparison gets its meaning from the load, and perhaps the mask, before it. */
class RuleReader {
  readonly rule: IptablesRule;
  readonly #family: Family;
  #load = new Expression("");
  #mask: Expression | undefined = undefined;

  constructor(chain: string, family: Family) {
    this.rule = new IptablesRule(chain, "");
    this.#family = family;
  }

  #loaded(base: number, offset: number): boolean {
    return this.#load.name === "payload" && this.#load.key === base && this.#load.offset === offset;
  }

  #loadedMeta(key: number): boolean {
    return this.#load.name === "meta" && this.#load.key === key;
  }

  /** Returns the prefix that a comparison tests. A whole number of bytes may be compared without a mask. */
  #prefix(value: Buffer): Prefix {
    const bytes = Buffer.alloc(addressSize(this.#family));
    value.copy(bytes);
    const mask = this.#mask;
    const length = mask === undefined ? value.length * 8 : prefixLength(mask.value.subarray(0, value.length));
    return new Prefix(new Address(bytes), length);
  }

  #comparePort(operator: number, port: number): boolean {
    const ports = this.rule.ports;
    if (operator === NFT_CMP_EQ) ports.push({ first: port, last: port });
    else if (operator === NFT_CMP_GTE) ports.push({ first: port, last: PORT_MAX });
    else if (operator === NFT_CMP_LTE) ports.push({ first: ports.pop()?.first ?? 0, last: port });
    else return false;
    return true;
  }

  /** Records that a connection's state or status must have some bits, or that its original destination is excluded. */
  #compareConnection(value: Buffer): boolean {
    const rule = this.rule;
    const { key, direction } = this.#load;
    if ((key === NFT_CT_DST || key === NFT_CT_DST_IP) && direction === 0 && value.length <= addressSize(this.#family)) {
      rule.excludedOriginalDestination = this.#prefix(value);
      return rule.connectionStates !== 0;
    }
    const mask = this.#mask?.value ?? value;
    if (value.length !== 4 || mask.length !== 4 || value.readUInt32LE(0) !== 0 || rule.connectionStates !== 0)
      return false;
    const bits = mask.readUInt32LE(0);
    if (key === NFT_CT_STATE && bits === RELATED_OR_ESTABLISHED) rule.connectionStates = RELATED_OR_ESTABLISHED;
    if (key === NFT_CT_STATUS && bits === IPS_DST_NAT) rule.connectionStates = DESTINATION_TRANSLATED;
    return rule.connectionStates !== 0;
  }

  /** Records a comparison in the rule. Returns false if the model cannot express it. */
  #compare(operator: number, value: Buffer): boolean {
    const rule = this.rule;
    const isEqual = operator === NFT_CMP_EQ;
    // nft compares two neighbouring fields, such as both addresses, in one step.
    if (value.length === 0 || (this.#load.name === "payload" && value.length > addressSize(this.#family))) return false;
    if (this.#loaded(NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET)) {
      return value.length === 2 && this.#comparePort(operator, value.readUInt16BE(0));
    }
    if (this.#load.name === "ct") return operator === NFT_CMP_NEQ && this.#compareConnection(value);
    if (this.#loadedMeta(NFT_META_OIFNAME) && value.indexOf(0) > 0) {
      rule.outInterface = textBeforeNul(value);
      rule.negatesOutInterface = !isEqual;
    } else if (this.#loaded(NFT_PAYLOAD_NETWORK_HEADER, destinationOffset(this.#family))) {
      rule.destination = this.#prefix(value);
      rule.negatesDestination = !isEqual;
    } else if (this.#loaded(NFT_PAYLOAD_NETWORK_HEADER, sourceOffset(this.#family))) {
      rule.source = this.#prefix(value);
      rule.negatesSource = !isEqual;
    } else if (this.#load.name === "fib" && value.readUInt8(0) === RTN_LOCAL) {
      if (this.#load.flags === NFTA_FIB_F_DADDR && isEqual) rule.isToHost = true;
      else if (this.#load.flags === NFTA_FIB_F_SADDR && !isEqual) rule.isFromOtherHost = true;
      else return false;
    } else if (!isEqual) return false;
    else if (this.#loadedMeta(NFT_META_L4PROTO)) rule.protocol = value.readUInt8(0);
    else if (this.#family === 4 && this.#loaded(NFT_PAYLOAD_NETWORK_HEADER, IPV4_PROTOCOL_OFFSET)) {
      rule.protocol = value.readUInt8(0);
    } else if (this.#loadedMeta(NFT_META_IIFNAME)) {
      rule.inInterface = `${textBeforeNul(value)}${value.indexOf(0) < 0 ? "+" : ""}`;
    } else if (this.#loadedMeta(NFT_META_MARK) && value.length === 4 && (this.#mask?.value ?? value).equals(value)) {
      rule.markBits = value.readUInt32LE(0);
      rule.isWholeMark = this.#mask === undefined;
      return rule.markBits !== 0;
    } else return false;
    return true;
  }

  /** Reads an immediate: a verdict, or the address or port of the native dnat that follows. */
  #readConstant({ verdict, value }: Expression): void {
    const rule = this.rule;
    if (verdict === undefined) {
      if (value.length === 2) rule.toPort = value.readUInt16BE(0);
      else if (value.length === addressSize(this.#family)) rule.toAddress = new Address(Buffer.from(value));
    } else if (verdict.code === NF_ACCEPT) rule.target = "ACCEPT";
    else if (verdict.code === NF_DROP) rule.target = "DROP";
    else rule.target = verdict.chain ?? "RETURN";
  }

  read(expression: Expression): void {
    const { name, value } = expression;
    const rule = this.rule;
    if (name === "meta" && expression.source !== undefined) {
      rule.target = "MARK";
      const bits = this.#mask?.secondValue ?? value;
      rule.setsMarkBits = bits.length === 4 ? bits.readUInt32LE(0) : 0;
    } else if (name === "payload" || name === "meta" || name === "fib" || name === "ct") {
      this.#load = expression;
      this.#mask = undefined;
    } else if (name === "bitwise") this.#mask = expression;
    else if (name === "cmp") {
      if (!this.#compare(expression.key, value)) rule.hasUnknownMatch = true;
    } else if (name === "range" && expression.key === NFT_RANGE_EQ && value.length === 2) {
      if (!this.#compare(NFT_CMP_GTE, value) || !this.#compare(NFT_CMP_LTE, expression.secondValue))
        rule.hasUnknownMatch = true;
    } else if (name === "immediate") this.#readConstant(expression);
    else if (name === "match") readMatch(rule, expression.subject, value, this.#family);
    else if (name === "target") readTarget(rule, expression.subject, value, this.#family);
    else if (name === "nat") rule.target = expression.key === NFT_NAT_DNAT ? "DNAT" : "SNAT";
    else if (name === "masq") {
      rule.target = "MASQUERADE";
      rule.isFullyRandom = (expression.flags & NF_NAT_RANGE_PROTO_RANDOM_FULLY) !== 0;
    } else if (name !== "counter") rule.hasUnknownMatch = true;
  }
}

export function decodeRule(stored: Rule, chain: string, family: Family): IptablesRule {
  const reader = new RuleReader(chain, family);
  reader.rule.comment = stored.comment();
  for (const expression of stored.expressions()) reader.read(expression);
  if (reader.rule.target !== "DNAT") reader.rule.toAddress = undefined;
  return reader.rule;
}
