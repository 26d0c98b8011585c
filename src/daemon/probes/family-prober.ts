// All the probing of one address family: who answers, whether checksums survive, and who can be routed directly.
import type { Address } from "../../ip/address.ts";
import type { NearPeer } from "../../node/spec/wanted-overlay.ts";
import type { Unreachable } from "../../overlay/health.ts";
import type { Peer } from "../../overlay/peer.ts";
import { pathIn } from "../../overlay/wanted.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { logInfo } from "../log.ts";
import { ChecksumTest } from "./checksum-test.ts";
import { DirectPath, DirectPaths } from "./direct-paths.ts";
import type { Sample, Survey } from "./firewall-survey.ts";
import { DROPS_PINGS } from "./packets.ts";
import { ProbeSockets } from "./probe-sockets.ts";
import { Reachability, Target } from "./reachability.ts";

/** How this node reaches its peers in one family. A change of it starts the probing afresh. */
export interface ProbedWay {
  /** The address of the tunnel device, or else of the uplink. */
  readonly source: Address;
  /** The index of the tunnel device, or 0 for none. */
  readonly deviceIndex: number;
  readonly isVxlan: boolean;
  readonly mtu: number;
}

export interface FamilyOwner {
  readonly onSpoilt: (peer: string) => void;
  readonly onNoVerdict: () => void;
  readonly onRoutes: () => void;
  readonly onChange: () => void;
}

export class FamilyProber {
  readonly way: ProbedWay;
  /** Undefined while there is no peer. */
  sample: Sample | undefined;
  readonly #sockets: ProbeSockets;
  readonly #reachability: Reachability;
  readonly #checksums: ChecksumTest;
  readonly #direct: DirectPaths;
  readonly #onChange: () => void;
  #loggedStance = "open";

  constructor(loop: EventLoop, way: ProbedWay, owner: FamilyOwner) {
    const sockets = new ProbeSockets(loop, way.source);
    const { onSpoilt, onNoVerdict, onChange } = owner;
    const checksums = new ChecksumTest(loop, sockets, { onSpoilt, onNoVerdict, onChange });
    const reachability = new Reachability(loop, sockets, way.mtu, {
      onFirstAnswer: (target) => {
        if (way.isVxlan) checksums.add(target.peer, target.address);
      },
      onChange,
    });
    const direct = new DirectPaths(loop, sockets, {
      isSilent: (address) => reachability.isSilent(address),
      onSwitch: (path) => {
        if (way.isVxlan && !path.isDirect) checksums.add(path.peer, path.target);
        owner.onRoutes();
      },
    });
    sockets.onArrival = (arrival) => {
      reachability.receive(arrival);
      checksums.receive(arrival);
      direct.receive(arrival);
    };
    this.way = way;
    this.#sockets = sockets;
    this.#reachability = reachability;
    this.#checksums = checksums;
    this.#direct = direct;
    this.#onChange = onChange;
  }

  /** Throws if it cannot. Call `close` even then. */
  open(): void {
    this.#sockets.open();
  }

  close(): void {
    this.#reachability.stop();
    this.#checksums.stop();
    this.#direct.stop();
    this.#sockets.close();
  }

  /** A peer is probed at its tunnel's address. Without a tunnel, it has no address in its subnet until it has a pod. */
  setPeers(peers: readonly Peer[], changedNames: readonly string[]): void {
    const targets: Target[] = [];
    const names = new Set<string>();
    for (const peer of peers) {
      const path = pathIn(peer, this.way.source.family);
      if (path !== undefined)
        targets.push(new Target(peer.name, this.way.deviceIndex === 0 ? path.address : path.subnet.address));
      names.add(peer.name);
    }
    this.#checksums.forget((name) => !names.has(name));
    this.#reachability.setTargets(targets, changedNames);
  }

  setNearPeers(peers: readonly Peer[], nearPeers: readonly NearPeer[]): void {
    const bySubnet = new Map<string, NearPeer>();
    for (const near of nearPeers) bySubnet.set(near.subnet, near);
    const paths: DirectPath[] = [];
    for (const peer of peers) {
      const path = bySubnet.size === 0 ? undefined : pathIn(peer, this.way.source.family);
      const near = path === undefined ? undefined : bySubnet.get(path.subnet.text);
      if (path === undefined || near === undefined) continue;
      paths.push(
        new DirectPath(peer.name, near.subnet, path.subnet.address, path.address, near.linkIndex, near.isDirect),
      );
    }
    this.#direct.setPaths(paths);
  }

  takeSurvey({ family, stance, dropsPings }: Survey): void {
    this.#sockets.commonFlags = dropsPings ? DROPS_PINGS : 0;
    this.#direct.setFirewall(stance, dropsPings);
    this.#onChange();
    if (this.sample?.mayRouteDirectly !== true || stance === this.#loggedStance) return;
    this.#loggedStance = stance;
    const unsure =
      "rp_filter is strict, or a firewall rule cannot be judged, so only peers that route directly already get direct routes";
    const blocked =
      "the firewall would drop or masquerade pods' packets on the uplink, so all peers stay in the tunnel";
    logInfo(
      `IPv${family} DirectRouting: ${stance === "open" ? "nothing on this node is in its way" : stance === "blocked" ? blocked : unsure}`,
    );
  }

  directSubnets(): string[] {
    return this.#direct.directSubnets();
  }

  /** If this node drops pings and no peer answers, they probably all have the same firewall. */
  isInconclusive(): boolean {
    return this.#sockets.commonFlags === DROPS_PINGS && this.#reachability.isAllSilent();
  }

  isIsolated(): boolean {
    return this.#reachability.isIsolated() && !this.isInconclusive();
  }

  unreachable(): Unreachable[] {
    if (this.isInconclusive()) return [];
    const list = this.#reachability.unreachable();
    for (const peer of this.#checksums.spoiltPeers()) list.push({ peer, loss: "checksum" });
    return list;
  }
}
