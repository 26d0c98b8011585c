// Checks the subnets that a store assigns to this node.
import type { Prefix } from "../../ip/prefix.ts";
import { type NetworkConfig, networkKey } from "../../overlay/network.ts";
import { subnetFor } from "../../overlay/peer.ts";

/** Returns one subnet for each network, or throws. `remedyIfMissing` says how the store gives a node a subnet. */
export function checkOwnSubnets(config: NetworkConfig, texts: readonly string[], remedyIfMissing: string): Prefix[] {
  const subnets: Prefix[] = [];
  for (const network of config.networks) {
    const family = network.address.family;
    const subnet = subnetFor(network, texts);
    if (subnet === undefined) throw new Error(`it has no IPv${family} subnet; ${remedyIfMissing}`);
    if (!network.covers(subnet)) {
      const key = networkKey(family);
      const remedy = `set ${key} in net-conf.json to the cluster's pod network, and restart flanneld`;
      throw new Error(`its subnet ${subnet.text} is outside ${key} ${network.text}; ${remedy}`);
    }
    if (subnet.hostBits() < 2) throw new Error(`its subnet ${subnet.text} has no room for a pod; give it a larger one`);
    subnets.push(subnet);
  }
  return subnets;
}
