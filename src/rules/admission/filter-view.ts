// One reading of a filter table: which of the firewall plugin's rules it has, and the edits that mend it.
import type { IngressPolicy } from "../../config/firewall.ts";
import type { Address } from "../../ip/address.ts";
import type { RuleTable, StoredRule, TableEdit } from "../writer/rule-table.ts";
import type { IptablesRule } from "../writer/rule.ts";
import {
  ACCEPT_CHAIN,
  acceptJump,
  adminJump,
  answersRule,
  bridgeRules,
  FORWARD,
  isolationJump,
  PUBLISHED_CHAIN,
  publishedJump,
  publishedRule,
  senderRule,
  sharedIsolationRules,
  STAGE_1,
  STAGE_2,
} from "./layout.ts";

/** What one container needs of one family's table. */
export interface FilterNeeds {
  /** The addresses to accept. There are none if firewalld admits the container. */
  readonly addresses: readonly Address[];
  readonly adminChain: string;
  readonly bridge: string;
  readonly policy: IngressPolicy;
}

/** After this many searches for an address, it is quicker to decode each rule once. */
const MAX_SEARCHES = 12;

function isVerdict(target: string): boolean {
  return target === "ACCEPT" || target === "DROP" || target === "RETURN";
}

/** Reads each chain on first use, and keeps it. An edit that is planned again needs a new view. */
export class FilterView {
  readonly table: RuleTable;
  readonly #rulesByChain = new Map<string, StoredRule[]>();
  readonly #rulesByEffect = new Map<string, StoredRule[]>();
  readonly #indexedChains = new Set<string>();
  readonly #knownEffects = new Map<string, boolean>();
  #searches = 0;
  #dropsByDefault: boolean | undefined = undefined;

  constructor(table: RuleTable) {
    this.table = table;
  }

  #rules(chain: string): StoredRule[] {
    const rules = this.#rulesByChain.get(chain) ?? this.table.rules(chain);
    this.#rulesByChain.set(chain, rules);
    return rules;
  }

  #index(chain: string): void {
    if (this.#indexedChains.has(chain)) return;
    this.#indexedChains.add(chain);
    for (const stored of this.#rules(chain)) {
      const effect = stored.decode().effect();
      this.#rulesByEffect.set(effect, [...(this.#rulesByEffect.get(effect) ?? []), stored]);
    }
  }

  /** Lists the stored rules that have the same effect. Parallel calls of upstream's plugin leave duplicates. */
  copiesOf(rule: IptablesRule): StoredRule[] {
    const all = this.#rules(rule.chain);
    if (all.length === 0) return [];
    const effect = rule.effect();
    const prefix = rule.source ?? rule.destination;
    const isSame = (stored: StoredRule): boolean => stored.decode().effect() === effect;
    if (!isVerdict(rule.target)) return all.filter((stored) => stored.jumpsTo(rule.target) && isSame(stored));
    if (prefix !== undefined && ++this.#searches <= MAX_SEARCHES)
      return all.filter((stored) => stored.mayMention(prefix.address) && isSame(stored));
    this.#index(rule.chain);
    return this.#rulesByEffect.get(effect) ?? [];
  }

  #has(rule: IptablesRule): boolean {
    const effect = rule.effect();
    const isPresent = this.#knownEffects.get(effect) ?? this.copiesOf(rule).length > 0;
    this.#knownEffects.set(effect, isPresent);
    return isPresent;
  }

  #lacking(rules: readonly IptablesRule[]): IptablesRule[] {
    return rules.filter((rule) => !this.#has(rule));
  }

  #forwardDrops(): boolean {
    const drops = this.#dropsByDefault ?? (this.table.backend !== "nftables" && this.table.dropsForwarded());
    this.#dropsByDefault = drops;
    return drops;
  }

  /** Returns the position in FORWARD of the first jump to a chain, or -1. */
  #positionOf(chain: string): number {
    return this.#rules(FORWARD).findIndex((stored) => stored.jumpsTo(chain));
  }

  hasIsolationJump(): boolean {
    return this.#positionOf(STAGE_1) >= 0;
  }

  /** Whether packets are accepted before the ingress policies see them. */
  isIsolationBypassed(): boolean {
    const isolation = this.#positionOf(STAGE_1);
    return isolation > 0 && this.#positionOf(ACCEPT_CHAIN) >= 0 && this.#positionOf(ACCEPT_CHAIN) < isolation;
  }

  /** Whether the jump to CNI-PUBLISHED could overrule more than a policy of DROP: a later rule, now or to come. */
  isPublishedJumpMisplaced(): boolean {
    const position = this.#positionOf(PUBLISHED_CHAIN);
    if (position < 0 || !this.#has(publishedJump(this.table.family))) return false;
    const later = this.#rules(FORWARD).slice(position + 1);
    return !this.#forwardDrops() || later.some((stored) => stored.decode().target !== "ACCEPT");
  }

  /** Lists the missing rules without which the container's own connections do not pass. */
  missingAccepts({ addresses, adminChain }: FilterNeeds): IptablesRule[] {
    if (addresses.length === 0) return [];
    const own = addresses.flatMap((address) => [answersRule(address), senderRule(address)]);
    return this.#lacking([acceptJump(), adminJump(adminChain), ...own]);
  }

  /** Lists the missing rules without which other machines do not reach the container's host ports. */
  missingForPorts({ addresses }: FilterNeeds): IptablesRule[] {
    if (addresses.length === 0 || !this.#forwardDrops()) return [];
    return this.#lacking([publishedJump(this.table.family), ...addresses.map((address) => publishedRule(address))]);
  }

  missingIsolation({ bridge, policy }: FilterNeeds): IptablesRule[] {
    return policy === "open" ? [] : this.#lacking([...sharedIsolationRules(), ...bridgeRules(bridge, policy)]);
  }

  #missing(needs: FilterNeeds): IptablesRule[] {
    return [...this.missingAccepts(needs), ...this.missingForPorts(needs), ...this.missingIsolation(needs)];
  }

  /** Whether other containers may have lost their rules: a shared rule is missing, or the table has been reloaded. */
  looksDisturbed(needs: FilterNeeds): boolean {
    if (this.#missing(needs).some((rule) => rule.target !== "ACCEPT")) return true;
    return needs.addresses.length > 0 && !this.#rules(ACCEPT_CHAIN).some((stored) => stored.isSealed());
  }

  /** Lists the addresses that have a rule for their answers or their ports. An administrator's accept has neither. */
  admittedAddresses(): Address[] {
    const addresses: Address[] = [];
    for (const stored of [...this.#rules(ACCEPT_CHAIN), ...this.#rules(PUBLISHED_CHAIN)]) {
      const rule = stored.decode();
      const address = rule.destination?.address;
      if (address === undefined) continue;
      if ([answersRule(address).effect(), publishedRule(address).effect()].includes(rule.effect()))
        addresses.push(address);
    }
    return addresses;
  }

  /** Lists the links that have the rules of an ingress policy. */
  isolatedBridges(): string[] {
    const names = [...this.#rules(STAGE_1), ...this.#rules(STAGE_2)].map((stored) => stored.decode().outInterface);
    return [...new Set<string>(names)].filter((name) => name !== "" && this.rulesBeyond(name, "open").length > 0);
  }

  /** Lists the bridge's rules that the table has and `policy` does not ask for. */
  rulesBeyond(bridge: string, policy: IngressPolicy): IptablesRule[] {
    const wanted = bridgeRules(bridge, policy).map((rule) => rule.effect());
    return bridgeRules(bridge, "isolated").filter((rule) => !wanted.includes(rule.effect()) && this.#has(rule));
  }

  planRemoval(edit: TableEdit, rules: readonly IptablesRule[]): void {
    for (const rule of rules) {
      for (const stored of this.copiesOf(rule)) edit.delete(rule.chain, stored);
    }
  }

  /** Returns the jumps that have to be written again, in order to move. It adds the removal of their old copies. */
  #planMoves(edit: TableEdit, addsAcceptJump: boolean): IptablesRule[] {
    const moved: IptablesRule[] = [];
    if (this.isPublishedJumpMisplaced()) {
      const jump = publishedJump(this.table.family);
      this.planRemoval(edit, [jump]);
      if (this.#forwardDrops()) moved.push(jump);
    }
    // The policies of containers that we know nothing of must hold too, even if their jump was flushed with ours.
    if (addsAcceptJump ? this.#rules(STAGE_1).length > 0 : this.isIsolationBypassed()) {
      this.planRemoval(edit, [isolationJump()]);
      moved.push(isolationJump());
    }
    return moved;
  }

  /** Adds to `edit` all that the containers lack. With `seals`, new accepts get the seal that `looksDisturbed` tests. */
  plan(edit: TableEdit, all: readonly FilterNeeds[], seals: boolean): void {
    const missing = all.flatMap((needs) => this.#missing(needs));
    const moved = this.#planMoves(
      edit,
      missing.some((rule) => rule.target === ACCEPT_CHAIN),
    );
    const wanted = [...missing, ...moved];
    // The jump that is inserted last stands first. The accepts follow it, since a long edit can be seen half done.
    const ordered = [
      ...wanted.filter((rule) => rule.target !== STAGE_1 && rule.target !== "ACCEPT"),
      ...wanted.filter((rule) => rule.target === STAGE_1),
      ...wanted.filter((rule) => rule.target === "ACCEPT"),
    ];
    const chains = new Set<string>(ordered.flatMap((rule) => [rule.chain, rule.target]));
    for (const chain of chains) {
      const exists = chain === FORWARD || isVerdict(chain) || (this.#rulesByChain.get(chain)?.length ?? 0) > 0;
      if (!exists && !this.table.hasChain(chain)) edit.createChain(chain);
    }
    const written = new Set<string>();
    for (const rule of ordered) {
      if (written.has(rule.effect())) continue;
      written.add(rule.effect());
      rule.wantsSeal = seals && rule.chain === ACCEPT_CHAIN && rule.target === "ACCEPT";
      if (["ACCEPT", "RETURN", PUBLISHED_CHAIN].includes(rule.target)) edit.append(rule);
      else edit.insert(rule);
    }
  }
}
