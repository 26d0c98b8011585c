// Reading one rule of upstream's portmap, from nftables or from a line of iptables-save. It knows only the few forms
// that portmap writes, and passes over any other match.
import { Address, addressSize, type Family, parseAddress } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { parsePrefix } from "../../ip/prefix.ts";
import { parseProtocol } from "../../ip/protocol.ts";
import { textBeforeNul } from "../../netlink/codec.ts";
import {
  NFT_CMP_EQ,
  NFT_META_L4PROTO,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_PAYLOAD_TRANSPORT_HEADER,
} from "../../netlink/nftables/abi.ts";
import { Expression, type Rule } from "../../netlink/nftables/decode.ts";
import {
  DESTINATION_PORT_OFFSET,
  destinationOffset,
  IPV4_PROTOCOL_OFFSET,
} from "../../netlink/nftables/expressions.ts";
import type { Forward } from "./mapping.ts";

// Offsets in the structs of iptables' extensions.
const MULTIPORT_COUNT = 1;
const MULTIPORT_PORTS = 2;
const PORT_MATCH_DESTINATION = 4;
const SCTP_MATCH_DESTINATION = 0;
const NAT_RANGE_ADDRESS = 4;
const NAT_RANGE_PORT = 36;

export class UpstreamRule {
  readonly chain: string;
  /** What deletes it: the handle in nftables, and the line in iptables-legacy. */
  handle: Buffer = Buffer.alloc(0);
  line = "";
  comment = "";
  protocol = 0;
  destination: Address | undefined = undefined;
  readonly ports: number[] = [];
  jumpsTo: string | undefined = undefined;
  /** Where a DNAT rule leads. */
  target: Address | undefined = undefined;
  targetPort = 0;

  constructor(chain: string) {
    this.chain = chain;
  }

  /** Undefined unless it is a DNAT rule. */
  forward(): Forward | undefined {
    const target = this.target;
    if (target === undefined) return undefined;
    const hostPort = this.ports[0] ?? 0;
    return { protocol: this.protocol, hostIP: this.destination, hostPort, target, containerPort: this.targetPort };
  }
}

function readExtension(rule: UpstreamRule, name: string, info: Buffer, family: Family): void {
  if (name === "comment") rule.comment = textBeforeNul(info);
  else if (name === "tcp" || name === "udp") rule.ports.push(info.readUInt16LE(PORT_MATCH_DESTINATION));
  else if (name === "sctp") rule.ports.push(info.readUInt16LE(SCTP_MATCH_DESTINATION));
  else if (name === "multiport") {
    for (let i = 0; i < info.readUInt8(MULTIPORT_COUNT); i++)
      rule.ports.push(info.readUInt16LE(MULTIPORT_PORTS + 2 * i));
  } else if (name === "DNAT" && info.length >= NAT_RANGE_PORT + 2) {
    rule.target = new Address(info.subarray(NAT_RANGE_ADDRESS, NAT_RANGE_ADDRESS + addressSize(family)));
    rule.targetPort = info.readUInt16BE(NAT_RANGE_PORT);
  }
}

/** `load` is the expression that filled the register which is compared with `value`. */
function readComparison(rule: UpstreamRule, load: Expression, value: Buffer, family: Family): void {
  const isField = (base: number, offset: number, length: number): boolean =>
    load.name === "payload" && load.key === base && load.offset === offset && value.length === length;
  // iptables-nft before 1.8.8 takes IPv4's protocol from the header.
  const isProtocol =
    (load.name === "meta" && load.key === NFT_META_L4PROTO) ||
    isField(NFT_PAYLOAD_NETWORK_HEADER, IPV4_PROTOCOL_OFFSET, 1);
  if (isProtocol) rule.protocol = value.readUInt8(0);
  else if (isField(NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, 2)) rule.ports.push(value.readUInt16BE(0));
  else if (isField(NFT_PAYLOAD_NETWORK_HEADER, destinationOffset(family), addressSize(family))) {
    rule.destination = new Address(value);
  }
}

/** A rule that iptables-nft or nft wrote. */
export function decodeUpstreamRule(stored: Rule, chain: string, family: Family): UpstreamRule {
  const rule = new UpstreamRule(chain);
  rule.handle = stored.handle();
  rule.comment = stored.comment();
  let previous = new Expression("");
  for (const expression of stored.expressions()) {
    const { name, value } = expression;
    if (name === "match" || name === "target") readExtension(rule, expression.subject, value, family);
    else if (name === "cmp" && expression.key === NFT_CMP_EQ) readComparison(rule, previous, value, family);
    // nft's dnat takes its address and port from registers. portmap's rules have no other constants.
    else if (name === "immediate" && value.length === addressSize(family)) rule.target = new Address(value);
    else if (name === "immediate" && value.length === 2) rule.targetPort = value.readUInt16BE(0);
    else if (name === "immediate") rule.jumpsTo = expression.verdict?.chain;
    previous = expression;
  }
  return rule;
}

/** Of a line such as `-A CNI-DN-… -p tcp -m tcp --dport 8080 -j DNAT --to-destination 10.244.1.2:80`. */
export function parseUpstreamRule(line: string, chain: string): UpstreamRule {
  const rule = new UpstreamRule(chain);
  const words = line.split(" ");
  const valueOf = (option: string): string => (words.includes(option) ? (words[words.indexOf(option) + 1] ?? "") : "");
  rule.line = line;
  rule.comment = ((line.split(' --comment "')[1] ?? "").split('" -')[0] ?? "").split('\\"').join('"');
  rule.protocol = parseProtocol(valueOf("-p")) ?? 0;
  rule.destination = parsePrefix(valueOf("-d"))?.address;
  for (const port of (valueOf("--dports") || valueOf("--dport")).split(",")) rule.ports.push(parseDecimal(port));
  rule.jumpsTo = valueOf("-j");
  const parts = valueOf("--to-destination").split(":");
  const address = parts.slice(0, -1).join(":");
  rule.target = parseAddress(address.startsWith("[") ? address.slice(1, -1) : address);
  rule.targetPort = parseDecimal(parts.at(-1) ?? "");
  return rule;
}
