// How much of each thing one network has, for `metrics`. What could not be counted is left out, and never given as 0.
import type { Family } from "../../ip/address.ts";
import type { Usage } from "../../node/spec/leases.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";

interface PeerCount {
  readonly family: Family;
  readonly count: number;
}

export class Census {
  readonly network: string;
  readonly peers: PeerCount[] = [];
  ranges: Usage[] = [];
  readonly hostPorts: number | undefined;

  constructor(spec: NetworkSpec) {
    this.network = spec.network.conf.name;
    this.hostPorts = spec.hostPorts?.published.length;
    if (!spec.isPrimary || !spec.network.isFlannel) return;
    for (const subnet of spec.subnets) {
      const family = subnet.address.family;
      const peers = spec.peersIn(family);
      if (!peers.some((peer) => peer.isWholeNetwork)) this.peers.push({ family, count: peers.length });
    }
  }
}
