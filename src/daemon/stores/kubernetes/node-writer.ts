// Keeps flannel's annotations, and the NetworkUnavailable condition, on this node's own Node. Both are patches of
// nodes/status, the only write that flannel's role allows.
import { JSON_NULL, type Json } from "../../../json/value.ts";
import type { Announcement } from "../../../overlay/announcement.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { logInfo, Obstacle } from "../../log.ts";
import { Retry } from "../../retry.ts";
import { at, type CallResult, readerOf, textAt } from "../json-call.ts";
import type { KubernetesApi } from "./api.ts";
import { nameOf, networkUpPatch, type NodeFormat } from "./node-object.ts";

/** One kind of write. Even one that succeeds is followed by a pause, in case another program keeps undoing it. */
class PacedWrite {
  readonly obstacle: Obstacle;
  readonly retry: Retry;
  isUnderWay = false;

  constructor(obstacle: Obstacle, retry: Retry) {
    this.obstacle = obstacle;
    this.retry = retry;
  }

  isFree(): boolean {
    return !this.isUnderWay && !this.retry.isWaiting();
  }
}

export class NodeWriter {
  readonly #api: KubernetesApi;
  readonly #format: NodeFormat;
  readonly #onWritten: (node: Json) => void;
  readonly #annotations: PacedWrite;
  readonly #condition: PacedWrite;
  /** This node's Node, or null while there is none to write to. */
  #node: Json = JSON_NULL;
  #announcement: Announcement | undefined;
  #wantsCondition = false;
  /** The uid of the Node whose condition is set. A Node that is deleted and registered again needs it anew. */
  #conditionSetOn: string | undefined;

  /** `onWritten` receives the Node as a write of annotations has left it. */
  constructor(
    loop: EventLoop,
    longestPauseMs: number,
    api: KubernetesApi,
    format: NodeFormat,
    onWritten: (node: Json) => void,
  ) {
    this.#api = api;
    this.#format = format;
    this.#onWritten = onWritten;
    const retry = (): Retry => new Retry(loop, longestPauseMs, () => this.#writeWhatDiffers());
    this.#annotations = new PacedWrite(new Obstacle("this Node's annotations can be written again"), retry());
    this.#condition = new PacedWrite(new Obstacle("this Node's condition can be written again"), retry());
  }

  setNode(node: Json): void {
    this.#node = node;
    this.#writeWhatDiffers();
  }

  setAnnouncement(announcement: Announcement): void {
    this.#announcement = announcement;
    this.#writeWhatDiffers();
  }

  setNetworkUp(): void {
    this.#wantsCondition = true;
    this.#writeWhatDiffers();
  }

  isAnnounced(): boolean {
    const announcement = this.#announcement;
    if (announcement === undefined || this.#node.kind === "null") return false;
    return this.#format.patchFor(this.#node, announcement) === "";
  }

  #writeWhatDiffers(): void {
    const announcement = this.#announcement;
    if (announcement === undefined || this.#node.kind === "null") return;
    const patch = this.#format.patchFor(this.#node, announcement);
    const uid = textAt(at(this.#node, "metadata"), "uid");
    if (patch !== "" && this.#annotations.isFree()) {
      const patched = this.#node;
      this.#write(this.#annotations, "annotate this Node", patch, (node) => {
        logInfo(`annotated this Node with ${patch}`);
        // What the watch has brought meanwhile may be newer than this answer, and it will bring the write too.
        if (this.#node === patched && nameOf(node) === nameOf(patched)) this.#onWritten(node);
      });
    } else if (patch === "" && this.#wantsCondition && uid !== this.#conditionSetOn && this.#condition.isFree()) {
      this.#write(this.#condition, "set NetworkUnavailable to False", networkUpPatch(new Date()), (_node) => {
        this.#conditionSetOn = uid;
      });
    }
  }

  #write(write: PacedWrite, purpose: string, patch: string, onSuccess: (node: Json) => void): void {
    const request = { path: `/nodes/${encodeURIComponent(nameOf(this.#node))}/status`, patch, streamMs: 0 };
    const reader = readerOf(this.#format.selection(0), (_item) => {});
    write.isUnderWay = true;
    this.#api.call(request, reader, (result: CallResult) => {
      write.isUnderWay = false;
      write.retry.schedule(result.retryAfterMs);
      if (result.failure !== "") return write.obstacle.report(`cannot ${purpose}; ${this.#api.explain(result)}`);
      write.obstacle.clear();
      onSuccess(result.document);
    });
  }
}
