// Checks the host's kernel settings that pod traffic depends on, and its routes that overlap the pod network.
import type { Family } from "../../ip/address.ts";
import { parseDecimal, parseHex } from "../../ip/digits.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { RTN_BLACKHOLE, RTN_UNICAST, RTPROT_RA } from "../../netlink/route/abi.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import type { Areas } from "../../node/findings/areas.ts";
import { Drift } from "../../node/findings/drift.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byCommand, bySysctl, fixText, sysctlName } from "../../node/findings/remedies.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { readSysctl } from "../../sys/sysctl.ts";
import { bypassedServiceDrift } from "../paths/link-drifts.ts";
import { bridgeNetfilterSysctl, type NetworkView } from "../paths/network-view.ts";
import { blackholeDrift } from "../paths/routing.ts";
import type { DriftLog } from "./drift-log.ts";

/** linux/if_addr.h */
const IFA_F_PERMANENT = 0x80;

/** From this share on, a burst fills the table. The kernel then drops the packets of new connections. */
const CONNTRACK_NEARLY_FULL = 0.9;

export function hasBridgeNetfilter(): boolean {
  return readSysctl(bridgeNetfilterSysctl(4)) !== undefined;
}

/** Warns ahead of the first Service that fails. A traced Service that does is a problem of the same cause. */
function checkBridgeNetfilter(log: DriftLog, view: NetworkView, family: Family): void {
  const { network, host } = view;
  const value = host.sysctl(bridgeNetfilterSysctl(family));
  // Without subnet.env, the finding subnet-env-missing names the missing module.
  const isMissing = value === undefined && (network.env !== undefined || !network.isFlannel);
  if (value === "0" || isMissing) log.add(bypassedServiceDrift(view, family).asWarning());
}

function checkConntrack(findings: Findings, host: Snapshot): void {
  const path = "netfilter/nf_conntrack_max";
  const limit = parseDecimal(host.sysctl(path) ?? "");
  const count = parseDecimal(host.sysctl("netfilter/nf_conntrack_count") ?? "");
  if (limit <= 0 || count < limit * CONNTRACK_NEARLY_FULL) return;
  findings.warning(
    "conntrack-full",
    "the table of connections is nearly full, so new ones are lost at times",
    `it has ${count} entries, and ${sysctlName(path)} is ${limit}`,
    fixText([bySysctl(path, `${limit * 2}`), byAdvice("kube-proxy sets this too, from its conntrack.maxPerCore")]),
  );
}

/** Lists the links with a global address that expires, which is all that a router leaves once its route is dropped. */
function autoconfiguredLinks(): string[] {
  const lines = (readTextIfPresent("/proc/self/net/if_inet6", 16 * 1024 * 1024) ?? "").split("\n");
  // Address, index, prefix length, scope, flags, name.
  const rows = lines.map((line) => line.split(" ").filter((word) => word !== ""));
  const dynamic = rows.filter((row) => row[3] === "00" && (parseHex(row[4] ?? "") & IFA_F_PERMANENT) === 0);
  return dynamic.map((row) => row[5] ?? "");
}

/** Warns of accept_ra=1, which holds only while forwarding is off. At 0, a network manager listens instead. */
function checkRouterAdvertisements(findings: Findings, host: Snapshot): void {
  const defaults = host.mainRoutes().filter(({ dst, type }) => dst.text === "::/0" && type === RTN_UNICAST);
  if (defaults.some((route) => route.protocol !== RTPROT_RA)) return;
  for (const name of [...defaults.map((route) => host.linkAt(route.linkIndex)?.name ?? ""), ...autoconfiguredLinks()]) {
    const path = `ipv6/conf/${name}/accept_ra`;
    if (host.sysctl(path) !== "1") continue;
    findings.warning(
      "router-advertisements",
      `IPv6 forwarding, which pods need, takes the host's default route on ${name} away`,
      `${name} is configured by router advertisements, and ${sysctlName(path)} is 1, which ignores them while forwarding`,
      fixText([bySysctl(path, "2")]),
    );
  }
}

export function checkHostSettings(areas: Areas, log: DriftLog, view: NetworkView): void {
  checkConntrack(areas.get("firewall").findings, view.host);
  for (const family of view.spec.families()) {
    if (view.network.usesBridge()) checkBridgeNetfilter(log, view, family);
    if (family === 6) checkRouterAdvertisements(areas.get("routes").findings, view.host);
  }
}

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

/** Warns of overlapping routes, except those that cut a traced path and are reported already. */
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
      if (route.type === RTN_BLACKHOLE && spec.subnets.some((subnet) => subnet.text === route.dst.text)) {
        // Behind the bridge's route it does no harm. Before the first pod, it will come first.
        const isAhead = spec.pods.length === 0 && route.dst.address.family === 4 && route.metric === 0;
        if (isAhead && network.usesBridge() && host.linkNamed(network.bridge()) === undefined)
          log.add(blackholeDrift(route, text).asWarning());
        continue;
      }
      const summary = `the pod network ${pods.text} overlaps the host's routes, so some addresses are out of reach`;
      const note = "if it is a leftover; otherwise move the cluster to a pod network that the hosts do not use";
      const remedy = byCommand(`ip route del ${text}`, note);
      log.add(new Drift("routes", "route-overlap", summary, text, remedy).because(pods.text).asWarning());
    }
  }
}
