// The host ports that a network's pods should have, and those that the kernel has, whichever portmap made them.
import { attachmentKey } from "../../cni/attachment.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import type { PortMapping } from "../../config/port-mapping.ts";
import { mappingsIfValid } from "../../config/portmap.ts";
import type { Family } from "../../ip/address.ts";
import { Claims, type Forward, forwardsTo } from "../../rules/host-ports/mapping.ts";
import { listOldPorts } from "../../rules/host-ports/old-maps.ts";
import { listAllPublished } from "../../rules/host-ports/published.ts";
import { type HostPortRecord, listHostPortRecords } from "../../rules/host-ports/records.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { findIptablesProgram, hasLegacyTable, iptablesName } from "../../rules/writer/programs.ts";
import type { Network } from "./network.ts";
import type { Pod } from "./pods.ts";

export interface PublishedPort {
  readonly forward: Forward;
  readonly containerId: string | undefined;
  readonly network: string | undefined;
}

export interface WantedPort {
  readonly forward: Forward;
  readonly pod: Pod;
  /** True if our portmap has a record from which the port can be restored. */
  readonly isOurs: boolean;
}

export interface HostPorts {
  readonly wanted: readonly WantedPort[];
  readonly published: readonly PublishedPort[];
}

/** Lists every host port of the node, oldest first in each table. */
export function listPublishedPorts(tables: HostTables): PublishedPort[] {
  const ports: PublishedPort[] = [];
  for (const published of listAllPublished(tables, true)) {
    const containerId = published.containerId === "" ? undefined : published.containerId;
    const network = published.network === "" ? undefined : published.network;
    for (const forward of published.forwards()) ports.push({ forward, containerId, network });
  }
  for (const old of listOldPorts(tables.nft)) {
    const { owner } = old;
    for (const forward of old.forwards())
      ports.push({ forward, containerId: owner?.containerId, network: owner?.network });
  }
  return ports;
}

/** Returns a pod's forwards. If two mappings match the same packets, only the first counts. */
function forwardsOf(pod: Pod, mappings: readonly PortMapping[]): Forward[] {
  const claimed = new Set<string>();
  return pod.addresses
    .flatMap(({ address }) => forwardsTo(mappings, address))
    .filter(({ target, protocol, hostIP, hostPort }) => {
      const count = claimed.size;
      claimed.add(`${target.family} ${protocol} ${hostIP?.text ?? ""} ${hostPort}`);
      return claimed.size > count;
    });
}

export function isPortOf(pod: Pod, port: PublishedPort): boolean {
  const id = pod.owner?.containerId;
  const isSameContainer = id === undefined || port.containerId === undefined || id === port.containerId;
  return isSameContainer && pod.addresses.some(({ address }) => address.equals(port.forward.target));
}

/** Returns the forwards of a pod without a record: what the runtime's cache asks for, or else what the rules hold. */
function wantedFromUpstream(network: Network, pod: Pod, upstream: readonly PublishedPort[]): Forward[] {
  const asked = pod.cached?.capabilities.peek("portMappings");
  const isServed = network.file.entryOfType(PORTMAP)?.peek("capabilities").peek("portMappings").isTrue() === true;
  if (asked !== undefined && isServed) return forwardsOf(pod, mappingsIfValid(asked));
  return upstream.filter((port) => isPortOf(pod, port)).map((port) => port.forward);
}

/** Throws if iptables-legacy is in use but cannot be read, as in a container without its programs. Its ports would look lost. */
function requireLegacyReadable(family: Family): void {
  if (hasLegacyTable(family, "nat") && findIptablesProgram(family, "legacy", "save") === undefined)
    throw new Error(`the legacy nat table is in use, but ${iptablesName(family)}-legacy-save is missing`);
}

export function readHostPorts(tables: HostTables, network: Network, pods: readonly Pod[]): HostPorts {
  const isInSubnet = ({ target }: Forward): boolean => network.subnets().some((subnet) => subnet.contains(target));
  const all = listPublishedPorts(tables);
  const published = all.filter((port) => port.network === network.conf.name || isInSubnet(port.forward));
  const records = new Map<string, HostPortRecord>();
  for (const record of listHostPortRecords()) records.set(attachmentKey(record.publication.owner), record);

  const wanted: WantedPort[] = [];
  for (const pod of pods) {
    const owner = pod.owner;
    const record = owner === undefined ? undefined : records.get(attachmentKey(owner));
    const forwards =
      record === undefined ? wantedFromUpstream(network, pod, published) : forwardsOf(pod, record.publication.mappings);
    // podman sends a container's mappings to each of its networks. The first to get them serves the port.
    const own = all.filter((port) => port.containerId !== undefined && port.containerId === owner?.containerId);
    const firstOwn = own.findIndex((port) => isPortOf(pod, port));
    const servedBySibling = new Claims(own.slice(0, Math.max(firstOwn, 0)).map((port) => port.forward));
    for (const forward of forwards) {
      if (!servedBySibling.cover(forward)) wanted.push({ forward, pod, isOurs: record !== undefined });
    }
  }
  const claims = new Claims(published.map((port) => port.forward));
  for (const { forward } of wanted) {
    if (!claims.cover(forward)) requireLegacyReadable(forward.target.family);
  }
  return { wanted, published };
}
