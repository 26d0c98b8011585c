// One sync: makes the kernel match the wanted state. It runs in a forked child that has a deadline and may be killed at
// any instant, so it may block and keep memory, but it must leave nothing that the next sync cannot mend.
import type { Prefix } from "../ip/prefix.ts";
import { type Link, linkByName, requireLink } from "../netlink/route/link.ts";
import { readWireguardSettings } from "../netlink/wireguard.ts";
import { type Drift, Drifts } from "../node/findings/drift.ts";
import { compareFlanneldRules, type FlanneldRulesSpec } from "../node/parts/flanneld-rules.ts";
import { compareOverlayDevices } from "../node/parts/overlay-devices.ts";
import { compareOverlayRoutes } from "../node/parts/overlay-routes.ts";
import { compareVxlanEntries } from "../node/parts/overlay-vxlan.ts";
import { compareWireguardPeers } from "../node/parts/overlay-wireguard.ts";
import { Snapshot } from "../node/snapshot/snapshot.ts";
import { type PeersSpec, wantedEntries } from "../node/spec/wanted-overlay.ts";
import { reasonOf } from "../node/wording.ts";
import { type DeviceIdentity, NO_IDENTITY } from "../overlay/announcement.ts";
import { driverOf } from "../overlay/backends/drivers.ts";
import type { NetworkConfig } from "../overlay/network.ts";
import type { Peer } from "../overlay/peer.ts";
import type { OverlayNode, WantedDevice } from "../overlay/wanted.ts";
import type { FirewallOptions } from "./options.ts";
import type { Uplink } from "./uplink/choose-uplink.ts";
import { ensureWireguardKey } from "./wireguard-key.ts";

export interface WantedState {
  readonly config: NetworkConfig;
  /**
   * This node's subnets, one for each network. They are empty in the first sync under etcd, which gives a node its
   * subnets only in return for its announcement: that sync makes the device and no more.
   */
  readonly subnets: readonly Prefix[];
  readonly uplink: Uplink;
  /** What the store says that this node announced before. A device that has to be made anew takes this MAC. */
  readonly announced: DeviceIdentity;
  /**
   * Whether this sync compares the routes and the peers' entries. It does not until this node is announced and
   * subnet.env has had its turn, nor in most routine syncs of a large cluster.
   */
  readonly hasPeers: boolean;
  readonly peers: readonly Peer[];
  /** The names of the nodes that have announced something new since the last sync. */
  readonly changedPeers: readonly string[];
  /** Whether `peers` is known to be all of them. Unless it is, no entry of any other peer may be removed. */
  readonly isWhole: boolean;
  readonly wireguardKeyFile: string;
  readonly firewall: FirewallOptions;
}

export interface SyncReport {
  /** The MTU for pods. It is 0 if the device could not be made, and then nothing is announced. */
  readonly mtu: number;
  /** What the devices have now, to be announced. */
  readonly identity: DeviceIdentity;
  readonly hasChangedDevice: boolean;
  /** What was changed, for the log. */
  readonly changes: readonly string[];
  /** What the operator should know, though the sync has succeeded. Each is logged once. */
  readonly warnings: readonly string[];
  /** What could not be done, each with its remedy. Any of them makes the daemon unready, and brings another sync. */
  readonly failures: readonly string[];
}

export function failedSync(failure: string): SyncReport {
  return { mtu: 0, identity: NO_IDENTITY, hasChangedDevice: false, changes: [], warnings: [], failures: [failure] };
}

/** Runs the parts, and collects what came of them. A part or a mend that fails holds up no other. */
class Outcome {
  readonly changes: string[] = [];
  readonly warnings: string[] = [];
  readonly failures: string[] = [];

  attempt(action: () => void): void {
    try {
      action();
    } catch (error) {
      this.failures.push(reasonOf(error));
    }
  }

  mend(compare: (drifts: Drifts) => void): void {
    const drifts = new Drifts();
    this.attempt(() => compare(drifts));
    for (const drift of drifts.list) this.#apply(drift);
  }

  #apply(drift: Drift): void {
    const mend = drift.mend;
    if (mend === undefined) {
      const message = `${drift.summary}: ${drift.evidence}; ${drift.remedy?.note ?? drift.remedy?.command ?? ""}`;
      if (drift.isWarning) this.warnings.push(message);
      else this.failures.push(message);
      return;
    }
    const failure = mend.step.apply();
    if (failure === undefined)
      this.changes.push(`${mend.action === "remove" ? "removed" : "set"} ${mend.thing} (${mend.state})`);
    else if (!this.failures.includes(failure)) this.failures.push(failure);
  }
}

/** The uplink is looked up anew, since it may have been made again or given another MTU. */
function overlayNodeOf({ config, subnets, uplink, announced }: WantedState, snapshot: Snapshot): OverlayNode {
  const link = linkByName(snapshot.socket, uplink.name);
  if (link === undefined) throw new Error(`the uplink ${uplink.name} is gone; bring it back, or restart flanneld`);
  const { localAddresses, publicAddresses } = uplink;
  return { config, subnets, uplinkIndex: link.index, uplinkMtu: link.mtu, localAddresses, publicAddresses, announced };
}

function syncDevices(
  wanted: WantedState,
  devices: readonly WantedDevice[],
  snapshot: Snapshot,
  outcome: Outcome,
): void {
  const { networks, backend } = wanted.config;
  outcome.mend((drifts) => {
    const hasKey = backend.type === "wireguard";
    const privateKey = hasKey ? ensureWireguardKey(wanted.wireguardKeyFile, snapshot.socket, devices) : "";
    compareOverlayDevices({ networks, devices, privateKey }, snapshot, drifts);
  });
}

function identityOf(devices: readonly WantedDevice[], snapshot: Snapshot): DeviceIdentity {
  let mac = "";
  let v6Mac = "";
  let publicKey = "";
  for (const { name, kind, families } of devices) {
    const link = requireLink(snapshot.socket, name);
    if (kind === "wireguard") publicKey = readWireguardSettings(link.index).publicKey;
    else if (kind === "vxlan" && families.includes(4)) mac = link.mac;
    else if (kind === "vxlan") v6Mac = link.mac;
  }
  return { mac, v6Mac, publicKey };
}

/** The routes come last, so that no packet is sent to a peer before the tunnel knows it. */
function syncPeers(
  wanted: WantedState,
  node: OverlayNode,
  links: readonly Link[],
  snapshot: Snapshot,
  outcome: Outcome,
): void {
  const spec: PeersSpec = {
    networks: wanted.config.networks,
    entries: wantedEntries(node, wanted.peers, links, snapshot),
    blackholes: wanted.firewall.addsBlackholeRoute ? wanted.subnets : [],
    changedPeers: wanted.changedPeers,
    isWhole: wanted.isWhole,
  };
  outcome.mend((drifts) => compareVxlanEntries(spec, snapshot, drifts));
  outcome.mend((drifts) => compareWireguardPeers(spec, snapshot, drifts));
  outcome.mend((drifts) => compareOverlayRoutes(spec, snapshot, drifts));
}

function rulesSpecOf({ config, subnets, firewall }: WantedState): FlanneldRulesSpec {
  const { networks, usesNftables } = config;
  const { masquerades, masqueradesFullyRandom, addsForwardRules } = firewall;
  return { networks, subnets, usesNftables, masquerades, masqueradesFullyRandom, addsForwardRules };
}

/** An error that this throws counts as a failure of the whole sync. */
export function sync(wanted: WantedState): SyncReport {
  using snapshot = new Snapshot();
  const outcome = new Outcome();
  const node = overlayNodeOf(wanted, snapshot);
  const driver = driverOf(wanted.config.backend.type);
  const devices = driver.devices(node);
  syncDevices(wanted, devices, snapshot, outcome);
  const hasChangedDevice = outcome.changes.length > 0;
  const hasDevices = outcome.failures.length === 0;
  const identity = hasDevices ? identityOf(devices, snapshot) : NO_IDENTITY;
  if (hasDevices && wanted.hasPeers) {
    const links = devices.map((device) => requireLink(snapshot.socket, device.name));
    syncPeers(wanted, node, links, snapshot, outcome);
  }
  // The rules come last, since iptables-legacy may wait for a lock.
  outcome.mend((drifts) => compareFlanneldRules(rulesSpecOf(wanted), snapshot.tables, drifts));
  const { changes, warnings, failures } = outcome;
  return { mtu: hasDevices ? driver.podMtu(node) : 0, identity, hasChangedDevice, changes, warnings, failures };
}
