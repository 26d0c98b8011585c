// Shows on one line of a terminal what a probe is doing. Nothing is written to a pipe or a file.
import { environment } from "../../sys/outside-text.ts";
import { writeStderr } from "../../sys/process.ts";

const REDRAW_MS = 100;
const CLEAR_LINE = "\r\u001b[K";

export class Progress {
  readonly #isShown = process.stderr.isTTY === true && environment("TERM") !== "dumb";
  readonly #deadline: number;
  #nextDraw = 0;

  constructor(deadline: number) {
    this.#deadline = deadline;
  }

  [Symbol.dispose](): void {
    if (this.#isShown) writeStderr(CLEAR_LINE);
  }

  show(text: string): void {
    const now = performance.now();
    if (!this.#isShown || now < this.#nextDraw) return;
    this.#nextDraw = now + REDRAW_MS;
    const seconds = Math.max(Math.ceil((this.#deadline - now) / 1000), 1);
    writeStderr(`${CLEAR_LINE}${text} (at most ${seconds} s more)`);
  }
}
