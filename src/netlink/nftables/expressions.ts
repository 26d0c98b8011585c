// The body of an nftables rule.
import type { Family } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Request } from "../codec.ts";
import {
  NF_DROP,
  NFT_CMP_EQ,
  NFT_CMP_NEQ,
  NFT_JUMP,
  NFT_META_IIFNAME,
  NFT_PAYLOAD_LL_HEADER,
  NFT_PAYLOAD_NETWORK_HEADER,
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
  NFTA_DATA_VALUE,
  NFTA_DATA_VERDICT,
  NFTA_EXPR_DATA,
  NFTA_EXPR_NAME,
  NFTA_IMMEDIATE_DATA,
  NFTA_IMMEDIATE_DREG,
  NFTA_LIST_ELEM,
  NFTA_LOOKUP_SET,
  NFTA_LOOKUP_SREG,
  NFTA_META_DREG,
  NFTA_META_KEY,
  NFTA_PAYLOAD_BASE,
  NFTA_PAYLOAD_DREG,
  NFTA_PAYLOAD_LEN,
  NFTA_PAYLOAD_OFFSET,
  NFTA_VERDICT_CHAIN,
  NFTA_VERDICT_CODE,
} from "./abi.ts";

const ETHER_SOURCE_OFFSET = 6;
const IPV4_SOURCE_OFFSET = 12;
const IPV4_DESTINATION_OFFSET = 16;
const IPV6_SOURCE_OFFSET = 8;
const IPV6_DESTINATION_OFFSET = 24;
const IFNAMSIZ = 16;

export function addData(request: Request, type: number, value: Buffer): void {
  request.nested(type, () => {
    request.bytes(NFTA_DATA_VALUE, value);
  });
}

/** Appends expressions to a rule. Each method is one statement of nft's language, and all share one register. */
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

  #compare(operator: number, value: Buffer): void {
    this.#expression("cmp", (request) => {
      request.u32be(NFTA_CMP_SREG, NFT_REG_1);
      request.u32be(NFTA_CMP_OP, operator);
      addData(request, NFTA_CMP_DATA, value);
    });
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
    if (family === 4) this.#load(NFT_PAYLOAD_NETWORK_HEADER, IPV4_SOURCE_OFFSET, 4);
    else this.#load(NFT_PAYLOAD_NETWORK_HEADER, IPV6_SOURCE_OFFSET, 16);
    this.#expression("lookup", (request) => {
      request.string(NFTA_LOOKUP_SET, set);
      request.u32be(NFTA_LOOKUP_SREG, NFT_REG_1);
    });
  }

  /** ip daddr != subnet */
  destinationOutside(subnet: Prefix): void {
    const size = subnet.address.bytes.length;
    this.#load(NFT_PAYLOAD_NETWORK_HEADER, size === 4 ? IPV4_DESTINATION_OFFSET : IPV6_DESTINATION_OFFSET, size);
    this.#expression("bitwise", (request) => {
      request.u32be(NFTA_BITWISE_SREG, NFT_REG_1);
      request.u32be(NFTA_BITWISE_DREG, NFT_REG_1);
      request.u32be(NFTA_BITWISE_LEN, size);
      addData(request, NFTA_BITWISE_MASK, subnet.mask());
      addData(request, NFTA_BITWISE_XOR, Buffer.alloc(size));
    });
    this.#compare(NFT_CMP_NEQ, subnet.first().bytes);
  }

  /** iifname "name" */
  arrivedOn(name: string): void {
    this.#expression("meta", (request) => {
      request.u32be(NFTA_META_DREG, NFT_REG_1);
      request.u32be(NFTA_META_KEY, NFT_META_IIFNAME);
    });
    const padded = Buffer.alloc(IFNAMSIZ);
    padded.write(name, 0);
    this.#compare(NFT_CMP_EQ, padded);
  }

  /** ether saddr mac */
  sourceMacIs(mac: string): void {
    const bytes = macBytes(mac);
    this.#load(NFT_PAYLOAD_LL_HEADER, ETHER_SOURCE_OFFSET, bytes.length);
    this.#compare(NFT_CMP_EQ, bytes);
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
