// The overlay as the daemon wants it. The tool has no store, and so infers the peers from the kernel, in overlay.ts.
import type { Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import { driverOf } from "../../overlay/backends/drivers.ts";
import type { Peer } from "../../overlay/peer.ts";
import type { LinkFinder, OverlayNode, WantedDevice, WantedEntries } from "../../overlay/wanted.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";

export interface DevicesSpec {
  readonly networks: readonly Prefix[];
  readonly devices: readonly WantedDevice[];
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
  /** Whether the entries are those of all peers. Unless they are, nothing is removed. */
  readonly isWhole: boolean;
}

/** `devices` are the links of the backend's devices, which must exist. */
export function wantedEntries(
  node: OverlayNode,
  peers: readonly Peer[],
  devices: readonly Link[],
  snapshot: Snapshot,
): WantedEntries {
  const links: LinkFinder = {
    indexOf: (name) => devices.find((link) => link.name === name)?.index ?? 0,
    directLinkTo: (address) => {
      const route = snapshot.routeTo(address);
      return route.gateway === undefined && !route.isLocal ? route.linkIndex : 0;
    },
  };
  return driverOf(node.config.backend.type).entries(node, peers, links);
}
