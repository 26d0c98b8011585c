// Why the kernel refused a packet, or sent it the wrong way. The verdict is the kernel's. It does not say which rule or
// route decided, so that is worked out here from the snapshot.
import { type Address, FAMILIES } from "../../ip/address.ts";
import { formatHex } from "../../ip/digits.ts";
import { Prefix } from "../../ip/prefix.ts";
import { RT_TABLE_MAIN, RTN_THROW, RTN_UNICAST } from "../../netlink/route/abi.ts";
import { listPolicyRules, type PolicyRule } from "../../netlink/route/policy-rule.ts";
import type { RouteQuery } from "../../netlink/route/route-lookup.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import { Drift } from "../../node/findings/drift.ts";
import { byCommand } from "../../node/findings/remedies.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";

/** The rule that decided, and the route that it led to. A blackhole rule leads to none. */
interface Decision {
  readonly rule: PolicyRule | undefined;
  readonly route: KernelRoute | undefined;
}

/** The route that should carry the packet. */
export interface WantedRoute {
  readonly dst: Prefix;
  /** What follows the destination in `ip route`, if we know it. */
  readonly way: string | undefined;
  /** For when it is simply not there. */
  readonly missing: Drift;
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

export class RoutingExplainer {
  readonly #host: Snapshot;
  /** By table and destination, the one with the lowest metric. It is filled at the first drift. */
  readonly #routes = new Map<string, KernelRoute>();
  #lengths: number[] = [];
  #rules: PolicyRule[] = [];

  constructor(host: Snapshot) {
    this.#host = host;
  }

  #load(): void {
    if (this.#lengths.length > 0) return;
    const lengths = new Set<number>([0]);
    for (const route of this.#host.routes) {
      const key = `${route.table} ${route.dst.text}`;
      if (route.metric < (this.#routes.get(key)?.metric ?? Infinity)) this.#routes.set(key, route);
      lengths.add(route.dst.length);
    }
    this.#lengths = [...lengths].sort((a, b) => b - a);
    this.#rules = FAMILIES.flatMap((family) => listPolicyRules(this.#host.socket, family));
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
    const incoming = this.#host.linkAt(query.incomingIndex)?.name ?? "lo";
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

  /** Whether the tables hold a way, so that a refusal must be for the packet's source. */
  hasRoute(query: RouteQuery): boolean {
    return this.#decide(query).route?.type === RTN_UNICAST;
  }

  /** The rule stays, since it is somebody's: one before it lets the main table decide for these packets. */
  #ruleDrift(rule: PolicyRule, route: KernelRoute | undefined, query: RouteQuery, pods: Prefix): Drift {
    const { source, destination } = query;
    let selector = `to ${pods.contains(destination) ? pods.text : destination.text}`;
    if (!pods.contains(destination) && source !== undefined && pods.contains(source)) selector = `from ${pods.text}`;
    const command = `ip -${destination.family} rule add priority ${Math.max(rule.priority - 1, 0)} ${selector} lookup main`;
    const leadsTo = route === undefined ? "" : `, which has ${this.#host.routeText(route)}`;
    const summary = "a routing rule takes pod traffic away from the main table";
    return new Drift(
      "routes",
      "wrong-route",
      summary,
      `ip rule has "${ruleText(rule)}"${leadsTo}`,
      byCommand(command, undefined),
    ).because("rule");
  }

  explain(query: RouteQuery, wanted: WantedRoute, pods: Prefix): Drift {
    const { rule, route } = this.#decide(query);
    if (rule !== undefined) return this.#ruleDrift(rule, route, query, pods);
    if (route === undefined || route.dst.length < wanted.dst.length) return wanted.missing;
    const text = this.#host.routeText(route);
    const way = wanted.way;
    const isReplaced = route.dst.text === wanted.dst.text && way !== undefined;
    const command = `ip route del ${text}${isReplaced ? `; ip route replace ${wanted.dst.text} ${way}` : ""}`;
    const evidence = `packets for ${wanted.dst.length === 0 ? "the outside" : wanted.dst.text} take the route "${text}"`;
    return new Drift(
      "routes",
      "wrong-route",
      "a route sends pod traffic the wrong way",
      evidence,
      byCommand(command, undefined),
    ).about(text);
  }
}
