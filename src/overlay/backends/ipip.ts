// The ipip backend wraps IPv4 in IPv4. Its one device has no far end, and sends each packet to the gateway of its route.
import { plainSettings } from "../../netlink/route/tunnel.ts";
import type { Peer } from "../peer.ts";
import {
  addressIn,
  deviceAddresses,
  directRoute,
  type LinkFinder,
  type OverlayDriver,
  type OverlayNode,
  type WantedDevice,
  type WantedEntries,
  type WantedRoute,
} from "../wanted.ts";

const DEVICE_NAME = "flannel.ipip";
const OVERHEAD = 20;

function podMtu(node: OverlayNode): number {
  return node.uplinkMtu - OVERHEAD;
}

/** The local address also tells the device from the kernel's own tunl0, which has none. */
function devices(node: OverlayNode): WantedDevice[] {
  const settings = plainSettings(addressIn(node.localAddresses, 4), undefined);
  const addresses = deviceAddresses(node, [4]);
  return [{ name: DEVICE_NAME, kind: "ipip", families: [4], mtu: podMtu(node), mac: "", settings, addresses }];
}

function entries(_node: OverlayNode, peers: readonly Peer[], links: LinkFinder): WantedEntries {
  const linkIndex = links.indexOf(DEVICE_NAME);
  const routes: WantedRoute[] = [];
  for (const peer of peers) {
    for (const path of peer.paths) {
      const tunnelled: WantedRoute = { dst: path.subnet, gateway: path.address, linkIndex, isTunnelled: true };
      routes.push(directRoute(path, links) ?? tunnelled);
    }
  }
  return { routes, vxlan: [], wireguard: [] };
}

export function ipipDriver(): OverlayDriver {
  return { podMtu, devices, entries };
}
