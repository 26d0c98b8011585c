// Work that the daemon repeats in a forked child: after events, and by the clock for what raises no event. One child of a
// job runs at a time, and a burst of events leads to one more. A budget of processor time bounds what a storm can cost.
import { at, textAt } from "../json/members.ts";
import { parseJson } from "../json/parse.ts";
import { JSON_NULL, type Json } from "../json/value.ts";
import { startChildJob } from "../sys/child-job.ts";
import { type EventLoop, Timer } from "../sys/event-loop.ts";

declare function cGetrusage(who: number, usage: Uint8Array): number;

// sys/resource.h
const RUSAGE_SELF = 0;
const RUSAGE_CHILDREN = -1;
const RUSAGE_SIZE = 144;
const TIMEVAL_SIZE = 16;

/** The processor time that a job may spend at once, after a quiet spell. */
const BURST_MS = 5000;
/** The first runs need no rest, since nodes that start together find each other then, and pods wait for that. */
const RUNS_WITHOUT_REST = 8;

export interface Pace {
  /** The wait after an event, for the others that belong with it. */
  readonly delayMs: number;
  /** The least rest between two runs. */
  readonly restMs: number;
  /** The part of one processor that the job may use in the long run. */
  readonly share: number;
  readonly timeoutMs: number;
}

/** Returns the processor time of this process, and of the programs that it has run. */
function processorMs(): number {
  const usage = Buffer.alloc(RUSAGE_SIZE);
  let total = 0;
  for (const who of [RUSAGE_SELF, RUSAGE_CHILDREN]) {
    cGetrusage(who, usage);
    for (const at of [0, TIMEVAL_SIZE]) total += usage.readUInt32LE(at) * 1000 + usage.readUInt32LE(at + 8) / 1000;
  }
  return total;
}

export abstract class Job {
  readonly #loop: EventLoop;
  readonly #pace: Pace;
  readonly #requested: Timer;
  readonly #routine: Timer;
  #isRunning = false;
  /** The delay of a request that came while the child was running, or -1. */
  #queuedDelayMs = -1;
  #restsUntil = 0;
  #creditMs = BURST_MS;
  #creditedAt = 0;
  #runs = 0;

  constructor(loop: EventLoop, pace: Pace) {
    this.#loop = loop;
    this.#pace = pace;
    this.#requested = new Timer(loop, () => this.#run(false));
    this.#routine = new Timer(loop, () => this.#run(true));
  }

  /** Gathers what the child needs. Returns false if there is nothing to do. Only the clock has asked for a routine run. */
  protected abstract prepare(isRoutine: boolean): boolean;

  /** Runs in the child, and returns its answer as JSON. */
  protected abstract work(): string;

  /** Receives the child's answer, or else why there is none. */
  protected abstract finish(answer: Json, failure: string): void;

  /** Asks for a run after an event. It is cheap, and may be called at any rate. */
  request(): void {
    this.#schedule(this.#pace.delayMs);
  }

  /** Asks for a run with no delay and no rest. Only the few steps of the start may, since pods wait for them. */
  requestAtOnce(): void {
    this.#schedule(0);
  }

  /** Has a routine run follow, unless an event brings another first. */
  protected repeatAfter(delayMs: number): void {
    this.#routine.start(Math.max(delayMs, this.#restsUntil - performance.now()));
  }

  #schedule(delayMs: number): void {
    if (this.#isRunning) this.#queuedDelayMs = this.#queuedDelayMs === 0 ? 0 : delayMs;
    else if (delayMs === 0) this.#requested.start(0);
    else if (!this.#requested.isRunning())
      this.#requested.start(Math.max(delayMs, this.#restsUntil - performance.now()));
  }

  #answerInChild(): Buffer {
    let outcome: string;
    try {
      outcome = `"answer":${this.work()}`;
    } catch (error) {
      outcome = `"failure":${JSON.stringify(error instanceof Error ? error.message : "unknown failure")}`;
    }
    return Buffer.from(`{${outcome},"costMs":${Math.ceil(processorMs())}}`);
  }

  #run(isRoutine: boolean): void {
    if ((isRoutine && this.#requested.isRunning()) || !this.prepare(isRoutine)) return;
    this.#isRunning = true;
    this.#routine.stop();
    const onDone = (bytes: Buffer, failure: string): void => {
      const whole = failure === "" ? parseJson(bytes) : JSON_NULL;
      this.#rest(Number(textAt(whole, "costMs")));
      this.finish(at(whole, "answer"), failure === "" ? textAt(whole, "failure") : failure);
    };
    try {
      startChildJob(this.#loop, this.#pace.timeoutMs, () => this.#answerInChild(), onDone);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      onDone(Buffer.alloc(0), error.message);
    }
  }

  #rest(costMs: number): void {
    const now = performance.now();
    const { restMs, share } = this.#pace;
    this.#creditMs = Math.min(this.#creditMs + (now - this.#creditedAt) * share, BURST_MS) - costMs;
    this.#creditedAt = now;
    this.#runs++;
    this.#restsUntil = now + Math.max(-this.#creditMs / share, this.#runs > RUNS_WITHOUT_REST ? restMs : 0);
    const queuedDelayMs = this.#queuedDelayMs;
    this.#isRunning = false;
    this.#queuedDelayMs = -1;
    if (queuedDelayMs >= 0) this.#schedule(queuedDelayMs);
  }
}
