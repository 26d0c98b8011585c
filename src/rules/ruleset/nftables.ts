// nftables' tables, iptables-nft's among them, read over netlink: a node need not have either program.
import type { Family } from "../../ip/address.ts";
import { NLM_F_DUMP, Payload, Request } from "../../netlink/codec.ts";
import {
  NF_DROP,
  NFNL_SUBSYS_NFTABLES,
  NFPROTO_INET,
  NFPROTO_IPV4,
  NFPROTO_IPV6,
  NFT_MSG_GETCHAIN,
  NFT_MSG_GETTABLE,
  NFTA_CHAIN_HOOK,
  NFTA_CHAIN_NAME,
  NFTA_CHAIN_TABLE,
  NFTA_HOOK_HOOKNUM,
  NFTA_LIST_ELEM,
  NFTA_RULE_EXPRESSIONS,
  NFTA_TABLE_NAME,
} from "../../netlink/nftables/abi.ts";
import { lacksNftables } from "../../netlink/nftables/connection.ts";
import { NFGENMSG_SIZE, Table } from "../../netlink/nftables/table.ts";
import { type Netlink, NETLINK_NETFILTER, openNetlink } from "../../netlink/socket.ts";
import { type Chain, type FirewallTable, nftFamilyName } from "./chain.ts";
import { NF_INET_FORWARD, NFT_TABLE_F_DORMANT, NFTA_CHAIN_POLICY, NFTA_TABLE_FLAGS } from "./nft-abi.ts";
import { decodeFirewallRule, numberIn } from "./nft-rule.ts";

const IPTABLES_TABLES: readonly string[] = ["filter", "nat", "mangle", "raw", "security"];
const IPTABLES_CHAINS: readonly string[] = ["FORWARD", "POSTROUTING"];

function dump(socket: Netlink, request: Request): Payload[] {
  return socket.dump("read nftables", request).bodies.map((body) => new Payload(body, NFGENMSG_SIZE));
}

function dumpAll(socket: Netlink, type: number, protocol: number): Payload[] {
  return dump(socket, new Request((NFNL_SUBSYS_NFTABLES << 8) | type, NLM_F_DUMP, Buffer.from([protocol, 0, 0, 0])));
}

function decodeChain(data: Payload): Chain {
  return {
    name: data.string(NFTA_CHAIN_NAME),
    isForwardHook: numberIn(data.nested(NFTA_CHAIN_HOOK), NFTA_HOOK_HOOKNUM) === NF_INET_FORWARD,
    dropsByDefault: numberIn(data, NFTA_CHAIN_POLICY) === NF_DROP,
    rules: [],
  };
}

/** Only the chains that `roots` lead to get their rules: kube-proxy may have tens of thousands of others. */
function readRules(socket: Netlink, table: Table, family: Family, chains: Chain[], roots: readonly string[]): void {
  const pending = [...roots];
  const seen = new Set<string>();
  while (pending.length > 0) {
    const name = pending.pop() ?? "";
    const chain = seen.has(name) ? undefined : chains.find((candidate) => candidate.name === name);
    seen.add(name);
    if (chain === undefined) continue;
    for (const data of dump(socket, table.listRules(name))) {
      const rule = decodeFirewallRule(data.nested(NFTA_RULE_EXPRESSIONS).list(NFTA_LIST_ELEM), family);
      chain.rules.push(rule);
      pending.push(rule.target);
    }
  }
}

function readTables(socket: Netlink, protocol: number, family: Family): FirewallTable[] {
  const everyChain = dumpAll(socket, NFT_MSG_GETCHAIN, protocol);
  const active = dumpAll(socket, NFT_MSG_GETTABLE, protocol).filter(
    (data) => (numberIn(data, NFTA_TABLE_FLAGS) & NFT_TABLE_F_DORMANT) === 0,
  );
  return active.map((data): FirewallTable => {
    const name = data.string(NFTA_TABLE_NAME);
    const chains = everyChain
      .filter((chain) => chain.string(NFTA_CHAIN_TABLE) === name)
      .map((chain) => decodeChain(chain));
    const roots = chains
      .filter((chain) => chain.isForwardHook || IPTABLES_CHAINS.includes(chain.name))
      .map((chain) => chain.name);
    readRules(socket, new Table(protocol, name), family, chains, roots);
    const isIptables =
      protocol !== NFPROTO_INET &&
      IPTABLES_TABLES.includes(name) &&
      roots.some((root) => IPTABLES_CHAINS.includes(root));
    return {
      backend: isIptables ? "iptables-nft" : "nftables",
      family: protocol === NFPROTO_INET ? "inet" : nftFamilyName(family),
      name,
      chains,
    };
  });
}

/** Every table that sees packets of this family, with the rules behind its forward chains and iptables' POSTROUTING. */
export function readNftables(family: Family): FirewallTable[] {
  try {
    using socket = openNetlink(NETLINK_NETFILTER);
    const own = readTables(socket, family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6, family);
    return [...own, ...readTables(socket, NFPROTO_INET, family)];
  } catch (error) {
    if (lacksNftables(error)) return [];
    throw error;
  }
}
