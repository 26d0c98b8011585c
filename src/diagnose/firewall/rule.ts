// A rule of any backend, as steps that can be tried on a packet.
import { addressSize, type Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { AddressClasses } from "./address-classes.ts";
import { isWithin } from "./bytes.ts";
import type { Ipsets } from "./ipsets.ts";
import { Load, type PacketField } from "./load.ts";
import type { RuleAction, RuleDecision, RuleRun } from "./rule-run.ts";

/** A step is a condition or a statement, and returns whether the rule goes on. */
export type RuleStep = (run: RuleRun) => boolean;

/** A condition returns undefined if we cannot tell. */
export type Condition = (run: RuleRun) => boolean | undefined;

interface AddressMatch {
  readonly isSource: boolean;
  readonly prefix: Prefix;
  readonly isNegated: boolean;
}

export interface RuleContext {
  readonly family: Family;
  readonly classes: AddressClasses;
  readonly ipsets: Ipsets;
}

export class FirewallRule {
  readonly context: RuleContext;
  readonly #steps: RuleStep[] = [];
  /** The text lacks iptables' "-A <chain>". */
  text = "";
  handle: number | undefined;
  /** A rule that only counts or logs has no effect, so its conditions do not matter. */
  hasEffect = false;
  // The next three fields summarise the rule for nat-exemptions.ts, which traces no packet.
  readonly addresses: AddressMatch[] = [];
  outgoing: string | undefined;
  decision: RuleDecision | undefined;

  constructor(context: RuleContext) {
    this.context = context;
  }

  require(condition: Condition, isNegated: boolean): void {
    this.#steps.push((run) => {
      const answer = condition(run);
      return run.applyAnswer(answer === undefined ? undefined : answer !== isNegated);
    });
  }

  requireUnknown(): void {
    this.#steps.push((run) => run.applyAnswer(undefined));
  }

  neverMatch(): void {
    this.#steps.push((_run) => false);
  }

  requireRange(load: Load, first: Buffer, last: Buffer, isNegated: boolean): void {
    if (load.isAddress()) {
      const isWhole = load.mask.length === 0 && first.length === addressSize(this.context.family);
      if (isWhole) this.context.classes.noteRange(first, last);
      else this.context.classes.noteIrregularTest();
    }
    this.require((run) => {
      const value = load.read(run);
      return value === undefined ? undefined : isWithin(value, first, last);
    }, isNegated);
  }

  /** `field` is one of the packet's addresses, or of its connection's. */
  requirePrefix(field: PacketField, prefix: Prefix, isNegated: boolean): void {
    if (field === "saddr" || field === "daddr") this.addresses.push({ isSource: field === "saddr", prefix, isNegated });
    const load = new Load(field, "", prefix.address.bytes.length);
    this.requireRange(load, prefix.first().bytes, prefix.last().bytes, isNegated);
  }

  requireInterface(isIncoming: boolean, name: string, isWildcard: boolean, isNegated: boolean): void {
    if (!isIncoming && !isWildcard && !isNegated) this.outgoing = name;
    this.require((run) => {
      const actual = run.interfaceName(isIncoming);
      return isWildcard ? actual.startsWith(name) : actual === name;
    }, isNegated);
  }

  /** Adds a statement that changes the packet or decides on it. The rule ends with the first that decides. */
  perform(statement: (run: RuleRun) => void): void {
    this.hasEffect = true;
    this.#steps.push((run) => {
      statement(run);
      return run.decisions.length === 0;
    });
  }

  decide(action: RuleAction, chain?: string): void {
    const decision: RuleDecision = { action, chain };
    this.decision = decision;
    this.perform((run) => {
      run.decisions.push(decision);
    });
  }

  /** `value` gives undefined for a mark that we cannot work out. */
  setMark(isOfConnection: boolean, value: (run: RuleRun) => number | undefined): void {
    this.perform((run) => {
      if (isOfConnection && !run.isTracked()) return;
      const mark = value(run);
      const packet = run.changePacket();
      if (mark === undefined) packet.areMarksKnown = false;
      else if (isOfConnection) packet.connectionMark = mark >>> 0;
      else packet.mark = mark >>> 0;
    });
  }

  stopTracking(): void {
    this.perform((run) => {
      if (run.hookState.isBeforeConntrack) run.changePacket().state = "untracked";
    });
  }

  apply(run: RuleRun): void {
    for (const step of this.#steps) {
      if (!step(run)) return;
    }
  }
}
