// Counts a network's peers, leases and host ports for `metrics`. What could not be counted is left out, and is never 0.
import type { Family } from "../../ip/address.ts";
import type { RangeUsage } from "../../node/spec/leases.ts";
import type { NetworkSpec } from "../../node/spec/node-spec.ts";

export class Census {
  readonly network: string;
  readonly peers: { readonly family: Family; readonly count: number }[] = [];
  ranges: RangeUsage[] = [];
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
