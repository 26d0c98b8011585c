// Applies the mends of drifts in a child, and collects what came of them. A part or a mend that fails holds up no other.
//
// A change either follows news, such as a new peer, or heals what something else has broken. Only healing is ever withheld.
import { at, textAt } from "../json/members.ts";
import type { Json } from "../json/value.ts";
import { type Drift, Drifts, type Mend } from "../node/findings/drift.ts";
import { NEWS } from "../node/parts/overlay-entries.ts";
import { decodeNotices, type Notice } from "../node/spec/daemon-state.ts";
import { reasonOf } from "../node/wording.ts";

/** Thousands of peers or ports may fail alike. */
const MAX_MESSAGES = 8;
const MAX_CHANGES = 256;

/** What may not be healed now. */
export interface Restraint {
  readonly isPaused: boolean;
  /** The keys of the things that another program contests. */
  readonly heldKeys: readonly string[];
}

export interface Change {
  /** Words it for the log. */
  readonly text: string;
  readonly kind: string;
  /** Identifies what was healed. It is empty for a change that follows news. */
  readonly key: string;
}

export interface Outcome {
  readonly changes: readonly Change[];
  /** What could not be done, each with its remedy. */
  readonly failures: readonly Notice[];
  readonly warnings: readonly Notice[];
  /** The drifts that the restraint has left as they are. */
  readonly withheld: readonly Notice[];
}

export function failedOutcome(text: string): Outcome {
  return { changes: [], failures: [{ id: "sync-failed", text, isWarning: false }], warnings: [], withheld: [] };
}

/** Reads the member `outcome` of a child's answer. */
export function decodeOutcome(answer: Json): Outcome {
  const outcome = at(answer, "outcome");
  const changes: Change[] = [];
  for (const item of at(outcome, "changes").items) {
    changes.push({ text: textAt(item, "text"), kind: textAt(item, "kind"), key: textAt(item, "key") });
  }
  const noticesIn = (key: string): Notice[] => decodeNotices(at(outcome, key));
  return { changes, failures: noticesIn("failures"), warnings: noticesIn("warnings"), withheld: noticesIn("withheld") };
}

function addNotice(list: Notice[], id: string, text: string, isWarning: boolean): void {
  if (list.length < MAX_MESSAGES && !list.some((notice) => notice.text === text)) list.push({ id, text, isWarning });
}

export class Mender {
  readonly #restraint: Restraint;
  readonly #changes: Change[] = [];
  readonly #failures: Notice[] = [];
  readonly #warnings: Notice[] = [];
  readonly #withheld: Notice[] = [];

  constructor(restraint: Restraint) {
    this.#restraint = restraint;
  }

  hasChanged(): boolean {
    return this.#changes.length > 0;
  }

  hasFailed(): boolean {
    return this.#failures.length > 0;
  }

  outcome(): Outcome {
    return { changes: this.#changes, failures: this.#failures, warnings: this.#warnings, withheld: this.#withheld };
  }

  fail(reason: string): void {
    addNotice(this.#failures, "sync-failed", reason, false);
  }

  /** Runs a part, and applies its drifts. With `isAllNews`, none of them counts as healing. */
  mend(isAllNews: boolean, compare: (drifts: Drifts) => void): void {
    const drifts = new Drifts();
    try {
      compare(drifts);
    } catch (error) {
      this.fail(reasonOf(error));
    }
    for (const drift of drifts.list) this.apply(drift, isAllNews || drift.cause === NEWS);
  }

  apply(drift: Drift, isNews: boolean): void {
    const mend = drift.mend;
    if (mend !== undefined) return this.#take(drift, mend, isNews ? "" : `${drift.id} ${drift.cause} ${drift.subject}`);
    const text = `${drift.summary}: ${drift.evidence}; ${drift.remedy?.note ?? drift.remedy?.command ?? ""}`;
    addNotice(drift.isWarning ? this.#warnings : this.#failures, drift.id, text, drift.isWarning);
  }

  #take(drift: Drift, mend: Mend, key: string): void {
    if (key !== "" && (this.#restraint.isPaused || this.#restraint.heldKeys.includes(key))) {
      return addNotice(this.#withheld, drift.id, `${drift.summary}: ${drift.evidence}`, drift.isWarning);
    }
    const failure = mend.step.apply();
    if (failure !== undefined) return this.fail(failure);
    const text = `${mend.action === "remove" ? "removed" : "set"} ${nameOf(mend)} (${mend.state})`;
    if (this.#changes.length < MAX_CHANGES) this.#changes.push({ text, kind: mend.kind, key });
  }
}

/** The things of the daemon's own parts say what they are. A pod's need their kind in front. */
function nameOf({ kind, thing }: Mend): string {
  const isNamed = kind === "tunnel" || kind === "peer" || thing.startsWith("IPv");
  return isNamed ? thing : `${kind.split("-").join(" ")} ${thing}`;
}
