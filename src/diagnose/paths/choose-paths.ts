// Chooses the paths to trace: each pod's own, and those between one working pod and every peer.
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { WantedPort } from "../../node/spec/host-ports.ts";
import type { Peer } from "../../node/spec/overlay.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { NetworkView } from "./network-view.ts";
import {
  type End,
  internetAddress,
  OPEN,
  type Outcome,
  type Path,
  type PathKind,
  peerEnd,
  plainEnd,
  podEnd,
} from "./path.ts";
import { Tracer } from "./tracer.ts";

export interface TracedPath {
  readonly path: Path;
  readonly outcome: Outcome;
}

interface BothWays {
  readonly to: Outcome;
  readonly from: Outcome;
}

/** Returns the address of some other host on an uplink's network. */
function lanAddress(view: NetworkView, family: Family): Address | undefined {
  const addresses = view.uplinks().flatMap((link) => view.host.addressesOn(link));
  const own = addresses.find((prefix) => prefix.address.family === family && prefix.hostBits() > 1);
  if (own === undefined) return undefined;
  const first = own.first().next();
  return first.equals(own.address) ? first.next() : first;
}

class SubnetPaths {
  readonly traced: TracedPath[] = [];
  readonly #view: NetworkView;
  readonly #tracer: Tracer;
  readonly #firewall: Firewall | undefined;
  readonly #subnet: Prefix;
  readonly #openPeers: Set<string>;
  /** The outcomes for each class of peers that the firewall treats alike. */
  readonly #judged = new Map<string, BothWays>();

  constructor(tracer: Tracer, firewall: Firewall | undefined, subnet: Prefix, openPeers: Set<string>) {
    this.#view = tracer.view;
    this.#tracer = tracer;
    this.#firewall = firewall;
    this.#subnet = subnet;
    this.#openPeers = openPeers;
  }

  #path(kind: PathKind, from: End, to: End, hostPort?: WantedPort): Path {
    return { kind, subnet: this.#subnet, from, to, hostPort };
  }

  #trace(kind: PathKind, from: End, to: End, hostPort?: WantedPort): Outcome {
    const path = this.#path(kind, from, to, hostPort);
    const outcome = this.#tracer.trace(path, this.#firewall);
    this.traced.push({ path, outcome });
    return outcome;
  }

  /** Returns an end for each pod. A node without pods gets the two that would come next. */
  #podEnds(): End[] {
    const view = this.#view;
    const subnet = this.#subnet;
    const ends: End[] = [];
    for (const pod of view.spec.pods) {
      const own = pod.addresses.find((address) => address.network().text === subnet.text);
      if (own !== undefined) ends.push(podEnd(view, pod, own.address));
    }
    if (view.spec.pods.length > 0) return ends;
    const first = view.spec.gatewayOf(subnet).address.next();
    return [podEnd(view, undefined, first), podEnd(view, undefined, first.next())];
  }

  /** Returns a peer's end as a sender. Where the plugin masquerades, a peer's pods come from its tunnel's address. */
  #asSender(end: End): End {
    const { kind, linkName, pod, peer } = end;
    const masquerades = this.#view.network.delegate.root.peek("ipMasq").isTrue();
    if (!masquerades || peer === undefined || peer.tunnel?.backend !== "vxlan") return end;
    return { kind, address: peer.subnet.address, linkName, pod, peer };
  }

  #classOf(peer: Peer, end: End): string {
    const firewall = this.#firewall;
    if (firewall === undefined) return "";
    const node = peer.nodeAddress;
    return `${peer.route?.linkIndex ?? 0} ${firewall.classOf(end.address)} ${firewall.classOf(this.#asSender(end).address)} ${node === undefined ? "" : firewall.classOf(node)}`;
  }

  /** Traces one peer. Routes are asked for every peer, and the firewall once for each class of peers. */
  #tracePeer(pod: End, peer: Peer): BothWays {
    const end = peerEnd(peer, this.#subnet);
    const outward = this.#path("to-peer", pod, end);
    const isKnownOpen = this.#openPeers.has(peer.subnet.text);
    const judged = isKnownOpen ? { to: OPEN, from: OPEN } : this.#judged.get(this.#classOf(peer, end));
    if (judged !== undefined && (isKnownOpen || this.#tracer.trace(outward, undefined).verdict === "open")) {
      this.traced.push({ path: outward, outcome: judged.to });
      this.traced.push({ path: this.#path("from-peer", this.#asSender(end), pod), outcome: judged.from });
      return judged;
    }
    const both = this.#traceBothWays(pod, end);
    const holdsForOthers = (outcome: Outcome): boolean => (outcome.drift?.area ?? "firewall") === "firewall";
    if (holdsForOthers(both.to) && holdsForOthers(both.from)) this.#judged.set(this.#classOf(peer, end), both);
    return both;
  }

  #traceBothWays(pod: End, peer: End): BothWays {
    return { to: this.#trace("to-peer", pod, peer), from: this.#trace("from-peer", this.#asSender(peer), pod) };
  }

  /** Traces every pod to the first peer, and the pod that did best to every other. */
  #tracePeers(pods: readonly End[]): void {
    const subnet = this.#subnet;
    const peers = this.#view.spec.peersIn(subnet.address.family);
    const first = peers.at(0);
    if (first === undefined) return;
    let best: End | undefined;
    let bestRank = -1;
    for (const pod of pods) {
      const { to, from } = this.#traceBothWays(pod, peerEnd(first, subnet));
      const openCount = (to.verdict === "open" ? 1 : 0) + (from.verdict === "open" ? 1 : 0);
      const rank = openCount + (to.drift?.pod === undefined ? 1 : 0);
      if (rank <= bestRank) continue;
      best = pod;
      bestRank = rank;
    }
    const chosen = best;
    if (chosen === undefined) return;
    for (const peer of peers.slice(1)) {
      const { to, from } = this.#tracePeer(chosen, peer);
      if (this.#firewall !== undefined && to.verdict === "open" && from.verdict === "open")
        this.#openPeers.add(peer.subnet.text);
    }
  }

  /** Traces the host ports that a client can reach: none on a loopback address, or on one that the host lacks. */
  #traceHostPorts(client: Address): void {
    const view = this.#view;
    for (const hostPort of view.spec.hostPorts?.wanted ?? []) {
      const { target, hostIP } = hostPort.forward;
      const isPublic =
        hostIP === undefined || view.host.addresses.some((own) => own.isGlobal && own.prefix.address.equals(hostIP));
      if (isPublic && this.#subnet.contains(target))
        this.#trace("host-port", plainEnd("outside", client), podEnd(view, hostPort.pod, target), hostPort);
    }
  }

  /** Returns addresses that stand for the outside. Without a default route, one is on the node's own network. */
  #outsideAddresses(): Address[] {
    const family = this.#subnet.address.family;
    if (this.#view.uplinks().length === 0) return [];
    const lan = this.#view.host.hasDefaultRoute(family) ? undefined : lanAddress(this.#view, family);
    return lan === undefined ? [internetAddress(family)] : [internetAddress(family), lan];
  }

  run(): void {
    const view = this.#view;
    const { spec, network } = view;
    const ends = this.#podEnds();
    const pods = spec.pods.length === 0 ? ends.slice(0, 1) : ends;
    const isRouted = network.isRoutedByHost();
    const leadsOut = isRouted && spec.isPrimary;
    const gateway = plainEnd("host", spec.gatewayOf(this.#subnet).address);
    const node = leadsOut ? view.nodeAddress(gateway.address.family) : undefined;
    const outside: Address[] = leadsOut ? this.#outsideAddresses() : [];
    pods.forEach((pod, position) => {
      // Until there is a pod, there need be no gateway.
      if (isRouted && pod.pod !== undefined) this.#trace("gateway", pod, gateway);
      if (node !== undefined) this.#trace("node", pod, plainEnd("host", node));
      if (ends.length > 1) this.#trace("neighbour", pod, ends[(position + 1) % ends.length] ?? pod);
      for (const address of outside) this.#trace("outside", pod, plainEnd("outside", address));
    });
    if (leadsOut) this.#tracePeers(pods);
    const client = outside.at(-1);
    if (client !== undefined && node !== undefined && this.#firewall !== undefined) this.#traceHostPorts(client);
  }
}

/** Traces all paths. `openPeers` holds the subnets that an earlier look found open both ways, and gains new ones. */
export function tracePaths(view: NetworkView, firewall: Firewall | undefined, openPeers: Set<string>): TracedPath[] {
  const tracer = new Tracer(view);
  return view.spec.subnets.flatMap((subnet) => {
    const paths = new SubnetPaths(tracer, firewall, subnet, openPeers);
    paths.run();
    return paths.traced;
  });
}
