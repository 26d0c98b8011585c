// The overlay as a whole. The way to each peer is a path, and is traced.
import { basename } from "node:path";
import { STATIC_SUBNET_FILE } from "../../config/subnet-env.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Area } from "../../node/findings/areas.ts";
import { byRestartingFlanneld } from "../../node/findings/remedies.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { backendOf, type Peer, type Tunnel } from "../../node/snapshot/overlay.ts";
import { subnetFileOf } from "../../node/spec/network.ts";
import { counted, distinct, someOf } from "../../node/wording.ts";
import { Fault } from "../paths/fault.ts";
import { tunnelFault } from "../paths/overlay-faults.ts";
import type { FaultLog } from "./fault-log.ts";

function describeOverlay(peers: readonly Peer[], family: Family): string {
  const ways = peers.map((peer) =>
    peer.tunnel === undefined ? "host-gw" : `${backendOf(peer)} on ${peer.tunnel.link.name}`,
  );
  const count = peers.some((peer) => peer.isWholeNetwork) ? "peers not visible" : counted(peers.length, "peer");
  return `${family === 6 ? "IPv6 " : ""}${distinct(ways).join(" and ")}, ${count}`;
}

/** A tunnel that goes down loses its routes and neighbours, but keeps its FDB. */
function forgottenPeersFault(tunnel: Tunnel): Fault | undefined {
  const nodes = distinct(tunnel.fdb.map((entry) => entry.destination.text));
  if (nodes.length === 0) return undefined;
  const evidence = `${tunnel.link.name} still has FDB entries for ${someOf(nodes)}, but no route, as after it was set down and up`;
  return new Fault(
    "overlay",
    "peer-broken",
    "the routes to the other nodes are gone",
    evidence,
    byRestartingFlanneld(),
  );
}

function noPeersFault(snapshot: NetworkSnapshot, subnet: Prefix, tunnel: Tunnel | undefined): Fault {
  const noRoute = `no route leads to another node's part of ${snapshot.podNetworkOf(subnet).text}`;
  const evidence =
    tunnel === undefined
      ? `${noRoute}, and there is no tunnel such as flannel.1, which goes when its uplink is made anew`
      : `${noRoute}, although ${tunnel.link.name} exists; two nodes with one podCIDR look like this too`;
  const summary = "no other node is known, which is right only for a cluster of one";
  return new Fault("overlay", "no-overlay", summary, evidence, byRestartingFlanneld()).asWarning();
}

function checkTunnelAddress(faults: FaultLog, snapshot: NetworkSnapshot, subnet: Prefix, tunnel: Tunnel): void {
  const { link } = tunnel;
  if (!link.isUp || snapshot.host.addressesOn(link).length > 0) return;
  const summary = "the tunnel has no address, so pods on other nodes may not answer this host";
  const evidence = `${link.name} lacks ${subnet.address.text}`;
  faults.add(new Fault("overlay", "tunnel-broken", summary, evidence, byRestartingFlanneld()).asWarning());
}

function checkFamily(
  area: Area,
  faults: FaultLog,
  snapshot: NetworkSnapshot,
  subnet: Prefix,
  mayBeAlone: boolean,
): void {
  const family = subnet.address.family;
  const peers = snapshot.peersIn(family);
  const tunnel = snapshot.tunnelFor(family);
  if (tunnel !== undefined) checkTunnelAddress(faults, snapshot, subnet, tunnel);
  if (peers.length > 0) {
    area.notes.push(describeOverlay(peers, family));
  } else if (tunnel !== undefined) {
    area.notes.push(`${tunnel.backend} on ${tunnel.link.name}, 0 peers`);
    const forgotten = forgottenPeersFault(tunnel);
    const broken = tunnelFault(snapshot.host, tunnel);
    faults.add(forgotten === undefined ? broken?.asWarning() : broken);
    if (forgotten !== undefined || mayBeAlone) faults.add(forgotten ?? noPeersFault(snapshot, subnet, tunnel));
  } else if (basename(subnetFileOf(snapshot.network.entry)) === STATIC_SUBNET_FILE) {
    area.notes.push("none: the subnet is a fixed one");
  } else if (snapshot.uplinks().length === 0) {
    area.notes.push("none: the host has no link to other machines");
  } else {
    area.notes.push("none");
    if (mayBeAlone) faults.add(noPeersFault(snapshot, subnet, undefined));
  }
}

/** With `knowsNodes`, the list of Nodes tells whether a node without peers is a cluster of one. */
export function checkOverlay(area: Area, faults: FaultLog, snapshot: NetworkSnapshot, knowsNodes: boolean): void {
  if (!snapshot.isPrimary || snapshot.network.env === undefined || !snapshot.network.isRoutedByHost()) return;
  for (const subnet of snapshot.subnets) checkFamily(area, faults, snapshot, subnet, !knowsNodes);
}
