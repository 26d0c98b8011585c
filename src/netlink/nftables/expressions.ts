// The body of an nftables rule.
import { type Address, addressSize, type Family } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { portBytes } from "../../ip/protocol.ts";
import type { Request } from "../codec.ts";
import { RTN_LOCAL } from "../route/abi.ts";
import {
  NF_ACCEPT,
  NF_DROP,
  NF_NAT_RANGE_PROTO_RANDOM_FULLY,
  NFPROTO_IPV4,
  NFPROTO_IPV6,
  NFT_CMP_EQ,
  NFT_CMP_GTE,
  NFT_CMP_LTE,
  NFT_CMP_NEQ,
  NFT_CT_STATE,
  NFT_FIB_RESULT_ADDRTYPE,
  NFT_JUMP,
  NFT_META_IIFNAME,
  NFT_META_L4PROTO,
  NFT_META_MARK,
  NFT_META_OIFNAME,
  NFT_NAT_DNAT,
  NFT_PAYLOAD_LL_HEADER,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_PAYLOAD_TRANSPORT_HEADER,
  NFT_REG_1,
  NFT_REG_2,
  NFT_REG_VERDICT,
  NFT_RETURN,
  NFTA_BITWISE_DREG,
  NFTA_BITWISE_LEN,
  NFTA_BITWISE_MASK,
  NFTA_BITWISE_SREG,
  NFTA_BITWISE_XOR,
  NFTA_CMP_DATA,
  NFTA_CMP_OP,
  NFTA_CMP_SREG,
  NFTA_CT_DREG,
  NFTA_CT_KEY,
  NFTA_DATA_VALUE,
  NFTA_DATA_VERDICT,
  NFTA_EXPR_DATA,
  NFTA_EXPR_NAME,
  NFTA_FIB_DREG,
  NFTA_FIB_F_DADDR,
  NFTA_FIB_F_SADDR,
  NFTA_FIB_FLAGS,
  NFTA_FIB_RESULT,
  NFTA_IMMEDIATE_DATA,
  NFTA_IMMEDIATE_DREG,
  NFTA_LIST_ELEM,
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
  NFTA_NAT_REG_ADDR_MIN,
  NFTA_NAT_REG_PROTO_MIN,
  NFTA_NAT_TYPE,
  NFTA_PAYLOAD_BASE,
  NFTA_PAYLOAD_DREG,
  NFTA_PAYLOAD_LEN,
  NFTA_PAYLOAD_OFFSET,
  NFTA_VERDICT_CHAIN,
  NFTA_VERDICT_CODE,
} from "./abi.ts";

const ETHER_SOURCE_OFFSET = 6;
export const IPV4_PROTOCOL_OFFSET = 9;
const IPV4_SOURCE_OFFSET = 12;
const IPV4_DESTINATION_OFFSET = 16;
const IPV6_SOURCE_OFFSET = 8;
const IPV6_DESTINATION_OFFSET = 24;
/** The offset is the same in TCP, UDP and SCTP. */
export const DESTINATION_PORT_OFFSET = 2;
const IFNAMSIZ = 16;

export function sourceOffset(family: Family): number {
  return family === 4 ? IPV4_SOURCE_OFFSET : IPV6_SOURCE_OFFSET;
}

export function destinationOffset(family: Family): number {
  return family === 4 ? IPV4_DESTINATION_OFFSET : IPV6_DESTINATION_OFFSET;
}

export function nftFamily(family: Family): number {
  return family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

/** Encodes a number in host order, as a register holds a mark or an address type. */
function hostWord(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value >>> 0, 0);
  return bytes;
}

export function addData(request: Request, type: number, value: Buffer): void {
  request.nested(type, () => {
    request.bytes(NFTA_DATA_VALUE, value);
  });
}

/** Appends expressions to a rule. Each public method adds one statement, which its comment shows in nft's syntax. */
export class RuleBody {
  readonly #request: Request;

  constructor(request: Request) {
    this.#request = request;
  }

  #expression(name: string, fill: (request: Request) => void): void {
    const request = this.#request;
    request.nested(NFTA_LIST_ELEM, () => {
      request.string(NFTA_EXPR_NAME, name);
      request.nested(NFTA_EXPR_DATA, () => {
        fill(request);
      });
    });
  }

  #load(base: number, offset: number, length: number): void {
    this.#expression("payload", (request) => {
      request.u32be(NFTA_PAYLOAD_DREG, NFT_REG_1);
      request.u32be(NFTA_PAYLOAD_BASE, base);
      request.u32be(NFTA_PAYLOAD_OFFSET, offset);
      request.u32be(NFTA_PAYLOAD_LEN, length);
    });
  }

  #loadMeta(key: number): void {
    this.#expression("meta", (request) => {
      request.u32be(NFTA_META_DREG, NFT_REG_1);
      request.u32be(NFTA_META_KEY, key);
    });
  }

  #bitwise(mask: Buffer, xor: Buffer): void {
    this.#expression("bitwise", (request) => {
      request.u32be(NFTA_BITWISE_SREG, NFT_REG_1);
      request.u32be(NFTA_BITWISE_DREG, NFT_REG_1);
      request.u32be(NFTA_BITWISE_LEN, mask.length);
      addData(request, NFTA_BITWISE_MASK, mask);
      addData(request, NFTA_BITWISE_XOR, xor);
    });
  }

  #compare(operator: number, value: Buffer): void {
    this.#expression("cmp", (request) => {
      request.u32be(NFTA_CMP_SREG, NFT_REG_1);
      request.u32be(NFTA_CMP_OP, operator);
      addData(request, NFTA_CMP_DATA, value);
    });
  }

  #compareAddress(offset: number, operator: number, subnet: Prefix): void {
    const size = subnet.address.bytes.length;
    this.#load(NFT_PAYLOAD_NETWORK_HEADER, offset, size);
    if (subnet.hostBits() > 0) this.#bitwise(subnet.mask(), Buffer.alloc(size));
    this.#compare(operator, subnet.first().bytes);
  }

  #constant(register: number, value: Buffer): void {
    this.#expression("immediate", (request) => {
      request.u32be(NFTA_IMMEDIATE_DREG, register);
      addData(request, NFTA_IMMEDIATE_DATA, value);
    });
  }

  #compareAddressType(flag: number, operator: number): void {
    this.#expression("fib", (request) => {
      request.u32be(NFTA_FIB_DREG, NFT_REG_1);
      request.u32be(NFTA_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE);
      request.u32be(NFTA_FIB_FLAGS, flag);
    });
    this.#compare(operator, hostWord(RTN_LOCAL));
  }

  #verdict(code: number, chain: string): void {
    this.#expression("immediate", (request) => {
      request.u32be(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
      request.nested(NFTA_IMMEDIATE_DATA, () => {
        request.nested(NFTA_DATA_VERDICT, () => {
          request.u32be(NFTA_VERDICT_CODE, code);
          if (chain !== "") request.string(NFTA_VERDICT_CHAIN, chain);
        });
      });
    });
  }

  /** ip saddr @set */
  matchSourceSet(family: Family, set: string): void {
    this.#load(NFT_PAYLOAD_NETWORK_HEADER, sourceOffset(family), addressSize(family));
    this.#expression("lookup", (request) => {
      request.string(NFTA_LOOKUP_SET, set);
      request.u32be(NFTA_LOOKUP_SREG, NFT_REG_1);
    });
  }

  /** ip saddr subnet, or ip saddr != subnet */
  matchSource(subnet: Prefix, isNegated = false): void {
    this.#compareAddress(sourceOffset(subnet.address.family), isNegated ? NFT_CMP_NEQ : NFT_CMP_EQ, subnet);
  }

  /** ip daddr subnet */
  matchDestination(subnet: Prefix): void {
    this.#compareAddress(destinationOffset(subnet.address.family), NFT_CMP_EQ, subnet);
  }

  /** ip daddr != subnet */
  excludeDestination(subnet: Prefix): void {
    this.#compareAddress(destinationOffset(subnet.address.family), NFT_CMP_NEQ, subnet);
  }

  /** oifname "name", or oifname != "name" */
  matchOutputName(name: string, isNegated: boolean): void {
    this.#loadMeta(NFT_META_OIFNAME);
    this.#compare(isNegated ? NFT_CMP_NEQ : NFT_CMP_EQ, Buffer.from(`${name}\0`));
  }

  /** ct state, with any of these bits */
  matchConnectionStates(states: number): void {
    this.#expression("ct", (request) => {
      request.u32be(NFTA_CT_DREG, NFT_REG_1);
      request.u32be(NFTA_CT_KEY, NFT_CT_STATE);
    });
    this.#bitwise(hostWord(states), Buffer.alloc(4));
    this.#compare(NFT_CMP_NEQ, Buffer.alloc(4));
  }

  /** fib daddr type local */
  matchLocalDestination(): void {
    this.#compareAddressType(NFTA_FIB_F_DADDR, NFT_CMP_EQ);
  }

  /** fib saddr type != local */
  excludeLocalSource(): void {
    this.#compareAddressType(NFTA_FIB_F_SADDR, NFT_CMP_NEQ);
  }

  /** ip protocol tcp, or in IPv6 meta l4proto tcp. For IPv4, iptables before 1.8.8 reads only the first form. */
  matchProtocol(family: Family, protocol: number): void {
    if (family === 4) this.#load(NFT_PAYLOAD_NETWORK_HEADER, IPV4_PROTOCOL_OFFSET, 1);
    else this.#loadMeta(NFT_META_L4PROTO);
    this.#compare(NFT_CMP_EQ, Buffer.from([protocol]));
  }

  /** th dport first-last */
  matchPorts(first: number, last: number): void {
    this.#load(NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, 2);
    this.#compare(first === last ? NFT_CMP_EQ : NFT_CMP_GTE, portBytes(first));
    if (first !== last) this.#compare(NFT_CMP_LTE, portBytes(last));
  }

  /** iifname "name" */
  matchInputName(name: string): void {
    this.#loadMeta(NFT_META_IIFNAME);
    const padded = Buffer.alloc(IFNAMSIZ);
    padded.write(name, 0);
    this.#compare(NFT_CMP_EQ, padded);
  }

  /** iifname "start*" */
  matchInputPrefix(start: string): void {
    this.#loadMeta(NFT_META_IIFNAME);
    this.#compare(NFT_CMP_EQ, Buffer.from(start));
  }

  /** ether saddr mac */
  matchSourceMac(mac: string): void {
    const bytes = macBytes(mac);
    this.#load(NFT_PAYLOAD_LL_HEADER, ETHER_SOURCE_OFFSET, bytes.length);
    this.#compare(NFT_CMP_EQ, bytes);
  }

  /** meta mark & bits == bits, or for the whole mark meta mark bits */
  matchMark(bits: number, isWhole: boolean): void {
    this.#loadMeta(NFT_META_MARK);
    if (!isWhole) this.#bitwise(hostWord(bits), hostWord(0));
    this.#compare(NFT_CMP_EQ, hostWord(bits));
  }

  /** meta mark set meta mark | bits */
  setMarkBits(bits: number): void {
    this.#loadMeta(NFT_META_MARK);
    this.#bitwise(hostWord(~bits), hostWord(bits));
    this.#expression("meta", (request) => {
      request.u32be(NFTA_META_KEY, NFT_META_MARK);
      request.u32be(NFTA_META_SREG, NFT_REG_1);
    });
  }

  /** dnat to address:port. Port 0 leaves the packet's port as it is. */
  dnat(address: Address, port: number): void {
    this.#constant(NFT_REG_1, address.bytes);
    if (port !== 0) this.#constant(NFT_REG_2, portBytes(port));
    this.#expression("nat", (request) => {
      request.u32be(NFTA_NAT_TYPE, NFT_NAT_DNAT);
      request.u32be(NFTA_NAT_FAMILY, nftFamily(address.family));
      request.u32be(NFTA_NAT_REG_ADDR_MIN, NFT_REG_1);
      if (port !== 0) request.u32be(NFTA_NAT_REG_PROTO_MIN, NFT_REG_2);
    });
  }

  /** Adds an iptables match or target. Both use the same attribute numbers. `info` is the extension's struct. */
  extension(kind: "match" | "target", name: string, revision: number, info: Buffer): void {
    this.#expression(kind, (request) => {
      request.string(NFTA_MATCH_NAME, name);
      request.u32be(NFTA_MATCH_REV, revision);
      request.bytes(NFTA_MATCH_INFO, info);
    });
  }

  counter(): void {
    this.#expression("counter", (_request) => {});
  }

  /** masquerade, or masquerade fully-random */
  masquerade(isFullyRandom = false): void {
    this.#expression("masq", (request) => {
      if (isFullyRandom) request.u32be(NFTA_MASQ_FLAGS, NF_NAT_RANGE_PROTO_RANDOM_FULLY);
    });
  }

  jump(chain: string): void {
    this.#verdict(NFT_JUMP, chain);
  }

  return(): void {
    this.#verdict(NFT_RETURN, "");
  }

  accept(): void {
    this.#verdict(NF_ACCEPT, "");
  }

  drop(): void {
    this.#verdict(NF_DROP, "");
  }
}
