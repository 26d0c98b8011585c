// The daemon's log: one line for each message, on stderr. Text from outside cannot break a line or make it long.
import { printable } from "../cni/messages.ts";
import { writeStderr } from "../sys/process.ts";

/** An obstacle that keeps changing its wording must not fill the log. Past this many, one gets through each minute. */
const MAX_WORDINGS = 8;
const MINUTE_MS = 60000;

let verbosity = 0;

/** Takes the value of `-v`. From 1 up, `logDetail` prints. */
export function setVerbosity(level: number): void {
  verbosity = level;
}

export function logsDetails(): boolean {
  return verbosity > 0;
}

function log(level: string, message: string): void {
  writeStderr(`${new Date().toISOString()} ${level}: ${printable(message)}\n`);
}

export function logDetail(message: string): void {
  if (logsDetails()) log("detail", message);
}

export function logInfo(message: string): void {
  log("info", message);
}

export function logWarning(message: string): void {
  log("warning", message);
}

export function logError(message: string): void {
  log("error", message);
}

/** Something that the daemon waits for or works around. It is logged when it begins and when it ends, not at each try. */
export class Obstacle {
  readonly #allClear: string;
  #logged: string[] = [];
  #lastLoggedAt = 0;

  /** `allClear` is logged when the obstacle has gone. */
  constructor(allClear: string) {
    this.#allClear = allClear;
  }

  /** The message gives the cause and the remedy. */
  report(message: string): void {
    const now = performance.now();
    const isFull = this.#logged.length >= MAX_WORDINGS;
    if (this.#logged.includes(message) || (isFull && now - this.#lastLoggedAt < MINUTE_MS)) {
      return logDetail(`still: ${message}`);
    }
    if (isFull) this.#logged.shift();
    this.#logged.push(message);
    this.#lastLoggedAt = now;
    logWarning(message);
  }

  clear(): void {
    if (this.#logged.length === 0) return;
    this.#logged = [];
    logInfo(this.#allClear);
  }
}
