// Follows the cluster's Nodes: lists them page by page, watches from the list's version, resumes a watch that has ended,
// and lists again when that version is of no more use. Nodes pass through one at a time.
import {
  type ApiCall,
  FORBIDDEN,
  GONE,
  isTurnedAway,
  TOO_MANY_REQUESTS,
  UNAUTHORIZED,
} from "../../../cluster/api-client.ts";
import { type CallResult, type JsonReader, readerOf, watchDurationMs } from "../../../cluster/json-call.ts";
import { nameOf, type NodeFormat } from "../../../cluster/node-object.ts";
import { listPages, versionOf } from "../../../cluster/paged-list.ts";
import { excerpt, quoted } from "../../../cni/messages.ts";
import { isSuccess } from "../../../http/client.ts";
import { parseDecimal } from "../../../ip/digits.ts";
import { at, textAt } from "../../../json/members.ts";
import type { Json } from "../../../json/value.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { logDetail, Obstacle } from "../../log.ts";
import type { Timing } from "../../options.ts";
import { Retry } from "../../retry.ts";
import { type KubernetesApi, SWITCHED } from "./api.ts";

/** KubeEdge gives this `selfLink` to a list from its own database, which holds only what it happens to have seen. */
const KUBEEDGE_LOCAL_LINK = "/core/";

export interface NodeListener {
  readonly onListStart: () => void;
  /** If the list is whole, every Node that has not come since `onListStart` is gone. */
  readonly onListEnd: (isWhole: boolean) => void;
  readonly onNode: (node: Json) => void;
  /** A cache has listed the Node, in a state that is no newer than the known one. */
  readonly onOutdatedNode: (name: string) => void;
  readonly onDeleted: (name: string) => void;
  /** Says whether changes are arriving, so that the list can be trusted to be whole. */
  readonly onContact: (isInTouch: boolean) => void;
}

export class NodeFollower {
  /** Whether the latest list has failed, for another reason than that the server turned it away. */
  isListUnavailable = false;
  readonly #api: KubernetesApi;
  readonly #format: NodeFormat;
  readonly #timeoutMs: number;
  readonly #listener: NodeListener;
  readonly #retry: Retry;
  readonly #apiObstacle: Obstacle;
  /** A fault of the watch alone, which a list that succeeds does not end. */
  readonly #watchObstacle = new Obstacle("the watch of Nodes works again");
  readonly #cacheObstacle = new Obstacle("the list of Nodes is current again");
  /** The version to watch from, or empty if a list is needed. It is opaque. */
  #version = "";
  /** The latest version from a server that has proven who it is, which a proxy in plain HTTP has not. */
  #soundVersion = 0;
  /** The URL that gave the latest list. A version from one address is not used at another. */
  #listedAt = "";
  #isListWhole = false;
  /** A server that sends bookmarks knows about versions. KubeEdge sends none, and starts every watch at the present. */
  #hasSeenBookmark = false;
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
    if (this.#version !== "" && this.#listedAt === this.#api.url.text) return this.#watch();
    this.#listener.onListStart();
    const reader = readerOf(this.#format.selection(2), (node) => {
      if (nameOf(node) === "") throw new Error("the list has a Node without a name");
      if (this.#isOutdated(versionOf(node))) this.#listener.onOutdatedNode(nameOf(node));
      else this.#listener.onNode(node);
    });
    // Version 0 lets the server answer from its cache. A later list must not go back in time, so it names no version.
    const query = this.#listedAt === "" ? "&resourceVersion=0" : "";
    const call: ApiCall = (request, pageReader, onEnd) => this.#api.call(request, pageReader, onEnd);
    listPages(call, "/nodes", query, reader, (result, version) => this.#onList(result, version));
  }

  /** Whether a proxy has given an object that the API server itself has told of, or overtaken, since. */
  #isOutdated(version: string): boolean {
    return this.#api.isPlain() && parseDecimal(version) > 0 && parseDecimal(version) <= this.#soundVersion;
  }

  #setVersion(version: string): void {
    this.#version = version;
    if (!this.#api.isPlain()) this.#soundVersion = parseDecimal(version);
  }

  #onList(result: CallResult, version: string): void {
    this.isListUnavailable = version === "" && !isTurnedAway(result);
    if (version !== "") {
      logDetail(`listed the Nodes at version ${excerpt(version)}`);
      const isBehind = this.#api.isPlain() && parseDecimal(version) < this.#soundVersion;
      const isLocal = textAt(at(result.document, "metadata"), "selfLink").startsWith(KUBEEDGE_LOCAL_LINK);
      this.#isListWhole = !isBehind && !isLocal;
      if (this.#listedAt !== this.#api.url.text) this.#hasSeenBookmark = false;
      this.#listedAt = this.#api.url.text;
      this.#setVersion(version);
      this.#apiObstacle.clear();
      if (this.#isListWhole) this.#cacheObstacle.clear();
      else this.#cacheObstacle.report(`${this.#listedAt} answers from its cache, so no peer is removed for now`);
      this.#listener.onListEnd(this.#isListWhole);
      return this.#watch();
    }
    if (result.status === GONE || result.failure === SWITCHED) logDetail("the list has to start over");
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
        this.#listener.onContact(this.#isListWhole);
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
    const version = versionOf(object);
    const kind = textAt(object, "kind");
    // A proxy may pass on an object of another kind, and a Node's Lease has the Node's name.
    if (name !== "" && ((kind !== "" && kind !== "Node") || this.#isOutdated(version))) return;
    if ((type === "ADDED" || type === "MODIFIED") && name !== "") this.#listener.onNode(object);
    else if (type === "DELETED" && name !== "") this.#listener.onDeleted(name);
    else if (type !== "BOOKMARK") throw new Error(`the watch has an event of type ${quoted(type)} without a Node`);
    if (type === "BOOKMARK") this.#hasSeenBookmark = true;
    if (version !== "") this.#setVersion(version);
    this.#watchObstacle.clear();
  }

  #onWatchEnd(result: CallResult): void {
    const code = this.#errorCode > 0 ? this.#errorCode : result.status;
    const mayMissEvents = !this.#hasSeenBookmark && (this.#api.isPlain() || result.failure === "");
    if (!this.#isListWhole || (isSuccess(result.status) && mayMissEvents)) this.#version = "";
    if (result.failure === "" || result.failure === SWITCHED) {
      logDetail(`the watch of Nodes has ended, and is ${this.#version === "" ? "followed by a list" : "resumed"}`);
      return this.#retry.schedule(0);
    }
    this.#listener.onContact(false);
    // These say nothing against the version. After a 504 it may be one that a restored server has never had.
    const canResume = result.wasCut || [0, UNAUTHORIZED, FORBIDDEN, TOO_MANY_REQUESTS, 502, 503].includes(code);
    if (!canResume) this.#version = "";
    if (code === GONE) logDetail("the watch's version has expired, so the Nodes are listed again");
    else if (canResume) this.#apiObstacle.report(this.#api.explain(result));
    else this.#watchObstacle.report(`the Nodes are listed again and again until their watch works: ${result.failure}`);
    this.#retry.schedule(result.retryAfterMs);
  }
}
