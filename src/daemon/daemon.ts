// The watcher: joins the store, the uplink and the syncs, and changes nothing in the kernel itself. A node starts in
// upstream's order. A sync makes the device, the store announces it, subnet.env is written, and a sync adds the peers.
// Every step is driven by what is known now, so the same code serves a change at any later time.
import { type Address, parseAddress } from "../ip/address.ts";
import { announcementOf, type DeviceIdentity, identityIn } from "../overlay/announcement.ts";
import { upstreamsPodMtu } from "../overlay/backends/vxlan.ts";
import { listPrefixes, type NetworkConfig } from "../overlay/network.ts";
import { type EventLoop, Timer } from "../sys/event-loop.ts";
import { readSysctl } from "../sys/sysctl.ts";
import { notifySystemd } from "./health.ts";
import { logInfo, logWarning, Obstacle } from "./log.ts";
import type { Options } from "./options.ts";
import { Retry } from "./retry.ts";
import type { OwnNode, Store } from "./stores/store.ts";
import { ensureSubnetFile, subnetFileText } from "./subnet-file.ts";
import type { SyncReport, WantedState } from "./sync.ts";
import { SyncRunner } from "./sync-runner.ts";
import { describeUplink, type Uplink } from "./uplink/choose-uplink.ts";
import { UplinkKeeper } from "./uplink/uplink-keeper.ts";

/** Routine syncs compare the peers at most once in this time for each peer, so that their cost does not grow. */
const REST_PER_PEER_MS = 50;

/** Upstream exits without these sysctls, which a container may hide though the module is loaded. */
function warnOfMissingBridgeFilter(config: NetworkConfig): void {
  const sysctl = `bridge/bridge-nf-call-ip${config.networks[0]?.address.family === 6 ? "6" : ""}tables`;
  if (readSysctl(sysctl) !== undefined) return;
  const effect = "so a pod may not reach a Service's pod on the same node";
  logWarning(`/proc/sys/net/${sysctl} is missing, ${effect}; run "modprobe br_netfilter" on the host`);
}

/** Sums up what a sync does for this node itself, so that a change of it can be seen. */
function describeNode(wanted: WantedState): string {
  return `${listPrefixes(wanted.subnets)} ${wanted.uplink.index} ${describeUplink(wanted.uplink)}`;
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
  readonly #nextStep: Timer;
  readonly #subnetFileRetry: Retry;
  readonly #syncObstacle = new Obstacle("the sync succeeds again");
  readonly #subnetFileObstacle = new Obstacle("subnet.env can be written again");
  #loggedWarnings: readonly string[] = [];
  /** What the latest request for a sync was for, as `describeNode` words it. */
  #requestedNode = "";
  #device: Device | undefined;
  /** True from the first attempt at subnet.env. From then on, syncs program the peers. */
  #isStarted = false;
  /** What the file is known to hold, or empty. */
  #subnetFileText = "";
  /** Whether the latest sync to start had the peers, and whether it had all of them. */
  #latestSyncHadPeers = false;
  #latestSyncWasWhole = false;
  /** When a routine sync next has the peers. */
  #peersAreDueAt = 0;
  #hasSyncedPeers = false;
  #hasSyncFailed = false;
  #isReady = false;
  #hasReportedUp = false;

  constructor(loop: EventLoop, options: Options, store: Store) {
    this.#options = options;
    this.#store = store;
    this.#nextStep = new Timer(loop, () => this.#step());
    this.#subnetFileRetry = new Retry(loop, options.timing.longestPauseMs, () => this.#step());
    this.#uplinks = new UplinkKeeper(loop, options, () => this.#nextStep.start(0));
    this.#syncs = new SyncRunner(loop, options.timing, options.firewall.resyncSeconds, {
      wantedState: (isRoutine) => this.#stateForSync(isRoutine),
      onReport: (wanted, report) => this.#onReport(wanted, report),
    });
  }

  start(): void {
    this.#store.onChange = () => this.#nextStep.start(0);
    this.#store.start();
    this.#nextStep.start(0);
  }

  /** A store that is lost later does not make the daemon unready: packets do not depend on it. */
  isReady(): boolean {
    return this.#isReady;
  }

  /** Describes the wanted state without peers. Returns undefined while the store or the host lacks something. */
  #stateOfNode(): WantedState | undefined {
    const config = this.#store.config;
    const own = this.#store.ownNode;
    if (config === undefined || own === undefined) return undefined;
    const uplink = this.#uplinks.uplinkFor(config, own.publicAddresses);
    if (uplink === undefined) return undefined;
    const announced = identityIn(own.announcement);
    return {
      config,
      subnets: own.subnets,
      uplink,
      announced,
      hasPeers: false,
      peers: [],
      changedPeers: [],
      isWhole: false,
      wireguardKeyFile: this.#options.wireguardKeyFile,
      firewall: this.#options.firewall,
    };
  }

  #stateForSync(isRoutine: boolean): WantedState | undefined {
    const node = this.#stateOfNode();
    if (isRoutine && performance.now() < this.#peersAreDueAt) return node;
    const own = this.#store.ownNode;
    const table = this.#store.peers;
    this.#latestSyncHadPeers = false;
    // Until this node has its subnets, its own entry in etcd cannot be told from a peer's.
    if (node === undefined || own === undefined || node.subnets.length === 0 || !table.isLoaded) return node;
    const { config, subnets, uplink, announced, wireguardKeyFile, firewall } = node;
    const claims = { subnets, addresses: ownAddresses(uplink, own), identity: this.#device?.identity ?? announced };
    const peers = table.choose(config.backend.type, claims);
    if (!this.#isStarted) return node;
    this.#latestSyncHadPeers = true;
    this.#latestSyncWasWhole = table.isWhole;
    this.#peersAreDueAt = performance.now() + peers.length * REST_PER_PEER_MS;
    const changedPeers = table.takeChangedNames();
    const isWhole = table.isWhole;
    return {
      config,
      subnets,
      uplink,
      announced,
      hasPeers: true,
      peers,
      changedPeers,
      isWhole,
      wireguardKeyFile,
      firewall,
    };
  }

  #onReport(wanted: WantedState, report: SyncReport): void {
    for (const change of report.changes) logInfo(change);
    for (const warning of report.warnings) if (!this.#loggedWarnings.includes(warning)) logWarning(warning);
    for (const failure of report.failures) this.#syncObstacle.report(`the sync failed, and is retried: ${failure}`);
    this.#hasSyncFailed = report.failures.length > 0;
    if (!this.#hasSyncFailed) this.#syncObstacle.clear();
    if (wanted.hasPeers) this.#hasSyncedPeers = true;
    // A device that was deleted or down has lost its routes.
    else if (report.hasChangedDevice) this.#latestSyncHadPeers = false;
    if (report.mtu > 0) {
      this.#loggedWarnings = report.warnings;
      this.#device = { node: describeNode(wanted), mtu: report.mtu, identity: report.identity };
      this.#subnetFileText = ""; // so that a file that has been deleted or edited is noticed
      this.#store.announce(announcementOf(wanted.config, wanted.uplink.publicAddresses, report.identity));
    }
    this.#step();
  }

  #step(): void {
    const node = this.#stateOfNode();
    if (node === undefined) {
      this.#requestedNode = "";
      return this.#setReady(false);
    }
    if (describeNode(node) !== this.#requestedNode) {
      this.#requestedNode = describeNode(node);
      if (this.#isStarted) this.#syncs.request();
      else this.#syncs.requestAtOnce();
    }
    const device = this.#device;
    const isAnnounced = device !== undefined && device.node === this.#requestedNode && this.#store.isAnnounced();
    if (device !== undefined && isAnnounced) this.#writeSubnetFile(node, device.mtu);
    if (node.subnets.length > 0) this.#requestSyncOfPeers();
    const hasPeers = this.#hasSyncedPeers || !this.#options.needsPeersToBeReady;
    const isUp = isAnnounced && this.#subnetFileText !== "" && hasPeers;
    this.#setReady(isUp && !this.#hasSyncFailed);
    if (isUp) this.#reportUp();
  }

  /** Peers are programmed even if this fails, as upstream does: the pods that exist need them. */
  #writeSubnetFile(node: WantedState, mtu: number): void {
    const { subnetFile, firewall } = this.#options;
    const textWith = (podMtu: number): string =>
      subnetFileText(node.config, node.subnets, podMtu, firewall.masquerades);
    const text = textWith(mtu);
    if (!this.#isStarted) warnOfMissingBridgeFilter(node.config);
    this.#isStarted = true;
    if (text === this.#subnetFileText) return;
    this.#subnetFileText = "";
    try {
      // A bridge drops large packets between pods of different MTUs, so upstream's MTU stays for as long as its file.
      const isWritten = ensureSubnetFile(subnetFile, text, textWith(upstreamsPodMtu(node.config, mtu)));
      if (isWritten) logInfo(`wrote ${subnetFile}: ${listPrefixes(node.subnets)}, MTU ${mtu}`);
      this.#subnetFileText = text;
      this.#subnetFileObstacle.clear();
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#subnetFileObstacle.report(`cannot write ${subnetFile} (${error.message}); make its directory writable`);
      this.#subnetFileRetry.schedule(0);
    }
  }

  #requestSyncOfPeers(): void {
    const table = this.#store.peers;
    if (!this.#isStarted || !table.isLoaded) return;
    // A sync that could remove nothing is made up for once the list is whole.
    const isOwed = !this.#latestSyncHadPeers || table.hasChanged || (table.isWhole && !this.#latestSyncWasWhole);
    if (!isOwed) return;
    if (this.#hasSyncedPeers || this.#latestSyncHadPeers) this.#syncs.request();
    else this.#syncs.requestAtOnce();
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
  }
}

/** The announced addresses differ from the uplink's where the Node has `public-ip-overwrite`. */
function ownAddresses(uplink: Uplink, own: OwnNode): Address[] {
  const addresses = uplink.localAddresses.concat(uplink.publicAddresses);
  for (const text of [own.announcement.publicIp, own.announcement.publicIpv6]) {
    const address = parseAddress(text);
    if (address !== undefined) addresses.push(address);
  }
  return addresses;
}
