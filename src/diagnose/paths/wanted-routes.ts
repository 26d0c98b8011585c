// The route that the host should have to each kind of end, and what to say when it has none.
import { type Address, unspecifiedAddress } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand, byRecreating } from "../../node/findings/remedies.ts";
import { NO_ROUTE_TO_PODS } from "../../node/parts/gateways.ts";
import { lostPeerRouteDrift } from "../../node/parts/peers.ts";
import { describePeer, type Peer } from "../../node/spec/overlay.ts";
import { shellWord } from "../../node/wording.ts";
import type { NetworkView } from "./network-view.ts";
import type { End } from "./path.ts";
import type { WantedRoute } from "./routing.ts";

function toPod(view: NetworkView, end: End, subnet: Prefix): WantedRoute {
  const link = end.linkName ?? "";
  const pod = end.pod;
  const isOwnRoute = !view.spec.network.usesBridge() && pod !== undefined;
  const dst = isOwnRoute ? new Prefix(end.address, end.address.bytes.length * 8) : subnet;
  const route = `${dst.text} dev ${link}`;
  const remedy = isOwnRoute
    ? byRecreating(pod)
    : byCommand(`ip route add ${dst.text} dev ${shellWord(link)}`, undefined);
  const missing =
    view.drifts.find(dst.text, ["route-missing"]) ??
    new Drift("bridge", "route-missing", NO_ROUTE_TO_PODS, `"${route}" is gone`, remedy);
  return { dst, way: `dev ${shellWord(link)}`, missing };
}

function toPeer(peer: Peer): WantedRoute {
  const { subnet, tunnel } = peer;
  const way =
    tunnel?.backend === "vxlan" ? `via ${subnet.address.text} dev ${shellWord(tunnel.link.name)} onlink` : undefined;
  return { dst: subnet, way, missing: lostPeerRouteDrift(peer) };
}

function toOutside(address: Address): WantedRoute {
  const family = address.family;
  const remedy = byAdvice("unless the node is meant to be shut in, restore the default route of its uplink");
  const summary = `the host has no IPv${family} route to the outside, so neither have its pods`;
  const missing = new Drift("routes", "no-default-route", summary, "the main table has no default route", remedy);
  return {
    dst: new Prefix(unspecifiedAddress(family), 0),
    way: undefined,
    missing: missing.because(`${family}`).asWarning(),
  };
}

export function wantedRouteTo(view: NetworkView, end: End, subnet: Prefix): WantedRoute {
  const peer = end.peer;
  if (peer !== undefined) return toPeer(peer);
  return end.kind === "pod" ? toPod(view, end, subnet) : toOutside(end.address);
}

/** Returns the route for the tunnel's own packets. Any route that is as specific as a default route may carry them. */
export function wantedRouteToNode(peer: Peer, address: Address): WantedRoute {
  const remedy = byAdvice("restore the address and the routes of the uplink");
  const summary = "the host has no route to another node's own address";
  const missing = new Drift("routes", "route-missing", summary, `nothing leads to ${describePeer(peer)}`, remedy);
  return { dst: new Prefix(unspecifiedAddress(address.family), 0), way: undefined, missing };
}
