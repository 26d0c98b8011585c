// Trying again after a pause that doubles. The pause is partly random, so that the nodes of a cluster do not all come
// back to a recovering server at once.
import { type EventLoop, Timer } from "../sys/event-loop.ts";

const FIRST_PAUSE_MS = 100;

export class Retry {
  readonly #timer: Timer;
  readonly #longestPauseMs: number;
  #pauseMs = 0;
  #lastDueAt = 0;

  constructor(loop: EventLoop, longestPauseMs: number, action: () => void) {
    this.#timer = new Timer(loop, action);
    this.#longestPauseMs = longestPauseMs;
  }

  /**
   * Runs the action after the next pause, and after `serverPauseMs` as well. The pauses start anew once an attempt has
   * held for as long as the longest. A brief success does not count, since it may be part of a cycle of failures.
   */
  schedule(serverPauseMs: number): void {
    const now = performance.now();
    const hasHeld = now - this.#lastDueAt > this.#longestPauseMs;
    this.#pauseMs = Math.min(Math.max(hasHeld ? 0 : this.#pauseMs * 2, FIRST_PAUSE_MS), this.#longestPauseMs);
    const delayMs = serverPauseMs + this.#pauseMs * (0.5 + Math.random() / 2);
    this.#lastDueAt = now + delayMs;
    this.#timer.start(delayMs);
  }

  isWaiting(): boolean {
    return this.#timer.isRunning();
  }

  cancel(): void {
    this.#timer.stop();
  }
}
