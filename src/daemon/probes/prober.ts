// Keeps the probing of each family in step with what the syncs have built, and sums up what the probes have shown.
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { quoted } from "../../cni/messages.ts";
import type { Family } from "../../ip/address.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import type { Notice } from "../../node/spec/daemon-state.ts";
import type { KnownDevice } from "../../node/spec/wanted-overlay.ts";
import type { Unreachable } from "../../overlay/health.ts";
import { prefixIn } from "../../overlay/network.ts";
import { addressIn, pathIn } from "../../overlay/wanted.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { realPath } from "../../sys/files.ts";
import { logWarning, Obstacle } from "../log.ts";
import type { Options } from "../options.ts";
import type { SyncReport, WantedNode, WantedPeers } from "../sync.ts";
import { isBehindNat, type Uplink } from "../uplink/choose-uplink.ts";
import { FamilyProber, type ProbedWay } from "./family-prober.ts";
import { FirewallSurvey, type Sample } from "./firewall-survey.ts";

/** Where the peers' firewalls keep the test from telling, offload is taken to fail in the two places where it is known to. */
function isKnownToSpoilChecksums(uplink: Uplink): boolean {
  try {
    const driver = `/sys/class/net/${uplink.name}/device/driver`;
    if (existsSync(driver)) return basename(realPath(driver)) === "vmxnet3";
    using socket = openNetlink(NETLINK_ROUTE);
    return isBehindNat(uplink) && ["veth", "tun"].includes(linkByIndex(socket, uplink.index)?.kind ?? "");
  } catch {
    return false;
  }
}

/** Devices come in the order of the families, and one WireGuard device may carry both. */
function deviceFor(devices: readonly KnownDevice[], family: Family): KnownDevice | undefined {
  return devices.at(family === 4 ? 0 : -1);
}

function sampleOf(
  { config, subnets, uplink }: WantedNode,
  peers: WantedPeers,
  family: Family,
  tunnel: string,
): Sample | undefined {
  const first = peers.list.at(0);
  const path = first === undefined ? undefined : pathIn(first, family);
  const subnet = prefixIn(subnets, family);
  const address = addressIn(uplink.localAddresses, family);
  if (path === undefined || subnet === undefined || address === undefined) return undefined;
  const mayRouteDirectly = config.backend.directRouting && tunnel !== "" && config.backend.type !== "wireguard";
  return {
    subnet,
    peerSubnet: path.subnet,
    uplink: uplink.name,
    address,
    peerAddress: path.address,
    tunnel,
    mayRouteDirectly,
  };
}

function isSameWay(a: ProbedWay, b: ProbedWay): boolean {
  return a.source.equals(b.source) && a.deviceIndex === b.deviceIndex && a.mtu === b.mtu;
}

export interface ProberOwner {
  /** Called when the direct routes or the offload should change. */
  readonly onWish: () => void;
  /** Called when the verdicts on the peers may have changed. */
  readonly onChange: () => void;
}

export class Prober {
  /** Once it is true it stays so, since the device cannot tell one peer from another. */
  needsSoftwareChecksums = false;
  /** True until there are probes to judge the direct routes that an earlier daemon has left. */
  keepsDirectRoutes: boolean;
  readonly #loop: EventLoop;
  readonly #isEnabled: boolean;
  readonly #owner: ProberOwner;
  readonly #survey: FirewallSurvey;
  readonly #obstacle = new Obstacle("the peers can be probed now");
  #families: FamilyProber[] = [];
  #uplink: Uplink | undefined;
  #failure = "";
  #hasNewPeers = false;

  constructor(loop: EventLoop, options: Options, owner: ProberOwner) {
    this.#loop = loop;
    this.#isEnabled = options.probesPeers;
    this.keepsDirectRoutes = options.probesPeers;
    this.#owner = owner;
    this.#survey = new FirewallSurvey(loop, options, {
      samples: () => this.#samples(),
      onSurvey: (survey) => {
        for (const family of this.#families) if (family.way.source.family === survey.family) family.takeSurvey(survey);
      },
    });
  }

  #samples(): Sample[] {
    const samples: Sample[] = [];
    for (const { sample } of this.#families) if (sample !== undefined) samples.push(sample);
    return samples;
  }

  onFirewallChange(): void {
    this.#survey.request();
  }

  /** Takes the outcome of a sync that had the peers. */
  follow(node: WantedNode, peers: WantedPeers, havePeersChanged: boolean, report: SyncReport): void {
    if (havePeersChanged) this.#hasNewPeers = true;
    if (!this.#isEnabled || node.config.backend.type === "alloc" || report.mtu === 0) return;
    const earlier = this.#families;
    this.#families = [];
    this.#uplink = node.uplink;
    this.#failure = "";
    for (const subnet of node.subnets) {
      const family = subnet.address.family;
      const device = deviceFor(report.devices, family);
      const source =
        device === undefined ? (addressIn(node.uplink.localAddresses, family) ?? subnet.address) : subnet.address;
      const way: ProbedWay = {
        source,
        deviceIndex: device?.index ?? 0,
        isVxlan: node.config.backend.type === "vxlan",
        mtu: report.mtu,
      };
      const kept = earlier.find((candidate) => isSameWay(candidate.way, way));
      const prober = kept ?? this.#open(way);
      if (prober === undefined) continue;
      this.#families.push(prober);
      const hadSample = prober.sample !== undefined;
      prober.sample = sampleOf(node, peers, family, device?.name ?? "");
      if (!hadSample) this.#survey.request();
      if (kept === undefined || this.#hasNewPeers) prober.setPeers(peers.list, peers.changedNames);
      prober.setNearPeers(peers.list, report.nearPeers);
    }
    for (const prober of earlier) if (!this.#families.includes(prober)) prober.close();
    this.#hasNewPeers = false;
    this.keepsDirectRoutes = this.#failure !== "";
    if (this.#failure === "") this.#obstacle.clear();
  }

  #open(way: ProbedWay): FamilyProber | undefined {
    const prober = new FamilyProber(this.#loop, way, {
      onSpoilt: (peer) => this.#switchOffloadOff(`only pings reach node ${quoted(peer)} with it`),
      onNoVerdict: () => {
        const uplink = this.#uplink;
        if (uplink !== undefined && isKnownToSpoilChecksums(uplink))
          this.#switchOffloadOff("it is known to fail on this kind of uplink");
      },
      onRoutes: this.#owner.onWish,
      onChange: this.#owner.onChange,
    });
    try {
      prober.open();
      return prober;
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      prober.close();
      this.#failure = `cannot probe the peers (${error.message}); flanneld needs the capability NET_RAW`;
      this.#obstacle.report(this.#failure);
      return undefined;
    }
  }

  #switchOffloadOff(reason: string): void {
    if (this.needsSoftwareChecksums) return;
    this.needsSoftwareChecksums = true;
    logWarning(`checksum offload goes off on the tunnel, since ${reason}; bulk traffic will cost more`);
    this.#owner.onWish();
  }

  directSubnets(): string[] {
    return this.#families.flatMap((family) => family.directSubnets());
  }

  /** A peer that is lost in both families is listed once. */
  unreachable(): Unreachable[] {
    const byPeer = new Map<string, Unreachable>();
    for (const family of this.#families)
      for (const entry of family.unreachable()) if (!byPeer.has(entry.peer)) byPeer.set(entry.peer, entry);
    return [...byPeer.values()].sort((a, b) => a.peer.localeCompare(b.peer));
  }

  notices(): Notice[] {
    const notices: Notice[] = [];
    if (this.#failure !== "") notices.push({ id: "not-checked", text: this.#failure, isWarning: true });
    for (const prober of this.#families) {
      const family = `IPv${prober.way.source.family}`;
      if (prober.isInconclusive()) {
        notices.push({
          id: "not-checked",
          text: `the firewall drops pings, so the peers cannot be probed over ${family}`,
          isWarning: true,
        });
      } else if (prober.isIsolated()) {
        const text = `no peer answers over ${family}; check this node's link, and that the network lets the tunnel's port through`;
        notices.push({ id: "node-isolated", text, isWarning: false });
      }
    }
    return notices;
  }
}
