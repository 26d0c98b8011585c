// Notices that another program keeps undoing a mend, and backs off. Two programs that undo each other at full speed help
// nobody, and would hide the cause.
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { logInfo, logWarning } from "../log.ts";
import type { Change } from "../mender.ts";

/** A thing may be mended this often in a row, and once more for each `REFILL_MS` that passes. */
const FREE_MENDS = 12;
const REFILL_MS = 8000;
/** A contested thing is left alone for a time that doubles. */
const FIRST_HOLD_MS = 1000;
const LONGEST_HOLD_MS = 30000;
/** The contest is over once a mend has lasted for this long after a hold. */
const PEACE_MS = 10000;

class History {
  /** Words the latest mend. */
  text = "";
  mendsLeft = FREE_MENDS;
  mendedAt = 0;
  /** It is 0 unless the thing is contested. */
  holdMs = 0;
}

export class Contests {
  readonly #histories = new Map<string, History>();
  readonly #timer: Timer;
  readonly #onChange: () => void;

  /** `onChange` is called when a hold or a contest has ended. */
  constructor(loop: EventLoop, onChange: () => void) {
    this.#timer = new Timer(loop, () => this.#review());
    this.#onChange = onChange;
  }

  note(changes: readonly Change[]): void {
    const now = performance.now();
    for (const { key, text } of changes) {
      if (key === "") continue;
      const history = this.#histories.get(key) ?? new History();
      this.#histories.set(key, history);
      history.mendsLeft = Math.min(history.mendsLeft + (now - history.mendedAt) / REFILL_MS, FREE_MENDS) - 1;
      history.mendedAt = now;
      history.text = text;
      if (history.mendsLeft >= 1 && history.holdMs === 0) continue;
      if (history.holdMs === 0)
        logWarning(`${contestText(text)}; find that program, and keep it off flannel's devices and rules`);
      history.holdMs = Math.min(Math.max(history.holdMs * 2, FIRST_HOLD_MS), LONGEST_HOLD_MS);
    }
    this.#scheduleReview();
  }

  /** Forgets the mends so far. A link that flaps takes its routes along, which is no contest. */
  forgive(): void {
    for (const history of this.#histories.values()) if (history.holdMs === 0) history.mendsLeft = FREE_MENDS;
  }

  heldKeys(): string[] {
    const now = performance.now();
    const keys: string[] = [];
    for (const [key, history] of this.#histories) if (now < history.mendedAt + history.holdMs) keys.push(key);
    return keys;
  }

  /** Words each contest. */
  describe(): string[] {
    const texts: string[] = [];
    for (const history of this.#histories.values()) if (history.holdMs > 0) texts.push(contestText(history.text));
    return texts;
  }

  #scheduleReview(): void {
    const now = performance.now();
    let next = Infinity;
    for (const history of this.#histories.values()) {
      const holdEnds = history.mendedAt + history.holdMs;
      next = Math.min(next, holdEnds > now ? holdEnds : forgottenAt(history));
    }
    if (next !== Infinity) this.#timer.start(next - now + 1);
  }

  #review(): void {
    const now = performance.now();
    const over: string[] = [];
    let hadContest = false;
    for (const [key, history] of this.#histories) {
      if (history.holdMs > 0) hadContest = true;
      if (now < forgottenAt(history)) continue;
      over.push(key);
      if (history.holdMs > 0) logInfo(`no longer contested: ${history.text}`);
    }
    for (const key of over) this.#histories.delete(key);
    this.#scheduleReview();
    if (hadContest) this.#onChange();
  }
}

/** After a hold, the next mend comes at once if the thing is broken. So a quiet spell means that it has stayed whole. */
function forgottenAt({ mendedAt, holdMs }: History): number {
  return mendedAt + (holdMs > 0 ? holdMs + PEACE_MS : FREE_MENDS * REFILL_MS);
}

function contestText(mend: string): string {
  return `another program keeps undoing this change, so flanneld backs off: ${mend}`;
}
