// Finding what an attachment has left on the host, for a DEL or a GC that names it.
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
import type { Occasion } from "./resource-kinds.ts";
import { Remains } from "./teardown.ts";
import type { VethAlias } from "./veths/alias.ts";
import { isVethName, isVethOf, vethMac } from "./veths/identity.ts";
import { lazyInventory } from "./veths/inventory.ts";

/** The leases that name the owner, and any of `given` whose file has since been emptied. */
function leasesToRelease(store: LeaseStore, owner: Attachment, given: readonly Address[]): Lease[] {
  const leases = store.leasesOf(owner);
  for (const address of given) {
    if (leases.some((lease) => lease.address.equals(address))) continue;
    const lease = store.files.read(address);
    if (lease !== undefined && lease.isEmpty && store.isUnused(address)) leases.push(lease);
  }
  return leases;
}

/** One owner's leases, once its link is gone. `seen` holds the addresses that the link had. */
function remainingLeases(store: LeaseStore, owner: Attachment, seen: readonly Address[]): Lease[] {
  const written: readonly WrittenLease[] = readRecord(store.files, owner)?.leases ?? [];
  const own = leasesToRelease(store, owner, [...seen, ...written.map((lease) => lease.address)]);
  // A lease in the oldest format may be that of another interface of the container.
  return own.length > 0 ? own : store.bareLeasesOf(owner).filter((lease) => store.isUnused(lease.address));
}

/**
 * Whether upstream has added the owner again, and so written this lease, since our veth was deleted. Upstream's veth has
 * no alias, so the index has marked its address.
 */
function isUpstreamsNewLease(store: LeaseStore, lease: Lease): boolean {
  const record = store.isHeldByOther(lease.address) ? readRecord(store.files, lease.owner) : undefined;
  return record !== undefined && !recordMatches(store.files, record, lease.address);
}

/** The usual case: the veth's alias says all there is to know, and the cost does not depend on other pods. */
export function remainsByAlias(owner: Attachment, veth: Link, alias: VethAlias): Remains {
  const remains = new Remains("DEL", [owner]);
  remains.links.push(veth.index);
  remains.goByAlias(alias);
  remains.pickLeases = (store) =>
    leasesToRelease(store, owner, remains.addresses).filter((lease) => !isUpstreamsNewLease(store, lease));
  return remains;
}

/** For a link that was not under the owner's names a moment ago. If it is now, a new ADD has made it. */
function isNewVeth(link: Link, owner: Attachment): boolean {
  const mac = vethMac(owner);
  return isVethName(link.name, mac) && isVethOf(link, owner, mac);
}

/** What has been found of one owner. `veth` is what is under its names, and `netns` its pod, or "". */
export class Traces {
  readonly owner: Attachment;
  link: Link | undefined;
  /** What the pod's interface shows. */
  readonly shown: Address[] = [];
  readonly leased: Address[] = [];

  constructor(host: HostNetwork, owner: Attachment, veth: Link | undefined, netns: string) {
    this.owner = owner;
    const found = veth === undefined ? findThroughNamespace(host, owner, netns) : undefined;
    this.link = veth;
    if (found === undefined || isNewVeth(found.link, owner)) return;
    this.link = found.link;
    for (const address of found.addresses) this.shown.push(address);
  }
}

/** Completes the traces from the leases and records, whoever added the pods. */
export function searchForRemains(host: HostNetwork, occasion: Occasion, all: readonly Traces[]): Remains {
  const identities = new Set<string>();
  host.withLeasesForCleanup((store) => {
    const inventory = lazyInventory(host.socket);
    for (const traces of all) {
      const link = traces.link === undefined ? findThroughLeases(host, store, traces.owner, inventory) : undefined;
      if (link !== undefined && !isNewVeth(link, traces.owner)) traces.link = link;
      for (const { address } of remainingLeases(store, traces.owner, traces.shown)) {
        traces.leased.push(address);
        identities.add(store.files.identity(address));
      }
    }
  });

  const remains = new Remains(
    occasion,
    all.map((traces) => traces.owner),
  );
  for (const { owner, link, shown, leased } of all) {
    if (link !== undefined) remains.links.push(link.index);
    remains.addresses.push(...shown.concat(leased));
    const hasTrace = link !== undefined || leased.length > 0;
    if (mayHaveIptablesMasquerade(host, owner, leased, hasTrace)) remains.mayHaveIptablesMasquerade = true;
  }
  // A lease that has appeared since the search, and whose address a veth holds, is that of a new ADD by upstream.
  remains.pickLeases = (store) =>
    all
      .flatMap((traces) => remainingLeases(store, traces.owner, traces.shown))
      .filter((lease) => identities.has(store.files.identity(lease.address)) || !store.isHeldByOther(lease.address));
  return remains;
}
