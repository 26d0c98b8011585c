// Decides when a sync runs, and runs it in a child. One runs at a time, and a burst of events leads to one more.
// Without events, a routine sync restores what other programs have changed.
import { parseJson } from "../json/parse.ts";
import { JSON_NULL, type Json } from "../json/value.ts";
import { startChildJob } from "../sys/child-job.ts";
import { type EventLoop, Timer } from "../sys/event-loop.ts";
import { logDetail } from "./log.ts";
import type { Timing } from "./options.ts";
import { Retry } from "./retry.ts";
import { failedSync, sync, type SyncReport, type WantedState } from "./sync.ts";

/** Events that belong together come within this time. */
const DELAY_MS = 20;
/** The least rest between two syncs. After a longer sync the rest is as long as that was, up to the second limit. */
const MIN_REST_MS = 200;
const MAX_REST_MS = 2000;
/** The first syncs have no least rest, since nodes that start together find each other then, and pods wait for that. */
const SYNCS_WITHOUT_REST = 8;
/** A sync may take this many times the timeout. */
const TIMEOUTS_PER_SYNC = 2;
/** Thousands of peers may fail alike. */
const MAX_MESSAGES = 8;

/** Runs in the child. */
function syncAndEncode(wanted: WantedState): Buffer {
  let report: SyncReport;
  try {
    report = sync(wanted);
  } catch (error) {
    report = failedSync(error instanceof Error ? error.message : "unknown failure");
  }
  const { mtu, identity, hasChangedDevice, changes, warnings } = report;
  const failures = report.failures.slice(0, MAX_MESSAGES);
  const brief = { mtu, identity, hasChangedDevice, changes, warnings, failures };
  return Buffer.from(JSON.stringify(brief));
}

function decodeReport(bytes: Buffer): SyncReport {
  const at = (object: Json, key: string): Json => object.member(key) ?? JSON_NULL;
  const report = parseJson(bytes);
  const identity = at(report, "identity");
  return {
    mtu: Number(at(report, "mtu").text),
    identity: {
      mac: at(identity, "mac").text,
      v6Mac: at(identity, "v6Mac").text,
      publicKey: at(identity, "publicKey").text,
    },
    failures: at(report, "failures").items.map((item) => item.text),
    warnings: at(report, "warnings").items.map((item) => item.text),
    changes: at(report, "changes").items.map((item) => item.text),
    hasChangedDevice: at(report, "hasChangedDevice").text === "true",
  };
}

export interface SyncOwner {
  /**
   * Describes the state just before a sync starts. Undefined means that there is nothing to sync yet. A routine sync is
   * one that only the clock has asked for.
   */
  readonly wantedState: (isRoutine: boolean) => WantedState | undefined;
  readonly onReport: (wanted: WantedState, report: SyncReport) => void;
}

export class SyncRunner {
  readonly #loop: EventLoop;
  readonly #owner: SyncOwner;
  readonly #timeoutMs: number;
  readonly #timer: Timer;
  readonly #retry: Retry;
  readonly #routine: Timer;
  readonly #routineMs: number;
  #isRunning = false;
  /** The delay of a request that came while a sync was running, or -1. */
  #queuedDelayMs = -1;
  #restsUntil = 0;
  #syncCount = 0;

  constructor(loop: EventLoop, timing: Timing, routineSeconds: number, owner: SyncOwner) {
    this.#loop = loop;
    this.#owner = owner;
    this.#timeoutMs = timing.timeoutMs * TIMEOUTS_PER_SYNC;
    this.#timer = new Timer(loop, () => this.#run(false));
    this.#routine = new Timer(loop, () => this.#run(true));
    this.#routineMs = routineSeconds * 1000;
    this.#retry = new Retry(loop, timing.longestPauseMs, () => this.request());
  }

  /** Asks for a sync after an event. It is cheap, and may be called at any rate. */
  request(): void {
    this.#schedule(DELAY_MS);
  }

  /** Asks for a sync with no delay and no rest. Only the few steps of the start may, since pods wait for them. */
  requestAtOnce(): void {
    this.#schedule(0);
  }

  #schedule(delayMs: number): void {
    if (this.#isRunning) {
      this.#queuedDelayMs = this.#queuedDelayMs === 0 ? 0 : delayMs;
    } else if (delayMs === 0) this.#timer.start(0);
    else if (!this.#timer.isRunning()) this.#timer.start(Math.max(delayMs, this.#restsUntil - performance.now()));
  }

  #run(isRoutine: boolean): void {
    if (isRoutine && this.#timer.isRunning()) return;
    const wanted = this.#owner.wantedState(isRoutine);
    if (wanted === undefined) return;
    const startedAt = performance.now();
    if (!isRoutine) logDetail(`sync starts, with ${wanted.peers.length} peers${wanted.isWhole ? "" : " so far"}`);
    this.#isRunning = true;
    this.#retry.cancel();
    this.#routine.stop();
    const onDone = (answer: Buffer, failure: string): void => {
      const report = failure === "" ? decodeReport(answer) : failedSync(failure);
      const tookMs = Math.round(performance.now() - startedAt);
      if (!isRoutine) logDetail(`sync ends after ${tookMs} ms, with ${report.failures.length} failures`);
      this.#finish(wanted, report, startedAt);
    };
    try {
      startChildJob(this.#loop, this.#timeoutMs, () => syncAndEncode(wanted), onDone);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      onDone(Buffer.alloc(0), error.message);
    }
  }

  #finish(wanted: WantedState, report: SyncReport, startedAt: number): void {
    const now = performance.now();
    const queuedDelayMs = this.#queuedDelayMs;
    this.#isRunning = false;
    this.#queuedDelayMs = -1;
    this.#syncCount++;
    const leastRestMs = this.#syncCount > SYNCS_WITHOUT_REST ? MIN_REST_MS : 0;
    this.#restsUntil = now + Math.min(Math.max(now - startedAt, leastRestMs), MAX_REST_MS);
    if (queuedDelayMs >= 0) this.#schedule(queuedDelayMs);
    if (report.failures.length > 0) this.#retry.schedule(0);
    else this.#routine.start(this.#routineMs);
    this.#owner.onReport(wanted, report);
  }
}
