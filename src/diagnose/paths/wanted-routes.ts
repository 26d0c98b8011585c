// The route that the host should have to each kind of end, and what to say when it has none.
import { type Address, unspecifiedAddress } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePeer, type Peer } from "../../node/snapshot/overlay.ts";
import { byAdvice, byRecreating, byRepair, byRestartingFlanneld } from "../../node/findings/remedies.ts";
import { shellWord } from "../../node/wording.ts";
import { Fault } from "./fault.ts";
import type { End } from "./path.ts";
import type { WantedRoute } from "./routing.ts";

function toPod(snapshot: NetworkSnapshot, end: End, subnet: Prefix): WantedRoute {
  const link = end.linkName ?? "";
  const pod = end.pod;
  const isOwnRoute = !snapshot.network.usesBridge() && pod !== undefined;
  const dst = isOwnRoute ? new Prefix(end.address, end.address.bytes.length * 8) : subnet;
  const remedy = isOwnRoute ? byRecreating(pod) : byRepair(snapshot.directories);
  const missing = new Fault(
    "bridge",
    "route-missing",
    "the host has no route to its pods",
    `"${dst.text} dev ${link}" is gone`,
    remedy,
  );
  return { dst, way: `dev ${shellWord(link)}`, missing };
}

function toPeer(peer: Peer): WantedRoute {
  const { subnet, tunnel } = peer;
  const summary = "the route to another node is gone";
  const missing = new Fault(
    "overlay",
    "peer-broken",
    summary,
    `${describePeer(peer)} has no route`,
    byRestartingFlanneld(),
  );
  const way =
    tunnel?.backend === "vxlan" ? `via ${subnet.address.text} dev ${shellWord(tunnel.link.name)} onlink` : undefined;
  return { dst: subnet, way, missing };
}

function toOutside(address: Address): WantedRoute {
  const family = address.family;
  const remedy = byAdvice("unless the node is meant to be shut in, restore the default route of its uplink");
  const summary = `the host has no IPv${family} route to the outside, so neither have its pods`;
  const missing = new Fault("routes", "no-default-route", summary, "the main table has no default route", remedy);
  return { dst: new Prefix(unspecifiedAddress(family), 0), way: undefined, missing: missing.asWarning() };
}

export function wantedRouteTo(snapshot: NetworkSnapshot, end: End, subnet: Prefix): WantedRoute {
  const peer = end.peer;
  if (peer !== undefined) return toPeer(peer);
  return end.kind === "pod" ? toPod(snapshot, end, subnet) : toOutside(end.address);
}

/** For the tunnel's own packets. Any route that is as specific as a default route may carry them. */
export function wantedRouteToNode(peer: Peer, address: Address): WantedRoute {
  const remedy = byAdvice("restore the address and the routes of the uplink");
  const summary = "the host has no route to another node's own address";
  const missing = new Fault("routes", "route-missing", summary, `nothing leads to ${describePeer(peer)}`, remedy);
  return { dst: new Prefix(unspecifiedAddress(address.family), 0), way: undefined, missing };
}
