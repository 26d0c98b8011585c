// Tables and chains of any backend. Nothing is read or compiled until a packet gets there.
import { NF_IP_PRI_NAT_DST, NF_IP_PRI_NAT_SRC } from "../../netlink/nftables/abi.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import type { AddressClasses } from "./address-classes.ts";
import type { HookName, Packet } from "./packet.ts";
import type { RuleRef, TableFamily } from "./rule-ref.ts";
import type { FirewallRule } from "./rule.ts";

export interface BaseChain {
  readonly name: string;
  readonly hook: HookName;
  readonly priority: number;
  readonly isNat: boolean;
  readonly dropsByDefault: boolean;
}

/** Tells whether NAT at this hook changes the source. At prerouting and output it changes the destination. */
export function translatesSource(hook: HookName): boolean {
  return hook === "input" || hook === "postrouting";
}

export function natPriority(hook: HookName): number {
  return translatesSource(hook) ? NF_IP_PRI_NAT_SRC : NF_IP_PRI_NAT_DST;
}

/** A sole address is the only one that a rule's packets must come from or go to. */
export interface SoleAddress {
  readonly isSource: boolean;
  readonly bytes: Buffer;
}

export interface ChainSource {
  readonly length: number;
  readonly compile: (position: number) => FirewallRule;
  readonly soleAddress: (position: number) => SoleAddress | undefined;
  /** Returns a rule's comment, far more cheaply than compiling it. */
  readonly comment: (position: number) => string;
}

/** Chains this long are indexed by address. kube-proxy has a rule per Service, and network policy several per pod. */
const INDEXED_FROM_LENGTH = 32;

function indexKey(isSource: boolean, address: Buffer): string {
  return `${isSource ? "s" : "d"}${address.toString("hex")}`;
}

export class Chain {
  readonly name: string;
  readonly length: number;
  readonly #source: ChainSource;
  readonly #compiled = new Map<number, FirewallRule>();
  readonly #forAnyAddress: number[] = [];
  readonly #byAddress = new Map<string, number[]>();

  constructor(name: string, source: ChainSource, classes: AddressClasses) {
    this.name = name;
    this.length = source.length;
    this.#source = source;
    for (let position = 0; position < source.length; position++) {
      const sole = source.length < INDEXED_FROM_LENGTH ? undefined : source.soleAddress(position);
      if (sole === undefined) {
        this.#forAnyAddress.push(position);
        continue;
      }
      classes.noteRange(sole.bytes, sole.bytes);
      const key = indexKey(sole.isSource, sole.bytes);
      const positions = this.#byAddress.get(key) ?? [];
      positions.push(position);
      this.#byAddress.set(key, positions);
    }
  }

  rule(position: number): FirewallRule {
    const rule = this.#compiled.get(position) ?? this.#source.compile(position);
    this.#compiled.set(position, rule);
    return rule;
  }

  comment(position: number): string {
    return this.#source.comment(position);
  }

  /** Returns the positions of the rules that can match this packet's addresses, in order. */
  positionsFor(packet: Packet): number[] {
    if (this.#byAddress.size === 0) return this.#forAnyAddress;
    const from = this.#byAddress.get(indexKey(true, packet.source.bytes)) ?? [];
    const to = this.#byAddress.get(indexKey(false, packet.destination.bytes)) ?? [];
    return [...this.#forAnyAddress, ...from, ...to].sort((a, b) => a - b);
  }
}

export interface TableSource {
  readonly backend: FirewallBackend;
  readonly family: TableFamily;
  readonly name: string;
  readonly baseChains: readonly BaseChain[];
  readonly readChain: (name: string) => ChainSource | undefined;
  /** Returns the elements of a set or map, if the table has one of that name. */
  readonly elementsOf: (name: string) => readonly StoredElement[];
}

/** A FirewallTable is a table as the packets of one IP family see it. */
export class FirewallTable {
  readonly source: TableSource;
  readonly #classes: AddressClasses;
  readonly #chains = new Map<string, Chain>();

  constructor(source: TableSource, classes: AddressClasses) {
    this.source = source;
    this.#classes = classes;
  }

  chain(name: string): Chain | undefined {
    const known = this.#chains.get(name);
    if (known !== undefined) return known;
    const rules = this.source.readChain(name);
    if (rules === undefined) return undefined;
    const chain = new Chain(name, rules, this.#classes);
    this.#chains.set(name, chain);
    return chain;
  }

  #ref(base: BaseChain, chain: string, handle: number | undefined, position: number, text: string): RuleRef {
    const { backend, family, name: table } = this.source;
    const isPolicy = position === 0;
    return { backend, family, table, chain, baseChain: base.name, hook: base.hook, handle, position, isPolicy, text };
  }

  ruleRef(base: BaseChain, chain: Chain, position: number): RuleRef {
    const rule = chain.rule(position);
    const text = this.source.backend === "nftables" ? rule.text : `-A ${chain.name} ${rule.text}`;
    return this.#ref(base, chain.name, rule.handle, position + 1, text);
  }

  dropPolicyRef(base: BaseChain): RuleRef {
    const text = this.source.backend === "nftables" ? "policy drop" : `-P ${base.name} DROP`;
    return this.#ref(base, base.name, undefined, 0, text);
  }
}
