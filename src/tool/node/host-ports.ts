// The host ports that a network's pods should have, and those that the kernel has, whichever portmap made them.
import { attachmentKey, networkTag } from "../../cni/attachment.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import type { Family } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { mappingsIfValid } from "../../plugins/portmap/config.ts";
import { listHostPorts } from "../../rules/host-ports/elements.ts";
import { claimOf, claimsOf, type Forward, forwardTo, type PortMapping } from "../../rules/host-ports/mapping.ts";
import { type HostPortRecord, listHostPortRecords } from "../../rules/host-ports/records.ts";
import { listUpstreamHostPorts } from "../../rules/host-ports/upstream.ts";
import { findLegacySave, hasLegacyNat, iptablesName } from "../../rules/iptables.ts";
import type { Network } from "./network.ts";
import type { Pod } from "./pods.ts";

/** A forward in the kernel. */
export interface PublishedPort {
  readonly forward: Forward;
  readonly containerId: string | undefined;
}

export interface WantedPort {
  readonly forward: Forward;
  readonly pod: Pod;
  /** Our portmap has a record of it, from which it can be restored. */
  readonly isOurs: boolean;
}

export interface HostPorts {
  readonly wanted: readonly WantedPort[];
  readonly published: readonly PublishedPort[];
}

export const NO_HOST_PORTS: HostPorts = { wanted: [], published: [] };

/** Of each claim the first, as portmap takes them. */
function forwardsOf(pod: Pod, mappings: readonly PortMapping[]): Forward[] {
  const forwards = new Map<string, Forward>();
  for (const { address } of pod.addresses) {
    for (const mapping of mappings) {
      const forward = forwardTo(mapping, address);
      if (forward !== undefined && !forwards.has(claimOf(forward))) forwards.set(claimOf(forward), forward);
    }
  }
  return [...forwards.values()];
}

export function isPortOf(pod: Pod, port: PublishedPort): boolean {
  const id = pod.owner?.containerId;
  const isSameContainer = id === undefined || port.containerId === undefined || id === port.containerId;
  return isSameContainer && pod.addresses.some(({ address }) => address.equals(port.forward.target));
}

/** Upstream keeps no record. What the runtime asked for is in its cache, and failing that the rules have to tell. */
function wantedFromUpstream(network: Network, pod: Pod, upstream: readonly PublishedPort[]): Forward[] {
  const asked = pod.cached?.capabilities.peek("portMappings");
  const isServed = network.file.entryOfType(PORTMAP)?.peek("capabilities").peek("portMappings").isTrue() === true;
  if (asked !== undefined && isServed) return forwardsOf(pod, mappingsIfValid(asked));
  return upstream.filter((port) => isPortOf(pod, port)).map((port) => port.forward);
}

/** Without the program, as in our own image, upstream's ports in iptables-legacy would look lost. */
function requireLegacyInSight(family: Family): void {
  if (hasLegacyNat(family) && findLegacySave(family) === undefined)
    throw new Error(`the legacy nat table is in use, but ${iptablesName(family)}-legacy-save is missing`);
}

export function readHostPorts(nft: Nftables, network: Network, pods: readonly Pod[]): HostPorts {
  const isInSubnet = ({ target }: Forward): boolean => network.subnets().some((subnet) => subnet.contains(target));
  const upstream = listUpstreamHostPorts(nft, true)
    .filter((port) => port.network === network.conf.name || isInSubnet(port.forward))
    .map(({ forward, containerId }): PublishedPort => ({ forward, containerId }));
  const ours = listHostPorts(nft)
    .filter((port) => port.label.networkTag() === networkTag(network.conf.name))
    .map(({ forward, label }): PublishedPort => ({ forward, containerId: label.owner()?.containerId }));
  const records = new Map<string, HostPortRecord>();
  for (const record of listHostPortRecords()) records.set(attachmentKey(record.publication.owner), record);

  const wanted: WantedPort[] = [];
  for (const pod of pods) {
    const owner = pod.owner;
    const record = owner === undefined ? undefined : records.get(attachmentKey(owner));
    const forwards =
      record === undefined ? wantedFromUpstream(network, pod, upstream) : forwardsOf(pod, record.mappings);
    for (const forward of forwards) wanted.push({ forward, pod, isOurs: record !== undefined });
  }
  const claims = claimsOf(upstream.map((port) => port.forward));
  for (const { forward, isOurs } of wanted) {
    if (!isOurs && !claims.cover(forward)) requireLegacyInSight(forward.target.family);
  }
  return { wanted, published: [...upstream, ...ours] };
}
