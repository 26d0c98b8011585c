// Finds an attachment's veth when it is not under its usual name, because upstream added the pod or someone renamed the
// veth. Deleting the wrong link cuts off a live pod, so a doubtful link is never returned.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import { setsIfValid } from "../config/host-local.ts";
import { recordMatches } from "../ipam/liveness.ts";
import { isLeasedTo, type LeaseFiles } from "../ipam/store/lease-files.ts";
import { readRecord } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import { listAddresses } from "../netlink/route/address.ts";
import { type Link, linkByIndex, linkByName } from "../netlink/route/link.ts";
import { SystemError } from "../sys/errno.ts";
import { bootId, type Namespace, openNamespace, ownNamespaceInode } from "../sys/namespace.ts";
import { cachedHostLinkNames } from "./cached-result.ts";
import type { HostNetwork } from "./host-network.ts";
import { PeerReader } from "./veths/peer-addresses.ts";
import { hostEndOf, routeSocketIn } from "./veths/pod-namespace.ts";
import { isOurVeth, isVethOf, vethMac } from "./veths/identity.ts";
import type { VethInventory } from "./veths/inventory.ts";

interface FoundLink {
  readonly link: Link;
  readonly addresses: readonly Address[];
}

function isLeasedToAnother(files: LeaseFiles, address: Address, owner: Attachment): boolean {
  const lease = files.read(address);
  return lease !== undefined && lease.owner.containerId !== "" && !isLeasedTo(lease, owner);
}

/** Returns the configured subnets. Without subnet.env there are none, and the bridge's own addresses are used. */
function subnetsOf(host: HostNetwork, bridgeIndex: number): Prefix[] {
  const configured = setsIfValid(host.conf).flatMap((set) => set.ranges.map((range) => range.subnet));
  if (configured.length > 0 || bridgeIndex === 0) return configured;
  return listAddresses(host.socket, bridgeIndex).map((entry) => entry.prefix);
}

/** Whether another owner's lease matches no veth and no record, and so may belong to a port without an address. */
function hasUnmatchedLease(host: HostNetwork, files: LeaseFiles, owner: Attachment): boolean {
  const held = new Set<string>(host.readAddressesInUse().held.map((entry) => entry.address.text));
  return files.readAll().some((lease) => {
    if (isLeasedTo(lease, owner) || held.has(lease.address.text)) return false;
    const record = readRecord(files, lease.owner);
    return record === undefined || !recordMatches(files, record, lease.address);
  });
}

/**
 * Whether an interface that has none of the owner's leased addresses is nobody else's either. That happens when the
 * leases were wiped, upstream's ADD failed and left its veth, or a virtual machine took the address over.
 */
function isUnclaimed(host: HostNetwork, files: LeaseFiles, owner: Attachment, found: FoundLink): boolean {
  if (found.addresses.length === 0) return !hasUnmatchedLease(host, files, owner);
  const subnets = subnetsOf(host, found.link.master);
  return found.addresses.every((address) => subnets.some((subnet) => subnet.contains(address)));
}

/** Opens the pod's namespace. Every failure counts as "no namespace", since DEL must succeed for any CNI_NETNS. */
function openIfUsable(netns: string): Namespace | undefined {
  try {
    return netns === "" ? undefined : openNamespace(netns);
  } catch (error) {
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

/** Finds the veth from inside the pod, unless it is another attachment's: DEL also follows "already exists". */
export function findThroughNamespace(host: HostNetwork, owner: Attachment, netns: string): FoundLink | undefined {
  const opened = openIfUsable(netns);
  if (opened === undefined) return undefined;
  using namespace = opened;
  using pod = routeSocketIn(namespace);
  const podEnd = linkByName(pod, owner.ifName);
  const link = podEnd === undefined ? undefined : hostEndOf(host.socket, namespace, podEnd);
  if (podEnd === undefined || link === undefined) return undefined;
  const global = listAddresses(pod, podEnd.index).filter((entry) => entry.isGlobal);
  const addresses = global.map((entry) => entry.prefix.address);
  const found: FoundLink = { link, addresses };
  if (isVethOf(link, owner, vethMac(owner))) return found;
  if (isOurVeth(link)) return undefined;

  const files = host.files;
  const isOnOurBridge = link.master === 0 || linkByIndex(host.socket, link.master)?.name === host.bridge;
  if (files === undefined) return isOnOurBridge ? found : undefined;
  if (addresses.some((address) => isLeasedToAnother(files, address, owner))) return undefined;
  if (addresses.some((address) => isLeasedTo(files.read(address), owner))) return found;
  return isOnOurBridge && isUnclaimed(host, files, owner, found) ? found : undefined;
}

/**
 * Finds the owner's veth by its record or, for a lease that upstream wrote, by the runtime's cached result. Holding the
 * leased address is no proof by itself: after a wipe or a restored backup, the holder may be another pod.
 */
export function findThroughLeases(
  host: HostNetwork,
  store: LeaseStore,
  owner: Attachment,
  inventory: () => VethInventory,
): Link | undefined {
  const files = store.files;
  const record = readRecord(files, owner);
  const leased = store.leasesOf(owner).map((lease) => lease.address);
  const showsOnlyOwner = (shown: readonly Prefix[]): boolean =>
    shown.some((prefix) => leased.some((address) => address.equals(prefix.address))) &&
    !shown.some((prefix) => isLeasedToAnother(files, prefix.address, owner));

  if (record !== undefined && record.bootId === bootId() && record.hostNamespace === ownNamespaceInode()) {
    const link = linkByIndex(host.socket, record.vethIndex);
    if (link !== undefined && isVethOf(link, owner, vethMac(owner))) return link;
    // Someone may have changed the veth's name, MAC and alias. But its index may also be another pod's by now.
    if (link !== undefined && link.kind === "veth" && !isOurVeth(link)) {
      if (showsOnlyOwner(new PeerReader(host.socket).read(link).addresses)) return link;
    }
  }
  if (leased.every((address) => record !== undefined && recordMatches(files, record, address))) return undefined;

  const own = inventory().vethOf(owner, 0);
  if (own !== undefined) return own.link;
  const reported = cachedHostLinkNames(owner);
  const foreignPorts = inventory().foreignPortsOn(host.bridge);
  return foreignPorts.find((port) => reported.includes(port.link.name) && showsOnlyOwner(port.addresses))?.link;
}
