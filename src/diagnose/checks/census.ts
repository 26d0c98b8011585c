// How much of each thing one network has, for `metrics`. What could not be counted is left out, and never given as 0.
import type { Family } from "../../ip/address.ts";
import type { Usage } from "../../node/snapshot/lease-report.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";

interface PeerCount {
  readonly family: Family;
  readonly count: number;
}

export class Census {
  readonly network: string;
  readonly peers: PeerCount[] = [];
  ranges: Usage[] = [];
  hostPorts: number | undefined = undefined;

  constructor(snapshot: NetworkSnapshot) {
    this.network = snapshot.network.conf.name;
    if (!snapshot.isPrimary || !snapshot.network.isFlannel) return;
    for (const subnet of snapshot.subnets) {
      const family = subnet.address.family;
      const peers = snapshot.peersIn(family);
      if (!peers.some((peer) => peer.isWholeNetwork)) this.peers.push({ family, count: peers.length });
    }
  }
}
