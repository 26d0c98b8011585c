// A table of iptables-legacy. One run of iptables-save reads every chain, and one of iptables-restore makes every change.
import type { Address, Family } from "../../ip/address.ts";
import { parseRule } from "./parse.ts";
import {
  findIptablesProgram,
  hasLegacyTable,
  iptablesName,
  missingProgram,
  ProgramFailure,
  restoreRules,
  runFirewallProgram,
} from "./programs.ts";
import { RuleTable, type EditStep, StoredRule, TableEdit } from "./rule-table.ts";
import type { IptablesRule, PortRange } from "./rule.ts";

const ATTEMPTS = 8;
/** The exit statuses with which iptables-restore refuses an outdated change, such as deleting a rule that is gone. */
const CONFLICT_STATUSES: readonly number[] = [1, 2];

class LegacyRule extends StoredRule {
  /** The rule's line in iptables-save, without the "-A ". */
  readonly #line: string;

  constructor(line: string) {
    super();
    this.#line = line;
  }

  jumpsTo(chain: string): boolean {
    return this.#line.endsWith(` -j ${chain}`);
  }

  mayMention(address: Address): boolean {
    // iptables spells a few IPv6 addresses, such as ::10.0.0.1, in another way than we do.
    return address.text.startsWith("::") || this.#line.includes(` ${address.text}/`);
  }

  quickPorts(): PortRange[] {
    return this.decode().ports;
  }

  isSealed(): boolean {
    return false;
  }

  identity(): string {
    return this.#line;
  }

  decode(): IptablesRule {
    return parseRule(this.#line);
  }
}

function commandOf({ action, chain, rule, identity }: EditStep): string {
  if (rule !== undefined) return `${action === "insert" ? "-I" : "-A"} ${rule.text()}`;
  if (action === "delete") return `-D ${identity}`;
  return `${action === "create chain" ? "-N" : action === "flush chain" ? "-F" : "-X"} ${chain}`;
}

/** Caches the table from its first use until its next edit. */
export class LegacyTable extends RuleTable {
  readonly #linesByChain = new Map<string, string[]>();
  #isRead = false;
  #dropsForwarded = false;

  constructor(family: Family, name: string) {
    super("iptables-legacy", family, name);
  }

  #read(): void {
    if (this.#isRead) return;
    const program = findIptablesProgram(this.family, "legacy", "save");
    if (program === undefined) throw missingProgram(`${iptablesName(this.family)}-save`);
    this.#linesByChain.clear();
    // A table that nobody has used yet is empty.
    const saved = hasLegacyTable(this.family, this.name) ? runFirewallProgram(program, ["-t", this.name], "") : "";
    for (const line of saved.split("\n")) {
      if (line.startsWith(":")) this.#linesByChain.set(line.slice(1, line.indexOf(" ")), []);
      else if (line.startsWith("-A ")) this.#linesByChain.get(line.slice(3, line.indexOf(" ", 3)))?.push(line.slice(3));
    }
    this.#dropsForwarded = saved.includes("\n:FORWARD DROP ");
    this.#isRead = true;
  }

  dropsForwarded(): boolean {
    this.#read();
    return this.#dropsForwarded;
  }

  forget(): void {
    this.#isRead = false;
  }

  hasChain(chain: string): boolean {
    this.#read();
    return this.#linesByChain.has(chain);
  }

  rules(chain: string): StoredRule[] {
    const rules: StoredRule[] = [];
    this.scan(chain, (rule) => void rules.push(rule));
    return rules;
  }

  scan(chain: string, visit: (rule: StoredRule) => void): void {
    this.#read();
    const lines: string[] = this.#linesByChain.get(chain) ?? [];
    for (const line of lines) visit(new LegacyRule(line));
  }

  edit(_operation: string, plan: (edit: TableEdit) => void): boolean {
    let refused = "";
    for (let attempt = 1; ; attempt++) {
      const edit = new TableEdit();
      plan(edit);
      if (edit.steps.length === 0) return false;
      const commands = edit.steps.map((step) => commandOf(step));
      this.forget();
      try {
        restoreRules(this.family, "legacy", this.name, commands);
        return true;
      } catch (error) {
        // If the same commands are refused twice, the cause is not a concurrent change.
        const isConflict = error instanceof ProgramFailure && CONFLICT_STATUSES.includes(error.status);
        if (!isConflict || attempt === ATTEMPTS || commands.join("\n") === refused) throw error;
        refused = commands.join("\n");
      }
    }
  }
}
