// Changing one container's host ports in one table, and comparing them with what they should be. A container's interfaces
// on one network share its chain, so every change keeps the rules that lead to the addresses which the caller spares.
import type { PortOptions } from "../../config/firewall-options.ts";
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { dnatChainOf } from "../upstream-names.ts";
import type { RuleTable, TableEdit } from "../writer/rule-table.ts";
import type { IptablesRule } from "../writer/rule.ts";
import {
  DISPATCH_CHAIN,
  forwardOf,
  jumpRules,
  loopbackExemption,
  sharedChains,
  sharedRules,
  translationRules,
} from "./layout.ts";
import { Claims, describeForward, type Forward, forwardsMissing, forwardsTo, hostPortsOf } from "./mapping.ts";
import type { Publication } from "./publication.ts";
import { type PublishedPorts, UPSTREAM_CHAINS } from "./published.ts";

export type AddressTest = (address: Address) => boolean;

/** The rules of a container's chain, sorted by whom they serve. */
class ChainContent {
  readonly spared: IptablesRule[] = [];
  /** The ports of `spared`. */
  readonly sparedClaims = new Claims([]);
  /** The effects of all other rules, in their order. */
  readonly others: string[] = [];

  constructor(table: RuleTable, chain: string, isSpared: AddressTest) {
    // A rule that marks clients names no address. It belongs to the translation that follows it.
    let marking: IptablesRule[] = [];
    table.scan(chain, (stored) => {
      const rule = stored.decode();
      const forward = forwardOf(rule);
      if (rule.target !== "RETURN") marking.push(rule);
      if (forward === undefined) return;
      const isKept = isSpared(forward.target);
      if (isKept) this.sparedClaims.add(forward);
      for (const member of marking) {
        if (isKept) this.spared.push(member);
        else this.others.push(member.effect());
      }
      marking = [];
    });
    for (const rule of marking) this.others.push(rule.effect());
  }

  servesSpared(jump: IptablesRule, family: Family): boolean {
    if (this.spared.length === 0) return false;
    return jump.ports.length === 0 || jump.ports.some((range) => this.sparedClaims.touch(family, jump.protocol, range));
  }
}

function fillChain(edit: TableEdit, rules: readonly IptablesRule[], family: Family): void {
  const exemption = loopbackExemption(rules, family);
  if (exemption !== undefined) edit.append(exemption);
  for (const rule of rules) edit.append(rule);
}

/** Whether the table has a shared rule. A jump counts whatever it matches, since an administrator may have narrowed it. */
function hasSharedRule(table: RuleTable, rule: IptablesRule): boolean {
  const present = table.rules(rule.chain);
  if (rule.target.startsWith("CNI-")) return present.some((stored) => stored.jumpsTo(rule.target));
  if (rule.wantsSeal && present.some((stored) => stored.isSealed())) return true;
  return present.some((stored) => stored.decode().effect() === rule.effect());
}

function missingSharedRules(table: RuleTable, options: PortOptions): IptablesRule[] {
  return sharedRules(options).filter((rule) => !hasSharedRule(table, rule));
}

function planSharedRules(edit: TableEdit, table: RuleTable, options: PortOptions): void {
  const missing = missingSharedRules(table, options);
  // A rule that is there proves that the chains which it names are, too.
  if (missing.length === 0) return;
  for (const chain of sharedChains(options)) {
    if (!table.hasChain(chain)) edit.createChain(chain);
  }
  for (const rule of missing) {
    if (rule.chain === "POSTROUTING") edit.insert(rule);
    else edit.append(rule);
  }
}

/** A jump that is as it should be stays where it is, and so keeps the container's place ahead of those that wait. */
function planJumps(
  edit: TableEdit,
  table: RuleTable,
  chain: string,
  wanted: IptablesRule[],
  content: ChainContent,
): void {
  const absent = new Set<string>(wanted.map((jump) => jump.effect()));
  for (const stored of table.jumps(DISPATCH_CHAIN, chain)) {
    const jump = stored.decode();
    if (!absent.delete(jump.effect()) && !content.servesSpared(jump, table.family)) edit.delete(DISPATCH_CHAIN, stored);
  }
  for (const jump of wanted) {
    if (absent.delete(jump.effect())) edit.append(jump);
  }
}

/** Drops a rule that an earlier one repeats, as upstream does. */
function distinct(rules: readonly IptablesRule[]): IptablesRule[] {
  const seen = new Set<string>();
  return rules.filter((rule) => {
    const count = seen.size;
    seen.add(rule.effect());
    return seen.size > count;
  });
}

/**
 * Gives `address` the publication's ports in this table, and no others. Rules that lead to another address are removed too,
 * unless it is spared. Returns whether anything changed.
 */
export function writePorts(
  table: RuleTable,
  publication: Publication,
  address: Prefix,
  isSpared: AddressTest,
): boolean {
  const { owner, options } = publication;
  const chain = dnatChainOf(owner.network, owner.containerId);
  const rules = translationRules(publication, address);
  const jumps = distinct(jumpRules(publication, table.family, table.backend));
  return table.edit(`publish the host ports of ${owner.containerId}`, (edit) => {
    planSharedRules(edit, table, options);
    if (!table.hasChain(chain)) {
      edit.createChain(chain);
      fillChain(edit, rules, table.family);
      for (const jump of jumps) edit.append(jump);
      return;
    }
    const content = new ChainContent(table, chain, (target) => !target.equals(address.address) && isSpared(target));
    const others = content.others;
    if (others.length !== rules.length || rules.some((rule, position) => rule.effect() !== (others[position] ?? ""))) {
      edit.flushChain(chain);
      fillChain(edit, [...content.spared, ...rules], table.family);
    }
    planJumps(edit, table, chain, jumps, content);
  });
}

function planRemovalFromUpstreamTable(edit: TableEdit, ports: PublishedPorts, isSpared: AddressTest): void {
  for (const chain of UPSTREAM_CHAINS) {
    for (const stored of ports.table.rules(chain)) {
      const rule = stored.decode();
      // A masquerading rule names the pod as its destination.
      const pod = rule.toAddress ?? rule.destination?.address;
      if (rule.comment === ports.containerId && (pod === undefined || !isSpared(pod))) edit.delete(chain, stored);
    }
  }
}

/** Adds to `edit` the removal of a container's ports, but for those that lead to a spared address. */
export function planRemoval(edit: TableEdit, ports: PublishedPorts, isSpared: AddressTest): void {
  const { table, chain } = ports;
  const spared = ports.targets().filter((target) => isSpared(target));
  const isAmongSpared: AddressTest = (address) => spared.some((target) => target.equals(address));
  if (spared.length > 0 && spared.length === ports.targets().length) return;
  if (chain === "") planRemovalFromUpstreamTable(edit, ports, isAmongSpared);
  else if (spared.length > 0) {
    const content = new ChainContent(table, chain, isAmongSpared);
    planJumps(edit, table, chain, [], content);
    edit.flushChain(chain);
    fillChain(edit, content.spared, table.family);
  } else if (table.hasChain(chain)) {
    for (const stored of table.jumps(DISPATCH_CHAIN, chain)) edit.delete(DISPATCH_CHAIN, stored);
    edit.deleteChain(chain);
  }
}

/** Whether a jump leads each of the forward's ports to the chain. A jump whose ports cannot be read counts for all. */
function isReached(forward: Forward, jumps: readonly IptablesRule[]): boolean {
  const { first, last } = hostPortsOf(forward);
  const leadsThere = (port: number): boolean =>
    jumps.some(
      (jump) =>
        jump.protocol === forward.protocol &&
        (jump.ports.length === 0 || jump.ports.some((range) => range.first <= port && port <= range.last)),
    );
  return leadsThere(first) && leadsThere(last);
}

/** Says what keeps the ports of `address` from working, or returns undefined if nothing does. */
export function findDamage(ports: PublishedPorts, publication: Publication, address: Prefix): string | undefined {
  const { table, chain } = ports;
  const wanted = forwardsTo(publication.mappings, address.address);
  const missing = forwardsMissing(wanted, ports.forwards()).at(0);
  if (missing !== undefined) return `host port ${describeForward(missing)} is missing`;
  if (chain === "" || wanted.length === 0) return undefined;

  const shared = missingSharedRules(table, publication.options).at(0);
  if (shared !== undefined) return `chain ${shared.chain} in ${table.describe()} lacks a rule`;
  const jumps = table.jumps(DISPATCH_CHAIN, chain).map((stored) => stored.decode());
  const unreached = wanted.find((forward) => !isReached(forward, jumps));
  if (unreached !== undefined) return `no rule in ${DISPATCH_CHAIN} leads to host port ${describeForward(unreached)}`;

  // Upstream never joins ports into runs, so only single ports' rules can be compared word for word.
  if (wanted.some((forward) => forward.count > 1)) return undefined;
  const present = new Set<string>();
  table.scan(chain, (stored) => void present.add(stored.decode().effect()));
  const isWhole = translationRules(publication, address).every((rule) => present.has(rule.effect()));
  return isWhole ? undefined : `chain ${chain} in ${table.describe()} lacks a rule`;
}
