// What flanneld has told the kernel about other nodes. subnet.env does not name the backend, so devices and routes do.
import { type Address, FAMILIES, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { RT_TABLE_MAIN, RTN_UNICAST } from "../../netlink/route/abi.ts";
import type { Link } from "../../netlink/route/link.ts";
import { type FdbEntry, listFdb, type Neighbour } from "../../netlink/route/neighbour.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import { plainSettings, readTunnelSettings, type TunnelSettings } from "../../netlink/route/tunnel.ts";
import { forEachWireguardPeer, readWireguardSettings } from "../../netlink/wireguard.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { Network } from "./network.ts";

type OverlayBackend = "vxlan" | "host-gw" | "wireguard" | "ipip" | "udp";

/** Addresses that a WireGuard device sends to one peer. */
interface WireguardEntry {
  readonly subnet: Prefix;
  readonly endpoint: Address | undefined;
  readonly publicKey: string;
}

export interface Tunnel {
  readonly backend: OverlayBackend;
  readonly link: Link;
  /** The family of the pods whose packets the tunnel carries. */
  readonly family: Family;
  readonly settings: TunnelSettings;
  readonly fdb: readonly FdbEntry[];
  /** A WireGuard device lists the nodes itself, and one route leads all packets into it. */
  readonly wireguardRoutes: readonly WireguardEntry[];
  /** A WireGuard device's own key, or "". */
  readonly publicKey: string;
}

/** Another node, in one family. */
export interface Peer {
  /** The peer's pod subnet, or the whole pod network where one route serves all nodes, as with the UDP backend. */
  readonly subnet: Prefix;
  readonly isWholeNetwork: boolean;
  /** host-gw has no tunnel. */
  readonly tunnel: Tunnel | undefined;
  /** There is no route if only a neighbour entry is left of the peer. */
  readonly route: KernelRoute | undefined;
  /** VXLAN goes from the route to the neighbour entry's MAC, and from that to an FDB entry. */
  readonly mac: string | undefined;
  readonly fdbEntry: FdbEntry | undefined;
  /** The address that packets are sent to: the tunnel's far end, or host-gw's next hop. */
  readonly nodeAddress: Address | undefined;
  /** The key of a WireGuard peer, or "". */
  readonly publicKey: string;
}

export interface Overlay {
  readonly tunnels: readonly Tunnel[];
  readonly peers: readonly Peer[];
}

export function backendOf(peer: Peer): OverlayBackend {
  return peer.tunnel?.backend ?? "host-gw";
}

function backendOfDevice(link: Link): OverlayBackend | undefined {
  const { name, kind } = link;
  if (!name.startsWith("flannel")) return undefined;
  if (kind === "vxlan") return "vxlan";
  if (kind === "wireguard") return "wireguard";
  if (kind === "ipip") return "ipip";
  return kind === "tun" ? "udp" : undefined;
}

/** Returns a tunnel for each family that the device carries. Unless flanneld has a second device, that may be either or both. */
function readWireguardTunnels(host: Snapshot, link: Link): Tunnel[] {
  const entries: WireguardEntry[] = [];
  forEachWireguardPeer(link.index, ({ subnets, endpoint, publicKey }, _handshakeTime) => {
    for (const subnet of subnets) entries.push({ subnet, endpoint, publicKey });
  });
  const { port, publicKey } = readWireguardSettings(link.index);
  const settings = plainSettings(undefined, port);
  const carried = [...host.addressesOn(link), ...entries.map((entry) => entry.subnet)];
  const tunnels: Tunnel[] = [];
  for (const family of FAMILIES) {
    const isCarried =
      carried.length === 0 ? family === familyByName(link) : carried.some((prefix) => prefix.address.family === family);
    if (isCarried)
      tunnels.push({ backend: "wireguard", link, family, settings, fdb: [], wireguardRoutes: entries, publicKey });
  }
  return tunnels;
}

function familyByName(link: Link): Family {
  return link.name.includes("-v6") ? 6 : 4;
}

function readTunnels(host: Snapshot): Tunnel[] {
  const tunnels: Tunnel[] = [];
  for (const link of host.inventory.links) {
    const backend = backendOfDevice(link);
    if (backend === undefined) continue;
    if (backend === "wireguard") {
      tunnels.push(...readWireguardTunnels(host, link));
      continue;
    }
    const fdb: FdbEntry[] = backend === "vxlan" ? listFdb(host.socket, link.index) : [];
    const settings = readTunnelSettings(host.socket, link);
    tunnels.push({ backend, link, family: familyByName(link), settings, fdb, wireguardRoutes: [], publicKey: "" });
  }
  return tunnels;
}

/** A route into a link of these kinds needs no gateway to lead to another machine. */
const VPN_KINDS: readonly string[] = ["tun", "wireguard"];

/** Finds the peers of one of the node's subnets. */
class PeerSearch {
  readonly #host: Snapshot;
  readonly #tunnels: readonly Tunnel[];
  readonly #own: Prefix;
  readonly #networks: readonly Prefix[];
  readonly #fdb = new Map<string, FdbEntry>();
  readonly #peers = new Map<string, Peer>();

  constructor(host: Snapshot, tunnels: readonly Tunnel[], own: Prefix, networks: readonly Prefix[]) {
    this.#host = host;
    this.#tunnels = tunnels;
    this.#own = own;
    this.#networks = networks;
    for (const { link, fdb } of tunnels) {
      for (const entry of fdb) this.#fdb.set(`${entry.mac}%${link.index}`, entry);
    }
  }

  #tunnelAt(index: number): Tunnel | undefined {
    return this.#tunnels.find((tunnel) => tunnel.link.index === index);
  }

  #isInNetwork(subnet: Prefix): boolean {
    return this.#networks.some((network) => network.covers(subnet));
  }

  #peer(subnet: Prefix, tunnel: Tunnel | undefined, route: KernelRoute | undefined): Peer {
    const isWholeNetwork = this.#networks.some((network) => network.text === subnet.text);
    if (tunnel === undefined || tunnel.backend !== "vxlan") {
      const nodeAddress = route?.gateway;
      return { subnet, isWholeNetwork, tunnel, route, mac: undefined, fdbEntry: undefined, nodeAddress, publicKey: "" };
    }
    const mac = this.#host.neighbour(tunnel.link, route?.gateway ?? subnet.address)?.mac;
    const fdbEntry = mac === undefined ? undefined : this.#fdb.get(`${mac}%${tunnel.link.index}`);
    return { subnet, isWholeNetwork, tunnel, route, mac, fdbEntry, nodeAddress: fdbEntry?.destination, publicKey: "" };
  }

  #isIntoVpn(route: KernelRoute): boolean {
    return route.type === RTN_UNICAST && VPN_KINDS.includes(this.#host.linkAt(route.linkIndex)?.kind ?? "");
  }

  /** Adds a peer whose route is in another table, as under k3s's Tailscale backend, if the kernel does use that route. */
  #addFromOtherTable(route: KernelRoute): void {
    const { dst } = route;
    if (route.type !== RTN_UNICAST || dst.length !== this.#own.length || dst.overlaps(this.#own)) return;
    if (!this.#isInNetwork(dst) || this.#peers.has(dst.text)) return;
    if (this.#host.routeTo(dst.address.next()).linkIndex === route.linkIndex)
      this.#peers.set(dst.text, this.#peer(dst, this.#tunnelAt(route.linkIndex), route));
  }

  #addRouted(route: KernelRoute): void {
    const tunnel = this.#tunnelAt(route.linkIndex);
    // A route straight onto a link is a LAN's. A blackhole alone does not show that there is a node behind it.
    const leadsToNode = route.gateway !== undefined || this.#isIntoVpn(route);
    const isPeer =
      tunnel === undefined ? leadsToNode && route.dst.length === this.#own.length : route.dst.hostBits() > 0;
    if (!isPeer || route.dst.overlaps(this.#own)) return;
    if (tunnel !== undefined || !this.#peers.has(route.dst.text))
      this.#peers.set(route.dst.text, this.#peer(route.dst, tunnel, route));
  }

  /** Adds a peer that has only a neighbour entry. flanneld removes that with the route, so the route was lost. */
  #addUnrouted(entry: Neighbour): void {
    const tunnel = this.#tunnelAt(entry.linkIndex);
    if (tunnel === undefined || !entry.isPermanent || entry.address.family !== this.#own.address.family) return;
    const subnet = new Prefix(entry.address, this.#own.length);
    const routed = this.#peers.get(subnet.text);
    if (routed?.tunnel !== undefined || subnet.hasHostBits() || subnet.overlaps(this.#own)) return;
    if (!this.#isInNetwork(subnet)) return;
    const peer = this.#peer(subnet, tunnel, undefined);
    // After a change of backend, a route straight to the same node has replaced the one into the tunnel.
    const direct = routed?.nodeAddress;
    if (direct === undefined || direct.text !== peer.nodeAddress?.text) this.#peers.set(subnet.text, peer);
  }

  #addWireguardPeers(tunnel: Tunnel, routes: readonly KernelRoute[]): void {
    const inward = routes.filter((route) => route.linkIndex === tunnel.link.index);
    for (const { subnet, endpoint, publicKey } of tunnel.wireguardRoutes) {
      if (subnet.overlaps(this.#own) || !this.#isInNetwork(subnet)) continue;
      const route = inward.find((candidate) => candidate.dst.covers(subnet));
      // After a change of backend, the peer has a route that passes this device by.
      if (this.#peers.get(subnet.text)?.route?.type === RTN_UNICAST) continue;
      this.#peers.set(subnet.text, {
        subnet,
        isWholeNetwork: false,
        tunnel,
        route,
        mac: undefined,
        fdbEntry: undefined,
        nodeAddress: endpoint,
        publicKey,
      });
    }
  }

  run(): Peer[] {
    const routes = this.#host.mainRoutes().filter((route) => this.#isInNetwork(route.dst));
    for (const route of routes) this.#addRouted(route);
    for (const entry of this.#host.neighbours) this.#addUnrouted(entry);
    for (const tunnel of this.#tunnels) this.#addWireguardPeers(tunnel, routes);
    for (const route of this.#host.routes) if (route.table !== RT_TABLE_MAIN) this.#addFromOtherTable(route);
    const peers: Peer[] = [];
    for (const peer of this.#peers.values()) peers.push(peer);
    if (peers.length > 0) return peers;
    return routes
      .filter((route) => route.gateway !== undefined || this.#tunnelAt(route.linkIndex) !== undefined)
      .map((route) => this.#peer(route.dst, this.#tunnelAt(route.linkIndex), route))
      .filter((peer) => peer.isWholeNetwork && peer.tunnel?.backend !== "wireguard");
  }
}

/** A plain bridge has no overlay, and neither has a flannel network without a usable subnet.env. */
export function readOverlay(host: Snapshot, network: Network): Overlay {
  const env = network.env;
  if (env === undefined) return { tunnels: [], peers: [] };
  const tunnels = readTunnels(host).filter((tunnel) => env.subnets.some((own) => own.address.family === tunnel.family));
  const peers = env.subnets.flatMap((own) => {
    const networks = env.networks.filter((whole) => whole.address.family === own.address.family);
    return new PeerSearch(
      host,
      tunnels.filter((tunnel) => tunnel.family === own.address.family),
      own,
      networks,
    ).run();
  });
  return { tunnels, peers };
}

/** Names a peer for findings: `the node 172.30.0.2 (10.244.2.0/24)`. */
export function describePeer(peer: Peer): string {
  const address = peer.nodeAddress;
  if (peer.isWholeNetwork) return `the other nodes (${peer.subnet.text})`;
  return address === undefined ? `the node of ${peer.subnet.text}` : `the node ${address.text} (${peer.subnet.text})`;
}
