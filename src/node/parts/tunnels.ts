// The part of the node that is the overlay's tunnel devices. They are flanneld's, so repair leaves them alone.
import type { Prefix } from "../../ip/prefix.ts";
import { Drift, type Drifts } from "../findings/drift.ts";
import { byRestartingFlanneld } from "../findings/remedies.ts";
import { wasSetDown } from "../snapshot/link-history.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import type { Tunnel } from "../spec/overlay.ts";
import type { NodeSetup } from "../spec/setup.ts";
import { distinct, someOf } from "../wording.ts";

function brokenTunnel(setup: NodeSetup, tunnel: Tunnel, cause: string, summary: string, evidence: string): Drift {
  const name = tunnel.link.name;
  return new Drift("overlay", "tunnel-broken", summary, evidence, byRestartingFlanneld(setup))
    .because(`${name} ${cause}`)
    .about(name);
}

function deviceDrift(setup: NodeSetup, snapshot: Snapshot, tunnel: Tunnel): Drift | undefined {
  const name = tunnel.link.name;
  const { local, uplinkIndex } = tunnel.settings;
  if (!tunnel.link.isUp)
    return brokenTunnel(setup, tunnel, "down", `the tunnel ${name} is down`, `${name} is switched off`);
  if (local === undefined || snapshot.hasAddress(local)) return undefined;
  const uplink = snapshot.linkAt(uplinkIndex);
  const now = uplink === undefined ? "" : someOf(snapshot.addressesOn(uplink).map((address) => address.address.text));
  const evidence = `${name} sends from ${local.text}${uplink === undefined ? "" : `, and ${uplink.name} has ${now || "no address"}`}`;
  return brokenTunnel(setup, tunnel, "source", "the tunnel's address is no longer the node's", evidence);
}

/** The cause of the drift that only guesses at peers. A list of the cluster's nodes knows better. */
export const FORGOTTEN_PEERS = "all routes";

/** A tunnel that goes down loses its routes and neighbours, but keeps its FDB. So does one whose last peer has left. */
function forgottenPeersDrift(setup: NodeSetup, snapshot: Snapshot, { link, fdb }: Tunnel): Drift | undefined {
  // An IPv6 tunnel loses its address too.
  const isAddressed = snapshot.addressesOn(link).length > 0;
  const wasDown =
    !link.isUp || !isAddressed ? true : link.name.includes("-v6") ? false : wasSetDown(snapshot.socket, link.index);
  if (wasDown === false) return undefined;
  const nodes = someOf(distinct(fdb.map((entry) => entry.destination.text)));
  const evidence = `${link.name} still has FDB entries for ${nodes}, but no route, as after it was set down and up`;
  const drift = new Drift(
    "overlay",
    "peer-broken",
    "the routes to the other nodes are gone",
    evidence,
    byRestartingFlanneld(setup),
  );
  drift.because(FORGOTTEN_PEERS).about(link.name);
  return wasDown === true ? drift : drift.asWarning();
}

function compareSubnet(spec: NetworkSpec, snapshot: Snapshot, subnet: Prefix, drifts: Drifts): void {
  const main = spec.tunnelFor(subnet.address.family);
  const peers = spec.peersIn(subnet.address.family);
  if (main !== undefined && main.link.isUp && snapshot.addressesOn(main.link).length === 0) {
    const summary = "the tunnel has no address, so pods on other nodes may not answer this host";
    drifts.add(
      brokenTunnel(spec.setup, main, "address", summary, `${main.link.name} lacks ${subnet.address.text}`).asWarning(),
    );
  }
  for (const tunnel of spec.overlay.tunnels) {
    if (peers.some((peer) => peer.tunnel?.link.index === tunnel.link.index))
      drifts.add(deviceDrift(spec.setup, snapshot, tunnel));
  }
  if (main === undefined || peers.length > 0) return;
  // A broken tunnel that has never known a peer cuts nothing off.
  const drift = deviceDrift(spec.setup, snapshot, main);
  drifts.add(main.fdb.length === 0 ? drift?.asWarning() : drift);
  if (main.fdb.length > 0) drifts.add(forgottenPeersDrift(spec.setup, snapshot, main));
}

export function compareTunnels(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (spec.hasOverlay()) for (const subnet of spec.subnets) compareSubnet(spec, snapshot, subnet, drifts);
}
