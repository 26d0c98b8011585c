// Describes the overlay, and warns of a node that knows no other.
import { basename } from "node:path";
import { STATIC_SUBNET_FILE } from "../../config/subnet-env.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Area } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byRestartingFlanneld } from "../../node/findings/remedies.ts";
import { subnetFileOf } from "../../node/spec/network.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";
import { backendOf, type Peer, type Tunnel } from "../../node/spec/overlay.ts";
import { counted, distinct } from "../../node/wording.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { DriftLog } from "./drift-log.ts";

function describePeers(peers: readonly Peer[], family: Family): string {
  const ways = peers.map((peer) =>
    peer.tunnel === undefined ? "host-gw" : `${backendOf(peer)} on ${peer.tunnel.link.name}`,
  );
  const count = peers.some((peer) => peer.isWholeNetwork) ? "peers not visible" : counted(peers.length, "peer");
  return `${family === 6 ? "IPv6 " : ""}${distinct(ways).join(" and ")}, ${count}`;
}

function noPeersDrift(spec: NetworkSpec, subnet: Prefix, tunnel: Tunnel | undefined): Drift {
  const noRoute = `no route leads to another node's part of ${spec.podNetworkOf(subnet).text}`;
  const evidence =
    tunnel === undefined
      ? `${noRoute}, and there is no tunnel such as flannel.1, which goes when its uplink is made anew`
      : `${noRoute}, although ${tunnel.link.name} exists; two nodes with one podCIDR look like this too`;
  const summary = "no other node is known, which is right only for a cluster of one";
  return new Drift("overlay", "no-overlay", summary, evidence, byRestartingFlanneld()).asWarning();
}

/** Notes the overlay's peers. With `knowsNodes`, the list of Nodes tells whether a node without any is alone. */
export function checkOverlay(area: Area, log: DriftLog, view: NetworkView, knowsNodes: boolean): void {
  const { spec } = view;
  if (!spec.hasOverlay()) return;
  for (const subnet of spec.subnets) {
    const family = subnet.address.family;
    const peers = spec.peersIn(family);
    const tunnel = spec.tunnelFor(family);
    if (peers.length > 0) area.notes.push(describePeers(peers, family));
    else if (tunnel === undefined && basename(subnetFileOf(spec.network.entry)) === STATIC_SUBNET_FILE)
      area.notes.push("none: the subnet is a fixed one");
    else if (tunnel === undefined && view.uplinks().length === 0)
      area.notes.push("none: the host has no link to other machines");
    else {
      area.notes.push(tunnel === undefined ? "none" : `${tunnel.backend} on ${tunnel.link.name}, 0 peers`);
      if (!knowsNodes && (tunnel?.fdb.length ?? 0) === 0) log.add(noPeersDrift(spec, subnet, tunnel));
    }
  }
}
