// A rule of any backend, as steps that can be tried on a packet.
import { addressSize, type Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { AddressClasses } from "./address-classes.ts";
import { isWithin } from "./bytes.ts";
import type { Ipsets } from "./ipsets.ts";
import { type Field, Load } from "./load.ts";
import type { Action, Decision, Trial } from "./trial.ts";

/** A condition or a statement. Returns whether the rule goes on. */
export type Step = (trial: Trial) => boolean;

/** Undefined stands for "cannot tell". */
export type Condition = (trial: Trial) => boolean | undefined;

export interface AddressMatch {
  readonly isSource: boolean;
  readonly prefix: Prefix;
  readonly isNegated: boolean;
}

/** What the rules of one firewall share while they are read. */
export interface RuleContext {
  readonly family: Family;
  readonly classes: AddressClasses;
  readonly ipsets: Ipsets;
}

export class FirewallRule {
  readonly context: RuleContext;
  readonly #steps: Step[] = [];
  /** Without the chain that iptables would put in front. */
  text = "";
  handle: number | undefined = undefined;
  /** False for a rule that only counts or logs, whose conditions therefore do not matter. */
  hasEffect = false;
  // What follows describes the rule for those who ask about all packets instead of one.
  readonly addresses: AddressMatch[] = [];
  outgoing: string | undefined = undefined;
  decision: Decision | undefined = undefined;

  constructor(context: RuleContext) {
    this.context = context;
  }

  require(condition: Condition, isNegated: boolean): void {
    this.#steps.push((trial) => {
      const answer = condition(trial);
      return trial.passes(answer === undefined ? undefined : answer !== isNegated);
    });
  }

  requireUnknown(): void {
    this.#steps.push((trial) => trial.passes(undefined));
  }

  neverMatch(): void {
    this.#steps.push((_trial) => false);
  }

  requireRange(load: Load, first: Buffer, last: Buffer, isNegated: boolean): void {
    if (load.isAddress()) {
      const isWhole = load.mask.length === 0 && first.length === addressSize(this.context.family);
      if (isWhole) this.context.classes.noteRange(first, last);
      else this.context.classes.noteIrregularTest();
    }
    this.require((trial) => {
      const value = load.read(trial);
      return value === undefined ? undefined : isWithin(value, first, last);
    }, isNegated);
  }

  /** `field` is one of the packet's addresses, or of its connection's. */
  requirePrefix(field: Field, prefix: Prefix, isNegated: boolean): void {
    if (field === "saddr" || field === "daddr") this.addresses.push({ isSource: field === "saddr", prefix, isNegated });
    const load = new Load(field, "", prefix.address.bytes.length);
    this.requireRange(load, prefix.first().bytes, prefix.last().bytes, isNegated);
  }

  requireInterface(isIncoming: boolean, name: string, isWildcard: boolean, isNegated: boolean): void {
    if (!isIncoming && !isWildcard && !isNegated) this.outgoing = name;
    this.require((trial) => {
      const actual = trial.interfaceName(isIncoming);
      return isWildcard ? actual.startsWith(name) : actual === name;
    }, isNegated);
  }

  /** A statement that changes the packet or decides on it. The rule ends with the first that decides. */
  perform(statement: (trial: Trial) => void): void {
    this.hasEffect = true;
    this.#steps.push((trial) => {
      statement(trial);
      return trial.decisions.length === 0;
    });
  }

  decide(action: Action, chain: string | undefined): void {
    const decision: Decision = { action, chain };
    this.decision = decision;
    this.perform((trial) => {
      trial.decisions.push(decision);
    });
  }

  /** `value` gives undefined for a mark that we cannot work out. */
  setMark(isOfConnection: boolean, value: (trial: Trial) => number | undefined): void {
    this.perform((trial) => {
      if (isOfConnection && !trial.isTracked()) return;
      const mark = value(trial);
      const packet = trial.changePacket();
      if (mark === undefined) packet.areMarksKnown = false;
      else if (isOfConnection) packet.connectionMark = mark >>> 0;
      else packet.mark = mark >>> 0;
    });
  }

  stopTracking(): void {
    this.perform((trial) => {
      if (trial.scene.isBeforeConntrack) trial.changePacket().state = "untracked";
    });
  }

  tryOn(trial: Trial): void {
    for (const step of this.#steps) {
      if (!step(trial)) return;
    }
  }
}
