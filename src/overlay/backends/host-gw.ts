// The host-gw backend has no tunnel. Each peer is the gateway to its own subnet, so all nodes must share a link.
import type { Peer } from "../peer.ts";
import type { LinkFinder, OverlayDriver, OverlayNode, WantedDevice, WantedEntries, WantedRoute } from "../wanted.ts";

function entries(node: OverlayNode, peers: readonly Peer[], _links: LinkFinder): WantedEntries {
  const routes: WantedRoute[] = [];
  for (const peer of peers) {
    for (const path of peer.paths) {
      routes.push({ dst: path.subnet, gateway: path.address, linkIndex: node.uplinkIndex, isTunnelled: false });
    }
  }
  return { routes, vxlan: [], wireguard: [] };
}

export function hostGwDriver(): OverlayDriver {
  return { podMtu: (node) => node.uplinkMtu, devices: (_node): WantedDevice[] => [], entries };
}
