// The native matches that only the rules for forwarded packets have: the output link, and the connection's state.
import { netfilterRequest, NLM_F_APPEND, NLM_F_CREATE, type Request } from "../../netlink/codec.ts";
import {
  NFNL_SUBSYS_NFTABLES,
  NFT_CMP_EQ,
  NFT_CMP_NEQ,
  NFT_CT_STATE,
  NFT_META_OIFNAME,
  NFT_MSG_NEWRULE,
  NFT_REG_1,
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
  NFTA_EXPR_DATA,
  NFTA_EXPR_NAME,
  NFTA_LIST_ELEM,
  NFTA_META_DREG,
  NFTA_META_KEY,
  NFTA_RULE_CHAIN,
  NFTA_RULE_EXPRESSIONS,
  NFTA_RULE_TABLE,
} from "../../netlink/nftables/abi.ts";
import { addData, RuleBody } from "../../netlink/nftables/expressions.ts";
import type { Table } from "../../netlink/nftables/table.ts";
import { type IptablesRule, RELATED_OR_ESTABLISHED } from "./rule.ts";

function addExpression(request: Request, name: string, fill: () => void): void {
  request.nested(NFTA_LIST_ELEM, () => {
    request.string(NFTA_EXPR_NAME, name);
    request.nested(NFTA_EXPR_DATA, fill);
  });
}

function compare(request: Request, isEqual: boolean, value: Buffer): void {
  addExpression(request, "cmp", () => {
    request.u32be(NFTA_CMP_SREG, NFT_REG_1);
    request.u32be(NFTA_CMP_OP, isEqual ? NFT_CMP_EQ : NFT_CMP_NEQ);
    addData(request, NFTA_CMP_DATA, value);
  });
}

/** oifname "name", or oifname != "name" */
function matchOutputName(request: Request, name: string, isNegated: boolean): void {
  addExpression(request, "meta", () => {
    request.u32be(NFTA_META_DREG, NFT_REG_1);
    request.u32be(NFTA_META_KEY, NFT_META_OIFNAME);
  });
  compare(request, !isNegated, Buffer.from(`${name}\0`));
}

/** ct state related,established */
function matchEstablished(request: Request): void {
  addExpression(request, "ct", () => {
    request.u32be(NFTA_CT_DREG, NFT_REG_1);
    request.u32be(NFTA_CT_KEY, NFT_CT_STATE);
  });
  addExpression(request, "bitwise", () => {
    request.u32be(NFTA_BITWISE_SREG, NFT_REG_1);
    request.u32be(NFTA_BITWISE_DREG, NFT_REG_1);
    request.u32be(NFTA_BITWISE_LEN, 4);
    addData(request, NFTA_BITWISE_MASK, Buffer.from([RELATED_OR_ESTABLISHED, 0, 0, 0]));
    addData(request, NFTA_BITWISE_XOR, Buffer.alloc(4));
  });
  compare(request, false, Buffer.alloc(4));
}

/** Whether the rule needs `newForwardingRule`. In iptables' form, a connection's state is an extension instead. */
export function hasForwardingMatch(rule: IptablesRule, isNative: boolean): boolean {
  return rule.outInterface !== "" || (isNative && rule.connectionStates !== 0);
}

/** Builds the request for a rule that begins with these matches. `fill` adds the rest. The rule gets no nft comment. */
export function newForwardingRule(
  table: Table,
  chain: string,
  isFirst: boolean,
  rule: IptablesRule,
  isNative: boolean,
  fill: (body: RuleBody) => void,
): Request {
  const flags = NLM_F_CREATE | (isFirst ? 0 : NLM_F_APPEND);
  const request = netfilterRequest(NFNL_SUBSYS_NFTABLES, NFT_MSG_NEWRULE, flags, table.family);
  request.string(NFTA_RULE_TABLE, table.name);
  request.string(NFTA_RULE_CHAIN, chain);
  request.nested(NFTA_RULE_EXPRESSIONS, () => {
    if (rule.outInterface !== "") matchOutputName(request, rule.outInterface, rule.negatesOutInterface);
    if (isNative && rule.connectionStates !== 0) {
      if (rule.connectionStates !== RELATED_OR_ESTABLISHED) throw new Error("this state has no native form");
      matchEstablished(request);
    }
    fill(new RuleBody(request));
  });
  return request;
}
