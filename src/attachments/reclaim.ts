// Reclaims what dead pods left. The pods are judged under the lease lock, and torn down after it has been released.
// Until then, their leases keep their addresses from other pods.
import { type Attachment, attachmentKey, distinctAttachments, sameAttachment } from "../cni/attachment.ts";
import { bestEffort } from "../cni/steps.ts";
import { FAMILIES } from "../ip/address.ts";
import type { Lease, LeaseFiles } from "../ipam/store/lease-files.ts";
import { readRecord, recordedOwners } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import { hasLegacyTable } from "../rules/writer/programs.ts";
import type { HostNetwork } from "./host-network.ts";
import { mayHaveIptablesMasquerade } from "./masquerade.ts";
import { TeardownPlan, teardown } from "./teardown.ts";

/** The dead leases of one owner. Leases that name nobody count as one owner with an empty container id. */
interface DeadPod {
  readonly owner: Attachment;
  readonly leases: Lease[];
  /** Whether the owner has no other lease that may be live. Only then are its rules and records removed too. */
  readonly isAllDead: boolean;
  /** Whether removing its rules may take the program of iptables-legacy. */
  readonly needsIptables: boolean;
}

function deadPod(host: HostNetwork, owner: Attachment, leases: Lease[], isAllDead: boolean): DeadPod {
  const addresses = leases.map((lease) => lease.address);
  return {
    owner,
    leases,
    isAllDead,
    needsIptables: isAllDead && mayHaveIptablesMasquerade(host, owner, addresses, true),
  };
}

/** Finds the dead leases of every owner that has a selected lease. */
function findDeadPods(host: HostNetwork, store: LeaseStore, isSelected: (lease: Lease) => boolean): DeadPod[] {
  const byOwner = new Map<string, Lease[]>();
  const selectedOwners: Attachment[] = [];
  for (const lease of store.files.readAll()) {
    if (isSelected(lease)) selectedOwners.push(lease.owner);
    else if (lease.owner.containerId === "") continue;
    const key = attachmentKey(lease.owner);
    const leases: Lease[] = byOwner.get(key) ?? [];
    leases.push(lease);
    byOwner.set(key, leases);
  }
  const pods: DeadPod[] = [];
  if (selectedOwners.length === 0) return pods;

  const judge = host.judge(store.files, store.addressesInUse());
  for (const owner of distinctAttachments(selectedOwners)) {
    const leases: Lease[] = byOwner.get(attachmentKey(owner)) ?? [];
    const dead = leases.filter((lease) => judge.stateOf(lease) === "dead");
    if (dead.length > 0)
      pods.push(deadPod(host, owner, dead, owner.containerId !== "" && dead.length === leases.length));
  }
  return pods;
}

/** Plans a teardown. It notes each lease file's identity, since another call may reuse the address meanwhile. */
function planForDead(files: LeaseFiles, pods: readonly DeadPod[]): TeardownPlan {
  const owners = pods.filter((pod) => pod.isAllDead).map((pod) => pod.owner);
  const plan = new TeardownPlan("dead", owners);
  const leases = pods.flatMap((pod) => pod.leases);
  const identities = new Map<string, string>();
  for (const { address } of leases) {
    plan.addresses.push(address);
    identities.set(address.text, files.identity(address));
  }
  plan.mayHaveIptablesMasquerade = pods.some((pod) => pod.needsIptables);
  plan.pickLeases = (_store) =>
    leases.filter(({ address, owner }) => {
      const now = files.identity(address) === (identities.get(address.text) ?? "") ? files.read(address) : undefined;
      return now !== undefined && sameAttachment(now.owner, owner);
    });
  return plan;
}

/**
 * Plans the teardown that makes room for an ADD, if a selected lease is proven dead. Pods whose rules may be in
 * iptables-legacy are taken only if there are no others, since its program can be slow or locked.
 */
export function planReclaim(
  host: HostNetwork,
  store: LeaseStore,
  isSelected: (lease: Lease) => boolean,
): TeardownPlan | undefined {
  const pods = findDeadPods(host, store, isSelected);
  if (pods.length === 0) return undefined;
  const quick = FAMILIES.some((family) => hasLegacyTable(family, "nat"))
    ? pods.filter((pod) => !pod.needsIptables)
    : pods;
  return planForDead(store.files, quick.length > 0 ? quick : pods);
}

/** Explains why some selected leases cannot be proven dead, for the error of an ADD that finds no address. */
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

/** Finds the owners that have a record, but no lease and no veth. */
function findLeaseless(host: HostNetwork, store: LeaseStore): Attachment[] {
  const leaseless = recordedOwners(store.files).filter((owner) => store.leasesOf(owner).length === 0);
  if (leaseless.length === 0) return leaseless;
  const inUse = store.addressesInUse();
  const judge = host.judge(store.files, inUse);
  return leaseless.filter((owner) => {
    const record = readRecord(store.files, owner);
    if (record === undefined) return inUse.isComplete && !inUse.hasVeth(owner, 0);
    return record.kind === "bridge" && judge.recordedVethState(record) === "dead";
  });
}

/** Runs `find` under the lease lock, tears its pods down, and returns the freed leases. */
function reclaim(host: HostNetwork, find: (store: LeaseStore) => DeadPod[]): Lease[] {
  const plans: TeardownPlan[] = [];
  host.withLeasesForCleanup((store) => {
    const pods = find(store);
    if (pods.length > 0) plans.push(planForDead(store.files, pods));
  });
  return plans.flatMap((plan) => teardown(host, plan));
}

/**
 * Removes the records and rules of our pods that upstream deleted after a rollback, since it knows nothing of them.
 * Only a call that had to rebuild the lease index looks for them, and a failure does not fail that call.
 */
export function removeLeaselessOwners(host: HostNetwork): void {
  if (!host.hasRebuiltIndex) return;
  bestEffort("remove what deleted pods left", () => {
    reclaim(host, (store) => findLeaseless(host, store).map((owner) => deadPod(host, owner, [], true)));
  });
}

/** Reclaims the selected leases that are proven dead, and returns them. It is safe beside running ADDs. */
export function reclaimDead(host: HostNetwork, isSelected: (lease: Lease) => boolean): Lease[] {
  const reclaimed = reclaim(host, (store) => {
    store.refresh();
    return findDeadPods(host, store, isSelected);
  });
  removeLeaselessOwners(host);
  return reclaimed;
}
