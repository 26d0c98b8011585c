// Stands in for a store that is away when the daemon starts, with what that store said last. The store always has the
// first word: saved subnets may be another node's by now, so they are used only after a wait and one more fresh attempt.
// It also has the last: whatever it says later replaces what was restored.
import { excerpt, quoted } from "../../../cni/messages.ts";
import { type Announcement, isWireguardKey } from "../../../overlay/announcement.ts";
import type { NodeHealth } from "../../../overlay/health.ts";
import { listPrefixes, type NetworkConfig } from "../../../overlay/network.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { nameExists } from "../../../sys/files.ts";
import { logDetail, logInfo, logWarning } from "../../log.ts";
import { parseConfigJson, parseNetworkConfig } from "../../net-conf.ts";
import type { Options } from "../../options.ts";
import { readPreviousSubnets } from "../../subnet-file.ts";
import { writeWireguardKeyFile } from "../../wireguard-key.ts";
import type { LiveStore } from "../live-store.ts";
import { checkOwnSubnets } from "../own-subnets.ts";
import { Store } from "../store.ts";
import { firmwareIdentity, hasLinkWithMac } from "./machine.ts";
import { readStateFile, stateFilePath } from "./state-file.ts";
import { decodePeers, describeNetwork, hashOf, type SavedNode, type SavedState } from "./state-format.ts";
import { claimOf, StateSaver } from "./state-saver.ts";

/** The store has this part of the timeout to answer. At boot, the way to it may have to wait for kube-proxy. */
const GRACE_PER_TIMEOUT = 1 / 3;

/** Throws if the config cannot be had without the store. */
function configFor({ node }: SavedState, known: NetworkConfig | undefined): NetworkConfig {
  if (known !== undefined) return known;
  if (node.needsSecret) throw new Error("the network has a pre-shared key, which is never saved");
  return parseNetworkConfig(parseConfigJson(Buffer.from(node.configText)));
}

export class SavedStore extends Store {
  readonly #options: Options;
  readonly #live: LiveStore;
  readonly #path: string;
  readonly #saver: StateSaver;
  readonly #grace: Timer;
  /** What stands in for this node until the store answers. */
  #restored: SavedNode | undefined;
  #restoredConfig: NetworkConfig | undefined;
  #hasRestoredPeers = false;
  #loggedObjection = "";

  constructor(loop: EventLoop, options: Options, live: LiveStore) {
    super(live.peers);
    const path = stateFilePath();
    this.config = live.config;
    this.#options = options;
    this.#live = live;
    this.#path = path;
    this.#saver = new StateSaver(loop, options, live, path);
    this.#grace = new Timer(loop, () => this.#onGraceEnd());
    live.onChange = () => this.#refresh();
  }

  describe(): string {
    return this.#live.describe();
  }

  start(): void {
    this.#withState((state) => this.#keepIdentity(state));
    if (this.#saver.claim !== "") this.#startGrace();
    this.#live.start();
  }

  announce(announcement: Announcement): void {
    this.#live.announce(announcement);
    this.#saver.update();
  }

  isAnnounced(): boolean {
    return this.#restored !== undefined || this.#live.isAnnounced();
  }

  reportNetworkUp(): void {
    this.#live.reportNetworkUp();
  }

  override reportHealth(health: NodeHealth): void {
    this.#live.reportHealth(health);
  }

  /** Takes over what the store says, or else what has been restored. */
  #refresh(): void {
    const live = this.#live;
    const config = live.config;
    const restoredConfig = this.#restoredConfig;
    if (config !== undefined && restoredConfig !== undefined) {
      if (describeNetwork(config) !== describeNetwork(restoredConfig)) {
        this.#endRestoration();
        this.peers.dropRestored();
      }
      this.#restoredConfig = undefined;
    }
    if (live.hasAnswered) this.#endRestoration();
    const restored = this.#restored;
    this.config = config ?? restoredConfig;
    this.ownNode = restored === undefined ? live.ownNode : restored.own;
    this.internalAddresses = restored === undefined ? live.internalAddresses : restored.internalAddresses;
    this.isPaused = restored === undefined ? live.isPaused : restored.isPaused;
    this.#saver.update();
    this.onChange();
  }

  #endRestoration(): void {
    if (this.#restored !== undefined) logInfo("the store has answered, and takes over from the saved state");
    this.#restored = undefined;
  }

  /** Throws unless the state was saved by this node, on this machine and in this cluster. */
  #requireOurs({ origin, node }: SavedState): void {
    const { nodeName, config } = this.#live;
    if (origin.firmware !== hashOf(firmwareIdentity())) throw new Error("it was saved on another machine");
    if (!hasLinkWithMac(origin.mac)) {
      throw new Error(
        `it was saved on another machine, or the interface with the MAC ${quoted(origin.mac)} is missing`,
      );
    }
    if (origin.cluster !== hashOf(this.#live.clusterIdentity())) throw new Error("it was saved in another cluster");
    if (nodeName !== "" && nodeName !== node.name) throw new Error(`it was saved by the node ${quoted(node.name)}`);
    if (config !== undefined && describeNetwork(config) !== origin.network) {
      throw new Error(`it was saved for ${excerpt(origin.network)}`);
    }
    // Another daemon, such as upstream's, has run since the state was saved.
    const inUse = listPrefixes(readPreviousSubnets(this.#options.subnetFile));
    if (inUse !== "" && inUse !== listPrefixes(node.own.subnets)) throw new Error(`subnet.env has ${inUse} instead`);
  }

  /** Passes on the saved state, if there is one to be trusted. The file is read each time, since it may be large. */
  #withState(use: (state: SavedState) => void): void {
    try {
      const state = readStateFile(this.#path);
      if (state === undefined) return;
      if (!this.#live.hasAnswered) this.#saver.claim = claimOf(state.node.uid, state.node.own.subnets);
      this.#requireOurs(state);
      use(state);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      if (error.message !== this.#loggedObjection) logInfo(`the state in ${this.#path} is not used: ${error.message}`);
      this.#loggedObjection = error.message;
    }
  }

  /** Peers that are cut off from the store know this node by its key and its MAC, so those outlast any reboot. */
  #keepIdentity({ node, wireguardKey }: SavedState): void {
    const keyFile = this.#options.wireguardKeyFile;
    this.#live.remember(node.own);
    if (isWireguardKey(wireguardKey) && !nameExists(keyFile)) writeWireguardKeyFile(keyFile, wireguardKey);
  }

  #startGrace(): void {
    this.#grace.start(this.#options.timing.timeoutMs * GRACE_PER_TIMEOUT);
  }

  /** Comes again while nothing is restored, since the store may yet go away, and a network card may yet appear. */
  #onGraceEnd(): void {
    const live = this.#live;
    if (this.#hasRestoredPeers || (live.hasAnswered && this.peers.hasBeenWhole)) return;
    if (live.hasAnswered) {
      this.#withState((state) => this.#restoreMissingPeers(state));
      return this.#startGrace();
    }
    live.askIfAway((isAway) => {
      logDetail(`the store is ${isAway ? "away" : "not away"}`);
      if (isAway && !live.hasAnswered) this.#withState((state) => this.#restoreNode(state));
      this.#startGrace();
    });
  }

  #restoreNode(state: SavedState): void {
    const config = configFor(state, this.#live.config);
    const texts = state.node.own.subnets.map((subnet) => subnet.text);
    const subnets = checkOwnSubnets(config, texts, "wait for the store");
    this.#keepIdentity(state);
    const count = this.#restorePeers(state, config);
    this.#restored = state.node;
    this.#restoredConfig = config;
    logWarning(
      `the store does not answer, so ${listPrefixes(subnets)} and ${count} peers are restored from ${this.#path}`,
    );
    this.#refresh();
  }

  /** The store has told of this node, but gives no whole list of the others. */
  #restoreMissingPeers(state: SavedState): void {
    const { config, nodeUid, ownNode } = this.#live;
    if (config === undefined || ownNode === undefined) return;
    if (claimOf(nodeUid, ownNode.subnets) !== claimOf(state.node.uid, state.node.own.subnets)) return;
    const count = this.#restorePeers(state, config);
    logWarning(`the store gives no whole list, so ${count} peers are restored from ${this.#path}`);
    this.#refresh();
  }

  #restorePeers({ peersText }: SavedState, config: NetworkConfig): number {
    const candidates = decodePeers(this.peers.hasBeenWhole ? "" : peersText, config);
    for (const candidate of candidates) this.peers.restore(candidate);
    this.peers.isLoaded = true;
    this.#hasRestoredPeers = true;
    return candidates.length;
  }
}
