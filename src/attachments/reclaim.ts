// Taking back what dead pods left. All of it runs under the lease lock.
import { type Attachment, attachmentKey, distinctAttachments } from "../cni/attachment.ts";
import { bestEffort } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import type { AddressesInUse } from "../ipam/addresses-in-use.ts";
import { setsIfValid } from "../ipam/config.ts";
import { Judge, recordedVethState } from "../ipam/liveness.ts";
import type { Lease, LeaseFiles } from "../ipam/store/lease-files.ts";
import { readRecord, recordedOwners, removeRecord } from "../ipam/store/records.ts";
import { type LeaseStore, withLeaseStore, withStoreForCleanup } from "../ipam/store/store.ts";
import { removeRules } from "../plugins/bridge/rules.ts";
import { onlyOwners } from "../rules/owner-filter.ts";
import type { HostNetwork } from "./host-network.ts";

export function judgeOf(host: HostNetwork, files: LeaseFiles, inUse: AddressesInUse): Judge {
  const isAttachedElsewhere = (owner: Attachment): boolean => host.caller.isAttachedElsewhere(owner, host.bridge);
  return new Judge(files, setsIfValid(host.conf), inUse, isAttachedElsewhere);
}

/** Rules first and records last, so that whoever comes after a kill can finish the job. */
function bury(host: HostNetwork, store: LeaseStore, owners: readonly Attachment[], leases: readonly Lease[]): void {
  const addresses: Address[] = leases.map((lease) => lease.address);
  if (owners.length > 0) removeRules(host, onlyOwners(store.files.network, owners), addresses, true);
  for (const lease of leases) store.remove(lease);
  for (const owner of owners) {
    host.caller.forget(owner);
    removeRecord(store.files, owner);
  }
}

/** Takes back the selected leases that are proven dead, with their owners' other dead leases, and returns them. */
export function reclaim(host: HostNetwork, store: LeaseStore, isSelected: (lease: Lease) => boolean): Lease[] {
  const judge = judgeOf(host, store.files, store.addressesInUse());
  const all = store.files.readAll();
  const selectedOwners = new Set<string>();
  for (const lease of all) {
    if (lease.owner.containerId !== "" && isSelected(lease)) selectedOwners.add(attachmentKey(lease.owner));
  }

  const dead: Lease[] = [];
  const survivors = new Set<string>();
  for (const lease of all) {
    if (!isSelected(lease) && !selectedOwners.has(attachmentKey(lease.owner))) continue;
    if (judge.stateOf(lease) === "dead") dead.push(lease);
    else survivors.add(attachmentKey(lease.owner));
  }
  const owners = distinctAttachments(dead.map((lease) => lease.owner));
  const gone = owners.filter((owner) => owner.containerId !== "" && !survivors.has(attachmentKey(owner)));
  bury(host, store, gone, dead);
  return dead;
}

/** After a rollback upstream deletes our pods and their leases, but knows nothing of our records and rules. */
function buryLeaselessOwners(host: HostNetwork, store: LeaseStore): void {
  const inUse = store.addressesInUse();
  const gone = recordedOwners(store.files).filter((owner) => {
    if (store.leasesOf(owner).length > 0) return false;
    const record = readRecord(store.files, owner);
    if (record === undefined) return inUse.isComplete && !inUse.hasVeth(owner, 0);
    return record.kind === "bridge" && recordedVethState(record, inUse) === "dead";
  });
  bury(host, store, gone, []);
}

/** A rebuilt index means that someone else has been here. Tidying up after them must not fail the call. */
function removeOrphanedRecords(host: HostNetwork, store: LeaseStore): void {
  if (!store.wasRebuilt) return;
  bestEffort("remove what deleted pods left", () => {
    buryLeaselessOwners(host, store);
  });
}

export function withLeases<T>(host: HostNetwork, files: LeaseFiles, work: (store: LeaseStore) => T): T {
  return withLeaseStore(
    files,
    () => host.readAddressesInUse(),
    (store) => {
      const outcome = work(store);
      removeOrphanedRecords(host, store);
      return outcome;
    },
  );
}

/** Does nothing unless the network has leases of our own IPAM. */
export function withLeasesIfAny(host: HostNetwork, work: (store: LeaseStore) => void): void {
  const files = host.files;
  if (files === undefined) return;
  withStoreForCleanup(
    files,
    () => host.readAddressesInUse(),
    (store) => {
      work(store);
      removeOrphanedRecords(host, store);
    },
  );
}
