// Finding the links of an attachment when its veth is not simply there under its name: upstream added the pod, or
// the namespace is gone, or someone renamed the veth. Deleting the wrong link cuts off a live pod, so doubt means no.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import { setsIfValid } from "../ipam/config.ts";
import { isLeasedTo, type LeaseFiles } from "../ipam/lease-files.ts";
import { recordMatches } from "../ipam/liveness.ts";
import { readRecord } from "../ipam/records.ts";
import type { LeaseStore } from "../ipam/store.ts";
import { listAddresses } from "../netlink/address.ts";
import { type Link, linkByIndex, linkByName } from "../netlink/link.ts";
import { SystemError } from "../sys/errno.ts";
import { bootId, type Namespace, openNamespace, ownNamespaceInode } from "../sys/namespace.ts";
import { hostEndOf, routeSocketIn } from "./pod-namespace.ts";
import { isRecordedVeth, type Scan } from "./scan.ts";
import type { Site } from "./site.ts";
import { isOurVeth, isVethOf, vethMac } from "./veth-identity.ts";

export interface FoundLink {
  readonly link: Link;
  readonly addresses: readonly Address[];
}

/** Whether an interface with no lease of the owner's is nobody else's either: the leases were wiped, or never made. */
function isUnclaimed(site: Site, files: LeaseFiles, addresses: readonly Address[]): boolean {
  const sets = setsIfValid(site.conf);
  const isFree = (address: Address): boolean => (files.read(address)?.owner.containerId ?? "") === "";
  return addresses.every((address) => isFree(address) && sets.some((set) => set.contains(address)));
}

function findIn(site: Site, owner: Attachment, namespace: Namespace): FoundLink | undefined {
  using pod = routeSocketIn(namespace);
  const podEnd = linkByName(pod, owner.ifName);
  const link = podEnd === undefined ? undefined : hostEndOf(site.host, namespace, podEnd);
  if (podEnd === undefined || link === undefined) return undefined;
  const global = listAddresses(pod, podEnd.index).filter((entry) => entry.isGlobal);
  const addresses = global.map((entry) => entry.prefix.address);
  if (isVethOf(link, owner, vethMac(owner))) return { link, addresses };
  if (isOurVeth(link)) return undefined;

  const files = site.files;
  if (files !== undefined && addresses.some((address) => isLeasedTo(files.read(address), owner)))
    return { link, addresses };
  const isOnOurBridge = link.master === 0 || linkByIndex(site.host, link.master)?.name === site.bridge;
  return isOnOurBridge && (files === undefined || isUnclaimed(site, files, addresses))
    ? { link, addresses }
    : undefined;
}

function openIfUsable(netns: string): Namespace | undefined {
  try {
    return netns === "" ? undefined : openNamespace(netns);
  } catch (error) {
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

/** The interface in the pod, unless it is another attachment's: a runtime also sends DEL after "already exists". */
export function findThroughNamespace(site: Site, owner: Attachment, netns: string): FoundLink | undefined {
  const opened = openIfUsable(netns);
  if (opened === undefined) return undefined;
  using namespace = opened;
  return findIn(site, owner, namespace);
}

/** The owner's veth, going by its record or, for a lease that upstream wrote, by who holds the address. */
export function findThroughLeases(
  site: Site,
  store: LeaseStore,
  owner: Attachment,
  scan: () => Scan,
): Link | undefined {
  const record = readRecord(store.files, owner);
  const leases = store.leasesOf(owner);
  const unrecorded = leases.filter(
    (lease) => record === undefined || !recordMatches(store.files, record, lease.address),
  );
  if (record !== undefined && record.bootId === bootId() && record.hostNamespace === ownNamespaceInode()) {
    const link = linkByIndex(site.host, record.vethIndex);
    const isVouchedFor =
      link !== undefined && unrecorded.length < leases.length && isRecordedVeth(link, record.vethIndex);
    if (link !== undefined && (isVouchedFor || isVethOf(link, owner, vethMac(owner)))) return link;
  }
  if (unrecorded.length === 0) return undefined;

  const own = scan().vethOf(owner, 0);
  if (own !== undefined) return own.link;
  const strangers = scan().strangersOn(site.bridge);
  const holders = strangers.filter((port) =>
    unrecorded.some((lease) => port.addresses.some((held) => held.address.equals(lease.address))),
  );
  return holders.length === 1 ? holders[0]?.link : undefined;
}
