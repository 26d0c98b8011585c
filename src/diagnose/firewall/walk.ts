// A packet's way through one base chain. At a rule that we cannot judge, the walk goes both ways.
import type { Packet } from "./packet.ts";
import type { RuleRef } from "./rule-ref.ts";
import type { BaseChain, Chain, FirewallTable } from "./table.ts";
import { type Scene, Trial } from "./trial.ts";

/** One of the things that may have become of the packet. */
export interface Branch {
  readonly packet: Packet;
  /** The last rule that this branch took to match without knowing. One branch has none: it took them all not to. */
  readonly doubt: RuleRef | undefined;
  readonly translatedBy: RuleRef | undefined;
}

/** A branch that goes no further: the packet is dropped, or passes out of our sight. */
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

export function goSameWay(one: Packet, other: Packet): boolean {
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
    goSameWay(one.packet, other.packet) &&
    haveSameMarks(one.packet, other.packet) &&
    one.packet.source.equals(other.packet.source) &&
    (one.translatedBy === undefined) === (other.translatedBy === undefined)
  );
}

/** Branches that meet again become one, so a doubt that made no difference is forgotten. */
export function merge(branches: Branch[], added: Branch): void {
  const position = branches.findIndex((branch) => areAlike(branch, added));
  if (position < 0) branches.push(added);
  else if (added.doubt === undefined) branches[position] = added;
}

export class Walk {
  readonly #table: FirewallTable;
  readonly #base: BaseChain;
  readonly #scene: Scene;
  readonly #accepted: Branch[];
  readonly #deadEnds: DeadEnd[];
  #rulesTried = 0;

  /** The walk adds its results to `accepted` and `deadEnds`. */
  constructor(table: FirewallTable, base: BaseChain, scene: Scene, accepted: Branch[], deadEnds: DeadEnd[]) {
    this.#table = table;
    this.#base = base;
    this.#scene = scene;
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
        const trial = new Trial(this.#scene, branch.packet);
        rule.tryOn(trial);
        this.#rulesTried++;
        const isUntouched = trial.decisions.length === 0 && trial.packet === branch.packet;
        if (isUntouched || trial.isDoubtful) merge(next, branch);
        if (isUntouched) continue;
        this.#follow(trial, this.#table.ruleRef(this.#base, chain, position), branch, depth, next, returned);
      }
      branches = next;
      if (branches.length === 0) return;
    }
    for (const branch of branches) merge(returned, branch);
  }

  /** Carries out what a rule decided. `next` takes the branches that go on to the following rule. */
  #follow(trial: Trial, rule: RuleRef, before: Branch, depth: number, next: Branch[], returned: Branch[]): void {
    const packet = trial.packet;
    const doubt = trial.isDoubtful ? rule : before.doubt;
    const branch: Branch = { packet, doubt, translatedBy: before.translatedBy };
    if (next.length > MAX_BRANCHES || depth > MAX_JUMPS || this.#rulesTried > MAX_RULES_TRIED) {
      this.#deadEnds.push({ isDrop: false, rule, doubt });
      return;
    }
    if (trial.decisions.length === 0) merge(next, branch);
    for (const { action, chain } of trial.decisions) {
      const target = chain === undefined ? undefined : this.#table.chain(chain);
      if (target !== undefined) this.#enter(target, branch, depth + 1, action === "goto" ? returned : next);
      else if (action === "accept") merge(this.#accepted, branch);
      else if (action === "translate") merge(this.#accepted, { packet, doubt, translatedBy: rule });
      else if (action === "return") merge(returned, branch);
      else this.#deadEnds.push({ isDrop: action === "drop", rule, doubt });
    }
  }
}
