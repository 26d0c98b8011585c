// The way between this node and a peer's own address, which a tunnel's packets take.
import type { Prefix } from "../../ip/prefix.ts";
import { lookUpRoute, type RouteQuery } from "../../netlink/route/route-lookup.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Peer, Tunnel } from "../../node/spec/overlay.ts";
import { firstPacket, type Protocol } from "../firewall/packet.ts";
import { arriving, type Crossing, type Links } from "./crossing.ts";
import { uplinkDrift } from "./link-drifts.ts";
import type { RoutingExplainer } from "./routing.ts";
import { wantedRouteToNode } from "./wanted-routes.ts";

export class Underlay {
  readonly #host: Snapshot;
  readonly #explainer: RoutingExplainer;
  readonly #podLink: string;
  #soundUplink = 0;

  constructor(host: Snapshot, explainer: RoutingExplainer, podLink: string) {
    this.#host = host;
    this.#explainer = explainer;
    this.#podLink = podLink;
  }

  /** The outer packet that takes the crossing's packet to the peer, or brings it from there. */
  traceOuterPacket(crossing: Crossing, peer: Peer, tunnel: Tunnel, pods: Prefix): boolean {
    const host = this.#host;
    const remote = peer.nodeAddress;
    // With the UDP backend, only flanneld knows the peers' addresses.
    if (remote === undefined) return true;
    const { local, uplinkIndex, port } = tunnel.settings;
    const bound = host.linkAt(uplinkIndex);
    if (uplinkIndex !== this.#soundUplink && !crossing.recordDrift(uplinkDrift(host, bound))) return false;
    this.#soundUplink = uplinkIndex;

    const isInbound = crossing.from.kind === "peer";
    const outward: RouteQuery = {
      source: local,
      destination: remote,
      incomingIndex: 0,
      // VXLAN takes the link from the peer's FDB entry, and flanneld names none there.
      boundIndex: tunnel.backend === "vxlan" ? 0 : uplinkIndex,
      mark: 0,
    };
    const misrouted = (): boolean =>
      crossing.recordDrift(this.#explainer.explain(outward, wantedRouteToNode(peer, remote), pods));
    let uplink = bound;
    let own = local;
    if (!isInbound || uplink === undefined || own === undefined) {
      const route = lookUpRoute(host.socket, outward);
      uplink = host.linkAt(route.linkIndex);
      own = local ?? route.preferredSource;
    }
    if (uplink === undefined || own === undefined) return misrouted();
    // Neither the tunnel itself nor the pods' bridge leads to another node.
    if (uplink.index === tunnel.link.index || (uplink.name === this.#podLink && uplink.index !== uplinkIndex))
      return misrouted();

    const protocol: Protocol = tunnel.backend === "ipip" ? "ipip" : "udp";
    if (!isInbound) {
      const links: Links = { incoming: undefined, outgoing: uplink.name, masqueradeAs: own };
      return crossing.traverseEncapsulated(
        ["output", "postrouting"],
        firstPacket(protocol, own, remote, port ?? 0),
        links,
        tunnel,
      );
    }
    const inward: RouteQuery = {
      source: remote,
      destination: own,
      incomingIndex: uplink.index,
      boundIndex: 0,
      mark: 0,
    };
    if (!lookUpRoute(host.socket, inward).isLocal) return misrouted();
    const outer = firstPacket(protocol, remote, own, port ?? 0);
    return (
      crossing.traverseEncapsulated(["prerouting", "input"], outer, arriving(uplink.name), tunnel) &&
      crossing.checkDiscovery(remote, uplink.name)
    );
  }
}
