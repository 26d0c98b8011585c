// nftables' tables, iptables-nft's among them, read over netlink: a node need not have either program.
import { textBeforeNul } from "../../netlink/codec.ts";
import {
  NFPROTO_BRIDGE,
  NFPROTO_INET,
  NFPROTO_IPV4,
  NFPROTO_IPV6,
  NFT_SET_CONCAT,
  NFT_SET_INTERVAL,
} from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { Rule, type StoredChain, type StoredElement } from "../../netlink/nftables/decode.ts";
import { Table } from "../../netlink/nftables/table.ts";
import { Members } from "./members.ts";
import { compileNftRule, type NftRuleScope, soleAddressOf } from "./nft-rule.ts";
import { HOOK_NAMES } from "./packet.ts";
import type { TableFamily } from "./rule-ref.ts";
import type { RuleContext } from "./rule.ts";
import type { BaseChain, ChainSource, TableSource } from "./table.ts";

const IPTABLES_TABLES: readonly string[] = ["filter", "nat", "mangle", "raw", "security"];

function familyNumber(family: TableFamily): number {
  if (family === "bridge") return NFPROTO_BRIDGE;
  if (family === "inet") return NFPROTO_INET;
  return family === "ip" ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

function baseChainsIn(chains: readonly StoredChain[], table: string): BaseChain[] {
  const found: BaseChain[] = [];
  for (const { table: tableName, name, hook, dropsByDefault } of chains) {
    // An inet table can also hook into one link's ingress, which we do not follow.
    const hookName = hook === undefined ? undefined : HOOK_NAMES.at(hook.number);
    if (tableName !== table || hook === undefined || hookName === undefined) continue;
    found.push({ name, hook: hookName, priority: hook.priority, isNat: hook.type === "nat", dropsByDefault });
  }
  return found;
}

/** Recognises iptables-nft's tables by their names and those of their base chains, which is their only mark. */
function isIptablesTable(family: TableFamily, name: string, baseChains: readonly BaseChain[]): boolean {
  const hasBuiltInChains = baseChains.every((chain) => chain.name === chain.hook.toUpperCase());
  return family.startsWith("ip") && IPTABLES_TABLES.includes(name) && hasBuiltInChains;
}

function commentOf(rule: Rule): string {
  const match = rule.matchInfo("comment");
  return match === undefined ? rule.comment() : textBeforeNul(match);
}

function tableSource(
  nft: Nftables,
  family: TableFamily,
  name: string,
  baseChains: BaseChain[],
  context: RuleContext,
): TableSource {
  const table = new Table(familyNumber(family), name);
  const sets = new Map<string, Members>();
  const scope: NftRuleScope = {
    context,
    isIptables: isIptablesTable(family, name, baseChains),
    isBridge: family === "bridge",
    findSet: (set) => nft.set(table, set),
    membersOf: (set) => {
      const known = sets.get(set.name);
      if (known !== undefined) return known;
      const elements = nft.elements(table, set.name);
      const isInterval = (set.flags & (NFT_SET_INTERVAL | NFT_SET_CONCAT)) === NFT_SET_INTERVAL;
      const members = new Members(elements, isInterval && elements.every((element) => element.keyEnd.length === 0));
      sets.set(set.name, members);
      return members;
    },
  };
  const readChain = (chain: string): ChainSource | undefined => {
    const rules = nft.rules(table, chain);
    if (rules.length === 0 && !nft.hasChain(table, chain)) return undefined;
    const ruleAt = (position: number): Rule => rules.at(position) ?? new Rule(Buffer.alloc(0));
    return {
      length: rules.length,
      compile: (position) => compileNftRule(ruleAt(position), scope),
      soleAddress: (position) => soleAddressOf(ruleAt(position), context.family),
      comment: (position) => commentOf(ruleAt(position)),
    };
  };
  const elementsOf = (setName: string): readonly StoredElement[] => {
    const set = scope.findSet(setName);
    return set === undefined ? [] : scope.membersOf(set).elements;
  };
  return { backend: scope.isIptables ? "iptables-nft" : "nftables", family, name, baseChains, readChain, elementsOf };
}

export function readNftables(nft: Nftables, family: TableFamily, context: RuleContext): TableSource[] {
  const active = nft.tables(familyNumber(family)).filter((table) => !table.isDormant);
  const chains: StoredChain[] = active.length === 0 ? [] : nft.chains(familyNumber(family));
  const hooked = chains.filter((chain) => chain.hook !== undefined);
  return active.map(({ name }) => tableSource(nft, family, name, baseChainsIn(hooked, name), context));
}
