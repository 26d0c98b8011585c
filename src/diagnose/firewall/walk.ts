// A packet's way through one base chain. At a rule that we cannot judge, the walk goes both ways.
import type { Packet } from "./packet.ts";
import type { RuleRef } from "./rule-ref.ts";
import type { BaseChain, Chain, FirewallTable } from "./table.ts";
import { type HookState, RuleRun } from "./rule-run.ts";

/** A branch is one possible outcome for the packet. */
export interface Branch {
  readonly packet: Packet;
  /** The doubt is the last rule that this branch assumed to match. The branch that assumed no match has none. */
  readonly doubt: RuleRef | undefined;
  readonly translatedBy: RuleRef | undefined;
}

/** A dead end is a branch whose packet is dropped, or cannot be followed. */
export interface DeadEnd {
  readonly isDrop: boolean;
  readonly rule: RuleRef;
  readonly doubt: RuleRef | undefined;
}

/** nftables allows 16 nested jumps. iptables-legacy has no limit, but refuses loops. */
const MAX_JUMPS = 32;
const MAX_BRANCHES = 32;
/** Chains that each jump to the next several times take exponentially long, for the kernel too. */
const MAX_RULES_TRIED = 100000;

export function haveSameDestinationAndState(one: Packet, other: Packet): boolean {
  return (
    one.destination.equals(other.destination) &&
    one.destinationPort === other.destinationPort &&
    one.state === other.state
  );
}

export function haveSameMarks(one: Packet, other: Packet): boolean {
  return (
    one.mark === other.mark && one.connectionMark === other.connectionMark && one.areMarksKnown === other.areMarksKnown
  );
}

function areAlike(one: Branch, other: Branch): boolean {
  return (
    haveSameDestinationAndState(one.packet, other.packet) &&
    haveSameMarks(one.packet, other.packet) &&
    one.packet.source.equals(other.packet.source) &&
    (one.translatedBy === undefined) === (other.translatedBy === undefined)
  );
}

/** Adds a branch, or merges it with an equal one, so that a doubt that made no difference is forgotten. */
export function merge(branches: Branch[], added: Branch): void {
  const position = branches.findIndex((branch) => areAlike(branch, added));
  if (position < 0) branches.push(added);
  else if (added.doubt === undefined) branches[position] = added;
}

export class Walk {
  readonly #table: FirewallTable;
  readonly #base: BaseChain;
  readonly #hookState: HookState;
  readonly #accepted: Branch[];
  readonly #deadEnds: DeadEnd[];
  #rulesTried = 0;

  /** The walk adds its results to `accepted` and `deadEnds`. */
  constructor(table: FirewallTable, base: BaseChain, hookState: HookState, accepted: Branch[], deadEnds: DeadEnd[]) {
    this.#table = table;
    this.#base = base;
    this.#hookState = hookState;
    this.#accepted = accepted;
    this.#deadEnds = deadEnds;
  }

  start(branch: Branch): void {
    const { name, dropsByDefault } = this.#base;
    const chain = this.#table.chain(name);
    const undecided: Branch[] = [];
    if (chain === undefined) undecided.push(branch);
    else this.#enter(chain, branch, 0, undecided);
    for (const left of undecided) {
      if (dropsByDefault)
        this.#deadEnds.push({ isDrop: true, rule: this.#table.dropPolicyRef(this.#base), doubt: left.doubt });
      else merge(this.#accepted, left);
    }
  }

  /** Adds the branches that come back from the chain to `returned`. */
  #enter(chain: Chain, entering: Branch, depth: number, returned: Branch[]): void {
    let branches: Branch[] = [entering];
    for (const position of chain.positionsFor(entering.packet)) {
      const rule = chain.rule(position);
      if (!rule.hasEffect) continue;
      const next: Branch[] = [];
      for (const branch of branches) {
        const run = new RuleRun(this.#hookState, branch.packet);
        rule.apply(run);
        this.#rulesTried++;
        const isUntouched = run.decisions.length === 0 && run.packet === branch.packet;
        if (isUntouched || run.isDoubtful) merge(next, branch);
        if (isUntouched) continue;
        this.#follow(run, this.#table.ruleRef(this.#base, chain, position), branch, depth, next, returned);
      }
      branches = next;
      if (branches.length === 0) return;
    }
    for (const branch of branches) merge(returned, branch);
  }

  /** Carries out what a rule decided. `next` takes the branches that go on to the following rule. */
  #follow(run: RuleRun, rule: RuleRef, before: Branch, depth: number, next: Branch[], returned: Branch[]): void {
    const packet = run.packet;
    const doubt = run.isDoubtful ? rule : before.doubt;
    const branch: Branch = { packet, doubt, translatedBy: before.translatedBy };
    if (next.length > MAX_BRANCHES || depth > MAX_JUMPS || this.#rulesTried > MAX_RULES_TRIED) {
      this.#deadEnds.push({ isDrop: false, rule, doubt });
      return;
    }
    if (run.decisions.length === 0) merge(next, branch);
    for (const { action, chain } of run.decisions) {
      const target = chain === undefined ? undefined : this.#table.chain(chain);
      if (target !== undefined) this.#enter(target, branch, depth + 1, action === "goto" ? returned : next);
      else if (action === "accept") merge(this.#accepted, branch);
      else if (action === "translate") merge(this.#accepted, { packet, doubt, translatedBy: rule });
      else if (action === "return") merge(returned, branch);
      else this.#deadEnds.push({ isDrop: action === "drop", rule, doubt });
    }
  }
}
