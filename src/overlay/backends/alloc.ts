// The alloc backend only gives the node its subnets. Another program routes them.
import type { OverlayDriver, WantedDevice, WantedEntries } from "../wanted.ts";

export function allocDriver(): OverlayDriver {
  return {
    podMtu: (node) => node.uplinkMtu,
    devices: (_node): WantedDevice[] => [],
    entries: (_node, _peers, _links): WantedEntries => ({ routes: [], vxlan: [], wireguard: [] }),
  };
}
