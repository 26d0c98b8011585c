// The part of the node that leads to other nodes: a route to each, and VXLAN's neighbour and FDB entries. They are flanneld's.
import { Drift, type Drifts } from "../findings/drift.ts";
import { byAdvice, byRestartingFlanneld } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describePeer, type Peer, type Tunnel } from "../spec/overlay.ts";
import type { NodeSetup } from "../spec/setup.ts";
import { fdbOverride } from "./overlay-entries.ts";

/** Finds a peer that has this node's own address or MAC, so that packets cannot tell the two apart. */
function duplicateNodeDrift(snapshot: Snapshot, peer: Peer): Drift | undefined {
  const address = peer.nodeAddress;
  if (address !== undefined && snapshot.hasAddress(address)) {
    const summary = `another node has announced this node's address, ${address.text}`;
    const evidence = `${peer.subnet.text} is sent to ${address.text}, as when each virtual machine has the same NAT address, under Vagrant`;
    const remedy = byAdvice("start flanneld on every node with --iface naming the interface that the nodes share");
    return new Drift("overlay", "duplicate-node-address", summary, evidence, remedy).because(address.text);
  }
  const link = peer.tunnel?.link;
  if (link === undefined || peer.mac !== link.mac) return undefined;
  const summary = `another node's ${link.name} has the same MAC as this one's`;
  const evidence = `${describePeer(peer)} has ${link.mac} too, as when machines are cloned with their /etc/machine-id`;
  const remedy = byAdvice(
    `give each node its own /etc/machine-id, then delete ${link.name} and restart flanneld there`,
  );
  return new Drift("overlay", "duplicate-node-address", summary, evidence, remedy).because(link.name);
}

/** Says what is wrong with VXLAN's steps after the route: the next hop's MAC, and that MAC's node. */
function describeVxlanEntries({ mac, fdbEntry, route, subnet }: Peer, { link, settings }: Tunnel): string | undefined {
  if (mac === undefined) return `has no neighbour entry for ${(route?.gateway ?? subnet.address).text} on ${link.name}`;
  if (fdbEntry === undefined) return `has no FDB entry for ${mac} on ${link.name}`;
  const override = fdbOverride(fdbEntry, settings.port, settings.vni);
  return override === undefined ? undefined : `has an FDB entry with ${override}`;
}

export function lostPeerRouteDrift(peer: Peer, setup: NodeSetup): Drift {
  const evidence = `${describePeer(peer)} has no route`;
  const drift = new Drift(
    "overlay",
    "peer-broken",
    "the route to another node is gone",
    evidence,
    byRestartingFlanneld(setup),
  );
  return drift.because("route").about(peer.subnet.text);
}

function entryDrift({ setup }: NetworkSpec, snapshot: Snapshot, peer: Peer, tunnel: Tunnel): Drift | undefined {
  if (peer.route === undefined)
    return snapshot.hasMainRoute(peer.subnet.text) ? undefined : lostPeerRouteDrift(peer, setup);
  const found = tunnel.backend === "vxlan" ? describeVxlanEntries(peer, tunnel) : undefined;
  if (found === undefined) return undefined;
  const summary = "the tunnel cannot deliver to another node";
  return new Drift("overlay", "peer-broken", summary, `${describePeer(peer)} ${found}`, byRestartingFlanneld(setup));
}

export function comparePeers(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.hasOverlay()) return;
  for (const peer of spec.overlay.peers) {
    const tunnel = peer.tunnel;
    const hasSoundTunnel =
      tunnel !== undefined && drifts.findProblem(tunnel.link.name, ["tunnel-broken"]) === undefined;
    const drift =
      duplicateNodeDrift(snapshot, peer) ?? (hasSoundTunnel ? entryDrift(spec, snapshot, peer, tunnel) : undefined);
    drifts.add(drift?.about(peer.subnet.text));
  }
}
