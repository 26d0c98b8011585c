// The overlay as the daemon wants it. Beside another daemon the tool infers the peers from the kernel, in overlay.ts.
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import { driverOf } from "../../overlay/backends/drivers.ts";
import type { Peer } from "../../overlay/peer.ts";
import type { LinkFinder, OverlayNode, WantedDevice, WantedEntries } from "../../overlay/wanted.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";

/** A device as this daemon has made or adopted it. The config leaves these open, but the peers rely on them. */
export interface KnownDevice {
  readonly name: string;
  readonly index: number;
  readonly mac: string;
  /** VXLAN's UDP port, or 0. */
  readonly port: number;
}

export interface DevicesSpec {
  readonly networks: readonly Prefix[];
  readonly devices: readonly WantedDevice[];
  readonly knownDevices: readonly KnownDevice[];
  /** The private key of WireGuard's devices. This is a secret. */
  readonly privateKey: string;
}

export interface PeersSpec {
  readonly networks: readonly Prefix[];
  readonly entries: WantedEntries;
  /** This node's subnets, if they are to have blackhole routes. */
  readonly blackholes: readonly Prefix[];
  /** The nodes that have announced something new since the last sync. */
  readonly changedPeers: readonly string[];
  /** The subjects of the entries that differ because the wanted state has changed, and not the kernel. */
  readonly news: readonly string[];
  /** Whether that holds for every entry. */
  readonly isAllNews: boolean;
  /** Whether the entries are those of all peers. Unless they are, nothing is removed. */
  readonly isWhole: boolean;
}

/** A peer's subnet that could be routed past the tunnel, since no gateway lies between the nodes. */
export interface NearPeer {
  readonly subnet: string;
  readonly linkIndex: number;
  readonly isDirect: boolean;
}

/** With `keepsRoutes`, a subnet that the kernel routes directly counts as proven too. */
export function nearPeers(
  node: OverlayNode,
  peers: readonly Peer[],
  provenSubnets: readonly string[],
  keepsRoutes: boolean,
  snapshot: Snapshot,
): NearPeer[] {
  const near: NearPeer[] = [];
  const { type, directRouting } = node.config.backend;
  if (!directRouting || (type !== "vxlan" && type !== "ipip")) return near;
  const proven = new Set<string>(provenSubnets);
  for (const peer of peers) {
    for (const { subnet, address } of peer.paths) {
      const { gateway, isLocal, linkIndex } = snapshot.routeTo(address);
      if (gateway !== undefined || isLocal || linkIndex === 0) continue;
      const present = keepsRoutes ? snapshot.routeTo(subnet.address) : undefined;
      const isKept = present !== undefined && present.linkIndex === linkIndex && present.gateway?.text === address.text;
      near.push({ subnet: subnet.text, linkIndex, isDirect: isKept || proven.has(subnet.text) });
    }
  }
  return near;
}

/** Returns the entries for these of the config's networks. `devices` are the links that carry them. */
export function wantedEntries(
  node: OverlayNode,
  networks: readonly Prefix[],
  peers: readonly Peer[],
  devices: readonly Link[],
  near: readonly NearPeer[],
): WantedEntries {
  const directLinks = new Map<string, number>();
  for (const { subnet, linkIndex, isDirect } of near) if (isDirect) directLinks.set(subnet, linkIndex);
  const links: LinkFinder = {
    indexOf: (name) => devices.find((link) => link.name === name)?.index ?? 0,
    directLinkTo: (subnet) => directLinks.get(subnet.text) ?? 0,
  };
  const all = driverOf(node.config.backend.type).entries(node, peers, links);
  if (networks.length === node.config.networks.length) return all;
  const isCarried = (prefix: Prefix): boolean => networks.some((network) => network.covers(prefix));
  return {
    routes: all.routes.filter((route) => isCarried(route.dst)),
    vxlan: all.vxlan.filter((entries) => isCarried(entries.network)),
    wireguard: all.wireguard.filter((entries) => entries.linkIndex !== 0),
  };
}
