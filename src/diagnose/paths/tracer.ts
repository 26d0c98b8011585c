// Follows a connection's first packet across the host, and then its reply, in the order of the kernel's own steps.
import { PORTMAP } from "../../cni/plugin-names.ts";
import { IPPROTO_TCP, IPPROTO_UDP } from "../../ip/protocol.ts";
import type { Link } from "../../netlink/route/link.ts";
import { lookUpRoute, type RouteAnswer, type RouteQuery } from "../../netlink/route/route-lookup.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { firstPacket, type HookName, type Packet, type Protocol, replyTo } from "../firewall/packet.ts";
import type { HostSnapshot } from "../../node/snapshot/host.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { arriving, Crossing, type Links } from "./crossing.ts";
import type { Fault } from "./fault.ts";
import { noMasqueradeFault, untrackedFault } from "./firewall-faults.ts";
import { hiddenPortFault, lostPortFault } from "./host-port-faults.ts";
import {
  bridgeFault,
  bridgeNetfilterSysctl,
  forwardingFault,
  gatewayFault,
  nodeAddressFault,
  uplinkFault,
  usurpedAddressFault,
} from "./link-faults.ts";
import { tunnelFault, twinFault, vxlanEntryFault } from "./overlay-faults.ts";
import { cutBy, type End, internetAddress, type Outcome, type Path, UNKNOWN } from "./path.ts";
import { departureFrom, interfaceFault, isolationFault, pinnedNeighbourFault, portFault } from "./pod-faults.ts";
import { RoutingExplainer } from "./routing.ts";
import { Underlay } from "./underlay.ts";
import { wantedRouteTo } from "./wanted-routes.ts";

/** Between pods, a port that no firewall treats specially. To the outside, the one that even a strict firewall allows. */
const POD_PORT = 8080;
const HTTPS_PORT = 443;

function openingPacket(snapshot: NetworkSnapshot, { from, to, hostPort }: Path): Packet {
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
  const node = forward.hostIP ?? snapshot.nodeAddress(to.address.family) ?? to.address;
  return firstPacket(protocol, from.address, node, forward.hostPort);
}

function isNextPod(end: End): boolean {
  return end.kind === "pod" && end.pod === undefined;
}

/** Whether the kernel's choice leads to this end. */
function leadsTo(end: End, route: RouteAnswer, link: Link, snapshot: NetworkSnapshot): boolean {
  if (end.kind === "host" || route.isLocal) return end.kind === "host" && route.isLocal;
  if (end.kind === "pod") return link.name === end.linkName && route.gateway === undefined;
  const peer = end.peer;
  if (peer === undefined) return link.name !== snapshot.gatewayLinkName() && !link.name.startsWith("flannel");
  const own = peer.route;
  return (
    own !== undefined &&
    own.linkIndex === link.index &&
    (peer.isWholeNetwork || own.gateway?.text === route.gateway?.text)
  );
}

export class Tracer {
  readonly #snapshot: NetworkSnapshot;
  readonly #host: HostSnapshot;
  readonly #explainer: RoutingExplainer;
  readonly #underlay: Underlay;
  readonly #sound = new Set<string>();

  constructor(snapshot: NetworkSnapshot) {
    const explainer = new RoutingExplainer(snapshot.host);
    this.#snapshot = snapshot;
    this.#host = snapshot.host;
    this.#explainer = explainer;
    this.#underlay = new Underlay(snapshot.host, explainer, snapshot.gatewayLinkName());
  }

  /** Thousands of paths share one pod and one gateway. */
  #unlessSound(part: string, examine: () => Fault | undefined): Fault | undefined {
    if (this.#sound.has(part)) return undefined;
    const fault = examine();
    if (fault === undefined) this.#sound.add(part);
    return fault;
  }

  #podFault(end: End): Fault | undefined {
    const pod = end.pod;
    if (pod === undefined) return undefined;
    const snapshot = this.#snapshot;
    return this.#unlessSound(
      `${pod.port.link.name} ${end.address.text}`,
      () => portFault(snapshot, pod) ?? bridgeFault(snapshot) ?? interfaceFault(snapshot, pod, end.address),
    );
  }

  #peerFault(end: End): Fault | undefined {
    const peer = end.peer;
    if (peer === undefined) return undefined;
    const tunnel = peer.tunnel;
    return twinFault(this.#host, peer) ?? (tunnel === undefined ? undefined : tunnelFault(this.#host, tunnel));
  }

  #leavesPod(crossing: Crossing): boolean {
    const pod = crossing.from.pod;
    const { source, destination } = crossing.packet;
    return (
      pod === undefined || crossing.meets(departureFrom(this.#snapshot, pod, source, destination, crossing.path.subnet))
    );
  }

  /** Between two pods the bridge forwards the frame. The IP hooks see it only through br_netfilter. */
  #isBridged(crossing: Crossing): boolean {
    const { from, to } = crossing;
    const bridge = this.#snapshot.network.bridge();
    const inward = arriving(bridge);
    const gateway = this.#snapshot.gatewayOf(crossing.path.subnet).address;
    const through: Links = { incoming: bridge, outgoing: bridge, masqueradeAs: gateway };
    const meetsIpHooks = this.#host.sysctl(bridgeNetfilterSysctl(gateway.family)) === "1";
    const passes = (hook: HookName, links: Links): boolean =>
      crossing.passesBridgeHook(hook, links) && (!meetsIpHooks || crossing.passesHook(hook, links));
    const sender = from.pod;
    if (sender !== undefined && sender.port.link.isolated && to.pod?.port.link.isolated === true) {
      return crossing.meets(
        cutBy(
          this.#snapshot.configOf(sender)?.portIsolation === true ? undefined : isolationFault(this.#snapshot, sender),
        ),
      );
    }
    const arrives = passes("prerouting", inward) && passes("forward", through) && passes("postrouting", through);
    return arrives && (!meetsIpHooks || crossing.discoversAcrossBridge(through));
  }

  #misrouted(crossing: Crossing, query: RouteQuery, toward: End): boolean {
    const { subnet } = crossing.path;
    const wanted = wantedRouteTo(this.#snapshot, toward, subnet);
    return crossing.passes(this.#explainer.explain(query, wanted, this.#snapshot.podNetworkOf(subnet)));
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
      if (!crossing.passesBridgeHook("prerouting", links) || !crossing.passesBridgeHook("input", links)) return false;
    } else if (peer !== undefined && tunnel !== undefined) {
      if (!this.#underlay.carries(crossing, peer, tunnel, this.#snapshot.podNetworkOf(path.subnet))) return false;
    } else if (!crossing.passes(uplinkFault(this.#host, this.#host.linkNamed(incoming)))) {
      return false;
    }
    return (
      crossing.passesHook("prerouting", links) &&
      this.#keepsItsAim(crossing) &&
      this.#isKnownAsNeighbour(crossing, incoming)
    );
  }

  #isKnownAsNeighbour(crossing: Crossing, link: string): boolean {
    const { from } = crossing;
    if (from.kind === "pod") return crossing.discovers(from.address, link);
    const node = from.peer?.tunnel === undefined ? from.peer?.nodeAddress : undefined;
    return node === undefined || crossing.discovers(node, link);
  }

  /** NAT may have aimed the packet at something else, such as a transparent proxy, whose doings we cannot follow. */
  #keepsItsAim(crossing: Crossing): boolean {
    const { packet, translatedBy } = crossing;
    const port = packet.isReply ? undefined : crossing.path.hostPort;
    const isAimed = packet.destination.equals(crossing.to.address);
    if (port === undefined) return isAimed || crossing.meets(UNKNOWN);
    if (isAimed && packet.destinationPort === port.forward.containerPort) return true;
    if (crossing.outcome.verdict === "unknown") return false;
    if (translatedBy !== undefined) return crossing.passes(hiddenPortFault(this.#snapshot, port, packet, translatedBy));
    // Upstream's portmap can be told to serve only some clients.
    const conditions = this.#snapshot.network.file.entryOfType(PORTMAP)?.peek(`conditionsV${packet.source.family}`);
    return conditions?.isPresent() === true
      ? crossing.meets(UNKNOWN)
      : crossing.passes(lostPortFault(this.#snapshot, port));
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
    if (link !== undefined && leadsTo(to, route, link, this.#snapshot)) {
      crossing.leftBy = link.name;
      const router = to.kind === "outside" ? route.gateway : undefined;
      return router === undefined || crossing.discovers(router, link.name);
    }
    const usurped = route.isLocal ? packet.destination : packet.source;
    if (host.hasAddress(usurped) && (route.isLocal || from.kind !== "host"))
      return crossing.passes(usurpedAddressFault(host, usurped));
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
  #returnAddressFault(crossing: Crossing, links: Links): Fault | undefined {
    const { from, to, packet, path } = crossing;
    const isMasqueraded = !packet.isReply && !packet.source.equals(from.address);
    if (to.peer === undefined && !isMasqueraded) return undefined;
    return this.#unlessSound(`node address for ${path.subnet.text}`, () =>
      nodeAddressFault(this.#host, path.subnet, links.outgoing ?? ""),
    );
  }

  /** From the host's routing decision to the receiver. */
  #exits(crossing: Crossing, links: Links): boolean {
    const { to, path } = crossing;
    if (!crossing.passesHook("postrouting", links)) return false;
    const link = this.#host.linkNamed(links.outgoing ?? "");
    if (to.kind === "pod") {
      const pod = to.pod;
      const pinned =
        pod === undefined || link === undefined
          ? undefined
          : pinnedNeighbourFault(this.#snapshot, pod, link, to.address);
      return (
        crossing.passes(pinned) &&
        crossing.passesBridgeHook("output", links) &&
        crossing.passesBridgeHook("postrouting", links)
      );
    }
    const peer = to.peer;
    const tunnel = peer?.tunnel;
    if (peer === undefined || tunnel === undefined)
      return crossing.passes(uplinkFault(this.#host, link) ?? this.#returnAddressFault(crossing, links));
    if (tunnel.backend === "vxlan" && !crossing.passes(vxlanEntryFault(peer, tunnel))) return false;
    return this.#underlay.carries(crossing, peer, tunnel, this.#snapshot.podNetworkOf(path.subnet));
  }

  #crosses(crossing: Crossing, returnsBy: string | undefined): boolean {
    const { from, to, path } = crossing;
    const snapshot = this.#snapshot;
    if (!this.#leavesPod(crossing)) return false;
    if (from.kind === "pod" && to.kind === "pod" && snapshot.network.usesBridge()) return this.#isBridged(crossing);
    const { subnet } = path;
    if (
      snapshot.pods.length > 0 &&
      !crossing.passes(this.#unlessSound(subnet.text, () => gatewayFault(snapshot, subnet)))
    )
      return false;

    const incoming = from.kind === "host" ? undefined : this.#entrance(crossing, returnsBy);
    if (from.kind !== "host" && (incoming === undefined || !this.#enters(crossing, incoming))) return false;
    const isForwarded = incoming !== undefined && to.kind !== "host";
    if (isForwarded && !crossing.passes(forwardingFault(snapshot, to.address.family, incoming))) return false;
    if (!this.#isRouted(crossing, incoming)) return false;
    if (to.kind === "host") return crossing.passesHook("input", arriving(incoming ?? "lo"));

    const outgoing = crossing.leftBy;
    const links: Links = { incoming, outgoing, masqueradeAs: this.#host.sourceAddressOn(outgoing, to.address.family) };
    return crossing.passesHook(isForwarded ? "forward" : "output", links) && this.#exits(crossing, links);
  }

  /** The outside knows no way back to a pod's address. */
  #canBeAnswered(request: Crossing): boolean {
    const { from, to, packet, path } = request;
    if (path.kind !== "outside" || !packet.source.equals(from.address)) return true;
    // A host on the node's own network may be exempt from NAT, and have a route to the pods.
    const isSure = !request.isTranslationUnsure && to.address.equals(internetAddress(to.address.family));
    const fault = isSure ? noMasqueradeFault(this.#snapshot, from.pod) : undefined;
    if (fault !== undefined) return request.passes(packet.state === "untracked" ? untrackedFault() : fault);
    request.outcome = UNKNOWN;
    return true;
  }

  #connect(path: Path, first: Packet, firewall: Firewall | undefined): Outcome {
    const request = new Crossing(this.#snapshot, firewall, path, first);
    if (!this.#crosses(request, undefined)) return request.outcome;
    if (firewall !== undefined && !this.#canBeAnswered(request)) return request.outcome;
    const reply = new Crossing(this.#snapshot, firewall, path, replyTo(request.packet));
    this.#crosses(reply, request.leftBy);
    if (reply.outcome.verdict !== "open") return reply.outcome;
    // A reply that escapes connection tracking keeps the pod's address, which the client may not know.
    return firewall === undefined || reply.packet.source.equals(first.destination) ? request.outcome : UNKNOWN;
  }

  /** Without a firewall, it follows only links and routes. */
  trace(path: Path, firewall: Firewall | undefined): Outcome {
    const { from, to } = path;
    const fault = this.#podFault(from) ?? this.#podFault(to) ?? this.#peerFault(from) ?? this.#peerFault(to);
    if (fault !== undefined) return cutBy(fault);
    const outcome = this.#connect(path, openingPacket(this.#snapshot, path), firewall);
    if (to.kind !== "host" || outcome.verdict === "open") return outcome;
    // A host may close its ports to pods on purpose. It is within reach if it answers a ping.
    const ignoresPings = to.address.family === 4 ? "ipv4/icmp_echo_ignore_all" : "ipv6/icmp/echo_ignore_all";
    if (this.#host.sysctl(ignoresPings) === "1") return outcome;
    const pinged = this.#connect(path, firstPacket("icmp", from.address, to.address, 0), firewall);
    return pinged.verdict === "cut" ? outcome : pinged;
  }
}
