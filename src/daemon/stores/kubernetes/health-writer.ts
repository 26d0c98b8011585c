// Keeps this node's health on its Node. Every daemon of the cluster receives each write, and one dead peer gives all of
// them something to write. So a write waits for a random part of a time that grows with the cluster, which bounds the
// rate of the whole cluster, and then carries whatever is true by then.
import {
  decodeHealthRecord,
  encodeHealthRecord,
  HEALTH_CONDITION,
  type HealthRecord,
  isSameReporter,
  startMarkOf,
} from "../../../cluster/health-record.ts";
import {
  annotationOf,
  bootIdOf,
  conditionOf,
  HEALTH_ANNOTATION,
  nameOf,
  type NodeFormat,
  timestampOf,
} from "../../../cluster/node-object.ts";
import { versionOf } from "../../../cluster/paged-list.ts";
import { excerpt } from "../../../cni/messages.ts";
import { parseDecimal } from "../../../ip/digits.ts";
import { textAt } from "../../../json/members.ts";
import { type Json, JSON_NULL, jsonObject, jsonString } from "../../../json/value.ts";
import { compactJson } from "../../../json/write.ts";
import type { NodeHealth } from "../../../overlay/health.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { environment } from "../../../sys/outside-text.ts";
import { VERSION } from "../../../version.ts";
import { logDetail, Obstacle } from "../../log.ts";
import { Pace } from "../pace.ts";
import type { PeerTable } from "../peer-table.ts";
import type { KubernetesApi } from "./api.ts";
import { patchNode } from "./patch-node.ts";

/** What has changed, from least to most pressing. */
const NOTHING = 0;
const DETAILS = 1;
const VERDICT = 2;
const REPORTER = 3;

/** At most five nodes a second write details. Verdicts may come about as fast as 5,000 kubelets' own reports. */
const DETAILS_SPREAD_PER_NODE_MS = 200;
const VERDICT_SPREAD_PER_NODE_MS = 60;
/** Something that flaps is written once in this many of the longest pauses, or less often in a large cluster. */
const PAUSES_PER_WRITE = 6;
/** Changes that belong together come within this time, and so does the watch's echo of a write. */
const GATHERING_MS = 250;

interface Verdict {
  readonly status: string;
  readonly reason: string;
  readonly message: string;
}

function verdictOf({ troubles }: NodeHealth): Verdict {
  const first = troubles[0];
  if (first === undefined) return { status: "False", reason: "NoTrouble", message: "flanneld finds nothing wrong" };
  const others = troubles.length > 1 ? `, and more: see "flannelette status"` : "";
  return { status: "True", reason: "CannotMend", message: `${excerpt(first.summary)} [${first.id}]${others}` };
}

function ownPod(): string {
  const namespace = environment("POD_NAMESPACE");
  const name = environment("POD_NAME");
  return namespace === "" || name === "" ? "" : `${namespace}/${name}`;
}

export class HealthWriter {
  readonly #api: KubernetesApi;
  readonly #format: NodeFormat;
  readonly #peers: PeerTable;
  readonly #leastIntervalMs: number;
  readonly #timer: Timer;
  readonly #obstacle = new Obstacle("this node's health can be reported again");
  readonly #pod = ownPod();
  /** Details that flap must not use up the writes that a new verdict needs. */
  readonly #detailsPace = new Pace();
  readonly #verdictPace = new Pace();
  #node: Json = JSON_NULL;
  #health: NodeHealth | undefined;
  /** The most pressing change that the timer has been set for. */
  #scheduled = NOTHING;
  #isUnderWay = false;
  #hasWritten = false;
  #serverPauseEndsAt = 0;

  constructor(loop: EventLoop, longestPauseMs: number, api: KubernetesApi, format: NodeFormat, peers: PeerTable) {
    this.#api = api;
    this.#format = format;
    this.#peers = peers;
    this.#leastIntervalMs = longestPauseMs * PAUSES_PER_WRITE;
    this.#timer = new Timer(loop, () => this.#write());
  }

  /** Takes this node's Node, or null while there is none. */
  setNode(node: Json): void {
    this.#node = node;
    this.#schedule();
  }

  setHealth(health: NodeHealth): void {
    this.#health = health;
    this.#schedule();
  }

  #recordFor(node: Json, health: NodeHealth): HealthRecord {
    const reporter = { version: VERSION, bootId: bootIdOf(node), pod: this.#pod, startMark: startMarkOf(node) };
    return { reporter, health };
  }

  #difference(): number {
    const health = this.#health;
    if (health === undefined || this.#node.kind === "null") return NOTHING;
    const record = this.#recordFor(this.#node, health);
    const verdict = verdictOf(health);
    const heldText = annotationOf(this.#node, HEALTH_ANNOTATION);
    const condition = conditionOf(this.#node, HEALTH_CONDITION);
    const hasVerdict = textAt(condition, "status") === verdict.status;
    const hasWords = textAt(condition, "reason") === verdict.reason && textAt(condition, "message") === verdict.message;
    if (hasVerdict && hasWords && heldText === encodeHealthRecord(record)) return NOTHING;
    const held = decodeHealthRecord(heldText);
    if (held === undefined) return this.#hasWritten ? VERDICT : REPORTER;
    if (!isSameReporter(held.reporter, record.reporter)) return REPORTER;
    return hasVerdict && held.health.isPaused === health.isPaused ? DETAILS : VERDICT;
  }

  #paceOf(change: number): Pace {
    return change === DETAILS ? this.#detailsPace : this.#verdictPace;
  }

  /** A daemon that has started writes at once, since `status` does not believe the record of an earlier one. */
  #spreadMs(change: number): number {
    if (change === REPORTER) return 0;
    return this.#peers.size * (change === DETAILS ? DETAILS_SPREAD_PER_NODE_MS : VERDICT_SPREAD_PER_NODE_MS);
  }

  #intervalMs(change: number): number {
    return Math.max(this.#leastIntervalMs, this.#spreadMs(change === DETAILS ? DETAILS : VERDICT));
  }

  #schedule(): void {
    const change = this.#isUnderWay ? NOTHING : this.#difference();
    if (change <= this.#scheduled) return;
    const now = performance.now();
    const waitMs = Math.max(this.#paceOf(change).waitMs(this.#intervalMs(change)), this.#serverPauseEndsAt - now);
    const delayMs = waitMs + GATHERING_MS + this.#spreadMs(change) * Math.random();
    this.#scheduled = change;
    this.#timer.start(Math.min(delayMs, this.#timer.dueAt - now));
  }

  /** The condition keeps its time of transition unless its status changes. */
  #patchFor(text: string, { status, reason, message }: Verdict): string {
    const now = jsonString(timestampOf(new Date()));
    const condition = jsonObject().add("type", jsonString(HEALTH_CONDITION)).add("status", jsonString(status));
    condition.add("reason", jsonString(reason)).add("message", jsonString(message)).add("lastHeartbeatTime", now);
    if (textAt(conditionOf(this.#node, HEALTH_CONDITION), "status") !== status)
      condition.add("lastTransitionTime", now);
    const annotations = `{"${HEALTH_ANNOTATION}":${JSON.stringify(text)}}`;
    return `{"metadata":{"annotations":${annotations}},"status":{"conditions":[${compactJson(condition)}]}}`;
  }

  #write(): void {
    const scheduled = this.#scheduled;
    const change = this.#difference();
    const health = this.#health;
    this.#scheduled = NOTHING;
    // What the timer was set for may have passed, and what is left has to wait its own turn.
    if (health === undefined || change < scheduled) return this.#schedule();
    const patched = this.#node;
    const text = encodeHealthRecord(this.#recordFor(patched, health));
    const holdsIt = (node: Json): boolean => annotationOf(node, HEALTH_ANNOTATION) === text;
    this.#paceOf(change).countWrite(this.#intervalMs(change));
    this.#isUnderWay = true;
    const patch = this.#patchFor(text, verdictOf(health));
    patchNode(this.#api, this.#format, nameOf(patched), patch, holdsIt, (result, failure) => {
      this.#isUnderWay = false;
      this.#serverPauseEndsAt = performance.now() + result.retryAfterMs;
      const complaint = `cannot report this node's health; ${failure}`;
      if (failure === "") this.#takeWritten(result.document);
      // The watch warns of a server that does not answer at all.
      else if (result.status === 0) logDetail(complaint);
      else this.#obstacle.report(complaint);
      this.#schedule();
    });
  }

  /** The watch may have brought something newer than the answer to the write. */
  #takeWritten(node: Json): void {
    this.#obstacle.clear();
    this.#hasWritten = true;
    const isNewer = parseDecimal(versionOf(node)) >= parseDecimal(versionOf(this.#node));
    if (isNewer && this.#node.kind !== "null") this.#node = node;
  }
}
