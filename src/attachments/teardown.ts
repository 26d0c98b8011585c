// Tears pods down, for DEL, a failed ADD, reclaim and GC. The order is links, every kind of resource, leases, saved
// config, record. So an address is free only when nothing leads to it any more, and after a kill at any point the next
// call still finds what is left.
import { type Attachment, sameAttachment } from "../cni/attachment.ts";
import { bestEffort, runAll } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import type { Lease } from "../ipam/store/lease-files.ts";
import { removeRecord } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import { deleteLinksPromptly } from "../netlink/route/link-removal.ts";
import { onlyOwners } from "../rules/owner-filter.ts";
import type { HostNetwork } from "./host-network.ts";
import { ensureMasquerade } from "./masquerade.ts";
import { type TeardownReason, removeResources, type ResourceKind, resourceKinds } from "./resource-kinds.ts";
import { IPTABLES_MASQUERADE, parseAlias, type VethAlias } from "./veths/alias.ts";

/** What to remove of some attachments of one network. The caller fills it in. */
export class TeardownPlan {
  readonly reason: TeardownReason;
  readonly owners: readonly Attachment[];
  /** The indexes of the owners' host veths. */
  readonly links: number[] = [];
  /** The addresses that the owners are known to have had. */
  addresses: Address[] = [];
  /** The alias of a single owner's veth. It lists the pod's kinds of rules, so the others need no search. */
  alias: VethAlias | undefined;
  mayHaveIptablesMasquerade = false;
  /** Picks the leases to free, under the lock. While it is undefined, leases and records are left alone. */
  pickLeases: ((store: LeaseStore) => Lease[]) | undefined;

  constructor(reason: TeardownReason, owners: readonly Attachment[]) {
    this.reason = reason;
    this.owners = owners;
  }

  useAlias(alias: VethAlias): void {
    this.alias = alias;
    this.mayHaveIptablesMasquerade = alias.rules.includes(IPTABLES_MASQUERADE);
    this.addresses = alias.addresses.map((prefix) => prefix.address);
  }
}

/** Deletes the links, and returns the kinds of resource that still have to be searched for. */
function removeLinks(host: HostNetwork, plan: TeardownPlan): ResourceKind[] {
  const alias = plan.alias;
  const pending: ResourceKind[] = [];
  runAll([
    // This step comes first, so that the child that deletes a link inherits the netfilter socket and its slow close.
    () => {
      for (const kind of resourceKinds()) {
        if (kind.isChained && plan.reason === "failed ADD") continue;
        if (!plan.owners.every((owner) => alias !== undefined && kind.tryFastRemove(host, owner, alias)))
          pending.push(kind);
      }
    },
    () => deleteLinksPromptly(host.socket, plan.links),
  ]);
  return pending;
}

/** Frees the leases, saved configs and records of all but the owners that have been added again. */
function release(
  host: HostNetwork,
  store: LeaseStore,
  plan: TeardownPlan,
  picked: readonly Lease[],
  readded: readonly Attachment[],
): Lease[] {
  const isReadded = (owner: Attachment): boolean => readded.some((other) => sameAttachment(owner, other));
  const released = picked.filter((lease) => !isReadded(lease.owner));
  for (const lease of released) store.remove(lease);
  for (const owner of plan.owners) {
    if (isReadded(owner)) continue;
    // In the other cases flannel removes the saved config itself, after an external IPAM plugin has had its DEL.
    if (plan.reason === "dead") {
      if (store.leasesOf(owner).length > 0) continue; // upstream has added it again
      host.savedConfigs?.drop(owner);
    }
    removeRecord(store.files, owner);
  }
  return released;
}

/** Restores the masquerade of an owner that was added again, since we may have removed the new pod's rule. */
function restoreIfAddedAgain(host: HostNetwork, owner: Attachment): void {
  const alias = parseAlias(host.newVethOf(owner)?.alias ?? "");
  if (alias === undefined) return;
  bestEffort(`restore the masquerade of ${owner.containerId}`, () => ensureMasquerade(host, owner, alias));
}

function removeResourcesOf(host: HostNetwork, kinds: readonly ResourceKind[], plan: TeardownPlan): void {
  const { reason, addresses, mayHaveIptablesMasquerade } = plan;
  const owners = plan.owners.filter((owner) => !host.isReadded(owner));
  if (owners.length === 0) return;
  try {
    const filter = onlyOwners(host.conf.name, owners);
    removeResources(host, kinds, { reason, filter, addresses, mayHaveIptablesMasquerade });
  } catch (error) {
    // A new ADD makes a removal fail when it starts to use a chain that we are deleting.
    const readded = owners.filter((owner) => host.isReadded(owner));
    if (readded.length === owners.length) return;
    for (const owner of readded) restoreIfAddedAgain(host, owner);
    throw error;
  }
}

/** Runs the plan, and returns the freed leases. The caller must hold no lock, since this may start processes. */
export function teardown(host: HostNetwork, plan: TeardownPlan): Lease[] {
  const { owners, pickLeases } = plan;
  const kinds = removeLinks(host, plan);
  if (kinds.length > 0) removeResourcesOf(host, kinds, plan);
  if (pickLeases === undefined) return [];

  let released: Lease[] = [];
  // With an external IPAM the callback does not run, and `restoreIfAddedAgain` checks each owner itself.
  let readded = owners;
  host.withLeasesForCleanup((store) => {
    // An ADD makes its veth before it takes this lock, so an owner without one has no new lease.
    readded = owners.filter((owner) => host.isReadded(owner));
    released = release(host, store, plan, pickLeases(store), readded);
  });
  for (const owner of readded) restoreIfAddedAgain(host, owner);
  return released;
}

/** Plans the undoing of an ADD that has so far made only its veth. */
export function planForNewVeth(owner: Attachment, index: number): TeardownPlan {
  const plan = new TeardownPlan("failed ADD", [owner]);
  plan.links.push(index);
  plan.alias = { rules: [], addresses: [], listsAddresses: true, owner };
  return plan;
}
