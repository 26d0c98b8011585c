// The watcher: joins the store, the uplink, the kernel's events and the syncs, and changes nothing in the kernel itself. A
// node starts in upstream's order. A sync makes the device, the store announces it, subnet.env is written, and a sync adds
// the peers. Every step is driven by what is known now, so the same code serves a change at any later time.
import { type Address, parseAddress } from "../ip/address.ts";
import type { KnownDevice } from "../node/spec/wanted-overlay.ts";
import { type Announcement, announcementOf, type DeviceIdentity, identityIn } from "../overlay/announcement.ts";
import { listPrefixes, type NetworkConfig } from "../overlay/network.ts";
import { type EventLoop, Timer } from "../sys/event-loop.ts";
import { readSysctl } from "../sys/sysctl.ts";
import { Concerns, KernelEvents } from "./healing/kernel-events.ts";
import { LegacyWatch } from "./healing/legacy-watch.ts";
import { PeerNews } from "./healing/peer-news.ts";
import { endConnectionsFrom } from "./healing/stale-connections.ts";
import { notifySystemd } from "./health.ts";
import { logInfo, logWarning, Obstacle } from "./log.ts";
import type { Options } from "./options.ts";
import { Caretaker } from "./status/caretaker.ts";
import type { Store } from "./stores/store.ts";
import { SubnetPublisher } from "./subnet-publisher.ts";
import { SyncRunner } from "./sync-runner.ts";
import type { SyncReport, WantedNode, WantedPeers, WantedState } from "./sync.ts";
import { describeUplink } from "./uplink/choose-uplink.ts";
import { type StoredAddresses, UplinkKeeper } from "./uplink/uplink-keeper.ts";

/** Routine syncs compare the peers at most once in this time for each peer, so that their cost does not grow. */
const REST_PER_PEER_MS = 50;

/** Upstream exits without these sysctls, which a container may hide though the module is loaded. */
function warnOfMissingBridgeFilter(config: NetworkConfig): void {
  const sysctl = `bridge/bridge-nf-call-ip${config.networks[0]?.address.family === 6 ? "6" : ""}tables`;
  if (readSysctl(sysctl) !== undefined) return;
  const effect = "so a pod may not reach a Service's pod on the same node";
  logWarning(`/proc/sys/net/${sysctl} is missing, ${effect}; run "modprobe br_netfilter" on the host`);
}

/** Sums up what a sync does for this node itself, so that a change of it can be seen. The text may hold a secret. */
function describeNode(node: WantedNode): string {
  const { config, subnets, uplink } = node;
  return `${listPrefixes(subnets)} ${uplink.index} ${describeUplink(uplink)} ${JSON.stringify(config.backend)}`;
}

function addressesIn({ publicIp, publicIpv6 }: Announcement): Address[] {
  const addresses: Address[] = [];
  for (const text of [publicIp, publicIpv6]) {
    const address = parseAddress(text);
    if (address !== undefined) addresses.push(address);
  }
  return addresses;
}

/** What the latest sync that made the device has reported. */
interface Device {
  /** What that sync was for, as `describeNode` words it. */
  readonly node: string;
  readonly mtu: number;
  readonly identity: DeviceIdentity;
}

export class Daemon {
  readonly #options: Options;
  readonly #store: Store;
  readonly #uplinks: UplinkKeeper;
  readonly #syncs: SyncRunner;
  readonly #subnetFile: SubnetPublisher;
  readonly #events: KernelEvents;
  readonly #legacy: LegacyWatch;
  readonly #caretaker: Caretaker;
  readonly #nextStep: Timer;
  readonly #peerNews = new PeerNews();
  readonly #syncObstacle = new Obstacle("the sync succeeds again");
  #loggedWarnings: readonly string[] = [];
  /** What the latest request for a sync was for, and the latest sync with the peers, as `describeNode` words them. */
  #requestedNode = "";
  #builtNode = "";
  #device: Device | undefined;
  #knownDevices: readonly KnownDevice[] = [];
  /** True from the first attempt at subnet.env. From then on, syncs program the peers. */
  #isStarted = false;
  /** Whether the latest sync to start with the peers had all of them. */
  #latestSyncWasWhole = false;
  /** When a sync next compares the peers, and the firewall's rules. An event makes them due at once. */
  #peersAreDueAt = 0;
  #rulesAreDueAt = 0;
  #peerCount = 0;
  #hasSyncFailed = false;
  #isReady = false;
  #hasReportedUp = false;

  constructor(loop: EventLoop, options: Options, store: Store) {
    this.#options = options;
    this.#store = store;
    this.#nextStep = new Timer(loop, () => this.#step());
    this.#subnetFile = new SubnetPublisher(loop, options, () => this.#step());
    this.#uplinks = new UplinkKeeper(loop, options, () => this.#nextStep.start(0));
    this.#events = new KernelEvents(loop, (concerns) => this.#onEvents(concerns));
    this.#legacy = new LegacyWatch(loop, () => this.#onLegacyChange());
    this.#syncs = new SyncRunner(loop, options, {
      wantedState: () => this.#stateForSync(),
      onReport: (wanted, report) => this.#onReport(wanted, report),
    });
    this.#caretaker = new Caretaker(loop, options, store, {
      node: () => (this.#hasReportedUp ? this.#events.node : undefined),
      isReady: () => this.#isReady,
      peerCount: () => this.#peerCount,
      requestSync: () => this.#requestSync(true, true),
    });
  }

  start(): void {
    this.#store.onChange = () => this.#nextStep.start(0);
    this.#store.start();
    this.#nextStep.start(0);
  }

  /** Neither a store that is lost later nor a dead peer makes the daemon unready: its own work is done. */
  isReady(): boolean {
    return this.#isReady;
  }

  metrics(): string {
    return this.#caretaker.metrics();
  }

  #requestSync(ofPeers: boolean, ofRules: boolean): void {
    if (ofPeers) this.#peersAreDueAt = 0;
    if (ofRules) this.#rulesAreDueAt = 0;
    this.#syncs.request();
  }

  #onEvents(concerns: Concerns): void {
    const ofPeers = concerns.overlay || concerns.uplink;
    for (const address of concerns.lostAddresses) endConnectionsFrom(address);
    if (concerns.uplinkChoice) this.#uplinks.lookAgain();
    if (ofPeers || concerns.firewall) this.#requestSync(ofPeers, concerns.firewall);
    this.#caretaker.noteEvents(concerns);
  }

  #onLegacyChange(): void {
    const concerns = new Concerns();
    concerns.firewall = true;
    this.#onEvents(concerns);
  }

  /** Returns undefined while the store or the host lacks something. */
  #wantedNode(): WantedNode | undefined {
    const { config, ownNode: own, internalAddresses } = this.#store;
    if (config === undefined || own === undefined) return undefined;
    const stored: StoredAddresses = {
      publicAddresses: own.publicAddresses,
      announcedAddresses: addressesIn(own.announcement),
      internalAddresses,
      peerAddress: internalAddresses.length === 0 ? undefined : this.#store.peers.someAddress(),
    };
    const uplink = this.#uplinks.uplinkFor(config, stored, this.#caretaker.isPaused());
    if (uplink === undefined) return undefined;
    return { config, subnets: own.subnets, uplink, announced: identityIn(own.announcement) };
  }

  /** Returns undefined if the peers are not due, or not yet known. */
  #wantedPeers(node: WantedNode): WantedPeers | undefined {
    const own = this.#store.ownNode;
    const table = this.#store.peers;
    // Until this node has its subnets, its own entry in etcd cannot be told from a peer's.
    if (own === undefined || node.subnets.length === 0 || !table.isLoaded) return undefined;
    if (performance.now() < this.#peersAreDueAt) return undefined;
    // The announced addresses differ from the uplink's where the Node has `public-ip-overwrite`.
    const addresses = node.uplink.localAddresses.concat(node.uplink.publicAddresses, addressesIn(own.announcement));
    const claims = { subnets: node.subnets, addresses, identity: this.#device?.identity ?? node.announced };
    const list = table.choose(node.config.backend.type, claims);
    if (!this.#isStarted) return undefined;
    this.#latestSyncWasWhole = table.isWhole;
    this.#peersAreDueAt = performance.now() + Math.max(list.length, 1) * REST_PER_PEER_MS;
    this.#peerCount = list.length;
    const prober = this.#caretaker.prober;
    const directSubnets = prober.directSubnets();
    const news = this.#peerNews.take(list, directSubnets);
    const changedNames = table.takeChangedNames();
    return {
      list,
      isWhole: table.isWhole,
      changedNames,
      news,
      directSubnets,
      keepsDirectRoutes: prober.keepsDirectRoutes,
    };
  }

  #stateForSync(): WantedState | undefined {
    const node = this.#wantedNode();
    if (node === undefined) return undefined;
    const isNews = describeNode(node) !== this.#builtNode;
    if (isNews) this.#peersAreDueAt = 0;
    const hasRules = isNews || performance.now() >= this.#rulesAreDueAt;
    if (hasRules) this.#rulesAreDueAt = performance.now() + this.#options.firewall.resyncSeconds * 1000;
    this.#events.node = node;
    return {
      node,
      peers: this.#wantedPeers(node),
      hasRules,
      isNews,
      knownDevices: this.#knownDevices,
      needsSoftwareChecksums: this.#caretaker.prober.needsSoftwareChecksums,
      restraint: this.#caretaker.restraint(),
    };
  }

  #onReport({ node, peers, hasRules }: WantedState, report: SyncReport): void {
    const { failures, warnings, withheld } = report.outcome;
    this.#caretaker.noteSync(report.outcome);
    for (const { text } of warnings) if (!this.#loggedWarnings.includes(text)) logWarning(text);
    if (hasRules && report.mtu > 0) this.#loggedWarnings = warnings.map((warning) => warning.text);
    for (const { text } of failures) this.#syncObstacle.report(`the sync failed, and is retried: ${text}`);
    this.#hasSyncFailed = failures.length > 0;
    if (!this.#hasSyncFailed) this.#syncObstacle.clear();
    // What remains undone has to be in the next sync, or that would seem to have succeeded.
    if (failures.length + withheld.length > 0) {
      this.#peersAreDueAt = 0;
      this.#rulesAreDueAt = 0;
    }
    if (hasRules && this.#legacy.findTables()) this.#requestSync(false, true);
    this.#events.deviceIndexes = report.devices.map((device) => device.index);
    if (peers !== undefined) {
      this.#builtNode = describeNode(node);
      this.#caretaker.notePeers(node, peers, this.#peerNews.havePeersChanged, report);
    } else if (report.hasChangedDevice && this.#isStarted) this.#requestSync(true, false);
    // A device whose healing is withheld may have another MAC for now, which the peers must not learn.
    if (report.mtu > 0 && (withheld.length === 0 || this.#device?.node !== describeNode(node))) {
      this.#knownDevices = report.devices;
      this.#device = { node: describeNode(node), mtu: report.mtu, identity: report.identity };
      if (!this.#caretaker.isPaused()) this.#subnetFile.distrust();
      this.#store.announce(announcementOf(node.config, node.uplink.publicAddresses, report.identity));
    }
    this.#step();
  }

  #step(): void {
    this.#caretaker.refresh();
    const node = this.#wantedNode();
    if (node === undefined) {
      this.#requestedNode = "";
      return this.#setReady(false);
    }
    if (describeNode(node) !== this.#requestedNode) {
      this.#requestedNode = describeNode(node);
      if (this.#isStarted) this.#requestSync(true, true);
      else this.#syncs.requestAtOnce();
    }
    const device = this.#device;
    const isAnnounced = device !== undefined && device.node === this.#requestedNode && this.#store.isAnnounced();
    if (device !== undefined && isAnnounced) this.#publishSubnets(node, device.mtu);
    if (node.subnets.length > 0) this.#requestSyncOfPeers();
    const hasPeers = this.#builtNode !== "" || !this.#options.needsPeersToBeReady;
    const isUp = isAnnounced && this.#subnetFile.isPublished() && hasPeers;
    this.#setReady(isUp && !this.#hasSyncFailed);
    if (isUp) this.#reportUp();
  }

  /** Peers are programmed even if this fails, as upstream does: the pods that exist need them. */
  #publishSubnets(node: WantedNode, mtu: number): void {
    if (!this.#isStarted) warnOfMissingBridgeFilter(node.config);
    this.#isStarted = true;
    const previous = this.#subnetFile.publish(node.config, node.subnets, mtu);
    if (previous === undefined) return;
    if (previous !== "" && previous !== listPrefixes(node.subnets)) this.#caretaker.noteMove();
    this.#caretaker.lookAtPods();
  }

  #requestSyncOfPeers(): void {
    const table = this.#store.peers;
    if (!this.#isStarted || !table.isLoaded) return;
    const isFirst = this.#builtNode === "" && this.#peersAreDueAt === 0 && !this.#hasSyncFailed;
    // A sync that could remove nothing is made up for once the list is whole.
    if (isFirst) this.#syncs.requestAtOnce();
    else if (table.hasChanged || (table.isWhole && !this.#latestSyncWasWhole)) this.#requestSync(true, false);
  }

  #setReady(isReady: boolean): void {
    if (isReady === this.#isReady) return;
    this.#isReady = isReady;
    logInfo(isReady ? "flanneld is ready" : "flanneld is not ready");
  }

  /** A failure that remains does not hold this back, or one bad peer could keep pods off a sound node. */
  #reportUp(): void {
    if (this.#hasReportedUp) return;
    this.#hasReportedUp = true;
    notifySystemd();
    this.#store.reportNetworkUp();
    this.#caretaker.lookAtPods();
  }
}
