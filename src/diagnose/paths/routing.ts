// Explains why the kernel refused a packet, or sent it the wrong way. The kernel does not say which rule or route
// decided, so that is worked out here from the snapshot.
import { type Address, FAMILIES, type Family, unspecifiedAddress } from "../../ip/address.ts";
import { formatHex } from "../../ip/digits.ts";
import { Prefix } from "../../ip/prefix.ts";
import { RT_TABLE_MAIN, RTN_BLACKHOLE, RTN_THROW, RTN_UNICAST } from "../../netlink/route/abi.ts";
import { listPolicyRules, type PolicyRule } from "../../netlink/route/policy-rule.ts";
import type { RouteQuery } from "../../netlink/route/route-lookup.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byCommand, byRecreating } from "../../node/findings/remedies.ts";
import { NO_ROUTE_TO_PODS } from "../../node/parts/gateways.ts";
import { lostPeerRouteDrift } from "../../node/parts/peers.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import { describePeer, type Peer } from "../../node/spec/overlay.ts";
import { shellWord } from "../../node/wording.ts";
import { EOPNOTSUPP, errnoOf } from "../../sys/errno.ts";
import type { NetworkView } from "./network-view.ts";
import type { End } from "./path.ts";

/** The rule that decided, and the route that it led to. A blackhole rule leads to none. */
interface Decision {
  readonly rule: PolicyRule | undefined;
  readonly route: KernelRoute | undefined;
}

/** The route that should carry the packet. */
interface WantedRoute {
  readonly dst: Prefix;
  /** The words that follow the destination in `ip route`, if we know them. */
  readonly way: string | undefined;
  /** The drift to report if the route is simply not there. */
  readonly missing: Drift;
  readonly isOwnSubnet: boolean;
}

/** The bridge's route has a lower metric in both families. */
export const YIELDING_METRIC = 2048;

export function routeQuery(source: Address | undefined, destination: Address, incomingIndex = 0, mark = 0): RouteQuery {
  return { source, destination, incomingIndex, boundIndex: 0, mark };
}

function applies(rule: PolicyRule, query: RouteQuery, incoming: string): boolean {
  const source = query.source;
  const matches =
    (rule.mark & rule.markMask) === (query.mark & rule.markMask) &&
    !rule.needsBoundLink &&
    (source === undefined ? rule.source.length === 0 : rule.source.contains(source)) &&
    rule.destination.contains(query.destination) &&
    (rule.incoming ?? incoming) === incoming;
  return matches !== rule.isInverted;
}

function ruleText(rule: PolicyRule): string {
  const to = rule.destination.length === 0 ? "" : ` to ${rule.destination.text}`;
  const incoming = rule.incoming === undefined ? "" : ` iif ${rule.incoming}`;
  const mark = rule.markMask === 0 ? "" : ` fwmark 0x${formatHex(rule.mark)}`;
  const from = `${rule.isInverted ? "not " : ""}from ${rule.source.length === 0 ? "all" : rule.source.text}`;
  return `${rule.priority}: ${from}${to}${mark}${incoming} ${rule.table === undefined ? "(refuses)" : `lookup ${rule.table}`}`;
}

/** Blames the route that upstream's --ip-blackhole-route makes. It has the metric of the bridge's, and wins if it came first. */
export function blackholeDrift({ dst }: KernelRoute, text: string): Drift {
  const summary = "a blackhole for the node's own subnet outranks the route to its pods";
  const evidence = `the route "${text}" is what flanneld makes with --ip-blackhole-route`;
  const command = `ip route del ${text}; ip route replace blackhole ${dst.text} metric ${YIELDING_METRIC}`;
  const remedy = byCommand(command, "and start flanneld without that flag, or the route returns");
  return new Drift("routes", "wrong-route", summary, evidence, remedy).because("blackhole").about(text);
}

export class RoutingExplainer {
  readonly #snapshot: Snapshot;
  /** The route with the lowest metric for each table and destination, read at the first drift. */
  readonly #routes = new Map<string, KernelRoute>();
  #lengths: number[] = [];
  #rules: PolicyRule[] = [];

  constructor(snapshot: Snapshot) {
    this.#snapshot = snapshot;
  }

  #load(): void {
    if (this.#lengths.length > 0) return;
    const lengths = new Set<number>([0]);
    for (const route of this.#snapshot.routes) {
      const key = `${route.table} ${route.dst.text}`;
      if (route.metric < (this.#routes.get(key)?.metric ?? Infinity)) this.#routes.set(key, route);
      lengths.add(route.dst.length);
    }
    this.#lengths = [...lengths].sort((a, b) => b - a);
    try {
      this.#rules = FAMILIES.flatMap((family) => listPolicyRules(this.#snapshot.socket, family));
    } catch (error) {
      // A kernel without policy routing has no rules to list.
      if (errnoOf(error) !== EOPNOTSUPP) throw error;
    }
  }

  #longestMatch(table: number, address: Address): KernelRoute | undefined {
    for (const length of this.#lengths) {
      if (length > address.bytes.length * 8) continue;
      const route = this.#routes.get(`${table} ${new Prefix(address, length).network().text}`);
      if (route !== undefined) return route.type === RTN_THROW ? undefined : route;
    }
    return undefined;
  }

  #decide(query: RouteQuery): Decision {
    this.#load();
    const incoming = this.#snapshot.linkAt(query.incomingIndex)?.name ?? "lo";
    for (const rule of this.#rules) {
      if (rule.source.address.family !== query.destination.family || !applies(rule, query, incoming)) continue;
      const table = rule.table;
      if (table === undefined) return { rule, route: undefined };
      const route = this.#longestMatch(table, query.destination);
      if (route === undefined || route.dst.length <= rule.suppressedLength) continue;
      return { rule: table === RT_TABLE_MAIN ? undefined : rule, route };
    }
    return { rule: undefined, route: this.#longestMatch(RT_TABLE_MAIN, query.destination) };
  }

  /** Whether the tables hold a route, so that a refusal must be for the packet's source. */
  hasRoute(query: RouteQuery): boolean {
    return this.#decide(query).route?.type === RTN_UNICAST;
  }

  /** Blames a policy rule. The rule is somebody's, so the fix adds one before it that looks up the main table. */
  #ruleDrift(rule: PolicyRule, route: KernelRoute | undefined, query: RouteQuery, pods: Prefix): Drift {
    const { source, destination } = query;
    let selector = `to ${pods.contains(destination) ? pods.text : destination.text}`;
    if (!pods.contains(destination) && source !== undefined && pods.contains(source)) selector = `from ${pods.text}`;
    const command = `ip -${destination.family} rule add priority ${Math.max(rule.priority - 1, 0)} ${selector} lookup main`;
    const leadsTo = route === undefined ? "" : `, which has ${this.#snapshot.routeText(route)}`;
    const summary = "a routing rule takes pod traffic away from the main table";
    const evidence = `ip rule has "${ruleText(rule)}"${leadsTo}`;
    return new Drift("routes", "wrong-route", summary, evidence, byCommand(command)).because("rule");
  }

  explain(query: RouteQuery, wanted: WantedRoute, pods: Prefix): Drift {
    const { rule, route } = this.#decide(query);
    if (rule !== undefined) return this.#ruleDrift(rule, route, query, pods);
    const isYielding = route !== undefined && route.type === RTN_BLACKHOLE && route.metric === YIELDING_METRIC;
    if (route === undefined || route.dst.length < wanted.dst.length || (isYielding && wanted.isOwnSubnet))
      return wanted.missing;
    const text = this.#snapshot.routeText(route);
    if (route.type === RTN_BLACKHOLE && route.dst.text === wanted.dst.text && wanted.isOwnSubnet)
      return blackholeDrift(route, text);
    const way = wanted.way;
    const isReplaced = route.dst.text === wanted.dst.text && way !== undefined;
    const command = `ip route del ${text}${isReplaced ? `; ip route replace ${wanted.dst.text} ${way}` : ""}`;
    const evidence = `packets for ${wanted.dst.length === 0 ? "the outside" : wanted.dst.text} take the route "${text}"`;
    const summary = "a route sends pod traffic the wrong way";
    return new Drift("routes", "wrong-route", summary, evidence, byCommand(command)).about(text);
  }
}

function toPod({ network, drifts }: NetworkView, { pod, address, linkName }: End, subnet: Prefix): WantedRoute {
  const link = linkName ?? "";
  const way = `dev ${shellWord(link)}`;
  const isOwnRoute = !network.usesBridge() && pod !== undefined;
  const dst = isOwnRoute ? new Prefix(address, address.bytes.length * 8) : subnet;
  const remedy = isOwnRoute ? byRecreating(pod) : byCommand(`ip route add ${dst.text} ${way}`);
  const missing =
    drifts.find(dst.text, ["route-missing"]) ??
    new Drift("bridge", "route-missing", NO_ROUTE_TO_PODS, `"${dst.text} dev ${link}" is gone`, remedy);
  return { dst, way, missing, isOwnSubnet: !isOwnRoute };
}

function toPeer({ spec }: NetworkView, peer: Peer): WantedRoute {
  const { subnet, tunnel } = peer;
  const way =
    tunnel?.backend === "vxlan" ? `via ${subnet.address.text} dev ${shellWord(tunnel.link.name)} onlink` : undefined;
  return { dst: subnet, way, missing: lostPeerRouteDrift(peer, spec.setup), isOwnSubnet: false };
}

function defaultRoute(family: Family, missing: Drift): WantedRoute {
  return { dst: new Prefix(unspecifiedAddress(family), 0), way: undefined, missing, isOwnSubnet: false };
}

function toOutside(family: Family): WantedRoute {
  const remedy = byAdvice("unless the node is meant to be shut in, restore the default route of its uplink");
  const summary = `the host has no IPv${family} route to the outside, so neither have its pods`;
  const missing = new Drift("routes", "no-default-route", summary, "the main table has no default route", remedy);
  return defaultRoute(family, missing.because(`${family}`).asWarning());
}

export function wantedRouteTo(view: NetworkView, end: End, subnet: Prefix): WantedRoute {
  const peer = end.peer;
  if (peer !== undefined) return toPeer(view, peer);
  return end.kind === "pod" ? toPod(view, end, subnet) : toOutside(end.address.family);
}

/** Returns the route for the tunnel's own packets. Any route that is as specific as a default route may carry them. */
export function wantedRouteToNode(peer: Peer, address: Address): WantedRoute {
  const remedy = byAdvice("restore the address and the routes of the uplink");
  const summary = "the host has no route to another node's own address";
  const missing = new Drift("routes", "route-missing", summary, `nothing leads to ${describePeer(peer)}`, remedy);
  return defaultRoute(address.family, missing);
}
