// Finds which of the cluster's Nodes this host is.
import type { Prefix } from "../../ip/prefix.ts";
import { hostName } from "../../sys/namespace.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { KubernetesNode } from "./node-list.ts";

function firstLabel(name: string): string {
  return name.split(".")[0] ?? "";
}

/** Compares two host names, either of which may lack its domain. */
function isSameHost(a: string, b: string): boolean {
  return a === b || a === firstLabel(b) || firstLabel(a) === b;
}

/**
 * Returns the one Node that best matches this host. Neither address nor name is enough: under Vagrant all nodes have one
 * address, and clones of an image have one name. The subnet, which is itself to be checked, only breaks a tie.
 */
export function findOwnNode(
  nodes: readonly KubernetesNode[],
  host: Snapshot,
  subnets: readonly Prefix[],
): KubernetesNode | undefined {
  const ownName = hostName().toLowerCase();
  const likeness = (node: KubernetesNode): number => {
    const hasAddress = node.addresses.some((address) => host.hasAddress(address));
    const hasName = node.hostNames.some((name) => isSameHost(name, ownName));
    if (!hasAddress && !hasName) return 0;
    const hasSubnet = node.podCidrs.some((cidr) => subnets.some((subnet) => subnet.text === cidr.text));
    return (hasAddress && hasName ? 4 : 2) + (hasSubnet ? 1 : 0);
  };
  const highest = nodes.reduce((most, node) => Math.max(most, likeness(node)), 1);
  const best = nodes.filter((node) => likeness(node) === highest);
  return best.length === 1 ? best.at(0) : undefined;
}
