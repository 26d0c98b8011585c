// What a backend wants of the kernel, as plain data. Devices come first, since the entries for peers name their indexes.
import type { Address, Family } from "../ip/address.ts";
import { Prefix } from "../ip/prefix.ts";
import type { TunnelSettings } from "../netlink/route/tunnel.ts";
import type { WireguardPeer } from "../netlink/wireguard.ts";
import type { DeviceIdentity } from "./announcement.ts";
import type { NetworkConfig } from "./network.ts";
import type { Peer, PeerPath } from "./peer.ts";

/** What a backend knows of this node. */
export interface OverlayNode {
  readonly config: NetworkConfig;
  /** One for each network, or none while the store has given none. */
  readonly subnets: readonly Prefix[];
  readonly uplinkIndex: number;
  readonly uplinkMtu: number;
  /** The addresses to send from, and those that are announced. They differ behind NAT. */
  readonly localAddresses: readonly Address[];
  readonly publicAddresses: readonly Address[];
  /** What this node has announced before. */
  readonly announced: DeviceIdentity;
}

export interface WantedDevice {
  readonly name: string;
  readonly kind: "vxlan" | "wireguard" | "ipip";
  /** The families of the pods whose packets it carries. */
  readonly families: readonly Family[];
  readonly mtu: number;
  /** The MAC that it gets if it has to be made, or empty for any. A device that exists keeps its own. */
  readonly mac: string;
  /** A VXLAN device whose port is undefined may have any. */
  readonly settings: TunnelSettings;
  readonly addresses: readonly Prefix[];
}

export interface WantedRoute {
  readonly dst: Prefix;
  readonly gateway: Address | undefined;
  readonly linkIndex: number;
  /** Whether the link is one of flannel's devices. There, a gateway counts as on the link whatever its address. */
  readonly isTunnelled: boolean;
}

/** A VXLAN device's two tables. Each path gives a neighbour (its subnet's address, its MAC) and an FDB entry (that MAC, its node). */
export interface WantedVxlanEntries {
  readonly linkIndex: number;
  readonly network: Prefix;
  readonly paths: readonly PeerPath[];
}

export interface WantedWireguardPeer {
  /** The name of its node. */
  readonly name: string;
  readonly settings: WireguardPeer;
}

export interface WantedWireguardPeers {
  readonly linkIndex: number;
  readonly peers: readonly WantedWireguardPeer[];
}

/** All that leads to the peers. */
export interface WantedEntries {
  readonly routes: readonly WantedRoute[];
  readonly vxlan: readonly WantedVxlanEntries[];
  readonly wireguard: readonly WantedWireguardPeers[];
}

/** What a backend may ask about the host. */
export interface LinkFinder {
  readonly indexOf: (deviceName: string) => number;
  /** Returns the link on which a peer's subnet is to be routed past the tunnel, or 0. */
  readonly directLinkTo: (subnet: Prefix) => number;
}

export interface OverlayDriver {
  readonly podMtu: (node: OverlayNode) => number;
  readonly devices: (node: OverlayNode) => WantedDevice[];
  readonly entries: (node: OverlayNode, peers: readonly Peer[], links: LinkFinder) => WantedEntries;
}

export function addressIn(addresses: readonly Address[], family: Family): Address | undefined {
  for (const address of addresses) if (address.family === family) return address;
  return undefined;
}

export function pathIn(peer: Peer, family: Family): PeerPath | undefined {
  for (const path of peer.paths) if (path.address.family === family) return path;
  return undefined;
}

/** A device holds the first address of each subnet, so that the host's own packets to pods have a source that is routed back. */
export function deviceAddresses(node: OverlayNode, families: readonly Family[]): Prefix[] {
  const subnets = node.subnets.filter((subnet) => families.includes(subnet.address.family));
  return subnets.map((subnet) => new Prefix(subnet.address, subnet.address.bytes.length * 8));
}

/** Returns the route straight to a peer, if it is to have one. */
export function directRoute(path: PeerPath, links: LinkFinder): WantedRoute | undefined {
  const linkIndex = links.directLinkTo(path.subnet);
  return linkIndex === 0 ? undefined : { dst: path.subnet, gateway: path.address, linkIndex, isTunnelled: false };
}
