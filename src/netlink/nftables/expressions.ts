// The body of an nftables rule.
import { type Address, addressSize, type Family } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { portBytes } from "../../ip/protocol.ts";
import type { Request } from "../codec.ts";
import { RTN_LOCAL } from "../route/abi.ts";
import * as abi from "./abi.ts";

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
  return family === 4 ? abi.NFPROTO_IPV4 : abi.NFPROTO_IPV6;
}

/** Encodes a number in host order, as a register holds a mark or an address type. */
function hostWord(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value >>> 0, 0);
  return bytes;
}

export function addData(request: Request, type: number, value: Buffer): void {
  request.nested(type, () => {
    request.bytes(abi.NFTA_DATA_VALUE, value);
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
    request.nested(abi.NFTA_LIST_ELEM, () => {
      request.string(abi.NFTA_EXPR_NAME, name);
      request.nested(abi.NFTA_EXPR_DATA, () => {
        fill(request);
      });
    });
  }

  #load(base: number, offset: number, length: number): void {
    this.#expression("payload", (request) => {
      request.u32be(abi.NFTA_PAYLOAD_DREG, abi.NFT_REG_1);
      request.u32be(abi.NFTA_PAYLOAD_BASE, base);
      request.u32be(abi.NFTA_PAYLOAD_OFFSET, offset);
      request.u32be(abi.NFTA_PAYLOAD_LEN, length);
    });
  }

  #loadMeta(key: number): void {
    this.#expression("meta", (request) => {
      request.u32be(abi.NFTA_META_DREG, abi.NFT_REG_1);
      request.u32be(abi.NFTA_META_KEY, key);
    });
  }

  #bitwise(mask: Buffer, xor: Buffer): void {
    this.#expression("bitwise", (request) => {
      request.u32be(abi.NFTA_BITWISE_SREG, abi.NFT_REG_1);
      request.u32be(abi.NFTA_BITWISE_DREG, abi.NFT_REG_1);
      request.u32be(abi.NFTA_BITWISE_LEN, mask.length);
      addData(request, abi.NFTA_BITWISE_MASK, mask);
      addData(request, abi.NFTA_BITWISE_XOR, xor);
    });
  }

  #compare(operator: number, value: Buffer): void {
    this.#expression("cmp", (request) => {
      request.u32be(abi.NFTA_CMP_SREG, abi.NFT_REG_1);
      request.u32be(abi.NFTA_CMP_OP, operator);
      addData(request, abi.NFTA_CMP_DATA, value);
    });
  }

  #compareAddress(offset: number, operator: number, subnet: Prefix): void {
    const size = subnet.address.bytes.length;
    this.#load(abi.NFT_PAYLOAD_NETWORK_HEADER, offset, size);
    if (subnet.hostBits() > 0) this.#bitwise(subnet.mask(), Buffer.alloc(size));
    this.#compare(operator, subnet.first().bytes);
  }

  #constant(register: number, value: Buffer): void {
    this.#expression("immediate", (request) => {
      request.u32be(abi.NFTA_IMMEDIATE_DREG, register);
      addData(request, abi.NFTA_IMMEDIATE_DATA, value);
    });
  }

  #compareAddressType(flag: number, operator: number): void {
    this.#expression("fib", (request) => {
      request.u32be(abi.NFTA_FIB_DREG, abi.NFT_REG_1);
      request.u32be(abi.NFTA_FIB_RESULT, abi.NFT_FIB_RESULT_ADDRTYPE);
      request.u32be(abi.NFTA_FIB_FLAGS, flag);
    });
    this.#compare(operator, hostWord(RTN_LOCAL));
  }

  #verdict(code: number, chain: string): void {
    this.#expression("immediate", (request) => {
      request.u32be(abi.NFTA_IMMEDIATE_DREG, abi.NFT_REG_VERDICT);
      request.nested(abi.NFTA_IMMEDIATE_DATA, () => {
        request.nested(abi.NFTA_DATA_VERDICT, () => {
          request.u32be(abi.NFTA_VERDICT_CODE, code);
          if (chain !== "") request.string(abi.NFTA_VERDICT_CHAIN, chain);
        });
      });
    });
  }

  /** ip saddr @set */
  matchSourceSet(family: Family, set: string): void {
    this.#load(abi.NFT_PAYLOAD_NETWORK_HEADER, sourceOffset(family), addressSize(family));
    this.#expression("lookup", (request) => {
      request.string(abi.NFTA_LOOKUP_SET, set);
      request.u32be(abi.NFTA_LOOKUP_SREG, abi.NFT_REG_1);
    });
  }

  /** ip saddr subnet */
  matchSource(subnet: Prefix): void {
    this.#compareAddress(sourceOffset(subnet.address.family), abi.NFT_CMP_EQ, subnet);
  }

  /** ip daddr subnet */
  matchDestination(subnet: Prefix): void {
    this.#compareAddress(destinationOffset(subnet.address.family), abi.NFT_CMP_EQ, subnet);
  }

  /** ip daddr != subnet */
  excludeDestination(subnet: Prefix): void {
    this.#compareAddress(destinationOffset(subnet.address.family), abi.NFT_CMP_NEQ, subnet);
  }

  /** fib daddr type local */
  matchLocalDestination(): void {
    this.#compareAddressType(abi.NFTA_FIB_F_DADDR, abi.NFT_CMP_EQ);
  }

  /** fib saddr type != local */
  excludeLocalSource(): void {
    this.#compareAddressType(abi.NFTA_FIB_F_SADDR, abi.NFT_CMP_NEQ);
  }

  /** ip protocol tcp, or in IPv6 meta l4proto tcp. For IPv4, iptables before 1.8.8 reads only the first form. */
  matchProtocol(family: Family, protocol: number): void {
    if (family === 4) this.#load(abi.NFT_PAYLOAD_NETWORK_HEADER, IPV4_PROTOCOL_OFFSET, 1);
    else this.#loadMeta(abi.NFT_META_L4PROTO);
    this.#compare(abi.NFT_CMP_EQ, Buffer.from([protocol]));
  }

  /** th dport first-last */
  matchPorts(first: number, last: number): void {
    this.#load(abi.NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, 2);
    this.#compare(first === last ? abi.NFT_CMP_EQ : abi.NFT_CMP_GTE, portBytes(first));
    if (first !== last) this.#compare(abi.NFT_CMP_LTE, portBytes(last));
  }

  /** iifname "name" */
  arrivedOn(name: string): void {
    this.#loadMeta(abi.NFT_META_IIFNAME);
    const padded = Buffer.alloc(IFNAMSIZ);
    padded.write(name, 0);
    this.#compare(abi.NFT_CMP_EQ, padded);
  }

  /** iifname "start*" */
  matchInputPrefix(start: string): void {
    this.#loadMeta(abi.NFT_META_IIFNAME);
    this.#compare(abi.NFT_CMP_EQ, Buffer.from(start));
  }

  /** ether saddr mac */
  matchSourceMac(mac: string): void {
    const bytes = macBytes(mac);
    this.#load(abi.NFT_PAYLOAD_LL_HEADER, ETHER_SOURCE_OFFSET, bytes.length);
    this.#compare(abi.NFT_CMP_EQ, bytes);
  }

  /** meta mark & bits == bits */
  matchMarkBits(bits: number): void {
    this.#loadMeta(abi.NFT_META_MARK);
    this.#bitwise(hostWord(bits), hostWord(0));
    this.#compare(abi.NFT_CMP_EQ, hostWord(bits));
  }

  /** meta mark set meta mark | bits */
  setMarkBits(bits: number): void {
    this.#loadMeta(abi.NFT_META_MARK);
    this.#bitwise(hostWord(~bits), hostWord(bits));
    this.#expression("meta", (request) => {
      request.u32be(abi.NFTA_META_KEY, abi.NFT_META_MARK);
      request.u32be(abi.NFTA_META_SREG, abi.NFT_REG_1);
    });
  }

  /** dnat to address:port. Port 0 leaves the packet's port as it is. */
  dnat(address: Address, port: number): void {
    this.#constant(abi.NFT_REG_1, address.bytes);
    if (port !== 0) this.#constant(abi.NFT_REG_2, portBytes(port));
    this.#expression("nat", (request) => {
      request.u32be(abi.NFTA_NAT_TYPE, abi.NFT_NAT_DNAT);
      request.u32be(abi.NFTA_NAT_FAMILY, nftFamily(address.family));
      request.u32be(abi.NFTA_NAT_REG_ADDR_MIN, abi.NFT_REG_1);
      if (port !== 0) request.u32be(abi.NFTA_NAT_REG_PROTO_MIN, abi.NFT_REG_2);
    });
  }

  /** Adds an iptables match or target. Both use the same attribute numbers. `info` is the extension's struct. */
  extension(kind: "match" | "target", name: string, revision: number, info: Buffer): void {
    this.#expression(kind, (request) => {
      request.string(abi.NFTA_MATCH_NAME, name);
      request.u32be(abi.NFTA_MATCH_REV, revision);
      request.bytes(abi.NFTA_MATCH_INFO, info);
    });
  }

  counter(): void {
    this.#expression("counter", (_request) => {});
  }

  masquerade(): void {
    this.#expression("masq", (_request) => {});
  }

  jump(chain: string): void {
    this.#verdict(abi.NFT_JUMP, chain);
  }

  return(): void {
    this.#verdict(abi.NFT_RETURN, "");
  }

  accept(): void {
    this.#verdict(abi.NF_ACCEPT, "");
  }

  drop(): void {
    this.#verdict(abi.NF_DROP, "");
  }
}
