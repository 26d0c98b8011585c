// Comparing, writing and removing one of flanneld's chains, in one backend and family.
import type { Family } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { ipTable, withChainComment, withTableComment } from "../../netlink/nftables/table.ts";
import { EBUSY, ENOENT, errnoOf } from "../../sys/errno.ts";
import type { HostTables } from "../writer/host-tables.ts";
import { NetlinkTable } from "../writer/netlink-table.ts";
import { ProgramFailure } from "../writer/programs.ts";
import { type FirewallBackend, type RuleTable, TableEdit } from "../writer/rule-table.ts";
import type { IptablesRule } from "../writer/rule.ts";
import { type ChainContent, type ChainKind, jumpTo } from "./chains.ts";

function nativeTableName(family: Family): string {
  return `flannel-ipv${family}`;
}

export function hasNativeTable(nft: Nftables, family: Family): boolean {
  return nft.hasTable(ipTable(family, nativeTableName(family)));
}

export function removeNativeTable(nft: Nftables, family: Family): void {
  const name = nativeTableName(family);
  nft.commitUnless(ENOENT, `remove nftables table ${name}`, [ipTable(family, name).delete()]);
}

/** Spells rules for comparison. Comments count, since upstream adds a second rule beside one that lacks its comment. */
function spell(rules: readonly IptablesRule[]): string {
  return rules.map((rule) => `${rule.effect()} # ${rule.comment}`).join("\n");
}

export class StoredFlanneldChain {
  readonly #nft: Nftables;
  readonly #kind: ChainKind;
  readonly #table: RuleTable;
  readonly #isNative: boolean;
  readonly #name: string;

  constructor(tables: HostTables, backend: FirewallBackend, family: Family, kind: ChainKind) {
    this.#nft = tables.nft;
    this.#kind = kind;
    this.#isNative = backend === "nftables";
    this.#name = this.#isNative ? kind.nativeChain : kind.iptablesChain;
    if (this.#isNative) this.#table = new NetlinkTable(tables.nft, backend, family, nativeTableName(family), "");
    else this.#table = tables.open(backend, family, kind.iptablesTable);
  }

  describe(): string {
    return `IPv${this.#table.family} chain ${this.#name} in ${this.#table.backend}`;
  }

  exists(): boolean {
    return this.#table.hasChain(this.#name);
  }

  /** Whether the chain has rules, or a jump to it. */
  isInUse(): boolean {
    if (!this.exists()) return false;
    const edit = new TableEdit();
    this.#planEmptying(edit);
    return edit.steps.length > 0;
  }

  #planRules(edit: TableEdit, content: ChainContent): void {
    if (this.exists()) {
      const found = spell(this.#table.rules(this.#name).map((stored) => stored.decode()));
      if (found === spell(content.rules) || (found !== "" && found === spell(content.earlierRules))) return;
      edit.flushChain(this.#name);
    } else edit.createChain(this.#name);
    for (const rule of content.rules) edit.append(rule);
  }

  /** Keeps one jump, wherever it stands. A jump with matches of its own is the administrator's, and stays too. */
  #planJump(edit: TableEdit): void {
    if (this.#isNative) return;
    const wanted = jumpTo(this.#kind);
    let isFound = false;
    for (const stored of this.#table.jumps(wanted.chain, this.#name)) {
      const jump = stored.decode();
      if (jump.effect() !== wanted.effect()) continue;
      if (!isFound && jump.comment === wanted.comment) isFound = true;
      else edit.delete(wanted.chain, stored);
    }
    if (!isFound) edit.append(wanted);
  }

  /** Says how the chain differs from `content`, or returns "" if it does not. */
  difference(content: ChainContent): string {
    if (!this.exists()) return "missing";
    const edit = new TableEdit();
    this.#planRules(edit, content);
    if (edit.steps.length > 0) return "its rules differ";
    this.#planJump(edit);
    return edit.steps.length > 0 ? `${this.#kind.builtInChain} does not jump to it exactly once` : "";
  }

  #createBaseChain(operation: string): void {
    const table = ipTable(this.#table.family, this.#table.name);
    this.#nft.commit(operation, [
      withTableComment(table.ensure(), `rules for ${table.name}`),
      withChainComment(table.ensureBaseChain(this.#name, this.#kind.hook), this.#kind.nativeComment),
    ]);
  }

  /** Replaces the rules in one transaction, so that no packet meets half a chain. */
  write(content: ChainContent): void {
    const operation = `write the ${this.describe()}`;
    if (this.#isNative && !this.exists()) this.#createBaseChain(operation);
    this.#table.edit(operation, (edit) => {
      // A native chain that the edit made would have no hook, and would look right ever after.
      if (this.#isNative && !this.exists()) throw new Error(`${operation}: another program has just deleted it`);
      this.#planRules(edit, content);
      this.#planJump(edit);
    });
  }

  #planEmptying(edit: TableEdit): void {
    if (this.#table.rules(this.#name).length > 0) edit.flushChain(this.#name);
    if (this.#isNative) return;
    const { builtInChain } = this.#kind;
    for (const stored of this.#table.jumps(builtInChain, this.#name)) edit.delete(builtInChain, stored);
  }

  /** Removes the chain. If a chain of the administrator's still jumps to it, it stays, but empty. */
  remove(): void {
    const operation = `remove the ${this.describe()}`;
    this.#table.edit(operation, (edit) => this.#planEmptying(edit));
    try {
      this.#table.edit(operation, (edit) => {
        if (this.exists()) edit.deleteChain(this.#name);
      });
    } catch (error) {
      if (!(error instanceof ProgramFailure) && errnoOf(error) !== EBUSY) throw error;
    }
  }
}
