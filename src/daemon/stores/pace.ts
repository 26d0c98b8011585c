// Limits how often something is written. After a calm spell a few writes may follow each other closely, and from then
// on there is one in each interval.

const BURST = 5;

export class Pace {
  /** When the writes so far would have ended, had each taken a whole interval. */
  #paidUntil = 0;

  waitMs(intervalMs: number): number {
    return Math.max(this.#paidUntil - (BURST - 1) * intervalMs - performance.now(), 0);
  }

  countWrite(intervalMs: number): void {
    this.#paidUntil = Math.max(this.#paidUntil, performance.now()) + intervalMs;
  }
}
