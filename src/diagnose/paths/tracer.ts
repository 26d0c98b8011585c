// Follows a connection's first packet across the host, and then its reply, in the order of the kernel's own steps.
import { forwardingSysctl } from "../../attachments/bridge/forwarding.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { IPPROTO_TCP, IPPROTO_UDP } from "../../ip/protocol.ts";
import type { Link } from "../../netlink/route/link.ts";
import { lookUpRoute, type RouteAnswer, type RouteQuery } from "../../netlink/route/route-lookup.ts";
import type { Drift } from "../../node/findings/drift.ts";
import { linkForwardingDrift } from "../../node/parts/forwarding.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { firstPacket, type HookName, type Packet, type Protocol, replyTo } from "../firewall/packet.ts";
import { arriving, Crossing, type Links } from "./crossing.ts";
import { noMasqueradeDrift, untrackedDrift } from "./firewall-drifts.ts";
import { hiddenPortDrift, untranslatedPortDrift } from "./host-port-drifts.ts";
import { arpDrift, bridgeNetfilterSysctl, nodeAddressDrift, uplinkDrift, usurpedAddressDrift } from "./link-drifts.ts";
import type { NetworkView } from "./network-view.ts";
import { cutBy, type End, internetAddress, type Outcome, type Path, UNKNOWN } from "./path.ts";
import { departureFrom, isolationDrift, pinnedNeighbourDrift } from "./pod-drifts.ts";
import { RoutingExplainer } from "./routing.ts";
import { Underlay } from "./underlay.ts";
import { wantedRouteTo } from "./wanted-routes.ts";

/** Between pods, a port that no firewall treats specially. To the outside, the one that even a strict firewall allows. */
const POD_PORT = 8080;
const HTTPS_PORT = 443;

function openingPacket(view: NetworkView, { from, to, hostPort }: Path): Packet {
  const forward = hostPort?.forward;
  if (forward === undefined)
    return firstPacket(
      "tcp",
      from.address,
      to.address,
      to.kind === "pod" || to.kind === "peer" ? POD_PORT : HTTPS_PORT,
    );
  const protocol: Protocol =
    forward.protocol === IPPROTO_TCP ? "tcp" : forward.protocol === IPPROTO_UDP ? "udp" : "sctp";
  const node = forward.hostIP ?? view.nodeAddress(to.address.family) ?? to.address;
  return firstPacket(protocol, from.address, node, forward.hostPort);
}

function isNextPod(end: End): boolean {
  return end.kind === "pod" && end.pod === undefined;
}

/** Whether the kernel's choice leads to this end. */
function leadsTo(end: End, route: RouteAnswer, link: Link, view: NetworkView): boolean {
  if (end.kind === "host" || route.isLocal) return end.kind === "host" && route.isLocal;
  if (end.kind === "pod") return link.name === end.linkName && route.gateway === undefined;
  const peer = end.peer;
  if (peer === undefined) return link.name !== view.spec.gatewayLinkName() && !link.name.startsWith("flannel");
  const own = peer.route;
  return (
    own !== undefined &&
    own.linkIndex === link.index &&
    (peer.isWholeNetwork || own.gateway?.text === route.gateway?.text)
  );
}

export class Tracer {
  readonly #view: NetworkView;
  readonly #host: Snapshot;
  readonly #explainer: RoutingExplainer;
  readonly #underlay: Underlay;
  readonly #sound = new Set<string>();

  constructor(view: NetworkView) {
    const explainer = new RoutingExplainer(view.host);
    this.#view = view;
    this.#host = view.host;
    this.#explainer = explainer;
    this.#underlay = new Underlay(view.host, explainer, view.spec.gatewayLinkName());
  }

  /** Remembers what was found sound, since thousands of paths share one gateway and one uplink. */
  #unlessSound(key: string, examine: () => Drift | undefined): Drift | undefined {
    if (this.#sound.has(key)) return undefined;
    const drift = examine();
    if (drift === undefined) this.#sound.add(key);
    return drift;
  }

  /** Returns the drift that cuts one end off, whatever the other is. */
  #endDrift({ pod, peer, address }: End): Drift | undefined {
    const { drifts, spec } = this.#view;
    if (pod !== undefined) {
      return (
        drifts.findProblem(pod.port.link.name, ["detached-pods", "port-down", "pod-broken"]) ??
        drifts.findProblem(spec.network.bridge(), ["bridge-down"]) ??
        drifts.findProblem(address.text, ["pod-broken"])
      );
    }
    if (peer === undefined) return undefined;
    return (
      drifts.findProblem(peer.subnet.text, ["duplicate-node-address"]) ??
      drifts.findProblem(peer.tunnel?.link.name ?? "", ["tunnel-broken"])
    );
  }

  /** Returns what keeps the host from being the gateway of a subnet's pods. They may still reach each other. */
  #gatewayDrift(subnet: Prefix): Drift | undefined {
    const { drifts, spec, host } = this.#view;
    const link = host.linkNamed(spec.gatewayLinkName());
    if (!spec.network.usesBridge() || link === undefined) return undefined;
    return drifts.findProblem(spec.gatewayOf(subnet).text, ["gateway-missing"]) ?? arpDrift(host, "bridge", link);
  }

  #forwardingDrift(family: Family, incoming: string): Drift | undefined {
    const general = this.#view.drifts.find(forwardingSysctl(family), ["forwarding-off"]);
    if (family === 6) return general;
    // IPv4 goes by the switch of the link, which may have been turned on after the general one was turned off.
    return this.#host.sysctl(`ipv4/conf/${incoming}/forwarding`) === "1"
      ? undefined
      : (general ?? linkForwardingDrift(this.#host, incoming));
  }

  #leavesPod(crossing: Crossing): boolean {
    const pod = crossing.from.pod;
    const { source, destination } = crossing.packet;
    return (
      pod === undefined || crossing.record(departureFrom(this.#view, pod, source, destination, crossing.path.subnet))
    );
  }

  /** Between two pods the bridge forwards the frame. The IP hooks see it only through br_netfilter. */
  #isBridged(crossing: Crossing): boolean {
    const { from, to } = crossing;
    const bridge = this.#view.spec.network.bridge();
    const inward = arriving(bridge);
    const gateway = this.#view.spec.gatewayOf(crossing.path.subnet).address;
    const through: Links = { incoming: bridge, outgoing: bridge, masqueradeAs: gateway };
    const meetsIpHooks = this.#host.sysctl(bridgeNetfilterSysctl(gateway.family)) === "1";
    const passes = (hook: HookName, links: Links): boolean =>
      crossing.traverseBridgeHook(hook, links) && (!meetsIpHooks || crossing.traverseHook(hook, links));
    const sender = from.pod;
    if (sender !== undefined && sender.port.link.isolated && to.pod?.port.link.isolated === true) {
      return crossing.record(
        cutBy(
          this.#view.spec.configOf(sender)?.portIsolation === true ? undefined : isolationDrift(this.#view, sender),
        ),
      );
    }
    const arrives = passes("prerouting", inward) && passes("forward", through) && passes("postrouting", through);
    return arrives && (!meetsIpHooks || crossing.checkBridgedDiscovery(through));
  }

  #misrouted(crossing: Crossing, query: RouteQuery, toward: End): boolean {
    const { subnet } = crossing.path;
    const wanted = wantedRouteTo(this.#view, toward, subnet);
    return crossing.recordDrift(this.#explainer.explain(query, wanted, this.#view.spec.podNetworkOf(subnet)));
  }

  /** The link on which a packet from elsewhere arrives: the one that the host would answer on. */
  #entrance(crossing: Crossing, returnsBy: string | undefined): string | undefined {
    const { from } = crossing;
    const known = from.linkName ?? returnsBy;
    if (known !== undefined) return known;
    const query: RouteQuery = {
      source: undefined,
      destination: from.address,
      incomingIndex: 0,
      boundIndex: 0,
      mark: 0,
    };
    const link = this.#host.linkAt(from.peer?.route?.linkIndex ?? lookUpRoute(this.#host.socket, query).linkIndex);
    if (link !== undefined && link.name !== "lo") return link.name;
    this.#misrouted(crossing, query, from);
    return undefined;
  }

  /** From the sender up to the host's routing decision. */
  #enters(crossing: Crossing, incoming: string): boolean {
    const { from, path } = crossing;
    const links = arriving(incoming);
    const peer = from.peer;
    const tunnel = peer?.tunnel;
    if (from.kind === "pod") {
      if (!crossing.traverseBridgeHook("prerouting", links) || !crossing.traverseBridgeHook("input", links))
        return false;
    } else if (peer !== undefined && tunnel !== undefined) {
      if (!this.#underlay.traceOuterPacket(crossing, peer, tunnel, this.#view.spec.podNetworkOf(path.subnet)))
        return false;
    } else if (!crossing.recordDrift(uplinkDrift(this.#host, this.#host.linkNamed(incoming)))) {
      return false;
    }
    return (
      crossing.traverseHook("prerouting", links) &&
      this.#keepsItsAim(crossing) &&
      this.#isKnownAsNeighbour(crossing, incoming)
    );
  }

  #isKnownAsNeighbour(crossing: Crossing, link: string): boolean {
    const { from } = crossing;
    if (from.kind === "pod") return crossing.checkDiscovery(from.address, link);
    const node = from.peer?.tunnel === undefined ? from.peer?.nodeAddress : undefined;
    return node === undefined || crossing.checkDiscovery(node, link);
  }

  /** NAT may have aimed the packet at something else, such as a transparent proxy, whose doings we cannot follow. */
  #keepsItsAim(crossing: Crossing): boolean {
    const { packet, translatedBy } = crossing;
    const port = packet.isReply ? undefined : crossing.path.hostPort;
    const isAimed = packet.destination.equals(crossing.to.address);
    if (port === undefined) return isAimed || crossing.record(UNKNOWN);
    if (isAimed && packet.destinationPort === port.forward.containerPort) return true;
    if (crossing.outcome.verdict === "unknown") return false;
    if (translatedBy !== undefined)
      return crossing.recordDrift(hiddenPortDrift(this.#view, port, packet, translatedBy));
    // Upstream's portmap can be told to serve only some clients.
    const conditions = this.#view.spec.network.file.entryOfType(PORTMAP)?.peek(`conditionsV${packet.source.family}`);
    return conditions?.isPresent() === true
      ? crossing.record(UNKNOWN)
      : crossing.recordDrift(untranslatedPortDrift(this.#view, port));
  }

  /** Asks the kernel, and sets `leftBy`. */
  #isRouted(crossing: Crossing, incoming: string | undefined): boolean {
    const { from, to, packet } = crossing;
    const host = this.#host;
    // The bridge may not exist until the next pod does.
    if (isNextPod(to)) {
      crossing.leftBy = to.linkName;
      return true;
    }
    const source = isNextPod(from) ? undefined : packet.source;
    const incomingIndex = incoming === undefined || source === undefined ? 0 : (host.linkNamed(incoming)?.index ?? 0);
    const query: RouteQuery = {
      source,
      destination: packet.destination,
      incomingIndex,
      boundIndex: 0,
      mark: packet.mark,
    };
    const route = lookUpRoute(host.socket, query);
    const link = host.linkAt(route.linkIndex);
    if (link !== undefined && leadsTo(to, route, link, this.#view)) {
      crossing.leftBy = link.name;
      const router = to.kind === "outside" ? route.gateway : undefined;
      return router === undefined || crossing.checkDiscovery(router, link.name);
    }
    const usurped = route.isLocal ? packet.destination : packet.source;
    if (host.hasAddress(usurped) && (route.isLocal || from.kind !== "host"))
      return crossing.recordDrift(usurpedAddressDrift(host, usurped));
    if (route.errno === 0 || (to.kind !== "host" && !this.#explainer.hasRoute(query)))
      return this.#misrouted(crossing, query, to);
    // There is a route, so rp_filter has refused the packet: the way back to its sender is wrong.
    const back: RouteQuery = {
      source: packet.destination,
      destination: packet.source,
      incomingIndex: 0,
      boundIndex: 0,
      mark: 0,
    };
    return this.#misrouted(crossing, back, from);
  }

  /** A host-gw peer answers by way of the node's address, and so does the outside after masquerade. */
  #returnAddressDrift(crossing: Crossing, links: Links): Drift | undefined {
    const { from, to, packet, path } = crossing;
    const isMasqueraded = !packet.isReply && !packet.source.equals(from.address);
    if (to.peer === undefined && !isMasqueraded) return undefined;
    return this.#unlessSound(`node address for ${path.subnet.text}`, () =>
      nodeAddressDrift(this.#host, path.subnet, links.outgoing ?? ""),
    );
  }

  /** From the host's routing decision to the receiver. */
  #exits(crossing: Crossing, links: Links): boolean {
    const { to, path } = crossing;
    if (!crossing.traverseHook("postrouting", links)) return false;
    const link = this.#host.linkNamed(links.outgoing ?? "");
    if (to.kind === "pod") {
      const pod = to.pod;
      const pinned =
        pod === undefined || link === undefined ? undefined : pinnedNeighbourDrift(this.#view, pod, link, to.address);
      return (
        crossing.recordDrift(pinned) &&
        crossing.traverseBridgeHook("output", links) &&
        crossing.traverseBridgeHook("postrouting", links)
      );
    }
    const peer = to.peer;
    const tunnel = peer?.tunnel;
    if (peer === undefined || tunnel === undefined)
      return crossing.recordDrift(uplinkDrift(this.#host, link) ?? this.#returnAddressDrift(crossing, links));
    if (!crossing.recordDrift(this.#view.drifts.findProblem(peer.subnet.text, ["peer-broken"]))) return false;
    return this.#underlay.traceOuterPacket(crossing, peer, tunnel, this.#view.spec.podNetworkOf(path.subnet));
  }

  #crosses(crossing: Crossing, returnsBy: string | undefined): boolean {
    const { from, to, path } = crossing;
    const view = this.#view;
    if (!this.#leavesPod(crossing)) return false;
    if (from.kind === "pod" && to.kind === "pod" && view.spec.network.usesBridge()) return this.#isBridged(crossing);
    const { subnet } = path;
    if (
      view.spec.pods.length > 0 &&
      !crossing.recordDrift(this.#unlessSound(subnet.text, () => this.#gatewayDrift(subnet)))
    )
      return false;

    const incoming = from.kind === "host" ? undefined : this.#entrance(crossing, returnsBy);
    if (from.kind !== "host" && (incoming === undefined || !this.#enters(crossing, incoming))) return false;
    const isForwarded = incoming !== undefined && to.kind !== "host";
    if (isForwarded && !crossing.recordDrift(this.#forwardingDrift(to.address.family, incoming))) return false;
    if (!this.#isRouted(crossing, incoming)) return false;
    if (to.kind === "host") return crossing.traverseHook("input", arriving(incoming ?? "lo"));

    const outgoing = crossing.leftBy;
    const links: Links = { incoming, outgoing, masqueradeAs: this.#host.sourceAddressOn(outgoing, to.address.family) };
    return crossing.traverseHook(isForwarded ? "forward" : "output", links) && this.#exits(crossing, links);
  }

  /** The outside knows no way back to a pod's address. */
  #canBeAnswered(request: Crossing): boolean {
    const { from, to, packet, path } = request;
    if (path.kind !== "outside" || !packet.source.equals(from.address)) return true;
    // A host on the node's own network may be exempt from NAT, and have a route to the pods.
    const isSure = !request.isTranslationUnsure && to.address.equals(internetAddress(to.address.family));
    const drift = isSure ? noMasqueradeDrift(this.#view, from.pod) : undefined;
    if (drift !== undefined) return request.recordDrift(packet.state === "untracked" ? untrackedDrift() : drift);
    request.outcome = UNKNOWN;
    return true;
  }

  #connect(path: Path, first: Packet, firewall: Firewall | undefined): Outcome {
    const request = new Crossing(this.#view, firewall, path, first);
    if (!this.#crosses(request, undefined)) return request.outcome;
    if (firewall !== undefined && !this.#canBeAnswered(request)) return request.outcome;
    const reply = new Crossing(this.#view, firewall, path, replyTo(request.packet));
    this.#crosses(reply, request.leftBy);
    if (reply.outcome.verdict !== "open") return reply.outcome;
    // A reply that escapes connection tracking keeps the pod's address, which the client may not know.
    return firewall === undefined || reply.packet.source.equals(first.destination) ? request.outcome : UNKNOWN;
  }

  /** Without a firewall, it follows only links and routes. */
  trace(path: Path, firewall: Firewall | undefined): Outcome {
    const { from, to } = path;
    const drift = this.#endDrift(from) ?? this.#endDrift(to);
    if (drift !== undefined) return cutBy(drift);
    const outcome = this.#connect(path, openingPacket(this.#view, path), firewall);
    if (to.kind !== "host" || outcome.verdict === "open") return outcome;
    // A host may close its ports to pods on purpose. It is within reach if it answers a ping.
    const ignoresPings = to.address.family === 4 ? "ipv4/icmp_echo_ignore_all" : "ipv6/icmp/echo_ignore_all";
    if (this.#host.sysctl(ignoresPings) === "1") return outcome;
    const pinged = this.#connect(path, firstPacket("icmp", from.address, to.address, 0), firewall);
    return pinged.verdict === "cut" ? outcome : pinged;
  }
}
