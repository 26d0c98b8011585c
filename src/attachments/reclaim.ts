// Taking back what dead pods left. They are judged under the lease lock, and torn down after it has been released.
// Their leases hold their addresses until then.
import { type Attachment, attachmentKey, distinctAttachments } from "../cni/attachment.ts";
import { bestEffort } from "../cni/steps.ts";
import { recordedVethState } from "../ipam/liveness.ts";
import type { Lease, LeaseFiles } from "../ipam/store/lease-files.ts";
import { readRecord, recordedOwners } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import type { HostNetwork } from "./host-network.ts";
import { Remains, teardown } from "./teardown.ts";

/** The selected leases that are proven dead, with their owners' other dead leases. Undefined if there are none. */
export function findDead(
  host: HostNetwork,
  store: LeaseStore,
  isSelected: (lease: Lease) => boolean,
): Remains | undefined {
  const files = store.files;
  const all = files.readAll();
  const selected = all.filter((lease) => isSelected(lease));
  if (selected.length === 0) return undefined;
  const named = selected.filter((lease) => lease.owner.containerId !== "");
  const selectedOwners = new Set<string>(named.map((lease) => attachmentKey(lease.owner)));

  const judge = host.judge(files, store.addressesInUse());
  const dead: Lease[] = [];
  const survivors = new Set<string>();
  for (const lease of all) {
    if (!isSelected(lease) && !selectedOwners.has(attachmentKey(lease.owner))) continue;
    if (judge.stateOf(lease) === "dead") dead.push(lease);
    else survivors.add(attachmentKey(lease.owner));
  }
  if (dead.length === 0) return undefined;
  const owners = distinctAttachments(dead.map((lease) => lease.owner));
  const gone = owners.filter((owner) => owner.containerId !== "" && !survivors.has(attachmentKey(owner)));
  return remainsOfDead(files, gone, dead);
}

/** Another call may free a lease and give its address out before we have the lock again. So each file is told by its identity. */
function remainsOfDead(files: LeaseFiles, owners: readonly Attachment[], leases: readonly Lease[]): Remains {
  const remains = new Remains("dead", owners);
  const identities = new Map<string, string>();
  for (const { address } of leases) {
    remains.addresses.push(address);
    identities.set(address.text, files.identity(address));
  }
  remains.mayHaveIptablesMasquerade = true;
  remains.pickLeases = (_store) =>
    leases.filter((lease) => files.identity(lease.address) === (identities.get(lease.address.text) ?? ""));
  return remains;
}

/** For an ADD that finds no room: why some of the selected leases are neither live nor dead, if that is so. */
export function describeDoubt(
  host: HostNetwork,
  store: LeaseStore,
  isSelected: (lease: Lease) => boolean,
): string | undefined {
  const selected = store.files.readAll().filter((lease) => isSelected(lease));
  if (selected.length === 0) return undefined;
  const judge = host.judge(store.files, store.addressesInUse());
  let count = 0;
  const doubts = new Set<string>();
  for (const lease of selected) {
    const doubt = judge.verdictOn(lease).doubt;
    if (doubt === undefined) continue;
    count++;
    doubts.add(doubt);
  }
  if (count === 0) return undefined;
  const leases = count === 1 ? "1 lease may be a dead pod's" : `${count} leases may be dead pods'`;
  return `${leases}, but that cannot be proven, because ${[...doubts].join(", and ")}: \`flannelette leases\` lists them`;
}

/** Owners that have a record and no lease, and whose veth is gone. */
function findLeaseless(store: LeaseStore): Attachment[] {
  return recordedOwners(store.files).filter((owner) => {
    if (store.leasesOf(owner).length > 0) return false;
    const inUse = store.addressesInUse();
    const record = readRecord(store.files, owner);
    if (record === undefined) return inUse.isComplete && !inUse.hasVeth(owner, 0);
    return record.kind === "bridge" && recordedVethState(record, inUse) === "dead";
  });
}

/**
 * After a rollback, upstream deletes our pods and their leases, but knows nothing of our records and rules. So a call
 * that has had to rebuild the index looks for such owners. A failure here does not fail that call.
 */
export function removeLeaselessOwners(host: HostNetwork): void {
  if (!host.hasRebuiltIndex) return;
  bestEffort("remove what deleted pods left", () => {
    const found: Remains[] = [];
    host.withLeasesForCleanup((store) => {
      const owners = findLeaseless(store);
      if (owners.length > 0) found.push(remainsOfDead(store.files, owners, []));
    });
    for (const remains of found) teardown(host, remains);
  });
}

/** Takes back the selected leases that are proven dead, and returns them. It is safe beside running ADDs. */
export function reclaimDead(host: HostNetwork, isSelected: (lease: Lease) => boolean): Lease[] {
  const found: Remains[] = [];
  host.withLeasesForCleanup((store) => {
    store.refresh();
    const remains = findDead(host, store, isSelected);
    if (remains !== undefined) found.push(remains);
  });
  const reclaimed = found.flatMap((remains) => teardown(host, remains));
  removeLeaselessOwners(host);
  return reclaimed;
}
