// Which field an nftables expression loads.
import { addressSize, type Family } from "../../ip/address.ts";
import { IPPROTO_ICMP, IPPROTO_ICMPV6 } from "../../ip/protocol.ts";
import {
  NFT_CT_DIRECTION,
  NFT_CT_DST,
  NFT_CT_DST_IP,
  NFT_CT_DST_IP6,
  NFT_CT_L3PROTOCOL,
  NFT_CT_MARK,
  NFT_CT_PROTO_DST,
  NFT_CT_PROTO_SRC,
  NFT_CT_PROTOCOL,
  NFT_CT_SRC,
  NFT_CT_SRC_IP,
  NFT_CT_SRC_IP6,
  NFT_CT_STATE,
  NFT_CT_STATUS,
  NFT_FIB_RESULT_ADDRTYPE,
  NFT_FIB_RESULT_OIF,
  NFT_META_BRI_IIFNAME,
  NFT_META_BRI_OIFNAME,
  NFT_META_IIF,
  NFT_META_IIFNAME,
  NFT_META_L4PROTO,
  NFT_META_LEN,
  NFT_META_MARK,
  NFT_META_NFPROTO,
  NFT_META_OIF,
  NFT_META_OIFNAME,
  NFT_META_PKTTYPE,
  NFT_META_PROTOCOL,
  NFT_META_SKUID,
  NFT_PAYLOAD_LL_HEADER,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_PAYLOAD_TRANSPORT_HEADER,
  NFTA_FIB_F_IIF,
  NFTA_FIB_F_MARK,
  NFTA_FIB_F_OIF,
  NFTA_FIB_F_SADDR,
} from "../../netlink/nftables/abi.ts";
import type { Expression } from "../../netlink/nftables/decode.ts";
import { Load, type PacketField } from "./load.ts";
import { PROTOCOLS } from "./names.ts";
import { nftFamilyName, OMISSION } from "./rule-ref.ts";

interface HeaderField {
  readonly offset: number;
  readonly load: Load;
}

function at(offset: number, length: number, field: PacketField, text: string): HeaderField {
  return { offset, load: new Load(field, text, length) };
}

export function unknownLoad(text: string, length: number): Load {
  return new Load("unknown", text, length);
}

function networkHeader(family: Family): HeaderField[] {
  if (family === 6) {
    return [
      at(6, 1, "l4proto", "ip6 nexthdr"),
      at(7, 1, "hoplimit", "ip6 hoplimit"),
      at(8, 16, "saddr", "ip6 saddr"),
      at(24, 16, "daddr", "ip6 daddr"),
    ];
  }
  return [
    at(6, 2, "zero", "ip frag-off"),
    at(8, 1, "unknown", "ip ttl"),
    at(9, 1, "l4proto", "ip protocol"),
    at(12, 4, "saddr", "ip saddr"),
    at(16, 4, "daddr", "ip daddr"),
  ];
}

function transportHeader(protocol: number | undefined): HeaderField[] {
  if (protocol === IPPROTO_ICMP || protocol === IPPROTO_ICMPV6) {
    const name = protocol === IPPROTO_ICMP ? "icmp" : "icmpv6";
    return [at(0, 1, "icmp type", `${name} type`), at(1, 1, "zero", `${name} code`)];
  }
  const name = protocol === undefined ? "th" : PROTOCOLS.wordFor(protocol);
  const ports = [at(0, 2, "sport", `${name} sport`), at(2, 2, "dport", `${name} dport`)];
  return name === "tcp" ? [...ports, at(13, 1, "tcp flags", "tcp flags")] : ports;
}

function headerOf(base: number, family: Family, protocol: number | undefined): HeaderField[] {
  if (base === NFT_PAYLOAD_NETWORK_HEADER) return networkHeader(family);
  if (base === NFT_PAYLOAD_TRANSPORT_HEADER) return transportHeader(protocol);
  if (base !== NFT_PAYLOAD_LL_HEADER) return [];
  return [
    at(0, 6, "unknown", "ether daddr"),
    at(6, 6, "ether saddr", "ether saddr"),
    at(12, 2, "ether type", "ether type"),
  ];
}

/** Splits a payload into fields, since nft loads neighbours as one. `protocol` is what the rule has matched. */
export function payloadLoads(payload: Expression, family: Family, protocol: number | undefined): Load[] {
  const end = payload.offset + payload.length;
  const loads: Load[] = [];
  let offset = payload.offset;
  for (const { offset: start, load } of headerOf(payload.key, family, protocol)) {
    if (start !== offset || offset >= end) continue;
    const length = Math.min(load.length, end - offset);
    loads.push(new Load(load.field, load.text, length));
    offset += length;
  }
  const base = ["ll", "nh", "th"][payload.key] ?? "ih";
  return offset < end ? [...loads, unknownLoad(`@${base},${offset * 8},${(end - offset) * 8}`, end - offset)] : loads;
}

export function metaLoad(key: number): Load {
  if (key === NFT_META_IIFNAME) return new Load("iifname", "iifname", 16);
  if (key === NFT_META_OIFNAME) return new Load("oifname", "oifname", 16);
  if (key === NFT_META_L4PROTO) return new Load("l4proto", "meta l4proto", 1);
  if (key === NFT_META_NFPROTO) return new Load("nfproto", "meta nfproto", 1);
  if (key === NFT_META_MARK) return new Load("mark", "meta mark", 4);
  if (key === NFT_META_IIF) return new Load("iif", "iif", 4);
  if (key === NFT_META_OIF) return new Load("oif", "oif", 4);
  if (key === NFT_META_PROTOCOL) return new Load("ether type", "meta protocol", 2);
  if (key === NFT_META_PKTTYPE) return new Load("pkttype", "meta pkttype", 1);
  if (key === NFT_META_BRI_IIFNAME) return new Load("ibrname", "meta ibrname", 16);
  if (key === NFT_META_BRI_OIFNAME) return new Load("obrname", "meta obrname", 16);
  if (key === NFT_META_LEN) return unknownLoad("meta length", 4);
  return unknownLoad(key === NFT_META_SKUID ? "meta skuid" : `meta ${OMISSION}`, 4);
}

/** Tells whether a ct expression asks for the other family's address, at which the kernel ends the rule. */
export function asksForOtherFamily(ct: Expression, family: Family): boolean {
  if (family === 4) return ct.key === NFT_CT_SRC_IP6 || ct.key === NFT_CT_DST_IP6;
  return ct.key === NFT_CT_SRC_IP || ct.key === NFT_CT_DST_IP;
}

export function conntrackLoad(ct: Expression, family: Family): Load {
  const key = ct.key;
  if (key === NFT_CT_STATE) return new Load("ct state", "ct state", 4);
  if (key === NFT_CT_STATUS) return new Load("ct status", "ct status", 4);
  if (key === NFT_CT_MARK) return new Load("ct mark", "ct mark", 4);
  if (key === NFT_CT_DIRECTION) return new Load("ct direction", "ct direction", 1);
  if (key === NFT_CT_PROTOCOL) return new Load("l4proto", "ct protocol", 1);
  if (key === NFT_CT_L3PROTOCOL) return new Load("nfproto", "ct l3proto", 1);
  const isReply = ct.direction === 1;
  const tuple = isReply ? "ct reply" : "ct original";
  if (key === NFT_CT_PROTO_SRC) return new Load(isReply ? "reply sport" : "original sport", `${tuple} proto-src`, 2);
  if (key === NFT_CT_PROTO_DST) return new Load(isReply ? "reply dport" : "original dport", `${tuple} proto-dst`, 2);
  const header = `${tuple} ${nftFamilyName(family)}`;
  const size = addressSize(family);
  if (key === NFT_CT_SRC || key === (family === 4 ? NFT_CT_SRC_IP : NFT_CT_SRC_IP6))
    return new Load(isReply ? "reply saddr" : "original saddr", `${header} saddr`, size);
  if (key === NFT_CT_DST || key === (family === 4 ? NFT_CT_DST_IP : NFT_CT_DST_IP6))
    return new Load(isReply ? "reply daddr" : "original daddr", `${header} daddr`, size);
  return unknownLoad(`ct ${OMISSION}`, 4);
}

/** Describes a fib expression. A reverse path gives only whether there is a link, which is all that rules ask. */
export function fibLoad(fib: Expression): Load {
  const has = (flag: number): boolean => (fib.flags & flag) !== 0;
  const isSource = has(NFTA_FIB_F_SADDR);
  const isByLink = has(NFTA_FIB_F_IIF) || has(NFTA_FIB_F_OIF);
  const link = isByLink ? (has(NFTA_FIB_F_IIF) ? " . iif" : " . oif") : "";
  const text = `fib ${isSource ? "saddr" : "daddr"}${has(NFTA_FIB_F_MARK) ? " . mark" : ""}${link}`;
  if (fib.key === NFT_FIB_RESULT_ADDRTYPE) return new Load(isSource ? "saddr type" : "daddr type", `${text} type`, 4);
  if (fib.key !== NFT_FIB_RESULT_OIF || !isSource || has(NFTA_FIB_F_OIF)) return unknownLoad(`${text} oif`, 4);
  return new Load(isByLink ? "strict reverse path" : "loose reverse path", `${text} oif`, 4);
}
