// Keeps flannel's annotations, and the NetworkUnavailable condition, on this node's own Node. Both are patches of
// nodes/status, the only write that flannel's role allows.
import { isTurnedAway, TOO_MANY_REQUESTS } from "../../../cluster/api-client.ts";
import type { CallResult } from "../../../cluster/json-call.ts";
import { conditionOf, nameOf, networkUpPatch, type NodeFormat, uidOf } from "../../../cluster/node-object.ts";
import { textAt } from "../../../json/members.ts";
import { type Json, JSON_NULL } from "../../../json/value.ts";
import type { Announcement } from "../../../overlay/announcement.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { logInfo, Obstacle } from "../../log.ts";
import { Retry } from "../../retry.ts";
import type { KubernetesApi } from "./api.ts";
import { patchNode } from "./patch-node.ts";

const UNPROCESSABLE = 422;

export interface WriteListener {
  /** Receives the Node as a write has left it. */
  readonly onWritten: (node: Json) => void;
  /** The node counts as announced from now on, though the write has failed. */
  readonly onExcused: () => void;
}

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
  readonly #listener: WriteListener;
  readonly #annotations: PacedWrite;
  readonly #condition: PacedWrite;
  /** This node's Node, or null while there is none to write to. */
  #node: Json = JSON_NULL;
  #announcement: Announcement | undefined;
  /** Whether the server takes no writes for now. Pods do not wait for that, and the write is still tried. */
  #isExcused = false;
  #wantsCondition = false;
  /** The uid of the Node whose condition is set. A Node that is deleted and registered again needs it anew. */
  #conditionSetOn: string | undefined;

  constructor(
    loop: EventLoop,
    longestPauseMs: number,
    api: KubernetesApi,
    format: NodeFormat,
    listener: WriteListener,
  ) {
    this.#api = api;
    this.#format = format;
    this.#listener = listener;
    const retry = (): Retry => new Retry(loop, longestPauseMs, () => this.#writeWhatDiffers());
    this.#annotations = new PacedWrite(new Obstacle("this Node's annotations can be written again"), retry());
    this.#condition = new PacedWrite(new Obstacle("this Node's condition can be written again"), retry());
  }

  setNode(node: Json): void {
    if (uidOf(node) !== uidOf(this.#node)) this.#isExcused = false;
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
    return this.#isExcused || this.#format.patchFor(this.#node, announcement) === "";
  }

  #writeWhatDiffers(): void {
    const announcement = this.#announcement;
    if (announcement === undefined || this.#node.kind === "null") return;
    const patch = this.#format.patchFor(this.#node, announcement);
    const uid = uidOf(this.#node);
    if (patch === "") this.#isExcused = false;
    if (patch !== "" && this.#annotations.isFree()) this.#annotate(announcement, patch);
    else if (patch === "" && this.#wantsCondition && uid !== this.#conditionSetOn && this.#condition.isFree()) {
      const isUp = (node: Json): boolean => textAt(conditionOf(node, "NetworkUnavailable"), "status") === "False";
      const purpose = "set NetworkUnavailable to False";
      this.#write(this.#condition, purpose, networkUpPatch(new Date()), isUp, (_result, isWritten) => {
        if (isWritten) this.#conditionSetOn = uid;
      });
    }
  }

  #annotate(announcement: Announcement, patch: string): void {
    const patched = this.#node;
    const holdsIt = (node: Json): boolean => this.#format.patchFor(node, announcement) === "";
    this.#write(this.#annotations, "annotate this Node", patch, holdsIt, (result, isWritten) => {
      if (isWritten) return logInfo(`annotated this Node with ${patch}`);
      // What may be an edge proxy without its cloud excuses the write. A server that finds fault with it does not.
      const isOutage = !isTurnedAway(result) && result.status !== UNPROCESSABLE && this.#format.isAnnounced(patched);
      if (result.status === TOO_MANY_REQUESTS || (!isOutage && !this.#api.isPlain())) return;
      this.#isExcused = true;
      this.#listener.onExcused();
    });
  }

  #write(
    write: PacedWrite,
    purpose: string,
    patch: string,
    holdsIt: (node: Json) => boolean,
    onEnd: (result: CallResult, isWritten: boolean) => void,
  ): void {
    const patched = this.#node;
    write.isUnderWay = true;
    patchNode(this.#api, this.#format, nameOf(patched), patch, holdsIt, (result, failure) => {
      write.isUnderWay = false;
      write.retry.schedule(result.retryAfterMs);
      if (failure === "") write.obstacle.clear();
      else write.obstacle.report(`cannot ${purpose}; ${failure}`);
      onEnd(result, failure === "");
      // What the watch has brought meanwhile may be newer than this answer, and it will bring the write too.
      if (failure === "" && this.#node === patched) this.#listener.onWritten(result.document);
    });
  }
}
