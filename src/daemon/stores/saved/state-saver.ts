// Keeps the saved state in step with the store. A child does the writing, since a memory card can take seconds over it.
// It writes only after a change, and at a pace that spares flash storage: the larger the file, the slower.
import type { Prefix } from "../../../ip/prefix.ts";
import { compactJson } from "../../../json/write.ts";
import { isWireguardKey } from "../../../overlay/announcement.ts";
import { listPrefixes, type NetworkConfig } from "../../../overlay/network.ts";
import { startChildJob } from "../../../sys/child-job.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { decodeText } from "../../../sys/outside-text.ts";
import { logDetail, logInfo } from "../../log.ts";
import type { Options } from "../../options.ts";
import { readWireguardKeyFile } from "../../wireguard-key.ts";
import type { LiveStore } from "../live-store.ts";
import { Pace } from "../pace.ts";
import { firmwareIdentity, identifyingMac } from "./machine.ts";
import { removeStateFile, writeStateFile } from "./state-file.ts";
import { describeNetwork, encodeNode, encodePeers, hashOf, type SavedNode, type SavedState } from "./state-format.ts";

/** In a steady stream of changes, writes are this many of the longest pauses apart, and more for each peer. */
const PAUSES_PER_WRITE = 6;
const PAUSES_PER_PEER = 1 / 25;
/** Changes that belong together come within this part of the longest pause. */
const GATHERING_PER_PAUSE = 1 / 20;
/** The file is compared this often in any case, in case it was deleted or the cluster's authority was renewed. */
const REVIEW_MS = 3600000;

/** The child's answers, apart from a failure. */
const WRITTEN = "saved the state";
const UNCHANGED = "the saved state is up to date";
const REMOVED = "removed the outdated state";

/** Sums up what must never be restored once the store has said otherwise. */
export function claimOf(uid: string, subnets: readonly Prefix[]): string {
  return `${uid} ${listPrefixes(subnets)}`;
}

export class StateSaver {
  /** What the file may claim for this node, or empty if there is no file. */
  claim = "";
  readonly #loop: EventLoop;
  readonly #options: Options;
  readonly #store: LiveStore;
  readonly #path: string;
  readonly #timer: Timer;
  readonly #review: Timer;
  /** Peers that keep changing must not hold up a change of this node's own. */
  readonly #nodePace = new Pace();
  readonly #peersPace = new Pace();
  /** What the latest write was given. */
  #nodeText = "";
  #peersRevision = -1;
  #isUnderWay = false;
  #hasFailed = false;

  constructor(loop: EventLoop, options: Options, store: LiveStore, path: string) {
    this.#loop = loop;
    this.#options = options;
    this.#store = store;
    this.#path = path;
    this.#timer = new Timer(loop, () => this.#save());
    this.#review = new Timer(loop, () => {
      this.#peersRevision = -1;
      this.update();
    });
  }

  /** Returns undefined unless the store has given all that a state needs. */
  #node(): SavedNode | undefined {
    const store = this.#store;
    const own = store.ownNode;
    if (own === undefined || !store.isAnnounced() || !store.peers.hasBeenWhole) return undefined;
    const { nodeName, nodeUid, internalAddresses, isPaused, configText } = store;
    const needsSecret = configText !== "" && (store.config?.backend.presharedKey ?? "") !== "";
    return { name: nodeName, uid: nodeUid, own, internalAddresses, isPaused, configText, needsSecret };
  }

  #intervalMs(): number {
    return this.#options.timing.longestPauseMs * (PAUSES_PER_WRITE + this.#store.peers.size * PAUSES_PER_PEER);
  }

  /** Looks for a change. It may be called at any rate. */
  update(): void {
    const store = this.#store;
    if (this.#isUnderWay || !store.hasAnswered) return;
    if (this.claim !== "" && this.claim !== claimOf(store.nodeUid, store.ownNode?.subnets ?? [])) return this.#remove();
    const node = this.#node();
    if (node === undefined) return;
    const hasNodeChanged = compactJson(encodeNode(node)) !== this.#nodeText;
    if (!hasNodeChanged && store.peers.revision === this.#peersRevision) return;
    const waitMs = (hasNodeChanged ? this.#nodePace : this.#peersPace).waitMs(this.#intervalMs());
    const delayMs = waitMs + this.#options.timing.longestPauseMs * GATHERING_PER_PAUSE;
    this.#timer.start(Math.min(delayMs, this.#timer.dueAt - performance.now()));
  }

  /** Waits for nothing, and comes before the next write, which may fail. */
  #remove(): void {
    this.claim = "";
    this.#nodeText = "";
    this.#inChild(() => {
      removeStateFile(this.#path);
      return REMOVED;
    });
  }

  #save(): void {
    const node = this.#node();
    const config = this.#store.config;
    if (this.#isUnderWay || node === undefined || config === undefined) return;
    const nodeText = compactJson(encodeNode(node));
    (nodeText === this.#nodeText ? this.#peersPace : this.#nodePace).countWrite(this.#intervalMs());
    this.claim = claimOf(node.uid, node.own.subnets);
    this.#nodeText = nodeText;
    this.#peersRevision = this.#store.peers.revision;
    this.#inChild(() => (writeStateFile(this.#path, this.#stateOf(node, config)) ? WRITTEN : UNCHANGED));
  }

  /** Runs in the child. */
  #stateOf(node: SavedNode, config: NetworkConfig): SavedState {
    const origin = {
      firmware: hashOf(firmwareIdentity()),
      cluster: hashOf(this.#store.clusterIdentity()),
      mac: identifyingMac(node.own.announcement),
      network: describeNetwork(config),
    };
    const key = config.backend.type === "wireguard" ? (readWireguardKeyFile(this.#options.wireguardKeyFile) ?? "") : "";
    const peersText = encodePeers(this.#store.peers.usableCandidates());
    return { origin, node, wireguardKey: isWireguardKey(key) ? key : "", peersText };
  }

  #inChild(work: () => string): void {
    const answerOf = (): Buffer => {
      try {
        return Buffer.from(work());
      } catch (error) {
        return Buffer.from(error instanceof Error ? error.message : "unknown failure");
      }
    };
    this.#isUnderWay = true;
    try {
      startChildJob(this.#loop, this.#options.timing.timeoutMs, answerOf, (answer, failure) => {
        this.#onDone(failure === "" ? decodeText(answer) : failure);
      });
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#onDone(error.message);
    }
  }

  /** Flannel's own manifest has no place for the file, so a failure is no warning, and is logged once. */
  #onDone(answer: string): void {
    const hasFailed = answer !== WRITTEN && answer !== UNCHANGED && answer !== REMOVED;
    const failure = `no state is saved, so a reboot will need the store (${answer}); see FLANNELETTE_STATE_DIR`;
    if (!hasFailed) logDetail(`${answer} in ${this.#path}`);
    else if (this.#hasFailed) logDetail(`still ${failure}`);
    else logInfo(failure);
    if (answer !== REMOVED) this.#hasFailed = hasFailed;
    this.#isUnderWay = false;
    this.#review.start(hasFailed ? this.#intervalMs() * PAUSES_PER_WRITE : REVIEW_MS);
    this.update();
  }
}
