// What nftables says about its tables, chains, rules and sets, whichever program made them.
import { align, attributeLengthAt, hasBytesAt, NLA_HDRLEN, Payload, textBeforeNul } from "../codec.ts";
import {
  NFTA_BITWISE_DREG,
  NFTA_BITWISE_LEN,
  NFTA_BITWISE_MASK,
  NFTA_BITWISE_OP,
  NFTA_BITWISE_SREG,
  NFTA_BITWISE_XOR,
  NFTA_BYTEORDER_DREG,
  NFTA_BYTEORDER_LEN,
  NFTA_BYTEORDER_SREG,
  NFTA_CHAIN_HOOK,
  NFTA_CHAIN_NAME,
  NFTA_CHAIN_POLICY,
  NFTA_CHAIN_TABLE,
  NFTA_CHAIN_TYPE,
  NFTA_CMP_DATA,
  NFTA_CMP_OP,
  NFTA_CMP_SREG,
  NFTA_CT_DIRECTION,
  NFTA_CT_DREG,
  NFTA_CT_KEY,
  NFTA_CT_SREG,
  NFTA_DATA_VALUE,
  NFTA_DATA_VERDICT,
  NFTA_EXPR_DATA,
  NFTA_EXPR_NAME,
  NFTA_EXTHDR_DREG,
  NFTA_EXTHDR_FLAGS,
  NFTA_EXTHDR_LEN,
  NFTA_EXTHDR_OP,
  NFTA_FIB_DREG,
  NFTA_FIB_FLAGS,
  NFTA_FIB_RESULT,
  NFTA_HOOK_HOOKNUM,
  NFTA_HOOK_PRIORITY,
  NFTA_IMMEDIATE_DATA,
  NFTA_IMMEDIATE_DREG,
  NFTA_LIMIT_FLAGS,
  NFTA_LIST_ELEM,
  NFTA_LOOKUP_DREG,
  NFTA_LOOKUP_FLAGS,
  NFTA_LOOKUP_SET,
  NFTA_LOOKUP_SREG,
  NFTA_MASQ_FLAGS,
  NFTA_MATCH_INFO,
  NFTA_MATCH_NAME,
  NFTA_MATCH_REV,
  NFTA_META_DREG,
  NFTA_META_KEY,
  NFTA_META_SREG,
  NFTA_NAT_FAMILY,
  NFTA_NAT_FLAGS,
  NFTA_NAT_REG_ADDR_MIN,
  NFTA_NAT_REG_PROTO_MIN,
  NFTA_NAT_TYPE,
  NFTA_OBJREF_IMM_TYPE,
  NFTA_PAYLOAD_BASE,
  NFTA_PAYLOAD_DREG,
  NFTA_PAYLOAD_LEN,
  NFTA_PAYLOAD_OFFSET,
  NFTA_PAYLOAD_SREG,
  NFTA_RANGE_FROM_DATA,
  NFTA_RANGE_OP,
  NFTA_RANGE_SREG,
  NFTA_RANGE_TO_DATA,
  NFTA_RULE_EXPRESSIONS,
  NFTA_RULE_HANDLE,
  NFTA_RULE_USERDATA,
  NFTA_SET_DATA_LEN,
  NFTA_SET_ELEM_DATA,
  NFTA_SET_ELEM_FLAGS,
  NFTA_SET_ELEM_KEY,
  NFTA_SET_ELEM_KEY_END,
  NFTA_SET_ELEM_LIST_ELEMENTS,
  NFTA_SET_ELEM_USERDATA,
  NFTA_SET_FLAGS,
  NFTA_SET_KEY_LEN,
  NFTA_SET_NAME,
  NFTA_TABLE_FLAGS,
  NFTA_TABLE_HANDLE,
  NFTA_TABLE_NAME,
  NFTA_VERDICT_CHAIN,
  NFTA_VERDICT_CODE,
  NFT_EXTHDR_OP_IPV6,
  NFT_TABLE_F_DORMANT,
  NF_ACCEPT,
  NF_DROP,
} from "./abi.ts";

export const NFGENMSG_SIZE = 4;

/** The type under which the nft program keeps a comment in user data. The kernel does not read user data. */
export const USERDATA_COMMENT = 0;

/** The type of our seal in user data. nft does not list it, so saving and loading the ruleset loses the seal. */
export const USERDATA_SEAL = 0xf1;

export interface Hook {
  readonly type: string;
  readonly number: number;
  readonly priority: number;
}

export interface StoredTable {
  /** An NFPROTO_ number. */
  readonly family: number;
  readonly name: string;
  /** The handle in hexadecimal. A table that is deleted and made again has another. */
  readonly handle: string;
  /** The chains of a dormant table see no packets. */
  readonly isDormant: boolean;
}

export interface StoredChain {
  readonly table: string;
  readonly name: string;
  /** A chain has a hook and a policy only if it is a base chain. */
  readonly hook: Hook | undefined;
  readonly dropsByDefault: boolean;
}

export interface StoredSet {
  readonly name: string;
  readonly flags: number;
  readonly keyLength: number;
  /** The length of a map's values, or 0 in a set. */
  readonly valueLength: number;
}

export interface StoredElement {
  /** The key, which is empty in a catch-all element. */
  readonly key: Buffer;
  /** The inclusive end of a range of concatenated keys; otherwise empty. */
  readonly keyEnd: Buffer;
  readonly flags: number;
  /** What a map gives for the key. Empty in a set, and in a map of verdicts. */
  readonly value: Buffer;
  readonly verdict: StoredVerdict | undefined;
  readonly comment: string;
}

export interface StoredVerdict {
  /** NF_ACCEPT, NFT_JUMP and so on. */
  readonly code: number;
  /** The chain that a jump or a goto leads to. */
  readonly chain: string | undefined;
}

export const NO_BYTES = Buffer.alloc(0);

/** One step of a rule. Every kind has this one shape, and leaves the fields that it has no use for at their defaults. */
export class Expression {
  /** The kernel's name for the kind: "payload", "cmp", "nat", or "match" and "target" for iptables' extensions. */
  readonly name: string;
  /** The register that the expression reads. In a nat, that register holds the address. */
  source: number | undefined = undefined;
  /** The register that the expression writes. */
  destination: number | undefined = undefined;
  /** The register with the port of a nat. */
  portSource: number | undefined = undefined;
  /** The key of a meta or a ct, the base of a payload, the result of a fib, the type of a nat or an objref, or an operator. */
  key = 0;
  /** Which of a connection's two tuples a ct reads. */
  direction: number | undefined = undefined;
  /** The NFPROTO_ number of a nat. */
  family = 0;
  offset = 0;
  length = 0;
  flags = 0;
  /** The set of a lookup, or the name of an iptables extension. */
  subject = "";
  /** The revision of an iptables extension, which decides the layout of `value`. */
  revision = 0;
  /** The operand of a cmp or an immediate, the mask of a bitwise, the start of a range, or an extension's struct. */
  value: Buffer = NO_BYTES;
  /** What a bitwise XORs, or the end of a range. */
  secondValue: Buffer = NO_BYTES;
  verdict: StoredVerdict | undefined = undefined;

  constructor(name: string) {
    this.name = name;
  }
}

function userdataOfType(userdata: Buffer, type: number): Buffer | undefined {
  let rest = userdata;
  while (rest.length >= 2) {
    const end = 2 + rest.readUInt8(1);
    if (rest.readUInt8(0) === type) return rest.subarray(2, end);
    rest = rest.subarray(end);
  }
  return undefined;
}

function decodeComment(userdata: Buffer): string {
  return textBeforeNul(userdataOfType(userdata, USERDATA_COMMENT) ?? NO_BYTES);
}

function optionalNumber(data: Payload, type: number): number | undefined {
  return data.has(type) ? data.u32be(type, 0) : undefined;
}

function valueIn(data: Payload, type: number): Buffer {
  return data.has(type) ? data.nested(type).bytes(NFTA_DATA_VALUE) : NO_BYTES;
}

function verdictIn(data: Payload, type: number): StoredVerdict | undefined {
  if (!data.has(type)) return undefined;
  const content = data.nested(type);
  if (!content.has(NFTA_DATA_VERDICT)) return undefined;
  const verdict = content.nested(NFTA_DATA_VERDICT);
  const chain = verdict.has(NFTA_VERDICT_CHAIN) ? verdict.string(NFTA_VERDICT_CHAIN) : undefined;
  return { code: verdict.u32be(NFTA_VERDICT_CODE, 0) | 0, chain };
}

function decodeExpression(item: Payload): Expression {
  const expression = new Expression(item.string(NFTA_EXPR_NAME));
  const data = item.nested(NFTA_EXPR_DATA);
  switch (expression.name) {
    case "payload":
      expression.source = optionalNumber(data, NFTA_PAYLOAD_SREG);
      expression.destination = optionalNumber(data, NFTA_PAYLOAD_DREG);
      expression.key = data.u32be(NFTA_PAYLOAD_BASE, 0);
      expression.offset = data.u32be(NFTA_PAYLOAD_OFFSET, 0);
      expression.length = data.u32be(NFTA_PAYLOAD_LEN, 0);
      break;
    case "meta":
      expression.source = optionalNumber(data, NFTA_META_SREG);
      expression.destination = optionalNumber(data, NFTA_META_DREG);
      expression.key = data.u32be(NFTA_META_KEY, 0);
      break;
    case "ct":
      expression.source = optionalNumber(data, NFTA_CT_SREG);
      expression.destination = optionalNumber(data, NFTA_CT_DREG);
      expression.key = data.u32be(NFTA_CT_KEY, 0);
      if (data.has(NFTA_CT_DIRECTION)) expression.direction = data.u8(NFTA_CT_DIRECTION, 0);
      break;
    case "fib":
      expression.destination = optionalNumber(data, NFTA_FIB_DREG);
      expression.key = data.u32be(NFTA_FIB_RESULT, 0);
      expression.flags = data.u32be(NFTA_FIB_FLAGS, 0);
      break;
    case "immediate":
      expression.destination = optionalNumber(data, NFTA_IMMEDIATE_DREG);
      expression.value = valueIn(data, NFTA_IMMEDIATE_DATA);
      expression.verdict = verdictIn(data, NFTA_IMMEDIATE_DATA);
      break;
    case "cmp":
      expression.source = optionalNumber(data, NFTA_CMP_SREG);
      expression.key = data.u32be(NFTA_CMP_OP, 0);
      expression.value = valueIn(data, NFTA_CMP_DATA);
      break;
    case "range":
      expression.source = optionalNumber(data, NFTA_RANGE_SREG);
      expression.key = data.u32be(NFTA_RANGE_OP, 0);
      expression.value = valueIn(data, NFTA_RANGE_FROM_DATA);
      expression.secondValue = valueIn(data, NFTA_RANGE_TO_DATA);
      break;
    case "bitwise":
      expression.source = optionalNumber(data, NFTA_BITWISE_SREG);
      expression.destination = optionalNumber(data, NFTA_BITWISE_DREG);
      expression.key = data.u32be(NFTA_BITWISE_OP, 0);
      expression.length = data.u32be(NFTA_BITWISE_LEN, 0);
      expression.value = valueIn(data, NFTA_BITWISE_MASK);
      expression.secondValue = valueIn(data, NFTA_BITWISE_XOR);
      break;
    case "byteorder":
      expression.source = optionalNumber(data, NFTA_BYTEORDER_SREG);
      expression.destination = optionalNumber(data, NFTA_BYTEORDER_DREG);
      expression.length = data.u32be(NFTA_BYTEORDER_LEN, 0);
      break;
    case "lookup":
      expression.source = optionalNumber(data, NFTA_LOOKUP_SREG);
      expression.destination = optionalNumber(data, NFTA_LOOKUP_DREG);
      expression.flags = data.u32be(NFTA_LOOKUP_FLAGS, 0);
      expression.subject = data.string(NFTA_LOOKUP_SET);
      break;
    case "nat":
      expression.source = optionalNumber(data, NFTA_NAT_REG_ADDR_MIN);
      expression.portSource = optionalNumber(data, NFTA_NAT_REG_PROTO_MIN);
      expression.key = data.u32be(NFTA_NAT_TYPE, 0);
      expression.family = data.u32be(NFTA_NAT_FAMILY, 0);
      expression.flags = data.u32be(NFTA_NAT_FLAGS, 0);
      break;
    case "masq":
      expression.flags = data.u32be(NFTA_MASQ_FLAGS, 0);
      break;
    case "exthdr":
      expression.destination = optionalNumber(data, NFTA_EXTHDR_DREG);
      expression.key = data.u32be(NFTA_EXTHDR_OP, NFT_EXTHDR_OP_IPV6);
      expression.length = data.u32be(NFTA_EXTHDR_LEN, 0);
      expression.flags = data.u32be(NFTA_EXTHDR_FLAGS, 0);
      break;
    case "objref":
      expression.key = data.u32be(NFTA_OBJREF_IMM_TYPE, 0);
      break;
    case "limit":
      expression.flags = data.u32be(NFTA_LIMIT_FLAGS, 0);
      break;
    // A target's attributes have the same numbers as a match's.
    case "match":
    case "target":
      expression.subject = data.string(NFTA_MATCH_NAME);
      expression.revision = data.u32be(NFTA_MATCH_REV, 0);
      expression.value = data.bytes(NFTA_MATCH_INFO);
      break;
  }
  return expression;
}

/** The last result of `stringAttribute` is cached, since a search compares many rules with the same text. */
let lastSought = "\0";
let lastAttribute = NO_BYTES;

/** Encodes an attribute that holds this text. */
function stringAttribute(type: number, text: string): Buffer {
  if (text === lastSought && lastAttribute.readUInt8(2) === type) return lastAttribute;
  const attribute = Buffer.from(`\0\0\0\0${text}\0`);
  attribute.writeUInt16LE(attribute.length, 0);
  attribute.writeUInt8(type, 2);
  lastSought = text;
  lastAttribute = attribute;
  return attribute;
}

/** The offset of a match's name in its list element: after two headers and the attribute that says "match". */
const MATCH_NAME_OFFSET = 20;

/**
 * A rule in the kernel. Each part is decoded on demand, since callers want little, and a chain may have 10,000 rules.
 */
export class Rule {
  readonly #body: Buffer;

  constructor(body: Buffer) {
    this.#body = body;
  }

  #attributes(): Payload {
    return new Payload(this.#body, NFGENMSG_SIZE);
  }

  /** Returns the offset of the attribute that lists the rule's expressions, or the body's length if there is none. */
  #expressionsOffset(): number {
    const body = this.#body;
    let offset = NFGENMSG_SIZE;
    for (let length = attributeLengthAt(body, offset); length > 0; length = attributeLengthAt(body, offset)) {
      if (body.readUInt8(offset + 2) === NFTA_RULE_EXPRESSIONS) return offset;
      offset += align(length);
    }
    return body.length;
  }

  /** Whether the rule jumps to this chain. A verdict is a rule's last expression and ends with the chain, so nothing is decoded. */
  jumpsTo(chain: string): boolean {
    const attribute = stringAttribute(NFTA_VERDICT_CHAIN, chain);
    const start = this.#expressionsOffset();
    return hasBytesAt(this.#body, start + attributeLengthAt(this.#body, start) - align(attribute.length), attribute);
  }

  /** Returns the struct of the rule's iptables match of this name, without decoding the other expressions. */
  matchInfo(name: string): Buffer | undefined {
    const body = this.#body;
    const attribute = stringAttribute(NFTA_MATCH_NAME, name);
    const start = this.#expressionsOffset();
    const end = start + attributeLengthAt(body, start);
    let offset = start + NLA_HDRLEN;
    for (
      let length = attributeLengthAt(body, offset);
      length > 0 && offset < end;
      length = attributeLengthAt(body, offset)
    ) {
      // The kernel sends a match's name, revision and struct in this order. A set may have the same name, but has no struct.
      if (hasBytesAt(body, offset + MATCH_NAME_OFFSET, attribute)) {
        const info = offset + MATCH_NAME_OFFSET + align(attribute.length) + NLA_HDRLEN + 4;
        const size = attributeLengthAt(body, info);
        if (size > 0 && info + size <= body.length && body.readUInt16LE(info + 2) === NFTA_MATCH_INFO)
          return body.subarray(info + NLA_HDRLEN, info + size);
      }
      offset += align(length);
    }
    return undefined;
  }

  /** Returns the handle as `Table.deleteRule` takes it: eight bytes in network order. */
  handle(): Buffer {
    return this.#attributes().bytes(NFTA_RULE_HANDLE);
  }

  /** Returns the comment that nft writes. iptables-nft keeps its comments in a match named "comment" instead. */
  comment(): string {
    return decodeComment(this.#attributes().bytes(NFTA_RULE_USERDATA));
  }

  /** Whether `sealRule` was applied to this rule. A reloaded copy has no seal. */
  isSealed(): boolean {
    return userdataOfType(this.#attributes().bytes(NFTA_RULE_USERDATA), USERDATA_SEAL) !== undefined;
  }

  expressions(): Expression[] {
    const items = this.#attributes().nested(NFTA_RULE_EXPRESSIONS).list(NFTA_LIST_ELEM);
    return items.map((item) => decodeExpression(item));
  }
}

/** Returns the chain that a rule with these expressions jumps or goes to. */
export function jumpTarget(expressions: readonly Expression[]): string | undefined {
  return expressions.at(-1)?.verdict?.chain;
}

export function decodeTable(body: Buffer): StoredTable {
  const attributes = new Payload(body, NFGENMSG_SIZE);
  const isDormant = (attributes.u32be(NFTA_TABLE_FLAGS, 0) & NFT_TABLE_F_DORMANT) !== 0;
  const handle = attributes.bytes(NFTA_TABLE_HANDLE).toString("hex");
  return { family: body.readUInt8(0), name: attributes.string(NFTA_TABLE_NAME), handle, isDormant };
}

function hookOf(chain: Payload): Hook | undefined {
  if (!chain.has(NFTA_CHAIN_HOOK)) return undefined;
  const hook = chain.nested(NFTA_CHAIN_HOOK);
  return {
    type: chain.string(NFTA_CHAIN_TYPE),
    number: hook.u32be(NFTA_HOOK_HOOKNUM, 0),
    priority: hook.u32be(NFTA_HOOK_PRIORITY, 0) | 0,
  };
}

export function decodeChain(body: Buffer): StoredChain {
  const attributes = new Payload(body, NFGENMSG_SIZE);
  return {
    table: attributes.string(NFTA_CHAIN_TABLE),
    name: attributes.string(NFTA_CHAIN_NAME),
    hook: hookOf(attributes),
    dropsByDefault: attributes.u32be(NFTA_CHAIN_POLICY, NF_ACCEPT) === NF_DROP,
  };
}

export function decodeElements(body: Buffer): StoredElement[] {
  const items = new Payload(body, NFGENMSG_SIZE).nested(NFTA_SET_ELEM_LIST_ELEMENTS).list(NFTA_LIST_ELEM);
  return items.map((item) => ({
    key: valueIn(item, NFTA_SET_ELEM_KEY),
    keyEnd: valueIn(item, NFTA_SET_ELEM_KEY_END),
    flags: item.u32be(NFTA_SET_ELEM_FLAGS, 0),
    value: valueIn(item, NFTA_SET_ELEM_DATA),
    verdict: verdictIn(item, NFTA_SET_ELEM_DATA),
    comment: decodeComment(item.bytes(NFTA_SET_ELEM_USERDATA)),
  }));
}

export function decodeSet(body: Buffer): StoredSet {
  const attributes = new Payload(body, NFGENMSG_SIZE);
  return {
    name: attributes.string(NFTA_SET_NAME),
    flags: attributes.u32be(NFTA_SET_FLAGS, 0),
    keyLength: attributes.u32be(NFTA_SET_KEY_LEN, 0),
    valueLength: attributes.u32be(NFTA_SET_DATA_LEN, 0),
  };
}

export function decodeSetName(body: Buffer): string {
  return new Payload(body, NFGENMSG_SIZE).string(NFTA_SET_NAME);
}
