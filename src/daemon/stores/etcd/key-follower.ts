// Follows the keys in a directory of etcd: lists them, watches from the list's revision, resumes a watch that has
// ended, and lists again when that revision has been compacted away.
import { type CallResult, type JsonReader, watchDurationMs } from "../../../cluster/json-call.ts";
import { excerpt } from "../../../cni/messages.ts";
import { at, isTrueAt, textAt } from "../../../json/members.ts";
import type { Json } from "../../../json/value.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { logDetail, Obstacle } from "../../log.ts";
import type { Timing } from "../../options.ts";
import { Retry } from "../../retry.ts";
import { base64, endOfDirectory, type EtcdGateway, type KeyValue, keyValueOf, numberAt } from "./gateway.ts";

export interface KeyListener {
  readonly onListStart: () => void;
  /** Every key that has not come since `onListStart` is gone. */
  readonly onListEnd: () => void;
  readonly onPut: (kv: KeyValue) => void;
  readonly onDeleted: (kv: KeyValue) => void;
  /** Says whether changes are arriving, so that the list can be trusted to be whole. */
  readonly onContact: (isInTouch: boolean) => void;
}

export class KeyFollower {
  readonly #gateway: EtcdGateway;
  readonly #directory: string;
  readonly #timeoutMs: number;
  readonly #listener: KeyListener;
  readonly #retry: Retry;
  readonly #obstacle = new Obstacle("etcd answers again");
  /** Every change up to this revision has been passed on. It is 0 if a list is needed. */
  #revision = 0;
  /** The latest revision in the message that is being read. One transaction can change several keys at one revision. */
  #pendingRevision = 0;
  #isWatchCreated = false;
  /** Whether the current watch is being ended only because its revision is of no more use. */
  #isOutdated = false;

  constructor(loop: EventLoop, timing: Timing, gateway: EtcdGateway, directory: string, listener: KeyListener) {
    this.#gateway = gateway;
    this.#directory = directory;
    this.#timeoutMs = timing.timeoutMs;
    this.#listener = listener;
    this.#retry = new Retry(loop, timing.longestPauseMs, () => this.follow());
  }

  /** Starts, and from then on goes on by itself. */
  follow(): void {
    if (this.#revision > 0) return this.#watch();
    this.#listener.onListStart();
    this.#gateway.list(this.#directory, this.#listener.onPut, (revision, failure) => {
      if (failure !== "") {
        this.#obstacle.report(failure);
        return this.#retry.schedule(0);
      }
      logDetail(`listed ${this.#directory} at revision ${revision}`);
      this.#revision = revision;
      this.#listener.onListEnd();
      this.#watch();
    });
  }

  #watch(): void {
    const request = {
      key: base64(this.#directory),
      range_end: base64(endOfDirectory(this.#directory)),
      start_revision: this.#revision + 1,
      progress_notify: true,
    };
    const reader: JsonReader = {
      selection: this.#gateway.selection(3),
      onAccepted: () => {},
      onItem: (event) => this.#onEvent(event),
      onDocument: (message) => this.#onMessage(message),
    };
    this.#pendingRevision = 0;
    this.#isWatchCreated = false;
    this.#isOutdated = false;
    const body = JSON.stringify({ create_request: request });
    this.#gateway.stream("watch", body, watchDurationMs(this.#timeoutMs), reader, (result) => this.#onWatchEnd(result));
  }

  #onEvent(event: Json): void {
    const kv = keyValueOf(at(event, "kv"));
    // The gateway leaves the type out for a PUT.
    if (textAt(event, "type") === "DELETE") this.#listener.onDeleted(kv);
    else this.#listener.onPut(kv);
    this.#pendingRevision = kv.modRevision;
  }

  /** Takes what surrounds a message's events. Throws to end the watch. */
  #onMessage(message: Json): void {
    const result = at(message, "result");
    const serverRevision = numberAt(at(result, "header"), "revision");
    const isCreated = isTrueAt(result, "created");
    // A server that is behind our revision has been restored from a backup, and would stay silent until it caught up.
    if (
      numberAt(result, "compact_revision") > 0 ||
      (isCreated && serverRevision > 0 && serverRevision < this.#revision)
    ) {
      this.#isOutdated = true;
      throw new Error("the watch's revision is of no more use");
    }
    if (result.kind !== "object" || isTrueAt(result, "canceled")) {
      const reason = textAt(at(message, "error"), "message") + textAt(result, "cancel_reason");
      throw new Error(`the watch was ended${reason === "" ? "" : `: ${excerpt(reason)}`}`);
    }
    if (isCreated) {
      this.#isWatchCreated = true;
      this.#obstacle.clear();
      this.#listener.onContact(true);
    } else {
      // A message without events reports progress: nothing has changed up to the server's revision.
      const reached = this.#pendingRevision > 0 ? this.#pendingRevision : serverRevision;
      this.#revision = Math.max(this.#revision, reached);
      this.#pendingRevision = 0;
    }
  }

  #onWatchEnd({ failure, hasExpired }: CallResult): void {
    this.#retry.schedule(0);
    if (hasExpired && this.#isWatchCreated) return logDetail("the watch of etcd has had its time, and is resumed");
    this.#listener.onContact(false);
    if (this.#isOutdated) {
      this.#revision = 0;
      return logDetail("the watch's revision is of no more use, so the keys are listed again");
    }
    if (hasExpired || failure === "") this.#gateway.startAfresh();
    const isExplained = !hasExpired && failure !== "";
    this.#obstacle.report(isExplained ? failure : "the watch of etcd has ended early; check that etcd runs");
  }
}
