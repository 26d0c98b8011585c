// The part of the node that is the daemon's routes: those to the peers, and the blackhole for this node's own subnet.
//
// A route into one of flannel's devices is plainly flannel's, and is written exactly as upstream writes it. Any other might
// be an administrator's, so ours carry a protocol number. Upstream's get that number when a peer explains them.
import type { Prefix } from "../../ip/prefix.ts";
import type { ChangeBatch } from "../../netlink/batch.ts";
import { RT_TABLE_MAIN, RTN_BLACKHOLE, RTN_UNICAST, RTPROT_BOOT } from "../../netlink/route/abi.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { deleteRoute, forEachRouteInto, type KernelRoute, setRoute } from "../../netlink/route/route.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { WantedRoute } from "../../overlay/wanted.ts";
import { ESRCH } from "../../sys/errno.ts";
import { Drift, type Drifts } from "../findings/drift.ts";
import { byAdvice } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { PeersSpec } from "../spec/wanted-overlay.ts";
import { addEntryDrifts, changeInBatches } from "./overlay-entries.ts";

/** Neither the kernel nor iproute2 gives this number to a program. It is the code of "f". */
const OWN_PROTOCOL = 102;

/** The metric of an IPv6 route that is given none. */
const DEFAULT_V6_METRIC = 1024;

/** The bridge's route to the same subnet has a lower metric, and so wins whichever came first. */
const BLACKHOLE_METRIC = 2048;

function metricFor(dst: Prefix): number {
  return dst.address.family === 4 ? 0 : DEFAULT_V6_METRIC;
}

function asKernelRoute({ dst, gateway, linkIndex, isTunnelled }: WantedRoute): KernelRoute {
  const protocol = isTunnelled ? RTPROT_BOOT : OWN_PROTOCOL;
  return { dst, gateway, linkIndex, table: RT_TABLE_MAIN, type: RTN_UNICAST, protocol, metric: metricFor(dst) };
}

function blackholeFor(dst: Prefix): KernelRoute {
  return {
    dst,
    gateway: undefined,
    linkIndex: 0,
    table: RT_TABLE_MAIN,
    type: RTN_BLACKHOLE,
    protocol: OWN_PROTOCOL,
    metric: BLACKHOLE_METRIC,
  };
}

/** Sorts the kernel's routes as they stream past, and keeps only those that must change. */
class RouteSurvey {
  /** The wanted routes that the kernel has not shown so far, by destination. */
  readonly missing = new Map<string, WantedRoute>();
  /** The wanted routes whose place another route of flannel's has. */
  readonly different: WantedRoute[] = [];
  /** Routes that must go before their successors can come. */
  readonly obstacles: KernelRoute[] = [];
  /** Other programs' routes in the place of wanted ones. */
  readonly foreign: KernelRoute[] = [];
  readonly blackholed: string[] = [];
  /** Routes that nothing wants, and that may be flannel's. */
  readonly #unwanted: KernelRoute[] = [];
  readonly #spec: PeersSpec;
  readonly #socket: Netlink;
  readonly #wanted = new Set<string>();
  readonly #isTunnel = new Map<number, boolean>();

  constructor(spec: PeersSpec, socket: Netlink) {
    this.#spec = spec;
    this.#socket = socket;
    for (const route of spec.entries.routes) {
      this.missing.set(route.dst.text, route);
      this.#wanted.add(route.dst.text);
    }
  }

  /** The device may be that of an earlier backend or VNI. */
  #leadsIntoTunnel(route: KernelRoute): boolean {
    const known = this.#isTunnel.get(route.linkIndex);
    if (known !== undefined) return known;
    const link = linkByIndex(this.#socket, route.linkIndex);
    const isTunnel =
      link !== undefined && link.name.startsWith("flannel") && ["vxlan", "ipip", "wireguard"].includes(link.kind);
    this.#isTunnel.set(route.linkIndex, isTunnel);
    return isTunnel;
  }

  /** Lists flannel's routes that nothing wants. It asks the kernel, so call it only once the dump has ended. */
  findStale(): KernelRoute[] {
    return this.#unwanted.filter((route) => route.protocol === OWN_PROTOCOL || this.#leadsIntoTunnel(route));
  }

  #compare(wanted: WantedRoute, found: KernelRoute): void {
    const isSame =
      found.type === RTN_UNICAST &&
      found.linkIndex === wanted.linkIndex &&
      found.gateway?.text === wanted.gateway?.text;
    const isUnmarked = found.protocol === RTPROT_BOOT;
    if (isSame && (wanted.isTunnelled || !isUnmarked)) return;
    if (!isUnmarked && found.protocol !== OWN_PROTOCOL) {
      this.foreign.push(found);
      return;
    }
    // IPv6 refuses an onlink gateway to which another link has a route, even the route that is being replaced.
    if (wanted.isTunnelled && wanted.dst.address.family === 6 && found.linkIndex !== wanted.linkIndex)
      this.obstacles.push(found);
    this.different.push(wanted);
  }

  visit(route: KernelRoute): void {
    const dst = route.dst.text;
    if (route.type === RTN_BLACKHOLE && this.#spec.blackholes.some((subnet) => subnet.text === dst)) {
      this.blackholed.push(dst);
    } else if (route.metric === metricFor(route.dst) && this.#wanted.has(dst)) {
      // Of several routes with one destination and metric, the kernel uses and replaces the first.
      const wanted = this.missing.get(dst);
      this.missing.delete(dst);
      if (wanted !== undefined) this.#compare(wanted, route);
    } else if (this.#spec.isWhole) {
      const isLikeUpstreams = route.protocol === RTPROT_BOOT && route.metric === metricFor(route.dst);
      if (isLikeUpstreams || route.protocol === OWN_PROTOCOL) this.#unwanted.push(route);
    }
  }
}

function addRoute(batch: ChangeBatch, route: WantedRoute, replaces: boolean): void {
  const { dst, gateway, isTunnelled } = route;
  const via = gateway === undefined ? "" : ` via ${gateway.text}`;
  const operation = `add the route to ${dst.text}${via}${isTunnelled ? "" : ", which must be on this node's link"}`;
  batch.add(operation, setRoute(asKernelRoute(route), isTunnelled && gateway !== undefined, replaces), 0);
}

function removeRoutes(batch: ChangeBatch, routes: readonly KernelRoute[], chosen: Set<string>): void {
  for (const route of routes) {
    if (chosen.has(route.dst.text)) batch.add(`remove the route to ${route.dst.text}`, deleteRoute(route), ESRCH);
  }
}

function foreignRouteDrift(route: KernelRoute): Drift {
  const dst = route.dst.text;
  const evidence = `the route to ${dst} has the protocol ${route.protocol}, so it is not flannel's to replace`;
  const remedy = byAdvice("remove that route or the address that brings it, or move the pod network away from it");
  return new Drift("routes", "route-overlap", "another route has a peer's subnet", evidence, remedy).about(dst);
}

/** Stale routes go first, since in IPv6 one that covers a new route's gateway is in its way. */
export function compareOverlayRoutes(spec: PeersSpec, snapshot: Snapshot, drifts: Drifts): void {
  const socket = snapshot.socket;
  const survey = new RouteSurvey(spec, socket);
  for (const network of spec.networks) forEachRouteInto(socket, network, (route) => survey.visit(route));

  const stale = survey.findStale();
  const remove = (chosen: Set<string>): void => changeInBatches(socket, (batch) => removeRoutes(batch, stale, chosen));
  const staleSubnets = stale.map((route) => route.dst.text);
  addEntryDrifts(spec, drifts, { action: "remove", noun: "route", subjects: staleSubnets, change: remove });

  const add = (chosen: Set<string>): void =>
    changeInBatches(socket, (batch) => {
      removeRoutes(batch, survey.obstacles, chosen);
      for (const route of survey.different) if (chosen.has(route.dst.text)) addRoute(batch, route, true);
      for (const route of survey.missing.values()) if (chosen.has(route.dst.text)) addRoute(batch, route, false);
    });
  const subjects = survey.different.map((route) => route.dst.text).concat([...survey.missing.keys()]);
  addEntryDrifts(spec, drifts, { action: "restore", noun: "route", subjects, change: add });
  for (const route of survey.foreign) drifts.add(foreignRouteDrift(route));

  const open = spec.blackholes.filter((subnet) => !survey.blackholed.includes(subnet.text));
  const blackhole = (chosen: Set<string>): void =>
    changeInBatches(socket, (batch) => {
      for (const dst of open) {
        if (chosen.has(dst.text))
          batch.add(`add a blackhole route for ${dst.text}`, setRoute(blackholeFor(dst), false, false), 0);
      }
    });
  const openSubnets = open.map((subnet) => subnet.text);
  addEntryDrifts(spec, drifts, {
    action: "restore",
    noun: "blackhole route",
    subjects: openSubnets,
    change: blackhole,
  });
}
