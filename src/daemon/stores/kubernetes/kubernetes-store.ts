// The Kubernetes API as the store. A Node's subnets are its podCIDRs, and its announcement is in its annotations.
import { getRequest, isTurnedAway, NOT_FOUND } from "../../../cluster/api-client.ts";
import { type CallResult, readerOf } from "../../../cluster/json-call.ts";
import {
  annotationOf,
  internalAddressesOf,
  nameOf,
  NodeFormat,
  PAUSED_ANNOTATION,
  uidOf,
} from "../../../cluster/node-object.ts";
import { quoted } from "../../../cni/messages.ts";
import { type Address, FAMILIES, parseAddress } from "../../../ip/address.ts";
import { at, textAt } from "../../../json/members.ts";
import { type Json, JSON_NULL } from "../../../json/value.ts";
import type { Announcement } from "../../../overlay/announcement.ts";
import type { NodeHealth } from "../../../overlay/health.ts";
import { isEnabled, type NetworkConfig } from "../../../overlay/network.ts";
import { isHostAddress, parseCandidate } from "../../../overlay/peer.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { environment } from "../../../sys/outside-text.ts";
import { Obstacle } from "../../log.ts";
import type { Options } from "../../options.ts";
import { Retry } from "../../retry.ts";
import { LiveStore } from "../live-store.ts";
import { checkOwnSubnets } from "../own-subnets.ts";
import { KubernetesApi } from "./api.ts";
import { HealthWriter } from "./health-writer.ts";
import { NodeFollower } from "./node-follower.ts";
import { NodeWriter } from "./node-writer.ts";
import { nodePath } from "./patch-node.ts";
import { hasObject } from "./server-race.ts";

const POD_CIDR_REMEDY =
  "its podCIDR comes from kube-controller-manager with --allocate-node-cidrs and --cluster-cidr, " +
  "which kubeadm sets for --pod-network-cidr";

function ownPodPath(): string {
  const namespace = environment("POD_NAMESPACE");
  const name = environment("POD_NAME");
  if (namespace === "" || name === "") throw new Error("set NODE_NAME, or both POD_NAME and POD_NAMESPACE");
  return `/namespaces/${encodeURIComponent(namespace)}/pods/${encodeURIComponent(name)}`;
}

export class KubernetesStore extends LiveStore {
  readonly #config: NetworkConfig;
  readonly #setsCondition: boolean;
  readonly #format: NodeFormat;
  readonly #api: KubernetesApi;
  readonly #follower: NodeFollower;
  readonly #writer: NodeWriter;
  readonly #healthWriter: HealthWriter;
  readonly #startRetry: Retry;
  readonly #apiObstacle = new Obstacle("the Kubernetes API answers again");
  readonly #nodeObstacle = new Obstacle("this node's Node can be used now");
  #isListing = false;
  #isOwnNodeListed = false;

  constructor(loop: EventLoop, options: Options, config: NetworkConfig) {
    super();
    const { timing, kubernetes } = options;
    const format = new NodeFormat(kubernetes.annotationPrefix);
    const api = new KubernetesApi(loop, kubernetes, timing);
    this.config = config;
    this.#config = config;
    this.#setsCondition = kubernetes.setsCondition;
    this.#format = format;
    this.#api = api;
    this.nodeName = environment("NODE_NAME");
    api.ownPath = this.nodeName === "" ? ownPodPath() : nodePath(this.nodeName);
    this.#startRetry = new Retry(loop, timing.longestPauseMs, () => this.start());
    this.#writer = new NodeWriter(loop, timing.longestPauseMs, api, format, {
      onWritten: (node) => this.#takeOwnNode(node),
      onExcused: () => this.onChange(),
    });
    this.#healthWriter = new HealthWriter(loop, timing.longestPauseMs, api, format, this.peers);
    this.#follower = new NodeFollower(loop, timing, api, format, this.#apiObstacle, {
      onListStart: () => {
        this.#isListing = true;
        this.#isOwnNodeListed = false;
        this.peers.beginListing();
      },
      onListEnd: (isWhole) => this.#onListEnd(isWhole),
      onNode: (node) => this.#onNode(node),
      onOutdatedNode: (name) => {
        if (name === this.nodeName) this.#isOwnNodeListed = true;
        else this.peers.keep(name);
      },
      onDeleted: (name) => this.#onDeleted(name),
      onContact: (isInTouch) => {
        this.peers.isWhole = isInTouch;
        this.onChange();
      },
    });
  }

  describe(): string {
    return `the Kubernetes API at ${this.#api.describe()}`;
  }

  clusterIdentity(): string {
    return this.#api.clusterIdentity();
  }

  /** A cache that lacks this Node denies that it exists, as the API server would. Only the latter can list the rest. */
  override askIfAway(onAnswer: (isAway: boolean) => void): void {
    this.#api.tryEveryServer((results) => {
      const isDenialCredible = this.nodeName !== "" && !this.#follower.isListUnavailable;
      let isAway = true;
      for (const result of results) {
        if (hasObject(result) || isTurnedAway(result) || (result.status === NOT_FOUND && isDenialCredible))
          isAway = false;
      }
      onAnswer(isAway);
    });
  }

  /** This node's own Node is fetched ahead of the list, so that its pods need not wait for thousands of others. */
  start(): void {
    if (this.nodeName === "") return this.#fetchNodeName();
    const reader = readerOf(this.#format.selection(0), (_item) => {});
    this.#api.call(getRequest(nodePath(this.nodeName)), reader, (result) => {
      const hasNoAnswer = result.status === 0 || result.wasCut || isTurnedAway(result);
      if (hasNoAnswer) return this.#startLater(result);
      // A proxy that fails at this may still have the list.
      if (result.failure !== "" && result.status !== NOT_FOUND) this.#apiObstacle.report(this.#api.explain(result));
      if (hasObject(result) && nameOf(result.document) === this.nodeName) this.#takeOwnNode(result.document);
      this.#follower.follow();
    });
  }

  #fetchNodeName(): void {
    const podPath = this.#api.ownPath;
    const reader = readerOf({ keys: new Set<string>(["spec", "nodeName"]), itemDepth: 0 }, (_item) => {});
    this.#api.call(getRequest(podPath), reader, (result) => {
      this.nodeName = result.failure === "" ? textAt(at(result.document, "spec"), "nodeName") : "";
      if (this.nodeName !== "") {
        this.#api.ownPath = nodePath(this.nodeName);
        return this.start();
      }
      if (result.failure !== "" && result.status !== NOT_FOUND) return this.#startLater(result);
      this.#nodeObstacle.report(`waiting for ${podPath} to exist and name its node; or set NODE_NAME`);
      this.#startRetry.schedule(0);
    });
  }

  #startLater(result: CallResult): void {
    this.#apiObstacle.report(this.#api.explain(result));
    this.#startRetry.schedule(result.retryAfterMs);
  }

  announce(announcement: Announcement): void {
    this.#writer.setAnnouncement(announcement);
  }

  isAnnounced(): boolean {
    return this.#writer.isAnnounced();
  }

  reportNetworkUp(): void {
    if (this.#setsCondition) this.#writer.setNetworkUp();
  }

  override reportHealth(health: NodeHealth): void {
    this.#healthWriter.setHealth(health);
  }

  #onListEnd(isWhole: boolean): void {
    this.#isListing = false;
    if (isWhole && !this.#isOwnNodeListed) this.#onDeleted(this.nodeName);
    if (isWhole) this.peers.endListing();
    else this.peers.isLoaded = true;
    this.onChange();
  }

  #onNode(node: Json): void {
    const name = nameOf(node);
    if (name === this.nodeName) {
      this.#isOwnNodeListed = true;
      return this.#takeOwnNode(node);
    }
    if (this.#format.isAnnounced(node)) this.peers.put(parseCandidate(this.#config, this.#format.entryOf(node)));
    else this.peers.remove(name);
    if (this.peers.hasChanged && !this.#isListing) this.onChange();
  }

  #onDeleted(name: string): void {
    if (name === this.nodeName) {
      this.#healthWriter.setNode(JSON_NULL);
      this.#loseOwnNode("it does not exist; check NODE_NAME, and that the kubelet runs");
    } else this.peers.remove(name);
    this.onChange();
  }

  /** Reads an address that the operator has annotated the Node with. Throws if it is none. */
  #addressIn(node: Json, annotation: string, family: number): Address | undefined {
    const text = this.#format.annotation(node, annotation);
    const address = parseAddress(text);
    if (text === "" || (address !== undefined && address.family === family && isHostAddress(address))) return address;
    throw new Error(`its annotation ${annotation} is ${quoted(text)}; give it one IPv${family} address, or remove it`);
  }

  #takeOwnNode(node: Json): void {
    const entry = this.#format.entryOf(node);
    this.hasAnswered = true;
    this.nodeUid = uidOf(node);
    this.internalAddresses = internalAddressesOf(node);
    this.isPaused = annotationOf(node, PAUSED_ANNOTATION) === "true";
    this.#healthWriter.setNode(node);
    try {
      const subnets = checkOwnSubnets(this.#config, entry.subnets, POD_CIDR_REMEDY);
      const publicAddresses: Address[] = [];
      for (const family of FAMILIES) {
        if (!isEnabled(this.#config, family)) continue;
        const name = family === 4 ? "public-ip" : "public-ipv6";
        this.#addressIn(node, `${name}-overwrite`, family); // the writer announces it, so it has to be sound
        const address = this.#addressIn(node, `node-${name}`, family);
        if (address !== undefined) publicAddresses.push(address);
      }
      this.ownNode = { subnets, announcement: entry.announcement, publicAddresses };
      this.#nodeObstacle.clear();
      this.#writer.setNode(node);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#loseOwnNode(error.message);
    }
    this.onChange();
  }

  #loseOwnNode(problem: string): void {
    this.hasAnswered = true;
    this.ownNode = undefined;
    this.#writer.setNode(JSON_NULL);
    this.#nodeObstacle.report(`waiting for the Node ${quoted(this.nodeName)}: ${problem}`);
  }
}
