// Finds what attachments have left on the host, and plans their teardown for a DEL or a GC.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import { recordMatches } from "../ipam/liveness.ts";
import type { Lease } from "../ipam/store/lease-files.ts";
import { readRecord, type WrittenLease } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import type { Link } from "../netlink/route/link.ts";
import { findThroughLeases, findThroughNamespace } from "./find-veth.ts";
import type { HostNetwork } from "./host-network.ts";
import { mayHaveIptablesMasquerade } from "./masquerade.ts";
import type { TeardownReason } from "./resource-kinds.ts";
import { TeardownPlan } from "./teardown.ts";
import type { VethAlias } from "./veths/alias.ts";
import { isVethName, isVethOf, vethMac } from "./veths/identity.ts";
import { lazyInventory } from "./veths/inventory.ts";

/** Lists the leases that name the owner, and those of `given` whose file is empty and whose address is unused. */
function leasesToRelease(store: LeaseStore, owner: Attachment, given: readonly Address[]): Lease[] {
  const leases = store.leasesOf(owner);
  for (const address of given) {
    if (leases.some((lease) => lease.address.equals(address))) continue;
    const lease = store.files.read(address);
    if (lease !== undefined && lease.isEmpty && store.isUnused(address)) leases.push(lease);
  }
  return leases;
}

/** Lists the leases to free once the owner's link is gone. `seen` holds the addresses that the link had. */
function remainingLeases(store: LeaseStore, owner: Attachment, seen: readonly Address[]): Lease[] {
  const written: readonly WrittenLease[] = readRecord(store.files, owner)?.leases ?? [];
  const own = leasesToRelease(store, owner, [...seen, ...written.map((lease) => lease.address)]);
  // A lease in the oldest format may be that of another interface of the container.
  return own.length > 0 ? own : store.bareLeasesOf(owner).filter((lease) => store.isUnused(lease.address));
}

/**
 * Whether upstream wrote this lease for a new ADD of the owner, after our veth was deleted. Upstream's veth has no
 * alias, so the index marks its address as held by another.
 */
function isUpstreamsNewLease(store: LeaseStore, lease: Lease): boolean {
  const record = store.isHeldByOther(lease.address) ? readRecord(store.files, lease.owner) : undefined;
  return record !== undefined && !recordMatches(store.files, record, lease.address);
}

/** Plans the usual DEL, in which the veth's alias lists everything. Its cost does not depend on other pods. */
export function planFromAlias(owner: Attachment, veth: Link, alias: VethAlias): TeardownPlan {
  const plan = new TeardownPlan("DEL", [owner]);
  plan.links.push(veth.index);
  plan.useAlias(alias);
  plan.pickLeases = (store) =>
    leasesToRelease(store, owner, plan.addresses).filter((lease) => !isUpstreamsNewLease(store, lease));
  return plan;
}

/** Whether a new ADD has just made this link. The caller found no veth under the owner's names a moment ago. */
function isNewVeth(link: Link, owner: Attachment): boolean {
  const mac = vethMac(owner);
  return isVethName(link.name, mac) && isVethOf(link, owner, mac);
}

/** The link and addresses that have been found of one owner. */
export class FoundOwner {
  readonly owner: Attachment;
  link: Link | undefined;
  readonly onPod: Address[] = [];
  readonly leased: Address[] = [];

  /** `veth` is the link under the owner's names. Without one, the pod is searched, unless `netns` is "". */
  constructor(host: HostNetwork, owner: Attachment, veth: Link | undefined, netns: string) {
    this.owner = owner;
    const found = veth === undefined ? findThroughNamespace(host, owner, netns) : undefined;
    this.link = veth;
    if (found === undefined || isNewVeth(found.link, owner)) return;
    this.link = found.link;
    for (const address of found.addresses) this.onPod.push(address);
  }
}

/** Searches the leases and records for more of each owner, and plans the teardown. It also finds upstream's pods. */
export function planBySearch(host: HostNetwork, reason: TeardownReason, all: readonly FoundOwner[]): TeardownPlan {
  const identities = new Set<string>();
  host.withLeasesForCleanup((store) => {
    const inventory = lazyInventory(host.socket);
    for (const found of all) {
      const link = found.link === undefined ? findThroughLeases(host, store, found.owner, inventory) : undefined;
      if (link !== undefined && !isNewVeth(link, found.owner)) found.link = link;
      for (const { address } of remainingLeases(store, found.owner, found.onPod)) {
        found.leased.push(address);
        identities.add(store.files.identity(address));
      }
    }
  });

  const owners = all.map((found) => found.owner);
  const plan = new TeardownPlan(reason, owners);
  for (const { owner, link, onPod, leased } of all) {
    if (link !== undefined) plan.links.push(link.index);
    plan.addresses.push(...onPod.concat(leased));
    if (mayHaveIptablesMasquerade(host, owner, leased, link !== undefined || leased.length > 0))
      plan.mayHaveIptablesMasquerade = true;
  }
  // A lease that has appeared since the search, and whose address a veth holds, is that of a new ADD by upstream.
  plan.pickLeases = (store) =>
    all
      .flatMap((found) => remainingLeases(store, found.owner, found.onPod))
      .filter((lease) => identities.has(store.files.identity(lease.address)) || !store.isHeldByOther(lease.address));
  return plan;
}
