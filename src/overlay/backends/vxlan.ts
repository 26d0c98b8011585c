// The vxlan backend has a device for each family, over an underlay of that family. A packet finds its peer in three steps:
// a route to the first address of the peer's subnet, a neighbour with the peer's MAC, and an FDB entry with its address.
import type { Family } from "../../ip/address.ts";
import { IPV6_MIN_MTU } from "../../ip/mtu.ts";
import { isEnabled, type NetworkConfig } from "../network.ts";
import type { Peer, PeerPath } from "../peer.ts";
import {
  addressIn,
  deviceAddresses,
  directRoute,
  type LinkFinder,
  type OverlayDriver,
  type OverlayNode,
  pathIn,
  type WantedDevice,
  type WantedEntries,
  type WantedRoute,
  type WantedVxlanEntries,
} from "../wanted.ts";

const V4_OVERHEAD = 50;
const V6_OVERHEAD = 70;

function deviceName(node: OverlayNode, family: Family): string {
  return `flannel${family === 4 ? "" : "-v6"}.${node.config.backend.vni}`;
}

/** The kernel allows no more than the uplink can carry. */
function deviceMtu(node: OverlayNode, family: Family): number {
  const configured = node.config.backend.mtu;
  const underlay = configured === 0 ? node.uplinkMtu : Math.min(configured, node.uplinkMtu);
  return family === 4 ? underlay - V4_OVERHEAD : Math.max(underlay - V6_OVERHEAD, IPV6_MIN_MTU);
}

function podMtu(node: OverlayNode): number {
  return deviceMtu(node, isEnabled(node.config, 6) ? 6 : 4);
}

/** Returns the MTU that upstream gives pods where we give `mtu`. It allows for IPv4's header even over IPv6. */
export function upstreamsPodMtu(config: NetworkConfig, mtu: number): number {
  return config.backend.type === "vxlan" && isEnabled(config, 6) ? mtu + V6_OVERHEAD - V4_OVERHEAD : mtu;
}

function device(node: OverlayNode, family: Family): WantedDevice {
  const { vni, port, gbp, learning } = node.config.backend;
  return {
    name: deviceName(node, family),
    kind: "vxlan",
    families: [family],
    mtu: deviceMtu(node, family),
    mac: family === 4 ? node.announced.mac : node.announced.v6Mac,
    settings: {
      local: addressIn(node.localAddresses, family),
      uplinkIndex: node.uplinkIndex,
      vni,
      port: port === 0 ? undefined : port,
      remote: undefined,
      hasGbp: gbp,
      learns: learning,
    },
    addresses: deviceAddresses(node, [family]),
  };
}

function devices(node: OverlayNode): WantedDevice[] {
  return node.config.networks.map((network) => device(node, network.address.family));
}

function entries(node: OverlayNode, peers: readonly Peer[], links: LinkFinder): WantedEntries {
  const routes: WantedRoute[] = [];
  const vxlan: WantedVxlanEntries[] = [];
  for (const network of node.config.networks) {
    const linkIndex = links.indexOf(deviceName(node, network.address.family));
    const paths: PeerPath[] = [];
    for (const peer of peers) {
      const path = pathIn(peer, network.address.family);
      if (path === undefined) continue;
      // A peer that is routed directly keeps its entries, so that one route is all it takes to fall back.
      paths.push(path);
      routes.push(
        directRoute(path, links) ?? { dst: path.subnet, gateway: path.subnet.address, linkIndex, isTunnelled: true },
      );
    }
    vxlan.push({ linkIndex, network, paths });
  }
  return { routes, vxlan, wireguard: [] };
}

export function vxlanDriver(): OverlayDriver {
  return { podMtu, devices, entries };
}
