// Follows the cluster's Nodes: lists them page by page, watches from the list's version, resumes a watch that has ended,
// and lists again when that version is of no more use. Nodes pass through one at a time.
import { excerpt, quoted } from "../../../cni/messages.ts";
import type { Json } from "../../../json/value.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { logDetail, Obstacle } from "../../log.ts";
import type { Timing } from "../../options.ts";
import { Retry } from "../../retry.ts";
import { at, type CallResult, type JsonReader, readerOf, textAt, watchDurationMs } from "../json-call.ts";
import type { KubernetesApi } from "./api.ts";
import { nameOf, type NodeFormat } from "./node-object.ts";

const PAGE_SIZE = 500;
/** A server that never stops offering another page is broken. */
const MAX_PAGES = 1000;
const GONE = 410;
const TOO_MANY_REQUESTS = 429;

export interface NodeListener {
  readonly onListStart: () => void;
  /** Every Node that has not come since `onListStart` is gone. */
  readonly onListEnd: () => void;
  readonly onNode: (node: Json) => void;
  readonly onDeleted: (name: string) => void;
  /** Says whether changes are arriving, so that the list can be trusted to be whole. */
  readonly onContact: (isInTouch: boolean) => void;
}

export class NodeFollower {
  readonly #api: KubernetesApi;
  readonly #format: NodeFormat;
  readonly #timeoutMs: number;
  readonly #listener: NodeListener;
  readonly #retry: Retry;
  readonly #apiObstacle: Obstacle;
  /** A fault of the watch alone, which a list that succeeds does not end. */
  readonly #watchObstacle = new Obstacle("the watch of Nodes works again");
  /** The version to watch from, or empty if a list is needed. It is opaque. */
  #version = "";
  #hasListed = false;
  /** The code of the ERROR event that has ended the current watch, or 0. */
  #errorCode = 0;

  constructor(
    loop: EventLoop,
    timing: Timing,
    api: KubernetesApi,
    format: NodeFormat,
    apiObstacle: Obstacle,
    listener: NodeListener,
  ) {
    this.#api = api;
    this.#format = format;
    this.#timeoutMs = timing.timeoutMs;
    this.#apiObstacle = apiObstacle;
    this.#listener = listener;
    this.#retry = new Retry(loop, timing.longestPauseMs, () => this.follow());
  }

  /** Starts, and from then on goes on by itself. */
  follow(): void {
    if (this.#version !== "") return this.#watch();
    this.#listener.onListStart();
    // Version 0 lets the server answer from its cache. A later list must not go back in time, so it names no version.
    this.#listPage(this.#hasListed ? "" : "&resourceVersion=0", 1);
  }

  #listPage(query: string, page: number): void {
    const reader = readerOf(this.#format.selection(2), (node) => {
      if (nameOf(node) === "") throw new Error("the list has a Node without a name");
      this.#listener.onNode(node);
    });
    const request = { path: `/nodes?limit=${PAGE_SIZE}${query}`, patch: "", streamMs: 0 };
    this.#api.call(request, reader, (result) => this.#onPage(result, page));
  }

  #onPage(result: CallResult, page: number): void {
    const metadata = at(result.document, "metadata");
    const next = textAt(metadata, "continue");
    const version = textAt(metadata, "resourceVersion");
    // Anything else with a status of 200, such as a proxy's `{}`, must not pass for a cluster without Nodes.
    const isList = result.document.member("items") !== undefined && version !== "" && page <= MAX_PAGES;
    if (result.failure === "" && isList) {
      if (next !== "") return this.#listPage(`&continue=${encodeURIComponent(next)}`, page + 1);
      logDetail(`listed the Nodes at version ${excerpt(version)}, in ${page} pages`);
      this.#version = version;
      this.#hasListed = true;
      this.#apiObstacle.clear();
      this.#listener.onListEnd();
      return this.#watch();
    }
    if (result.status === GONE) logDetail("the list's pages have expired");
    else if (result.failure !== "") this.#apiObstacle.report(this.#api.explain(result));
    else this.#apiObstacle.report(`${this.#api.url.text} gives no list of Nodes; check that it is an API server`);
    this.#retry.schedule(result.retryAfterMs);
  }

  #watch(): void {
    const seconds = Math.ceil(watchDurationMs(this.#timeoutMs) / 1000);
    const version = encodeURIComponent(this.#version);
    const path = `/nodes?allowWatchBookmarks=true&resourceVersion=${version}&timeoutSeconds=${seconds}&watch=true`;
    const reader: JsonReader = {
      selection: this.#format.selection(0),
      onAccepted: () => {
        this.#apiObstacle.clear();
        this.#listener.onContact(true);
      },
      onItem: (_item) => {},
      onDocument: (event) => this.#onEvent(event),
    };
    this.#errorCode = 0;
    // The server ends the watch in time. If that end does not arrive, nothing else would have either.
    const streamMs = seconds * 1000 + this.#timeoutMs;
    this.#api.call({ path, patch: "", streamMs }, reader, (result) => this.#onWatchEnd(result));
  }

  /** Throws to end the watch. An event that cannot be read may have been a change, so a new list follows. */
  #onEvent(event: Json): void {
    const type = textAt(event, "type");
    const object = at(event, "object");
    if (type === "ERROR") {
      this.#errorCode = Number(textAt(object, "code"));
      throw new Error(`the watch has ended with ${quoted(textAt(object, "message"))}`);
    }
    const name = nameOf(object);
    if ((type === "ADDED" || type === "MODIFIED") && name !== "") this.#listener.onNode(object);
    else if (type === "DELETED" && name !== "") this.#listener.onDeleted(name);
    else if (type !== "BOOKMARK") throw new Error(`the watch has an event of type ${quoted(type)} without a Node`);
    const version = textAt(at(object, "metadata"), "resourceVersion");
    if (version !== "") this.#version = version;
    this.#watchObstacle.clear();
  }

  #onWatchEnd(result: CallResult): void {
    const code = this.#errorCode > 0 ? this.#errorCode : result.status;
    if (result.failure === "") {
      logDetail("the watch of Nodes has ended, and is resumed");
      return this.#retry.schedule(0);
    }
    this.#listener.onContact(false);
    // These say nothing against the version. After a 504 it may be one that a restored server has never had.
    const canResume = result.wasCut || [0, 401, 403, TOO_MANY_REQUESTS, 502, 503].includes(code);
    if (!canResume) this.#version = "";
    if (code === GONE) logDetail("the watch's version has expired, so the Nodes are listed again");
    else if (canResume) this.#apiObstacle.report(this.#api.explain(result));
    else this.#watchObstacle.report(`the Nodes are listed again and again until their watch works: ${result.failure}`);
    this.#retry.schedule(result.retryAfterMs);
  }
}
