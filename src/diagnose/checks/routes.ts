// Routes that overlap the pod network without cutting a path that was traced.
import type { Prefix } from "../../ip/prefix.ts";
import { RTN_UNICAST } from "../../netlink/route/abi.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byCommand } from "../../node/findings/remedies.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { DriftLog } from "./drift-log.ts";

/** To local pods, or to another node. */
function servesPods(route: KernelRoute, view: NetworkView, peers: Set<string>): boolean {
  const { dst } = route;
  const linkName = view.host.linkAt(route.linkIndex)?.name ?? "";
  const bridge = view.spec.network.bridge();
  if (linkName === bridge || linkName.startsWith(`${bridge}.`) || peers.has(dst.text)) return true;
  const isInOwnSubnet = view.spec.subnets.some((subnet) => subnet.covers(dst));
  if (linkName.startsWith("flannel")) return !isInOwnSubnet || dst.hostBits() === 0;
  return isInOwnSubnet && dst.hostBits() === 0 && !view.spec.network.usesBridge();
}

/** The pods' longer prefixes win over a wider route. That matters only if hosts live in it, on the link itself. */
function clashes(route: KernelRoute, pods: Prefix): boolean {
  if (!route.dst.covers(pods)) return pods.covers(route.dst);
  // A VPN makes its default route of two halves.
  return route.dst.length > 1 && route.type === RTN_UNICAST && route.gateway === undefined;
}

export function checkRouteOverlap(log: DriftLog, view: NetworkView): void {
  const { host } = view;
  const { network } = view.spec;
  const peers = new Set<string>(view.spec.overlay.peers.map((peer) => peer.subnet.text));
  // A further network's peers are not known, and would all look like leftovers.
  const ranges: readonly Prefix[] = view.spec.isPrimary
    ? (network.env?.networks ?? view.spec.subnets)
    : view.spec.subnets;
  const routes = host.mainRoutes().filter((route) => !servesPods(route, view, peers));
  for (const pods of ranges) {
    for (const route of routes.filter((candidate) => clashes(candidate, pods))) {
      const text = host.routeText(route);
      if (log.has("wrong-route", text)) continue;
      const summary = `the pod network ${pods.text} overlaps the host's routes, so some addresses are out of reach`;
      const remedy = byCommand(
        `ip route del ${text}`,
        "if it is a leftover; otherwise move the cluster to a pod network that the hosts do not use",
      );
      log.add(new Drift("routes", "route-overlap", summary, text, remedy).because(pods.text).asWarning());
    }
  }
}
