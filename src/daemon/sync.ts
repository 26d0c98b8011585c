// One sync: makes the kernel match the wanted state. It runs in a forked child that has a deadline and may be killed at
// any instant, so it may block and keep memory, but it must leave nothing that the next sync cannot mend.
import type { Prefix } from "../ip/prefix.ts";
import { type Link, linkByName } from "../netlink/route/link.ts";
import { readTunnelSettings } from "../netlink/route/tunnel.ts";
import { readWireguardSettings } from "../netlink/wireguard.ts";
import { compareFlanneldRules, type FlanneldRulesSpec } from "../node/parts/flanneld-rules.ts";
import { compareOverlayDevices } from "../node/parts/overlay-devices.ts";
import { compareOverlayRoutes } from "../node/parts/overlay-routes.ts";
import { compareVxlanEntries } from "../node/parts/overlay-vxlan.ts";
import { compareWireguardPeers } from "../node/parts/overlay-wireguard.ts";
import { Snapshot } from "../node/snapshot/snapshot.ts";
import {
  type KnownDevice,
  type NearPeer,
  nearPeers,
  type PeersSpec,
  wantedEntries,
} from "../node/spec/wanted-overlay.ts";
import { type DeviceIdentity, NO_IDENTITY } from "../overlay/announcement.ts";
import { driverOf } from "../overlay/backends/drivers.ts";
import type { NetworkConfig } from "../overlay/network.ts";
import type { Peer } from "../overlay/peer.ts";
import type { OverlayNode, WantedDevice } from "../overlay/wanted.ts";
import { compareChecksumOffload } from "./checksum-offload.ts";
import { Mender, type Outcome, type Restraint } from "./mender.ts";
import type { Options } from "./options.ts";
import type { Uplink } from "./uplink/choose-uplink.ts";
import { ensureWireguardKey } from "./wireguard-key.ts";

/** What the store and the host say of this node. */
export interface WantedNode {
  readonly config: NetworkConfig;
  /**
   * This node's subnets, one for each network. They are empty in the first sync under etcd, which gives a node its
   * subnets only in return for its announcement: that sync makes the device and no more.
   */
  readonly subnets: readonly Prefix[];
  readonly uplink: Uplink;
  /** What the store says that this node announced before. A device that has to be made anew takes this MAC. */
  readonly announced: DeviceIdentity;
}

export interface WantedPeers {
  readonly list: readonly Peer[];
  /** Whether the list is known to be all of them. Unless it is, no entry of any other peer may be removed. */
  readonly isWhole: boolean;
  /** The names of the nodes that have announced something new since the last sync. */
  readonly changedNames: readonly string[];
  /** The subnets, addresses, MACs and keys that have come, gone or changed their way since the last sync. */
  readonly news: readonly string[];
  /** The subnets that packets have proven a direct way to. */
  readonly directSubnets: readonly string[];
  /** True until the probes have taken over. A direct route that is in place then stays. */
  readonly keepsDirectRoutes: boolean;
}

export interface WantedState {
  readonly node: WantedNode;
  /** Undefined until this node is announced and subnet.env has had its turn, and when nothing calls for a look at them. */
  readonly peers: WantedPeers | undefined;
  readonly hasRules: boolean;
  /** Whether this node's own state is new, so that no change counts as healing. */
  readonly isNews: boolean;
  readonly knownDevices: readonly KnownDevice[];
  readonly needsSoftwareChecksums: boolean;
  readonly restraint: Restraint;
}

export interface SyncReport {
  /** The MTU for pods. It is 0 if a device could not be made, and then nothing is announced. */
  readonly mtu: number;
  /** What the devices have now, to be announced. */
  readonly identity: DeviceIdentity;
  readonly devices: readonly KnownDevice[];
  readonly hasChangedDevice: boolean;
  /** With DirectRouting, the peers that no gateway separates from this node. */
  readonly nearPeers: readonly NearPeer[];
  /** Any failure makes the daemon unready, and brings another sync. */
  readonly outcome: Outcome;
}

export function reportWithoutDevices(outcome: Outcome): SyncReport {
  return { mtu: 0, identity: NO_IDENTITY, devices: [], hasChangedDevice: false, nearPeers: [], outcome };
}

/** A wanted device that the kernel has. */
interface PresentDevice {
  readonly wanted: WantedDevice;
  readonly link: Link;
}

class Sync {
  readonly #wanted: WantedState;
  readonly #options: Options;
  readonly #snapshot: Snapshot;
  readonly #mender: Mender;

  constructor(wanted: WantedState, options: Options, snapshot: Snapshot) {
    this.#wanted = wanted;
    this.#options = options;
    this.#snapshot = snapshot;
    this.#mender = new Mender(wanted.restraint);
  }

  /** The rules come last, since iptables-legacy may wait for a lock. */
  run(): SyncReport {
    const { name } = this.#wanted.node.uplink;
    const uplink = linkByName(this.#snapshot.socket, name);
    if (uplink === undefined) this.#mender.fail(`the uplink ${name} is gone; bring it back`);
    const report = uplink === undefined ? reportWithoutDevices(this.#mender.outcome()) : this.#syncOverlay(uplink);
    if (this.#wanted.hasRules) this.#syncRules();
    const { mtu, identity, devices, hasChangedDevice } = report;
    return { mtu, identity, devices, hasChangedDevice, nearPeers: report.nearPeers, outcome: this.#mender.outcome() };
  }

  #syncOverlay(uplink: Link): SyncReport {
    const { config, subnets, announced } = this.#wanted.node;
    const { localAddresses, publicAddresses } = this.#wanted.node.uplink;
    const uplinkIndex = uplink.index;
    const node = { config, subnets, uplinkIndex, uplinkMtu: uplink.mtu, localAddresses, publicAddresses, announced };
    const driver = driverOf(config.backend.type);
    const devices = driver.devices(node);
    const present = this.#syncDevices(devices);
    const hasChangedDevice = this.#mender.hasChanged();
    const hasDevices = present.length === devices.length && !this.#mender.hasFailed();
    const peers = this.#wanted.peers;
    const absent = devices.filter((device) => !present.some(({ link }) => link.name === device.name && link.isUp));
    // A device that was made anew or brought up has lost its entries through no other program's doing.
    const near: NearPeer[] = peers === undefined ? [] : this.#syncPeers(node, peers, present, absent, hasChangedDevice);
    return {
      mtu: hasDevices ? driver.podMtu(node) : 0,
      identity: hasDevices ? identityOf(present) : NO_IDENTITY,
      devices: present.map(({ link }) => this.#known(link)),
      hasChangedDevice,
      nearPeers: near,
      outcome: this.#mender.outcome(),
    };
  }

  #known(link: Link): KnownDevice {
    const port = link.kind === "vxlan" ? (readTunnelSettings(this.#snapshot.socket, link).port ?? 0) : 0;
    return { name: link.name, index: link.index, mac: link.mac, port };
  }

  #syncDevices(devices: readonly WantedDevice[]): PresentDevice[] {
    const { node, isNews, knownDevices, needsSoftwareChecksums } = this.#wanted;
    const socket = this.#snapshot.socket;
    this.#mender.mend(isNews, (drifts) => {
      const hasKey = node.config.backend.type === "wireguard";
      const privateKey = hasKey ? ensureWireguardKey(this.#options.wireguardKeyFile, socket, devices) : "";
      compareOverlayDevices(
        { networks: node.config.networks, devices, knownDevices, privateKey },
        this.#snapshot,
        drifts,
      );
    });
    const present: PresentDevice[] = [];
    for (const wanted of devices) {
      const link = linkByName(socket, wanted.name);
      if (link === undefined || link.kind !== wanted.kind) continue;
      present.push({ wanted, link });
      if (needsSoftwareChecksums) this.#mender.mend(isNews, (drifts) => compareChecksumOffload(link.name, drifts));
    }
    return present;
  }

  /** A family whose device is absent is passed over. The routes come last, so that no packet is sent before the tunnel knows its peer. */
  #syncPeers(
    node: OverlayNode,
    peers: WantedPeers,
    present: readonly PresentDevice[],
    absent: readonly WantedDevice[],
    isAllNews: boolean,
  ): NearPeer[] {
    const snapshot = this.#snapshot;
    const networks = node.config.networks.filter(
      (network) => !absent.some((device) => device.families.includes(network.address.family)),
    );
    const near = nearPeers(node, peers.list, peers.directSubnets, peers.keepsDirectRoutes, snapshot);
    const links = present.map(({ link }) => link);
    const spec: PeersSpec = {
      networks,
      entries: wantedEntries(node, networks, peers.list, links, near),
      blackholes: this.#options.firewall.addsBlackholeRoute ? node.subnets : [],
      changedPeers: peers.changedNames,
      news: peers.news,
      isAllNews: isAllNews || this.#wanted.isNews,
      isWhole: peers.isWhole,
    };
    this.#mender.mend(false, (drifts) => compareVxlanEntries(spec, snapshot, drifts));
    this.#mender.mend(false, (drifts) => compareWireguardPeers(spec, snapshot, drifts));
    this.#mender.mend(false, (drifts) => compareOverlayRoutes(spec, snapshot, drifts));
    return near;
  }

  #syncRules(): void {
    const { config, subnets } = this.#wanted.node;
    const { masquerades, masqueradesFullyRandom, unmasqueraded, addsForwardRules } = this.#options.firewall;
    const spec: FlanneldRulesSpec = {
      networks: config.networks,
      subnets,
      usesNftables: config.usesNftables,
      masquerades,
      masqueradesFullyRandom,
      unmasqueraded,
      addsForwardRules,
    };
    this.#mender.mend(this.#wanted.isNews, (drifts) => compareFlanneldRules(spec, this.#snapshot.tables, drifts));
  }
}

function identityOf(devices: readonly PresentDevice[]): DeviceIdentity {
  let mac = "";
  let v6Mac = "";
  let publicKey = "";
  for (const { wanted, link } of devices) {
    if (wanted.kind === "wireguard") publicKey = readWireguardSettings(link.index).publicKey;
    else if (wanted.kind === "vxlan" && wanted.families.includes(4)) mac = link.mac;
    else if (wanted.kind === "vxlan") v6Mac = link.mac;
  }
  return { mac, v6Mac, publicKey };
}

/** An error that this throws counts as a failure of the whole sync. */
export function sync(wanted: WantedState, options: Options): SyncReport {
  using snapshot = new Snapshot();
  return new Sync(wanted, options, snapshot).run();
}
