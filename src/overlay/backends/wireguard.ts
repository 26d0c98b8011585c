// The wireguard backend routes the whole network into a device, which picks the peer by its allowed addresses. There is a
// device for each family, or one for both. All have the same key.
import type { Address, Family } from "../../ip/address.ts";
import { plainSettings } from "../../netlink/route/tunnel.ts";
import type { Peer, PeerPath } from "../peer.ts";
import {
  addressIn,
  deviceAddresses,
  type LinkFinder,
  type OverlayDriver,
  type OverlayNode,
  pathIn,
  type WantedDevice,
  type WantedEntries,
  type WantedRoute,
  type WantedWireguardPeer,
  type WantedWireguardPeers,
} from "../wanted.ts";

/** This is enough for an underlay of either family. */
const OVERHEAD = 80;

function podMtu(node: OverlayNode): number {
  return (node.config.backend.mtu || node.uplinkMtu) - OVERHEAD;
}

function device(node: OverlayNode, name: string, port: number, families: readonly Family[]): WantedDevice {
  const settings = plainSettings(undefined, port);
  const addresses = deviceAddresses(node, families);
  return { name, kind: "wireguard", families, mtu: podMtu(node), mac: "", settings, addresses };
}

function devices(node: OverlayNode): WantedDevice[] {
  const { wireguardMode, listenPort, listenPortV6 } = node.config.backend;
  const families: Family[] = [];
  for (const network of node.config.networks) families.push(network.address.family);
  if (wireguardMode !== "separate") return [device(node, "flannel-wg", listenPort, families)];
  const separate: WantedDevice[] = [];
  if (families.includes(4)) separate.push(device(node, "flannel-wg", listenPort, [4]));
  if (families.includes(6)) separate.push(device(node, "flannel-wg-v6", listenPortV6, [6]));
  return separate;
}

/** Whether the address is one of RFC 1918 or RFC 4193. */
function isPrivate(address: Address): boolean {
  const start = address.bytes.readUInt16BE(0);
  if (address.family === 6) return start >> 9 === 0xfc >> 1;
  return start >> 8 === 10 || start >> 4 === 0xac1 || start === 0xc0a8;
}

/** Picks the underlay of a device that carries both families. "auto" takes IPv6 only where that alone is public. */
function underlayPath(node: OverlayNode, v4: PeerPath, v6: PeerPath): PeerPath {
  const mode = node.config.backend.wireguardMode;
  if (mode !== "auto") return mode === "ipv6" ? v6 : v4;
  const own = addressIn(node.publicAddresses, 6);
  return isPrivate(v4.address) && !isPrivate(v6.address) && own !== undefined && !isPrivate(own) ? v6 : v4;
}

function wantedPeer(node: OverlayNode, wanted: WantedDevice, peer: Peer): WantedWireguardPeer | undefined {
  const { wireguardMode, presharedKey, keepaliveSeconds } = node.config.backend;
  const v4 = wanted.families.includes(4) ? pathIn(peer, 4) : undefined;
  const v6 = wanted.families.includes(6) ? pathIn(peer, 6) : undefined;
  const first = v4 ?? v6;
  if (first === undefined) return undefined;
  const hasBoth = v4 !== undefined && v6 !== undefined;
  const endpoint = hasBoth ? underlayPath(node, v4, v6).address : first.address;
  const subnets = hasBoth ? [v4.subnet, v6.subnet] : [first.subnet];
  // A node with one device listens only on ListenPort, though it announces ListenPortV6 for IPv6.
  const announcedPort = v4 !== undefined || wireguardMode === "separate" ? first.port : 0;
  const port = announcedPort || (wanted.settings.port ?? 0);
  const settings = { publicKey: first.publicKey, presharedKey, keepaliveSeconds, endpoint, port, subnets };
  return { name: peer.name, settings };
}

function entries(node: OverlayNode, peers: readonly Peer[], links: LinkFinder): WantedEntries {
  const routes: WantedRoute[] = [];
  const wireguard: WantedWireguardPeers[] = [];
  for (const wanted of devices(node)) {
    const linkIndex = links.indexOf(wanted.name);
    for (const dst of node.config.networks) {
      if (wanted.families.includes(dst.address.family))
        routes.push({ dst, gateway: undefined, linkIndex, isTunnelled: true });
    }
    const wantedPeers: WantedWireguardPeer[] = [];
    for (const peer of peers) {
      const found = wantedPeer(node, wanted, peer);
      if (found !== undefined) wantedPeers.push(found);
    }
    wireguard.push({ linkIndex, peers: wantedPeers });
  }
  return { routes, vxlan: [], wireguard };
}

export function wireguardDriver(): OverlayDriver {
  return { podMtu, devices, entries };
}
