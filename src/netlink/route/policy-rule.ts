// The rules that choose a routing table, as `ip rule` lists them.
import { type Family, unspecifiedAddress } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { NLM_F_DUMP, Payload, Request, requireSize } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  FIB_RULE_INVERT,
  FRA_DST,
  FRA_FWMARK,
  FRA_FWMASK,
  FRA_IIFNAME,
  FRA_OIFNAME,
  FRA_PRIORITY,
  FRA_SRC,
  FRA_SUPPRESS_PREFIXLEN,
  FRA_TABLE,
  FR_ACT_TO_TBL,
  RTM_GETRULE,
} from "./abi.ts";
import { addressFamily, addressOf } from "./address.ts";
import { RTMSG_SIZE } from "./route.ts";

export interface PolicyRule {
  readonly priority: number;
  readonly source: Prefix;
  readonly destination: Prefix;
  readonly incoming: string | undefined;
  readonly mark: number;
  readonly markMask: number;
  /** Whether the rule applies only to sockets that are bound to a link. */
  readonly needsBoundLink: boolean;
  /** The rule's suppress_prefixlength, or -1: a route is ignored if its prefix is no longer than this. */
  readonly suppressedLength: number;
  readonly isInverted: boolean;
  /** The table to look in, or undefined for a rule that decides by itself, such as a blackhole. */
  readonly table: number | undefined;
}

/** Decodes a rule. Its struct fib_rule_hdr is laid out as a struct rtmsg, with the action in place of the type. */
function decodePolicyRule(body: Buffer, family: Family): PolicyRule {
  const attributes = new Payload(body, RTMSG_SIZE);
  const prefix = (type: number, length: number): Prefix =>
    new Prefix(addressOf(addressFamily(family), attributes.bytes(type)) ?? unspecifiedAddress(family), length);
  return {
    priority: attributes.u32(FRA_PRIORITY, 0),
    source: prefix(FRA_SRC, body.readUInt8(2)),
    destination: prefix(FRA_DST, body.readUInt8(1)),
    incoming: attributes.has(FRA_IIFNAME) ? attributes.string(FRA_IIFNAME) : undefined,
    mark: attributes.u32(FRA_FWMARK, 0),
    markMask: attributes.u32(FRA_FWMASK, 0),
    needsBoundLink: attributes.has(FRA_OIFNAME),
    suppressedLength: attributes.s32(FRA_SUPPRESS_PREFIXLEN, -1),
    isInverted: (body.readUInt32LE(8) & FIB_RULE_INVERT) !== 0,
    table: body.readUInt8(7) === FR_ACT_TO_TBL ? attributes.u32(FRA_TABLE, body.readUInt8(4)) : undefined,
  };
}

/** Lists the rules in the order that the kernel tries them. A kernel without policy routing has none. */
export function listPolicyRules(socket: Netlink, family: Family): PolicyRule[] {
  const dump = socket.dump("list routing rules", new Request(RTM_GETRULE, NLM_F_DUMP, Buffer.alloc(RTMSG_SIZE)));
  const rules: PolicyRule[] = [];
  for (const body of dump.bodies) {
    if (requireSize(body, RTMSG_SIZE).readUInt8(0) === addressFamily(family))
      rules.push(decodePolicyRule(body, family));
  }
  return rules;
}
