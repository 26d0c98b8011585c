// Chooses the fix for a rule that is in a packet's way, in the terms of whatever manages that rule.
import type { Family } from "../../ip/address.ts";
import { byCommand, type Remedy } from "../../node/findings/remedies.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import type { FirewallTable } from "../firewall/table.ts";
import { byFirewalld, byUfw, isFirewalldRule, isUfwRule } from "./managers.ts";
import type { Opening } from "./opening.ts";
import { deleteCommand, insertCommand, matchWords } from "./raw-rules.ts";
import { savingCommand } from "./saved-rules.ts";

const UNSAVED = "and make the same change in whatever loads that rule, or a reload undoes it";

/** The chains through which kube-router (k3s's network policy), Calico and Cilium enter a base chain. */
const POLICY_ENTRIES: readonly string[] = ["KUBE-ROUTER-", "KUBE-POD-FW-", "cali-", "CILIUM_"];

/** Lists the network policy's chains that a packet meets only after the rule. An accept in its place would skip them. */
function policiesAfter(rule: RuleRef, table: FirewallTable): string[] {
  const base = table.chain(rule.baseChain);
  if (base === undefined || rule.isPolicy || rule.backend === "nftables") return [];
  const targets: string[] = [];
  for (let position = 0; position < base.length; position++) targets.push(base.rule(position).decision?.chain ?? "");
  const passed = rule.chain === rule.baseChain ? rule.position : targets.indexOf(rule.chain) + 1;
  return targets.slice(passed).filter((target) => POLICY_ENTRIES.some((start) => target.startsWith(start)));
}

function byRawRules(rule: RuleRef, table: FirewallTable, openings: readonly Opening[]): Remedy {
  const commands: string[] = [];
  let isSaved = true;
  for (const opening of openings) {
    const accept = [...matchWords(rule, opening), ...(rule.backend === "nftables" ? ["accept"] : ["-j", "ACCEPT"])];
    commands.push(insertCommand(rule, accept));
    // Each of these lands before the last.
    for (const policy of policiesAfter(rule, table).reverse())
      commands.push(insertCommand(rule, [...matchWords(rule, opening), "-j", policy]));
    const saving = savingCommand(rule, accept.join(" "));
    if (saving === "") isSaved = false;
    else commands.push(saving);
  }
  return byCommand(commands.join("; "), isSaved ? undefined : UNSAVED);
}

/** Remembers its fixes, since thousands of paths may run into one rule. */
export class Fixer {
  readonly #firewall: Firewall;
  readonly #remedies = new Map<string, Remedy>();

  constructor(firewall: Firewall) {
    this.#firewall = firewall;
  }

  #choose(rule: RuleRef, opening: Opening, needsAnswers: boolean): Remedy {
    const table = this.#firewall.tableOf(rule, opening.family);
    if (isUfwRule(rule, table)) return byUfw(rule, opening);
    if (isFirewalldRule(rule, table)) return byFirewalld(rule, opening);
    return byRawRules(rule, table, needsAnswers ? [opening, opening.forAnswers()] : [opening]);
  }

  /** Lets the opening's packets past the rule. `needsAnswers` says that the same rule would drop their answers. */
  open(rule: RuleRef, opening: Opening, needsAnswers: boolean): Remedy {
    const place = `${rule.backend} ${rule.family} ${rule.table} ${rule.chain} ${rule.position}`;
    const key = `${place} ${opening.family} ${needsAnswers} ${matchWords(rule, opening).join(" ")}`;
    const remedy = this.#remedies.get(key) ?? this.#choose(rule, opening, needsAnswers);
    this.#remedies.set(key, remedy);
    return remedy;
  }

  isManaged(rule: RuleRef, family: Family): boolean {
    const table = this.#firewall.tableOf(rule, family);
    return isUfwRule(rule, table) || isFirewalldRule(rule, table);
  }

  /** Deletes the rule, unless it is a chain's policy or a manager's. */
  remove(rule: RuleRef, family: Family): Remedy | undefined {
    const command = this.isManaged(rule, family) ? undefined : deleteCommand(rule);
    return command === undefined ? undefined : byCommand(command, UNSAVED);
  }
}
