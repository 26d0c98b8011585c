// One of iptables' tables in one family, such as IPv4's nat, whichever backend holds it.
import type { Address, Family } from "../../ip/address.ts";
import type { IptablesRule, PortRange } from "./rule.ts";

/** Where rules are kept. "nftables" means native tables, such as our own, which iptables does not see. */
export type FirewallBackend = "iptables-nft" | "iptables-legacy" | "nftables";

/** A rule in a table. `decode` is slow, so the other methods let a caller skip most rules of a long chain. */
export abstract class StoredRule {
  /** Whether the rule jumps to `chain`, which must not be the rule's own chain. */
  abstract jumpsTo(chain: string): boolean;
  /** Returns false only if the rule matches neither this very source nor this very destination. */
  abstract mayMention(address: Address): boolean;
  /** Returns the destination ports that the rule matches: none if it matches all, or if they cannot be read. */
  abstract quickPorts(): PortRange[];
  /**
   * Whether we wrote this very rule with `wantsSeal`. A seal is lost when the ruleset is saved and loaded, so a sealed rule
   * proves that the table was neither flushed nor reloaded since. iptables-legacy has no seals.
   */
  abstract isSealed(): boolean;
  /** Returns what identifies the rule for deletion: its handle in nftables, and its line in iptables-legacy. */
  abstract identity(): string;
  abstract decode(): IptablesRule;
}

export type EditAction = "create chain" | "flush chain" | "delete chain" | "append" | "insert" | "delete";

/** One change to a table. "append" and "insert" have a rule, and "delete" has the identity of one. */
export interface EditStep {
  readonly action: EditAction;
  readonly chain: string;
  readonly rule: IptablesRule | undefined;
  readonly identity: string;
}

/** The changes that a plan wants, in order. Built-in chains are made when a rule needs them. */
export class TableEdit {
  readonly steps: EditStep[] = [];

  #add(action: EditAction, chain: string, rule: IptablesRule | undefined, identity: string): void {
    this.steps.push({ action, chain, rule, identity });
  }

  /** Creates a chain. If someone else creates it first, the plan is made again. */
  createChain(chain: string): void {
    this.#add("create chain", chain, undefined, "");
  }

  flushChain(chain: string): void {
    this.#add("flush chain", chain, undefined, "");
  }

  /** Deletes the chain with its rules. No rule may jump to it by then. */
  deleteChain(chain: string): void {
    this.flushChain(chain);
    this.#add("delete chain", chain, undefined, "");
  }

  append(rule: IptablesRule): void {
    this.#add("append", rule.chain, rule, "");
  }

  /** Puts the rule first in its chain. */
  insert(rule: IptablesRule): void {
    this.#add("insert", rule.chain, rule, "");
  }

  delete(chain: string, stored: StoredRule): void {
    this.#add("delete", chain, undefined, stored.identity());
  }
}

export abstract class RuleTable {
  readonly backend: FirewallBackend;
  readonly family: Family;
  readonly name: string;

  constructor(backend: FirewallBackend, family: Family, name: string) {
    this.backend = backend;
    this.family = family;
    this.name = name;
  }

  abstract hasChain(chain: string): boolean;
  /** Whether the policy of the FORWARD chain is DROP. */
  abstract dropsForwarded(): boolean;
  /** Lists a chain's rules. A chain that does not exist has none. */
  abstract rules(chain: string): StoredRule[];
  /** Visits the rules of a chain that may be too long to hold in memory, and that nobody else is changing. */
  abstract scan(chain: string, visit: (rule: StoredRule) => void): void;
  /**
   * Makes the changes that `plan` adds to the edit, and plans again if another program changes the table first. Returns
   * whether anything changed. Only an edit of hundreds of rules can be seen half done.
   */
  abstract edit(operation: string, plan: (edit: TableEdit) => void): boolean;

  jumps(chain: string, target: string): StoredRule[] {
    return this.rules(chain).filter((stored) => stored.jumpsTo(target));
  }

  /** Whether the rule's chain has a rule with the same effect. */
  hasRule(rule: IptablesRule): boolean {
    const effect = rule.effect();
    return this.rules(rule.chain).some((stored) => stored.decode().effect() === effect);
  }

  describe(): string {
    return this.backend === "nftables" ? `nftables table ${this.name}` : `iptables table ${this.name}`;
  }
}
