// Warns of routes that overlap the pod network without cutting a traced path.
import type { Prefix } from "../../ip/prefix.ts";
import { RTN_UNICAST } from "../../netlink/route/abi.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byCommand } from "../../node/findings/remedies.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { DriftLog } from "./drift-log.ts";

/** Whether the route leads to local pods, or to another node's. */
function servesPods(route: KernelRoute, { spec, network, host }: NetworkView, peers: Set<string>): boolean {
  const { dst } = route;
  const linkName = host.linkAt(route.linkIndex)?.name ?? "";
  const bridge = network.bridge();
  if (linkName === bridge || linkName.startsWith(`${bridge}.`) || peers.has(dst.text)) return true;
  const isInOwnSubnet = spec.subnets.some((subnet) => subnet.covers(dst));
  if (linkName.startsWith("flannel")) return !isInOwnSubnet || dst.hostBits() === 0;
  return isInOwnSubnet && dst.hostBits() === 0 && !network.usesBridge();
}

/** Whether a route overlaps the pods. A wider route loses to theirs, which matters only if it has hosts on its link. */
function clashes(route: KernelRoute, pods: Prefix): boolean {
  if (!route.dst.covers(pods)) return pods.covers(route.dst);
  // A VPN makes its default route of two halves.
  return route.dst.length > 1 && route.type === RTN_UNICAST && route.gateway === undefined;
}

export function checkRouteOverlap(log: DriftLog, view: NetworkView): void {
  const { spec, network, host } = view;
  const peers = new Set<string>(spec.overlay.peers.map((peer) => peer.subnet.text));
  // A further network's peers are not known, and would all look like leftovers.
  const ranges: readonly Prefix[] = spec.isPrimary ? (network.env?.networks ?? spec.subnets) : spec.subnets;
  const routes = host.mainRoutes().filter((route) => !servesPods(route, view, peers));
  for (const pods of ranges) {
    for (const route of routes.filter((candidate) => clashes(candidate, pods))) {
      const text = host.routeText(route);
      if (log.has("wrong-route", text)) continue;
      const summary = `the pod network ${pods.text} overlaps the host's routes, so some addresses are out of reach`;
      const note = "if it is a leftover; otherwise move the cluster to a pod network that the hosts do not use";
      const remedy = byCommand(`ip route del ${text}`, note);
      log.add(new Drift("routes", "route-overlap", summary, text, remedy).because(pods.text).asWarning());
    }
  }
}
