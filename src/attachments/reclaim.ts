// Taking back what dead pods left. All of it runs under the lease lock.
import { type Attachment, attachmentKey, distinctAttachments } from "../cni/attachment.ts";
import { bestEffort } from "../cni/errors.ts";
import type { Address } from "../ip/address.ts";
import type { Evidence } from "../ipam/addresses-in-use.ts";
import { setsIfValid } from "../ipam/config.ts";
import { Judge, recordedVethState } from "../ipam/liveness.ts";
import type { Lease, LeaseFiles } from "../ipam/store/lease-files.ts";
import { readRecord, recordedOwners, removeRecord } from "../ipam/store/records.ts";
import { type LeaseStore, withExistingLeaseStore, withLeaseStore } from "../ipam/store/store.ts";
import { removeRules } from "../plugins/bridge/rules.ts";
import { Selection } from "../rules/owner-filter.ts";
import type { Site } from "./host-network.ts";

export function judgeOf(site: Site, files: LeaseFiles, evidence: Evidence): Judge {
  const isAttachedElsewhere = (owner: Attachment): boolean => site.caller.isAttachedElsewhere(owner, site.bridge);
  return new Judge(files, setsIfValid(site.conf), evidence, isAttachedElsewhere);
}

/** Rules first and records last, so that whoever comes after a kill can finish the job. */
function bury(site: Site, store: LeaseStore, owners: readonly Attachment[], leases: readonly Lease[]): void {
  const addresses: Address[] = leases.map((lease) => lease.address);
  if (owners.length > 0) removeRules(site, new Selection(store.files.network, owners, false), addresses, true);
  for (const lease of leases) store.remove(lease);
  for (const owner of owners) {
    site.caller.forget(owner);
    removeRecord(store.files, owner);
  }
}

/** Takes back the selected leases that are proven dead, with their owners' other dead leases, and returns them. */
export function reclaim(site: Site, store: LeaseStore, isSelected: (lease: Lease) => boolean): Lease[] {
  const judge = judgeOf(site, store.files, store.evidence());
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
  bury(site, store, gone, dead);
  return dead;
}

/** After a rollback upstream deletes our pods and their leases, but knows nothing of our records and rules. */
function buryLeaselessOwners(site: Site, store: LeaseStore): void {
  const evidence = store.evidence();
  const gone = recordedOwners(store.files).filter((owner) => {
    if (store.leasesOf(owner).length > 0) return false;
    const record = readRecord(store.files, owner);
    if (record === undefined) return evidence.isComplete && !evidence.hasVeth(owner, 0);
    return record.kind === "bridge" && recordedVethState(record, evidence) === "dead";
  });
  bury(site, store, gone, []);
}

/** A rebuilt index means that someone else has been here. Tidying up after them must not fail the call. */
function tidyUp(site: Site, store: LeaseStore): void {
  if (!store.isFresh) return;
  bestEffort("remove what deleted pods left", () => {
    buryLeaselessOwners(site, store);
  });
}

export function withLeases<T>(site: Site, files: LeaseFiles, work: (store: LeaseStore) => T): T {
  return withLeaseStore(
    files,
    () => site.observe(),
    (store) => {
      const outcome = work(store);
      tidyUp(site, store);
      return outcome;
    },
  );
}

/** Does nothing unless the network has leases of our own IPAM. */
export function withLeasesIfAny(site: Site, work: (store: LeaseStore) => void): void {
  const files = site.files;
  if (files === undefined) return;
  withExistingLeaseStore(
    files,
    () => site.observe(),
    (store) => {
      work(store);
      tidyUp(site, store);
    },
  );
}
