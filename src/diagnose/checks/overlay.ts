// Describes the overlay, and reports a node that has lost it or its daemon.
import { basename } from "node:path";
import { STATIC_SUBNET_FILE } from "../../config/subnet-env.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Area } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byCommand, byRestartingFlanneld, flanneldLogCommand } from "../../node/findings/remedies.ts";
import { subnetFileOf } from "../../node/spec/network.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";
import { backendOf, type Peer, type Tunnel } from "../../node/spec/overlay.ts";
import { counted, distinct } from "../../node/wording.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { DriftLog } from "./drift-log.ts";

function describePeers(peers: readonly Peer[], family: Family): string {
  const ways = peers.map((peer) =>
    peer.tunnel === undefined
      ? peer.nodeAddress === undefined
        ? "a VPN"
        : "host-gw"
      : `${backendOf(peer)} on ${peer.tunnel.link.name}`,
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
  return new Drift("overlay", "no-overlay", summary, evidence, byRestartingFlanneld(spec.setup)).asWarning();
}

/** What VXLAN, WireGuard, IPIP and UDP take of the uplink's MTU. */
const OVERHEADS: readonly number[] = [50, 70, 80, 20, 28];

function hasFlanneldRules(firewall: Firewall, family: Family): boolean {
  const chains = ["FLANNEL-FWD", "FLANNEL-POSTRTG"];
  try {
    return firewall
      .tables(family)
      .some(
        (table) => table.source.name.startsWith("flannel-") || chains.some((name) => table.chain(name) !== undefined),
      );
  } catch {
    // That the firewall cannot be read is reported with its area.
    return false;
  }
}

/** Says what shows that flanneld has made a tunnel for this family, which is gone. Returns "" if nothing does. */
export function lostTunnelEvidence(view: NetworkView, firewall: Firewall, family: Family): string {
  const { spec, network, host } = view;
  const mtu = network.env?.mtu ?? 0;
  if (!spec.hasOverlay() || isStatic(spec) || spec.tunnelFor(family) !== undefined || spec.peersIn(family).length > 0)
    return "";
  const uplinks = view.uplinks().filter((link) => host.addressesOn(link).length > 0);
  const uplink = uplinks.find((link) => OVERHEADS.includes(link.mtu - mtu));
  if (uplink === undefined || uplinks.some((link) => link.mtu === mtu)) return "";
  // A subnet.env that was written by hand often has that MTU too.
  if (spec.setup.process("flanneld") === undefined && !hasFlanneldRules(firewall, family)) return "";
  return `FLANNEL_MTU=${mtu} leaves room for a tunnel on ${uplink.name}, but there is no IPv${family} one, such as flannel${family === 4 ? "" : "-v6"}.1`;
}

function lostTunnelDrift(spec: NetworkSpec, evidence: string): Drift {
  const summary = "flanneld's tunnel is gone, so pods reach no other node";
  return new Drift("overlay", "no-overlay", summary, evidence, byRestartingFlanneld(spec.setup)).because("lost");
}

function isStatic(spec: NetworkSpec): boolean {
  return basename(subnetFileOf(spec.network.entry)) === STATIC_SUBNET_FILE;
}

/** Warns of an overlay that nothing keeps up to date. Its packets still flow. */
function checkDaemon(log: DriftLog, { spec }: NetworkView): void {
  const hasOverlay = spec.overlay.tunnels.length + spec.overlay.peers.length > 0;
  if (!hasOverlay || isStatic(spec) || !spec.setup.lacksDaemon()) return;
  const summary = "flanneld is not running, so this node learns of no new or changed node";
  const evidence = "its tunnel or routes are here, but no process named flanneld or k3s runs in this network namespace";
  const remedy = byCommand(
    byRestartingFlanneld(spec.setup).command ?? "",
    `if it ends again, ${flanneldLogCommand(spec.setup)} tells why`,
  );
  log.add(new Drift("overlay", "no-daemon", summary, evidence, remedy).asWarning());
}

/** Notes the overlay's peers. With `knowsNodes`, the list of Nodes tells whether a node without any is alone. */
export function checkOverlay(
  area: Area,
  log: DriftLog,
  view: NetworkView,
  firewall: Firewall,
  knowsNodes: boolean,
): void {
  const { spec } = view;
  if (!spec.hasOverlay()) return;
  checkDaemon(log, view);
  for (const subnet of spec.subnets) {
    const family = subnet.address.family;
    const peers = spec.peersIn(family);
    const tunnel = spec.tunnelFor(family);
    if (peers.length > 0) area.notes.push(describePeers(peers, family));
    else if (tunnel === undefined && isStatic(spec)) area.notes.push("none: the subnet is a fixed one");
    else if (tunnel === undefined && view.uplinks().length === 0)
      area.notes.push("none: the host has no link to other machines");
    else {
      area.notes.push(tunnel === undefined ? "none" : `${tunnel.backend} on ${tunnel.link.name}, 0 peers`);
      const lost = lostTunnelEvidence(view, firewall, family);
      if (knowsNodes) continue;
      if (lost !== "") log.add(lostTunnelDrift(spec, lost));
      else if ((tunnel?.fdb.length ?? 0) === 0) log.add(noPeersDrift(spec, subnet, tunnel));
    }
  }
}
