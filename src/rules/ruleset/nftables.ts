// nftables' tables, iptables-nft's among them, read over netlink: a node need not have either program.
import type { Family } from "../../ip/address.ts";
import { NF_INET_FORWARD, NFPROTO_INET, NFPROTO_IPV4, NFPROTO_IPV6 } from "../../netlink/nftables/abi.ts";
import { Nftables } from "../../netlink/nftables/connection.ts";
import type { StoredChain } from "../../netlink/nftables/decode.ts";
import { Table } from "../../netlink/nftables/table.ts";
import { type Chain, type FirewallTable, nftFamilyName } from "./chain.ts";
import { decodeFirewallRule } from "./nft-rule.ts";

const IPTABLES_TABLES: readonly string[] = ["filter", "nat", "mangle", "raw", "security"];
const IPTABLES_CHAINS: readonly string[] = ["FORWARD", "POSTROUTING"];

function chainOf({ name, hook, dropsByDefault }: StoredChain): Chain {
  return { name, isForwardHook: hook?.number === NF_INET_FORWARD, dropsByDefault, rules: [] };
}

/** Only the chains that `roots` lead to get their rules: kube-proxy may have tens of thousands of others. */
function readRules(nft: Nftables, table: Table, family: Family, chains: Chain[], roots: readonly string[]): void {
  const pending = [...roots];
  const seen = new Set<string>();
  while (pending.length > 0) {
    const name = pending.pop() ?? "";
    const chain = seen.has(name) ? undefined : chains.find((candidate) => candidate.name === name);
    seen.add(name);
    if (chain === undefined) continue;
    for (const stored of nft.rules(table, name)) {
      const rule = decodeFirewallRule(stored.expressions(), family);
      chain.rules.push(rule);
      pending.push(rule.target);
    }
  }
}

function readTables(nft: Nftables, protocol: number, family: Family): FirewallTable[] {
  const everyChain = nft.chains(protocol);
  const active = nft.tables(protocol).filter((table) => !table.isDormant);
  return active.map(({ name }): FirewallTable => {
    const chains = everyChain.filter((chain) => chain.table === name).map((chain) => chainOf(chain));
    const roots = chains
      .filter((chain) => chain.isForwardHook || IPTABLES_CHAINS.includes(chain.name))
      .map((chain) => chain.name);
    readRules(nft, new Table(protocol, name), family, chains, roots);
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
  const nft = new Nftables();
  try {
    const own = readTables(nft, family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6, family);
    return [...own, ...readTables(nft, NFPROTO_INET, family)];
  } finally {
    nft.close();
  }
}
