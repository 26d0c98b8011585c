// Chooses the paths to trace: each pod's own, and those between one working pod and every peer.
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Peer } from "../../node/spec/overlay.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { NetworkView } from "./network-view.ts";
import { nodeRange } from "./openings.ts";
import {
  cutBy,
  type End,
  internetAddress,
  OPEN,
  type Outcome,
  type Path,
  type PathKind,
  pathTo,
  peerEnd,
  plainEnd,
  podEnd,
} from "./path.ts";
import {
  ANY_PORT,
  API_SERVER,
  DNS,
  KUBELET,
  neededPort,
  type NodePort,
  nodePorts,
  podPorts,
  type Port,
} from "./ports.ts";
import { endAt, endpointsOf, noEndpointsDrift, strayEndpointOutcome } from "./service-paths.ts";
import { API_SERVICE, type Service } from "./services.ts";
import type { Tracer } from "./tracer.ts";

export interface TracedPath {
  readonly path: Path;
  readonly outcome: Outcome;
}

interface BothWays {
  readonly to: Outcome;
  readonly from: Outcome;
}

function isSound({ verdict, drift }: Outcome): boolean {
  return verdict === "open" && drift === undefined;
}

/** Returns the address of some other host on an uplink's network. */
function lanAddress(view: NetworkView, family: Family): Address | undefined {
  const addresses = view.uplinks().flatMap((link) => view.host.addressesOn(link));
  const own = addresses.find((prefix) => prefix.address.family === family && prefix.hostBits() > 1);
  if (own === undefined) return undefined;
  const first = own.first().next();
  return first.equals(own.address) ? first.next() : first;
}

/** What the paths of all subnets share. */
export interface Survey {
  readonly tracer: Tracer;
  /** Without a firewall, only links and routes are followed. */
  readonly firewall: Firewall | undefined;
  readonly services: readonly Service[];
  /** The subnets that an earlier look found open in every way. It gains new ones. */
  readonly openPeers: Set<string>;
}

class SubnetPaths {
  readonly traced: TracedPath[] = [];
  readonly #view: NetworkView;
  readonly #tracer: Tracer;
  readonly #firewall: Firewall | undefined;
  readonly #services: readonly Service[];
  readonly #subnet: Prefix;
  readonly #openPeers: Set<string>;
  /** The outcomes for each class of peers that the firewall treats alike. */
  readonly #judged = new Map<string, BothWays>();
  /** The ends that Services lead to, by address. */
  readonly #endpoints = new Map<string, End>();
  #nodePorts: NodePort[] = [];
  /** The addresses of the API servers on other machines. */
  readonly #apiServers: Address[] = [];

  constructor({ tracer, firewall, services, openPeers }: Survey, subnet: Prefix) {
    this.#view = tracer.view;
    this.#tracer = tracer;
    this.#firewall = firewall;
    this.#services = services.filter((service) => service.address.family === subnet.address.family);
    this.#subnet = subnet;
    this.#openPeers = openPeers;
  }

  #path(kind: PathKind, from: End, to: End, port: Port): Path {
    return pathTo(kind, this.#subnet, from, to, port);
  }

  #record(path: Path, outcome: Outcome): Outcome {
    this.traced.push({ path, outcome });
    return outcome;
  }

  #trace(kind: PathKind, from: End, to: End, port: Port): Outcome {
    const path = this.#path(kind, from, to, port);
    return this.#record(path, this.#tracer.trace(path, this.#firewall));
  }

  #portsOf({ pod, address }: End): Port[] {
    return podPorts(this.#view.host, pod, address.family);
  }

  /** Returns the host as it would send to an address. */
  #hostToward(address: Address, otherwise: Address): End {
    return plainEnd("host", this.#view.host.routeTo(address).preferredSource ?? otherwise);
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

  /** Traces what the two nodes themselves need of each other. Returns whether all of it is sound. */
  #traceBetweenNodes(peer: End): boolean {
    const own = this.#view.nodeAddress(peer.address.family);
    if (own === undefined) return true;
    const outcomes = [this.#trace("node-to-peer", this.#hostToward(peer.address, own), peer, ANY_PORT)];
    const other = peer.peer?.nodeAddress;
    // That node's pods come from its address, since it masquerades them. One that claims ours has a finding of its own.
    const isOther = other !== undefined && other.family === own.family && !this.#view.host.hasAddress(other);
    for (const { address, port } of this.#nodePorts) {
      if (other !== undefined && isOther && port.purpose === API_SERVER)
        outcomes.push(this.#trace("peer-to-node", plainEnd("outside", other), plainEnd("host", address), port));
    }
    return outcomes.every((outcome) => isSound(outcome));
  }

  /** Traces one peer. Routes are asked for every peer, and the firewall once for each class of peers. */
  #tracePeer(pod: End, port: Port, peer: Peer): void {
    const end = peerEnd(peer, this.#subnet);
    const outward = this.#path("to-peer", pod, end, ANY_PORT);
    const inward = this.#path("from-peer", this.#asSender(end), pod, port);
    const isKnownOpen = this.#openPeers.has(peer.subnet.text);
    const sound = isKnownOpen ? { to: OPEN, from: OPEN } : this.#judged.get(this.#classOf(peer, end));
    // A fix names the nodes that it is for, so an outcome with a drift stands only for those.
    const range = (): string => (peer.nodeAddress === undefined ? "" : nodeRange(this.#view, peer.nodeAddress));
    const judged = sound ?? this.#judged.get(`${this.#classOf(peer, end)} ${range()}`);
    if (judged !== undefined && (isKnownOpen || this.#tracer.trace(outward, undefined).verdict === "open")) {
      this.#record(outward, judged.to);
      this.#record(inward, judged.from);
      if (sound !== undefined && this.#firewall !== undefined) this.#openPeers.add(peer.subnet.text);
      return;
    }
    const to = this.#trace("to-peer", pod, end, ANY_PORT);
    const from = this.#trace("from-peer", inward.from, pod, port);
    const isAllSound = this.#traceBetweenNodes(end) && isSound(to) && isSound(from);
    const holdsForOthers = (outcome: Outcome): boolean => (outcome.drift?.area ?? "firewall") === "firewall";
    if (holdsForOthers(to) && holdsForOthers(from))
      this.#judged.set(isAllSound ? this.#classOf(peer, end) : `${this.#classOf(peer, end)} ${range()}`, { to, from });
  }

  /** Traces every pod to the first peer, and the pod that did best to every other. */
  #tracePeers(pods: readonly End[]): void {
    const subnet = this.#subnet;
    const peers = this.#view.spec.peersIn(subnet.address.family);
    const first = peers.at(0);
    if (first === undefined) return;
    const end = peerEnd(first, subnet);
    let best: End | undefined;
    let bestPort = ANY_PORT;
    let bestRank = -1;
    for (const pod of pods) {
      const to = this.#trace("to-peer", pod, end, ANY_PORT);
      for (const port of this.#portsOf(pod)) {
        const from = this.#trace("from-peer", this.#asSender(end), pod, port);
        const openCount = (to.verdict === "open" ? 1 : 0) + (from.verdict === "open" ? 1 : 0);
        const rank = openCount + (to.drift?.pod === undefined ? 1 : 0);
        if (rank <= bestRank) continue;
        best = pod;
        bestPort = port;
        bestRank = rank;
      }
    }
    this.#traceBetweenNodes(end);
    const chosen = best;
    if (chosen !== undefined) for (const peer of peers.slice(1)) this.#tracePeer(chosen, bestPort, peer);
  }

  /** Notes where the API server is. Other nodes need its port here, and it needs the kubelet's from elsewhere. */
  #noteApiServer({ kind, address }: End, port: Port): void {
    const isListed = this.#nodePorts.some((own) => own.port.purpose === API_SERVER && own.port.number === port.number);
    if (kind === "host" && !isListed) this.#nodePorts.unshift({ address, port, isOnEveryAddress: false });
    if (kind === "outside" && !this.#apiServers.some((known) => known.equals(address))) this.#apiServers.push(address);
  }

  #traceService(pod: End, service: Service, firewall: Firewall): void {
    const view = this.#view;
    const subnet = this.#subnet;
    const isApi = service.name === API_SERVICE;
    for (const { address, port: number } of endpointsOf(view, firewall, service, pod)) {
      // A pod that is its own endpoint needs hairpin mode, which is checked with its port.
      if (address.equals(pod.address)) continue;
      const known = this.#endpoints.get(address.text) ?? endAt(view, subnet, address);
      const to = known ?? plainEnd("outside", address);
      const port = neededPort(service.protocol, number, isApi ? API_SERVER : DNS);
      const path: Path = { kind: "service", subnet, from: pod, to, hostPort: undefined, service, port };
      const isServedHere = to.kind === "host" && !service.isVirtual;
      if (!service.hasEndpoints && !isServedHere) this.#record(path, cutBy(noEndpointsDrift(service)));
      else if (known === undefined) this.#record(path, strayEndpointOutcome(view, subnet, service, address));
      else this.#record(path, this.#tracer.trace(path, firewall));
      if (known !== undefined) this.#endpoints.set(address.text, known);
      if (isApi && known !== undefined && !address.equals(service.address)) this.#noteApiServer(known, port);
    }
  }

  /** Traces the paths between a pod and its node. One pod stands for all at the ports that none is known to need. */
  #traceToNode(pod: End, gateway: Address, node: Address | undefined, isFirst: boolean): void {
    const reach = (kind: PathKind, address: Address): void => {
      const path = this.#path(kind, pod, plainEnd("host", address), ANY_PORT);
      const served = this.#nodePorts.filter((own) => own.isOnEveryAddress || own.address.equals(address));
      const needed = served.map((own) => own.port).filter((port) => port.importance === "needed");
      this.#record(path, this.#tracer.traceReach(path, needed, this.#firewall));
    };
    // Until there is a pod, there need be no gateway.
    if (pod.pod !== undefined) reach("gateway", gateway);
    if (node !== undefined) reach("node", node);
    for (const { address, port } of this.#nodePorts) {
      if (isFirst || port.importance !== "optional") this.#trace("node-port", pod, plainEnd("host", address), port);
    }
    if (pod.pod === undefined) return;
    // The kubelet's probes come this way.
    const probed = this.#portsOf(pod).find((port) => port.protocol === "tcp") ?? ANY_PORT;
    this.#trace("from-node", this.#hostToward(pod.address, gateway), pod, probed);
  }

  /** The API server calls the kubelet for logs and exec. Under k3s it does so through a tunnel that the node opens. */
  #traceToKubelet(): void {
    for (const { address, port } of this.#nodePorts) {
      if (port.purpose !== KUBELET || this.#view.spec.setup.isK3s()) continue;
      for (const server of this.#apiServers)
        this.#trace("peer-to-node", plainEnd("outside", server), plainEnd("host", address), port);
    }
  }

  /** Traces the host ports that a client can reach: none on a loopback address, or on one that the host lacks. */
  #traceHostPorts(client: Address): void {
    const view = this.#view;
    for (const hostPort of view.spec.hostPorts?.wanted ?? []) {
      const { target, hostIP } = hostPort.forward;
      const isPublic =
        hostIP === undefined || view.host.addresses.some((own) => own.isGlobal && own.prefix.address.equals(hostIP));
      if (!isPublic || !this.#subnet.contains(target)) continue;
      const from = plainEnd("outside", client);
      const to = podEnd(view, hostPort.pod, target);
      const path: Path = {
        kind: "host-port",
        subnet: this.#subnet,
        from,
        to,
        hostPort,
        service: undefined,
        port: ANY_PORT,
      };
      this.#record(path, this.#tracer.trace(path, this.#firewall));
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
    const firewall = this.#firewall;
    const leadsOut = spec.leadsOut();
    const gateway = spec.gatewayOf(this.#subnet).address;
    const node = leadsOut ? view.nodeAddress(gateway.family) : undefined;
    const outside: Address[] = leadsOut ? this.#outsideAddresses() : [];
    if (leadsOut) this.#nodePorts = nodePorts(view.host, node, gateway);
    pods.forEach((pod, position) => {
      if (leadsOut && firewall !== undefined)
        for (const service of this.#services) this.#traceService(pod, service, firewall);
      if (network.isRoutedByHost()) this.#traceToNode(pod, gateway, node, position === 0);
      const neighbour = ends[(position + 1) % ends.length] ?? pod;
      if (ends.length > 1) for (const port of this.#portsOf(neighbour)) this.#trace("neighbour", pod, neighbour, port);
      for (const address of outside) this.#trace("outside", pod, plainEnd("outside", address), ANY_PORT);
    });
    this.#traceToKubelet();
    if (leadsOut) this.#tracePeers(pods);
    if (node !== undefined && firewall !== undefined) for (const client of outside) this.#traceHostPorts(client);
  }
}

export function tracePaths(survey: Survey): TracedPath[] {
  return survey.tracer.view.spec.subnets.flatMap((subnet) => {
    const paths = new SubnetPaths(survey, subnet);
    paths.run();
    return paths.traced;
  });
}
