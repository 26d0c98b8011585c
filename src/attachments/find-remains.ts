// Finding what an attachment has left on the host, for a DEL or a GC that names it.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import type { Lease } from "../ipam/store/lease-files.ts";
import { readRecord, type WrittenLease } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import type { Link } from "../netlink/route/link.ts";
import { findThroughLeases, findThroughNamespace } from "./find-veth.ts";
import type { HostNetwork } from "./host-network.ts";
import type { Occasion } from "./resource-kinds.ts";
import { Remains } from "./teardown.ts";
import type { VethAlias } from "./veth-alias.ts";
import { findVethOf } from "./veth-identity.ts";
import { lazyInventory } from "./veth-inventory.ts";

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

/** The usual case: the veth's alias says all there is to know, and the cost does not depend on other pods. */
export function remainsByAlias(owner: Attachment, veth: Link, alias: VethAlias): Remains {
  const remains = new Remains("DEL", [owner]);
  remains.links.push(veth.index);
  remains.goByAlias(alias);
  remains.pickLeases = (store) => leasesToRelease(store, owner, remains.addresses);
  return remains;
}

/** Looks for every trace of the owners, whoever added them. `netns` is the pod of a single owner, or "". */
export function searchForRemains(
  host: HostNetwork,
  occasion: Occasion,
  owners: readonly Attachment[],
  netns: string,
): Remains {
  const remains = new Remains(occasion, owners);
  const seen: Address[] = [];
  const unfound: Attachment[] = [];
  for (const owner of owners) {
    const veth = findVethOf(host.socket, owner);
    const found = veth === undefined ? findThroughNamespace(host, owner, netns) : undefined;
    const link = veth ?? found?.link;
    if (link === undefined) unfound.push(owner);
    else remains.links.push(link.index);
    if (found !== undefined) seen.push(...found.addresses);
  }
  remains.addresses.push(...seen);
  host.withLeasesForCleanup((store) => {
    const inventory = lazyInventory(host.socket);
    for (const owner of unfound) {
      const link = findThroughLeases(host, store, owner, inventory);
      if (link !== undefined) remains.links.push(link.index);
    }
    for (const owner of owners)
      remains.addresses.push(...remainingLeases(store, owner, seen).map((lease) => lease.address));
  });
  remains.mayHaveIptablesMasquerade =
    remains.links.length + remains.addresses.length > 0 || host.conf.root.peek("ipMasq").isTrue();
  remains.pickLeases = (store) => owners.flatMap((owner) => remainingLeases(store, owner, seen));
  return remains;
}
