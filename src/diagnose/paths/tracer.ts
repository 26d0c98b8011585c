// Follows a connection's handshake across the host, packet by packet, in the order of the kernel's own steps.
import { forwardingSysctl } from "../../attachments/bridge/forwarding.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { IPPROTO_TCP, IPPROTO_UDP } from "../../ip/protocol.ts";
import type { Link } from "../../netlink/route/link.ts";
import { lookUpRoute, type RouteAnswer, type RouteQuery } from "../../netlink/route/route-lookup.ts";
import type { Drift } from "../../node/findings/drift.ts";
import { linkForwardingDrift } from "../../node/parts/forwarding.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Peer, Tunnel } from "../../node/spec/overlay.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { firstPacket, type HookName, type Hop, type Packet, type Protocol, replyTo } from "../firewall/packet.ts";
import type { Fixer } from "../fixes/fixer.ts";
import { Crossing, hopBetween } from "./crossing.ts";
import {
  hiddenPortDrift,
  hiddenSourceDrift,
  noMasqueradeDrift,
  untrackedDrift,
  untranslatedPortDrift,
} from "./firewall-drifts.ts";
import {
  arpDrift,
  bypassedServiceDrift,
  claimedAddressDrift,
  duplicateAddressDrift,
  isolationDrift,
  nodeAddressDrift,
  pinnedNeighbourDrift,
  routeInPod,
  uplinkDrift,
} from "./link-drifts.ts";
import type { NetworkView } from "./network-view.ts";
import { cutBy, type End, internetAddress, type Outcome, type Path, pathTo, plainEnd, UNKNOWN } from "./path.ts";
import { neededPort, type Port } from "./ports.ts";
import { routeQuery, RoutingExplainer, wantedRouteTo, wantedRouteToNode } from "./routing.ts";
import { untranslatedServiceDrift } from "./service-paths.ts";
import type { Service } from "./services.ts";

/** No firewall treats this port specially. Paths that end elsewhere use HTTPS, which even a strict firewall allows. */
const POD_PORT = 8080;
const HTTPS_PORT = 443;

function openingPacket(view: NetworkView, { from, to, hostPort, service, port }: Path): Packet {
  if (service !== undefined) {
    const packet = firstPacket(service.protocol, from.address, service.address, service.port);
    packet.chosen = { address: to.address, port: port.number };
    return packet;
  }
  const forward = hostPort?.forward;
  const standIn = to.kind === "pod" || to.kind === "peer" ? POD_PORT : HTTPS_PORT;
  if (forward === undefined) return firstPacket(port.protocol, from.address, to.address, port.number || standIn);
  const protocol: Protocol =
    forward.protocol === IPPROTO_TCP ? "tcp" : forward.protocol === IPPROTO_UDP ? "udp" : "sctp";
  const node = forward.hostIP ?? view.nodeAddress(to.address.family) ?? to.address;
  return firstPacket(protocol, from.address, node, forward.hostPort);
}

/** Whether the outside can route to an address, which then needs no masquerade. */
function isGlobalIpv6(address: Address): boolean {
  return address.family === 6 && (address.bytes.readUInt8(0) & 0xe0) === 0x20;
}

/** Whether the end is the pod that a node without pods would start next. */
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
  if (own === undefined || own.linkIndex !== link.index) return false;
  return peer.isWholeNetwork || own.gateway?.text === route.gateway?.text;
}

/** Each step returns whether the packet goes on, as those of `Crossing` do. */
export class Tracer {
  readonly view: NetworkView;
  readonly #host: Snapshot;
  readonly #explainer: RoutingExplainer;
  readonly #passedChecks = new Set<string>();
  readonly #fixer: Fixer;

  constructor(view: NetworkView, fixer: Fixer) {
    this.view = view;
    this.#fixer = fixer;
    this.#host = view.host;
    this.#explainer = new RoutingExplainer(view.host);
  }

  /** Runs a check unless it has passed before, since thousands of paths share one gateway and one uplink. */
  #checkOnce(key: string, check: () => Drift | undefined): Drift | undefined {
    if (this.#passedChecks.has(key)) return undefined;
    const drift = check();
    if (drift === undefined) this.#passedChecks.add(key);
    return drift;
  }

  /** Returns the drift that cuts one end off, whatever the other is. */
  #endDrift({ pod, peer, address }: End): Drift | undefined {
    const { drifts, spec } = this.view;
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
    const { drifts, spec, host } = this.view;
    const link = host.linkNamed(spec.gatewayLinkName());
    if (!spec.network.usesBridge() || link === undefined) return undefined;
    return drifts.findProblem(spec.gatewayOf(subnet).text, ["gateway-missing"]) ?? arpDrift(host, "bridge", link);
  }

  #forwardingDrift(family: Family, incoming: string): Drift | undefined {
    const general = this.view.drifts.find(forwardingSysctl(family), ["forwarding-off"]);
    if (family === 6) return general;
    // IPv4 goes by the switch of the link, which may have been turned on after the general one was turned off.
    if (this.#host.sysctl(`ipv4/conf/${incoming}/forwarding`) === "1") return undefined;
    return general ?? linkForwardingDrift(this.#host, incoming);
  }

  /** Bridges a frame between two pods. The IP hooks see it only through br_netfilter. */
  #bridge(crossing: Crossing): boolean {
    const { view } = this;
    const bridge = view.network.bridge();
    const gateway = view.spec.gatewayOf(crossing.path.subnet).address;
    if (!crossing.packet.isReply && !crossing.recordDrift(claimedAddressDrift(this.#host, crossing.to.address, bridge)))
      return false;
    const isMasqueraded =
      crossing.path.service === undefined && !crossing.packet.destination.equals(crossing.to.address);
    if (!this.#passBridged(crossing, "prerouting", hopBetween(bridge))) return false;
    // br_netfilter asks for the route of a reply that it has given its pod's address back, if the host forwards.
    const isRouted = isMasqueraded && this.#forwardingDrift(gateway.family, bridge) === undefined;
    if (isRouted && !this.#route(crossing, bridge)) return false;
    return this.#forwardOnBridge(crossing, hopBetween(bridge, bridge, gateway));
  }

  #passBridged(crossing: Crossing, hook: HookName, hop: Hop): boolean {
    const meetsIpHooks = this.view.bridgeCallsIptables(crossing.to.address.family);
    return crossing.traverseBridgeHook(hook, hop) && (!meetsIpHooks || crossing.traverseHook(hook, hop));
  }

  #forwardOnBridge(crossing: Crossing, through: Hop): boolean {
    const { view } = this;
    const sender = crossing.from.pod;
    if (sender !== undefined && sender.port.link.isolated && crossing.to.pod?.port.link.isolated === true) {
      const isWanted = view.spec.configOf(sender)?.portIsolation === true;
      return crossing.record(cutBy(isWanted ? undefined : isolationDrift(view, sender)));
    }
    const arrives =
      this.#passBridged(crossing, "forward", through) && this.#passBridged(crossing, "postrouting", through);
    return (
      arrives && (!view.bridgeCallsIptables(crossing.to.address.family) || crossing.checkBridgedDiscovery(through))
    );
  }

  /** The first packet goes to the gateway's MAC. br_netfilter translates it, asks for its route, and bridges it on. */
  #bridgeThroughService(crossing: Crossing): boolean {
    const { from, to, packet } = crossing;
    const bridge = this.view.spec.gatewayLinkName();
    if (packet.isReply) return this.#bridge(crossing);
    const gateway = this.view.spec.gatewayOf(crossing.path.subnet).address;
    const through = hopBetween(bridge, bridge, gateway);
    if (!crossing.traverseBridgeHook("prerouting", through) || !crossing.traverseHook("prerouting", through))
      return false;
    if (!crossing.checkSenderDiscovery(bridge) || !this.#checkDestinationAfterDnat(crossing)) return false;
    if (
      !crossing.recordDrift(to.address.family === 4 ? this.#forwardingDrift(4, bridge) : undefined) ||
      !this.#route(crossing, bridge)
    )
      return false;
    const link = this.#host.linkNamed(bridge);
    // Unlike ARP's, the answer to an IPv6 pod's question for its gateway goes by the host's own neighbour entry.
    const unanswered = from.address.family === 6 ? pinnedNeighbourDrift(this.#host, from, link) : undefined;
    if (!crossing.recordDrift(unanswered ?? pinnedNeighbourDrift(this.#host, to, link))) return false;
    return this.#forwardOnBridge(crossing, through);
  }

  #blameRouting(crossing: Crossing, query: RouteQuery, toward: End): boolean {
    const wanted = wantedRouteTo(this.view, toward, crossing.path.subnet);
    return crossing.recordDrift(this.#explainer.explain(query, wanted, crossing.podNetwork()));
  }
  /** Traces the tunnel's outer packet, which takes the crossing's packet to the peer or brings it from there. */
  #traceOuterPacket(crossing: Crossing, peer: Peer, tunnel: Tunnel): boolean {
    const host = this.#host;
    const remote = peer.nodeAddress;
    // With the UDP backend, only flanneld knows the peers' addresses.
    if (remote === undefined) return true;
    const { local, uplinkIndex, port } = tunnel.settings;
    const bound = host.linkAt(uplinkIndex);
    if (!crossing.recordDrift(this.#checkOnce(`uplink ${uplinkIndex}`, () => uplinkDrift(host, bound)))) return false;

    const isInbound = crossing.from.kind === "peer";
    // VXLAN takes the link from the peer's FDB entry, and flanneld names none there.
    const boundIndex = tunnel.backend === "vxlan" ? 0 : uplinkIndex;
    const outward: RouteQuery = { source: local, destination: remote, incomingIndex: 0, boundIndex, mark: 0 };
    const blameRouting = (): boolean =>
      crossing.recordDrift(this.#explainer.explain(outward, wantedRouteToNode(peer, remote), crossing.podNetwork()));
    let uplink = bound;
    let own = local;
    if (!isInbound || uplink === undefined || own === undefined) {
      const route = lookUpRoute(host.socket, outward);
      uplink = host.linkAt(route.linkIndex);
      own = local ?? route.preferredSource;
    }
    if (uplink === undefined || own === undefined) return blameRouting();
    // Neither the tunnel itself nor the pods' bridge leads to another node.
    const isPodLink = uplink.name === this.view.spec.gatewayLinkName() && uplink.index !== uplinkIndex;
    if (uplink.index === tunnel.link.index || isPodLink) return blameRouting();

    const protocol: Protocol = tunnel.backend === "ipip" ? "ipip" : "udp";
    if (!isInbound) {
      const sent = firstPacket(protocol, own, remote, port ?? 0);
      const hop = hopBetween(undefined, uplink.name, own);
      return crossing.traverseEncapsulated(["output", "postrouting"], sent, hop, tunnel);
    }
    if (!lookUpRoute(host.socket, routeQuery(remote, own, uplink.index)).isLocal) return blameRouting();
    const received = firstPacket(protocol, remote, own, port ?? 0);
    if (!crossing.traverseEncapsulated(["prerouting", "input"], received, hopBetween(uplink.name), tunnel))
      return false;
    return crossing.checkDiscovery(remote, uplink.name);
  }

  /** Returns the link on which the packet arrives: the one that the host would reply on. None cuts the path. */
  #findIncomingLink(crossing: Crossing, returnsBy: string | undefined): string | undefined {
    const { from } = crossing;
    const known = from.linkName ?? returnsBy;
    if (known !== undefined) return known;
    const query = routeQuery(undefined, from.address);
    const link = this.#host.linkAt(from.peer?.route?.linkIndex ?? lookUpRoute(this.#host.socket, query).linkIndex);
    if (link !== undefined && link.name !== "lo") return link.name;
    this.#blameRouting(crossing, query, from);
    return undefined;
  }

  /** Takes the packet from its sender up to the host's routing decision. */
  #enter(crossing: Crossing, incoming: string): boolean {
    const { kind, address, peer } = crossing.from;
    const hop = hopBetween(incoming);
    const tunnel = peer?.tunnel;
    // br_netfilter runs IP's prerouting, and so DNAT, before the bridge's input hook.
    const isTranslatedEarly = kind === "pod" && this.view.bridgeCallsIptables(address.family);
    if (kind === "pod") {
      if (!crossing.traverseBridgeHook("prerouting", hop)) return false;
      if (!isTranslatedEarly && !crossing.traverseBridgeHook("input", hop)) return false;
    } else if (peer !== undefined && tunnel !== undefined) {
      if (!this.#traceOuterPacket(crossing, peer, tunnel)) return false;
    } else if (!crossing.recordDrift(uplinkDrift(this.#host, this.#host.linkNamed(incoming)))) {
      return false;
    }
    if (!crossing.traverseHook("prerouting", hop) || !this.#checkDestinationAfterDnat(crossing)) return false;
    if (isTranslatedEarly && !crossing.traverseBridgeHook("input", hop)) return false;
    if (kind === "pod") return crossing.checkSenderDiscovery(incoming);
    const node = tunnel === undefined ? peer?.nodeAddress : undefined;
    return node === undefined || crossing.checkDiscovery(node, incoming);
  }

  /** Checks that the packet still goes to its end. DNAT may divert it, as to a proxy, where we cannot follow. */
  #checkDestinationAfterDnat(crossing: Crossing): boolean {
    const { packet, translatedBy } = crossing;
    const port = packet.isReply ? undefined : crossing.path.hostPort;
    const isAimed = packet.destination.equals(crossing.to.address);
    const service = packet.isReply ? undefined : crossing.path.service;
    // A Service's address may be the host's own, as under IPVS and NodeLocal DNSCache.
    if (service !== undefined && translatedBy === undefined && !(isAimed && crossing.to.kind === "host")) {
      if (crossing.outcome.verdict === "unknown") return false;
      return crossing.recordDrift(untranslatedServiceDrift(this.view, service, packet));
    }
    if (port === undefined) return isAimed || crossing.record(UNKNOWN);
    if (isAimed && packet.destinationPort === port.forward.containerPort) return true;
    if (crossing.outcome.verdict === "unknown") return false;
    if (translatedBy !== undefined) return crossing.recordDrift(hiddenPortDrift(this.view, port, packet, translatedBy));
    // Upstream's portmap can be told to serve only some clients.
    const conditions = this.view.network.file.entryOfType(PORTMAP)?.peek(`conditionsV${packet.source.family}`);
    if (conditions?.isPresent() === true) return crossing.record(UNKNOWN);
    return crossing.recordDrift(untranslatedPortDrift(this.view, port));
  }

  /** Asks the kernel for the packet's route, and sets `leftBy`. */
  #route(crossing: Crossing, incoming: string | undefined): boolean {
    const { from, to, packet } = crossing;
    const host = this.#host;
    // The bridge may not exist until the next pod does.
    if (isNextPod(to)) {
      crossing.leftBy = to.linkName;
      return true;
    }
    // Unlike IPv4, IPv6 does not ask for the route again once it has picked the source for the host's own connection.
    const isUnbound = from.kind === "host" && !packet.isReply && packet.source.family === 6;
    const source = isNextPod(from) || isUnbound ? undefined : packet.source;
    const incomingIndex = incoming === undefined || source === undefined ? 0 : (host.linkNamed(incoming)?.index ?? 0);
    const query = routeQuery(source, packet.destination, incomingIndex, packet.mark);
    const route = lookUpRoute(host.socket, query);
    const link = host.linkAt(route.linkIndex);
    if (link !== undefined && leadsTo(to, route, link, this.view)) {
      crossing.leftBy = link.name;
      if (to.kind !== "outside") return true;
      if (packet.isReply && route.gateway === undefined) return crossing.checkDiscovery(packet.destination, link.name);
      return crossing.checkNextHopDiscovery(route.gateway ?? packet.destination, link.name);
    }
    const shared = route.isLocal ? packet.destination : packet.source;
    if (host.hasAddress(shared) && (route.isLocal || from.kind !== "host"))
      return crossing.recordDrift(duplicateAddressDrift(host, shared));
    if (route.errno === 0 || (to.kind !== "host" && !this.#explainer.hasRoute(query)))
      return this.#blameRouting(crossing, query, to);
    // There is a route, so rp_filter has refused the packet: the way back to its sender is wrong.
    return this.#blameRouting(crossing, routeQuery(packet.destination, packet.source), from);
  }

  /** Checks the node's address, by which a host-gw peer replies, and so does the outside after masquerade. */
  #returnAddressDrift({ from, to, packet, path }: Crossing, uplink: string): Drift | undefined {
    const isMasqueraded = !packet.isReply && !packet.source.equals(from.address);
    if (to.peer === undefined && !isMasqueraded) return undefined;
    return this.#checkOnce(`address ${path.subnet.text}`, () => nodeAddressDrift(this.#host, path.subnet, uplink));
  }

  /** Takes the packet from the host's routing decision to its receiver. */
  #leave(crossing: Crossing, hop: Hop): boolean {
    const { to } = crossing;
    if (!crossing.traverseHook("postrouting", hop)) return false;
    const outgoing = hop.outgoing ?? "";
    const link = this.#host.linkNamed(outgoing);
    if (to.kind === "pod") {
      if (!crossing.recordDrift(pinnedNeighbourDrift(this.#host, to, link))) return false;
      if (!crossing.checkReceiverDiscovery(outgoing)) return false;
      return crossing.traverseBridgeHook("output", hop) && crossing.traverseBridgeHook("postrouting", hop);
    }
    const peer = to.peer;
    const tunnel = peer?.tunnel;
    const nextHop = tunnel === undefined && !crossing.packet.isReply ? peer?.nodeAddress : undefined;
    if (nextHop !== undefined && !crossing.checkNextHopDiscovery(nextHop, outgoing)) return false;
    if (peer === undefined || tunnel === undefined)
      return crossing.recordDrift(uplinkDrift(this.#host, link) ?? this.#returnAddressDrift(crossing, outgoing));
    if (!crossing.recordDrift(this.view.drifts.findProblem(peer.subnet.text, ["peer-broken"]))) return false;
    return this.#traceOuterPacket(crossing, peer, tunnel);
  }

  #cross(crossing: Crossing, returnsBy: string | undefined): boolean {
    const { from, to } = crossing;
    const { subnet } = crossing.path;
    const { view } = this;
    const sender = from.pod;
    const { isReply, destination } = crossing.packet;
    const isTranslated = isReply ? !destination.equals(to.address) : crossing.path.service?.isVirtual === false;
    const isReaddressed = isTranslated && view.network.usesBridge() && view.bridgeCallsIptables(subnet.address.family);
    if (sender !== undefined && !crossing.record(routeInPod(view, sender, crossing.packet, subnet, isReaddressed)))
      return false;
    const isBridged = from.kind === "pod" && to.kind === "pod" && view.network.usesBridge();
    if (isBridged && crossing.path.service === undefined) return this.#bridge(crossing);
    const needsGateway = view.spec.pods.length > 0 && (from.kind === "pod" || to.kind === "pod");
    if (needsGateway && !crossing.recordDrift(this.#checkOnce(subnet.text, () => this.#gatewayDrift(subnet))))
      return false;
    if (isBridged && view.bridgeCallsIptables(to.address.family)) return this.#bridgeThroughService(crossing);
    // Without br_netfilter an answer goes straight across the bridge, and nothing gives it the Service's address back.
    if (isBridged && crossing.packet.isReply && crossing.packet.destination.equals(to.address))
      return crossing.recordDrift(bypassedServiceDrift(view, to.address.family));

    const incoming = from.kind === "host" ? undefined : this.#findIncomingLink(crossing, returnsBy);
    if (from.kind !== "host" && (incoming === undefined || !this.#enter(crossing, incoming))) return false;
    const isForwarded = incoming !== undefined && to.kind !== "host";
    if (isForwarded && !crossing.recordDrift(this.#forwardingDrift(to.address.family, incoming))) return false;
    if (!this.#route(crossing, incoming)) return false;
    if (to.kind === "host") return crossing.traverseHook("input", hopBetween(incoming ?? "lo"));

    const outgoing = crossing.leftBy;
    const hop = hopBetween(incoming, outgoing, this.#host.sourceAddressOn(outgoing, to.address.family));
    return crossing.traverseHook(isForwarded ? "forward" : "output", hop) && this.#leave(crossing, hop);
  }

  /** Checks that a packet for the outside was masqueraded, since the outside has no route to a pod's address. */
  #checkMasquerade(request: Crossing): boolean {
    const { from, to, packet, path } = request;
    if (path.kind !== "outside" || !packet.source.equals(from.address)) return true;
    if (isGlobalIpv6(from.address) && packet.state !== "untracked") return true;
    // A host on the node's own network may be exempt from NAT, and have a route to the pods.
    const isSure = !request.isTranslationUnsure && to.address.equals(internetAddress(to.address.family));
    const drift = isSure ? noMasqueradeDrift(this.view, from.pod, from.address.family) : undefined;
    if (drift !== undefined) return request.recordDrift(packet.state === "untracked" ? untrackedDrift() : drift);
    request.outcome = UNKNOWN;
    return true;
  }

  /** Returns the drift of an open path whose packets lose their pod's address. The plugin's own masquerade does that by design. */
  #degradation({ path, from, to, packet, translatedBy, isTranslationUnsure }: Crossing): Drift | undefined {
    const isBetweenPods = path.kind === "neighbour" || path.kind === "to-peer" || path.kind === "from-peer";
    if (!isBetweenPods || translatedBy === undefined || isTranslationUnsure || packet.source.equals(from.address))
      return undefined;
    const hasOwnRules =
      [from, to].some(({ pod }) => (pod?.port.alias?.rules.length ?? 0) > 0) || translatedBy.chain.startsWith("CNI-");
    if (hasOwnRules || this.view.network.delegate.root.peek("ipMasq").isTrue()) return undefined;
    return hiddenSourceDrift(this.view, translatedBy, this.view.spec.podNetworkOf(path.subnet), this.#fixer);
  }

  /** Returns the path as its answer takes it. A peer sends to an address outside the pod network without the tunnel. */
  #returnPath({ path, to, packet }: Crossing): Path {
    const node = to.peer?.tunnel === undefined ? undefined : to.peer?.nodeAddress;
    if (node === undefined || this.view.spec.podNetworkOf(path.subnet).contains(packet.source)) return path;
    const linkName = this.#host.linkAt(this.#host.routeTo(node).linkIndex)?.name;
    const direct: End = { kind: "outside", address: to.address, linkName, pod: undefined, peer: undefined };
    return pathTo(path.kind, path.subnet, path.from, direct, path.port);
  }

  #connect(path: Path, first: Packet, firewall: Firewall | undefined): Outcome {
    const request = new Crossing(this.view, firewall, this.#fixer, path, first);
    if (!this.#cross(request, undefined)) return request.outcome;
    if (firewall !== undefined && !this.#checkMasquerade(request)) return request.outcome;
    const reply = new Crossing(this.view, firewall, this.#fixer, this.#returnPath(request), replyTo(request.packet));
    this.#cross(reply, request.leftBy);
    if (reply.outcome.verdict !== "open") return reply.outcome;
    // A reply that escapes connection tracking keeps the pod's address, which the client has not called.
    if (firewall !== undefined && !reply.packet.source.equals(first.destination))
      return reply.packet.state === "untracked" ? cutBy(untrackedDrift()) : UNKNOWN;
    // Rules that go by a connection's state or by TCP's flags may stop the caller's later packets.
    if (first.protocol === "tcp") {
      const later = new Crossing(this.view, firewall, this.#fixer, path, reply.packet.acknowledgement(request.packet));
      later.follow(request);
      if (later.outcome.verdict !== "open") return later.outcome;
    }
    const drift = request.outcome.verdict === "open" ? this.#degradation(request) : undefined;
    return drift === undefined ? request.outcome : { verdict: "open", drift, unjudged: undefined };
  }

  /** IPVS takes a packet at the input hook. From there to the endpoint, only links and routes are followed. */
  #traceVirtual(path: Path, service: Service, firewall: Firewall | undefined): Outcome {
    const { kind, subnet, from, to, port } = path;
    const virtual = neededPort(service.protocol, service.port, port.purpose);
    const inward: Path = {
      kind,
      subnet,
      from,
      to: plainEnd("host", service.address),
      hostPort: undefined,
      service,
      port: virtual,
    };
    const outcome = this.#connect(inward, openingPacket(this.view, inward), firewall);
    if (outcome.verdict !== "open") return outcome;
    const onward = pathTo(kind, subnet, from, to, port);
    return this.#connect(onward, openingPacket(this.view, onward), undefined);
  }

  /** Traces a path. Without a firewall, only links and routes are followed. */
  trace(path: Path, firewall: Firewall | undefined): Outcome {
    const { from, to, service } = path;
    const drift = this.#endDrift(from) ?? this.#endDrift(to);
    if (drift !== undefined) return cutBy(drift);
    if (service !== undefined && service.isVirtual) return this.#traceVirtual(path, service, firewall);
    return this.#connect(path, openingPacket(this.view, path), firewall);
  }

  /** Traces whether the host is within reach at all: on HTTPS's port, by a ping, or on one of the ports that pods need. */
  traceReach(path: Path, needed: readonly Port[], firewall: Firewall | undefined): Outcome {
    const { kind, subnet, from, to } = path;
    const outcome = this.trace(path, firewall);
    if (outcome.verdict === "open" || this.#endDrift(from) !== undefined) return outcome;
    const others = needed.map((port) => this.trace(pathTo(kind, subnet, from, to, port), firewall));
    // If all fail, the fix opens a port that is needed, and not the whole host.
    const narrowest = others.at(0) ?? outcome;
    const ignoresPings = to.address.family === 4 ? "ipv4/icmp_echo_ignore_all" : "ipv6/icmp/echo_ignore_all";
    if (this.#host.sysctl(ignoresPings) !== "1")
      others.push(this.#connect(path, firstPacket("icmp", from.address, to.address, 0), firewall));
    const tried = [outcome, ...others];
    return (
      tried.find(({ verdict }) => verdict === "open") ?? tried.find(({ verdict }) => verdict === "unknown") ?? narrowest
    );
  }
}
