// The body of an nftables rule.
import { addressSize, type Family } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Request } from "../codec.ts";
import { RTN_LOCAL } from "../route/abi.ts";
import {
  NF_DROP,
  NFPROTO_IPV4,
  NFPROTO_IPV6,
  NFT_CMP_EQ,
  NFT_CMP_NEQ,
  NFT_CT_STATE,
  NFT_CT_STATUS,
  NFT_FIB_RESULT_ADDRTYPE,
  NFT_JUMP,
  NFT_META_IIF,
  NFT_META_IIFNAME,
  NFT_META_L4PROTO,
  NFT_META_MARK,
  NFT_NAT_DNAT,
  NFT_PAYLOAD_LL_HEADER,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_PAYLOAD_TRANSPORT_HEADER,
  NFT_REG32_00,
  NFT_REG32_04,
  NFT_REG_1,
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
  NFTA_FIB_FLAGS,
  NFTA_FIB_RESULT,
  NFTA_IMMEDIATE_DATA,
  NFTA_IMMEDIATE_DREG,
  NFTA_LIST_ELEM,
  NFTA_LOOKUP_DREG,
  NFTA_LOOKUP_SET,
  NFTA_LOOKUP_SREG,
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
/** The same in TCP, UDP and SCTP. */
export const DESTINATION_PORT_OFFSET = 2;
const IFNAMSIZ = 16;
const LOOPBACK_INDEX = 1;

/** The bits of `ct state` for established and related connections, and that of `ct status` for a translated destination. */
const STATE_ESTABLISHED_OR_RELATED = 0x6;
const STATUS_DNAT = 0x20;

function sourceOffset(family: Family): number {
  return family === 4 ? IPV4_SOURCE_OFFSET : IPV6_SOURCE_OFFSET;
}

export function destinationOffset(family: Family): number {
  return family === 4 ? IPV4_DESTINATION_OFFSET : IPV6_DESTINATION_OFFSET;
}

export function nftFamily(family: Family): number {
  return family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

/** Marks, link indexes and the like lie in a register in host order. */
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

/** Appends expressions to a rule. Each public method is one statement of nft's language. */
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

  #load(register: number, base: number, offset: number, length: number): void {
    this.#expression("payload", (request) => {
      request.u32be(NFTA_PAYLOAD_DREG, register);
      request.u32be(NFTA_PAYLOAD_BASE, base);
      request.u32be(NFTA_PAYLOAD_OFFSET, offset);
      request.u32be(NFTA_PAYLOAD_LEN, length);
    });
  }

  #loadMeta(register: number, key: number): void {
    this.#expression("meta", (request) => {
      request.u32be(NFTA_META_DREG, register);
      request.u32be(NFTA_META_KEY, key);
    });
  }

  /** A concatenation fills consecutive 4-byte registers, from `first` on. */
  #loadPortKey(first: number, family: Family, withAddress: boolean): void {
    if (withAddress) this.#load(first, NFT_PAYLOAD_NETWORK_HEADER, destinationOffset(family), addressSize(family));
    const next = first + (withAddress ? addressSize(family) / 4 : 0);
    this.#loadMeta(next, NFT_META_L4PROTO);
    this.#load(next + 1, NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, 2);
  }

  /** The value that a map gives takes the place of the key. */
  #lookUp(register: number, set: string, isMap: boolean): void {
    this.#expression("lookup", (request) => {
      request.string(NFTA_LOOKUP_SET, set);
      request.u32be(NFTA_LOOKUP_SREG, register);
      if (isMap) request.u32be(NFTA_LOOKUP_DREG, register);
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
    this.#load(NFT_REG_1, NFT_PAYLOAD_NETWORK_HEADER, offset, size);
    if (subnet.hostBits() > 0) this.#bitwise(subnet.mask(), Buffer.alloc(size));
    this.#compare(operator, subnet.first().bytes);
  }

  #connectionLacks(key: number, bits: number): void {
    this.#expression("ct", (request) => {
      request.u32be(NFTA_CT_DREG, NFT_REG_1);
      request.u32be(NFTA_CT_KEY, key);
    });
    this.#bitwise(hostWord(bits), hostWord(0));
    this.#compare(NFT_CMP_EQ, hostWord(0));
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
  sourceIn(family: Family, set: string): void {
    this.#load(NFT_REG_1, NFT_PAYLOAD_NETWORK_HEADER, sourceOffset(family), addressSize(family));
    this.#lookUp(NFT_REG_1, set, false);
  }

  /** ip saddr subnet */
  sourceInside(subnet: Prefix): void {
    this.#compareAddress(sourceOffset(subnet.address.family), NFT_CMP_EQ, subnet);
  }

  /** ip daddr subnet */
  destinationInside(subnet: Prefix): void {
    this.#compareAddress(destinationOffset(subnet.address.family), NFT_CMP_EQ, subnet);
  }

  /** ip daddr != subnet */
  destinationOutside(subnet: Prefix): void {
    this.#compareAddress(destinationOffset(subnet.address.family), NFT_CMP_NEQ, subnet);
  }

  /** fib daddr type local */
  destinationIsLocal(): void {
    this.#expression("fib", (request) => {
      request.u32be(NFTA_FIB_DREG, NFT_REG_1);
      request.u32be(NFTA_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE);
      request.u32be(NFTA_FIB_FLAGS, NFTA_FIB_F_DADDR);
    });
    this.#compare(NFT_CMP_EQ, hostWord(RTN_LOCAL));
  }

  /** [ip daddr .] meta l4proto . th dport @set */
  portIn(family: Family, withAddress: boolean, set: string): void {
    this.#loadPortKey(NFT_REG32_00, family, withAddress);
    this.#lookUp(NFT_REG32_00, set, false);
  }

  /** iifname "name" */
  arrivedOn(name: string): void {
    this.#loadMeta(NFT_REG_1, NFT_META_IIFNAME);
    const padded = Buffer.alloc(IFNAMSIZ);
    padded.write(name, 0);
    this.#compare(NFT_CMP_EQ, padded);
  }

  /** iif != lo */
  arrivedFromElsewhere(): void {
    this.#loadMeta(NFT_REG_1, NFT_META_IIF);
    this.#compare(NFT_CMP_NEQ, hostWord(LOOPBACK_INDEX));
  }

  /** ether saddr mac */
  sourceMacIs(mac: string): void {
    const bytes = macBytes(mac);
    this.#load(NFT_REG_1, NFT_PAYLOAD_LL_HEADER, ETHER_SOURCE_OFFSET, bytes.length);
    this.#compare(NFT_CMP_EQ, bytes);
  }

  /** ct state & (established | related) == 0 */
  isUnsolicited(): void {
    this.#connectionLacks(NFT_CT_STATE, STATE_ESTABLISHED_OR_RELATED);
  }

  /** ct status & dnat == 0 */
  isUntranslated(): void {
    this.#connectionLacks(NFT_CT_STATUS, STATUS_DNAT);
  }

  /** meta mark & 1 << bit != 0 */
  hasMarkBit(bit: number): void {
    this.#loadMeta(NFT_REG_1, NFT_META_MARK);
    this.#bitwise(hostWord(1 << bit), hostWord(0));
    this.#compare(NFT_CMP_NEQ, hostWord(0));
  }

  /** meta mark set meta mark | 1 << bit */
  setMarkBit(bit: number): void {
    this.#loadMeta(NFT_REG_1, NFT_META_MARK);
    this.#bitwise(hostWord(~(1 << bit)), hostWord(1 << bit));
    this.#expression("meta", (request) => {
      request.u32be(NFTA_META_KEY, NFT_META_MARK);
      request.u32be(NFTA_META_SREG, NFT_REG_1);
    });
  }

  /** dnat to <key> map @addresses : <key> map @ports, with the key of `portIn` */
  translateByPort(family: Family, withAddress: boolean, addresses: string, ports: string): void {
    this.#loadPortKey(NFT_REG32_00, family, withAddress);
    this.#lookUp(NFT_REG32_00, addresses, true);
    this.#loadPortKey(NFT_REG32_04, family, withAddress);
    this.#lookUp(NFT_REG32_04, ports, true);
    this.#expression("nat", (request) => {
      request.u32be(NFTA_NAT_TYPE, NFT_NAT_DNAT);
      request.u32be(NFTA_NAT_FAMILY, nftFamily(family));
      request.u32be(NFTA_NAT_REG_ADDR_MIN, NFT_REG32_00);
      request.u32be(NFTA_NAT_REG_PROTO_MIN, NFT_REG32_04);
    });
  }

  masquerade(): void {
    this.#expression("masq", (_request) => {});
  }

  jump(chain: string): void {
    this.#verdict(NFT_JUMP, chain);
  }

  return(): void {
    this.#verdict(NFT_RETURN, "");
  }

  drop(): void {
    this.#verdict(NF_DROP, "");
  }
}
