// Tables and chains of any backend. Nothing is read or compiled until a packet gets there.
import { NF_IP_PRI_NAT_DST, NF_IP_PRI_NAT_SRC } from "../../netlink/nftables/abi.ts";
import type { AddressClasses } from "./address-classes.ts";
import type { HookName, Packet } from "./packet.ts";
import type { Backend, RuleRef, TableFamily } from "./rule-ref.ts";
import type { FirewallRule } from "./rule.ts";

export interface BaseChain {
  readonly name: string;
  readonly hook: HookName;
  readonly priority: number;
  readonly isNat: boolean;
  readonly dropsByDefault: boolean;
}

/** NAT changes the source at these hooks, and the destination at prerouting and output. */
export function translatesSource(hook: HookName): boolean {
  return hook === "input" || hook === "postrouting";
}

export function natPriority(hook: HookName): number {
  return translatesSource(hook) ? NF_IP_PRI_NAT_SRC : NF_IP_PRI_NAT_DST;
}

/** The one address that a rule's packets must come from or go to. */
export interface SoleAddress {
  readonly isSource: boolean;
  readonly bytes: Buffer;
}

/** The rules of one chain as a backend holds them, by their position from 0. */
export interface ChainSource {
  readonly length: number;
  readonly compile: (position: number) => FirewallRule;
  readonly soleAddress: (position: number) => SoleAddress | undefined;
}

/** kube-proxy has a rule for each Service in one chain, and network policy has several for each pod. */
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
    const known = this.#compiled.get(position);
    if (known !== undefined) return known;
    const rule = this.#source.compile(position);
    this.#compiled.set(position, rule);
    return rule;
  }

  /** In order, the positions of the rules that are not for other addresses than this packet's. */
  positionsFor(packet: Packet): number[] {
    if (this.#byAddress.size === 0) return this.#forAnyAddress;
    const from = this.#byAddress.get(indexKey(true, packet.source.bytes)) ?? [];
    const to = this.#byAddress.get(indexKey(false, packet.destination.bytes)) ?? [];
    return [...this.#forAnyAddress, ...from, ...to].sort((a, b) => a - b);
  }
}

export interface TableSource {
  readonly backend: Backend;
  readonly family: TableFamily;
  readonly name: string;
  readonly baseChains: readonly BaseChain[];
  /** Undefined if there is no such chain. */
  readonly readChain: (name: string) => ChainSource | undefined;
}

/** A table as it bears on packets of one IP family. */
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

  ruleRef(base: BaseChain, chain: Chain, position: number): RuleRef {
    const { backend, family, name } = this.source;
    const rule = chain.rule(position);
    const text = backend === "nftables" ? rule.text : `-A ${chain.name} ${rule.text}`;
    const handle = rule.handle;
    return {
      backend,
      family,
      table: name,
      chain: chain.name,
      baseChain: base.name,
      hook: base.hook,
      handle,
      position: position + 1,
      isPolicy: false,
      text,
    };
  }

  dropPolicyRef(base: BaseChain): RuleRef {
    const chain = base.name;
    const { backend, family, name } = this.source;
    const text = backend === "nftables" ? "policy drop" : `-P ${chain} DROP`;
    return {
      backend,
      family,
      table: name,
      chain,
      baseChain: chain,
      hook: base.hook,
      handle: undefined,
      position: 0,
      isPolicy: true,
      text,
    };
  }
}
