// The one place where a pod is taken apart, for DEL, a failed ADD, reclaim and GC. The order is links, every kind of
// resource, leases, saved config, record. So an address is free only when nothing leads to it any more, and after a
// kill at any point the next call still finds what is left.
import { type Attachment, sameAttachment } from "../cni/attachment.ts";
import { bestEffort, runAll } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import type { Lease } from "../ipam/store/lease-files.ts";
import { removeRecord } from "../ipam/store/records.ts";
import type { LeaseStore } from "../ipam/store/store.ts";
import { deleteLinksPromptly } from "../netlink/route/link-removal.ts";
import { onlyOwners } from "../rules/owner-filter.ts";
import type { HostNetwork } from "./host-network.ts";
import { masqueradeAgain } from "./masquerade.ts";
import { type Occasion, removeResources, type ResourceKind, resourceKinds } from "./resource-kinds.ts";
import { IPTABLES_MASQUERADE, parseAlias, type VethAlias } from "./veths/alias.ts";

/** What is known to be left of some attachments of one network. The caller fills it in. */
export class Remains {
  readonly occasion: Occasion;
  readonly owners: readonly Attachment[];
  /** The indexes of their host veths. */
  readonly links: number[] = [];
  /** Addresses that are known to have been theirs. */
  addresses: Address[] = [];
  /** Of a single owner's veth. It says which resources there are, and so spares the search for the others. */
  alias: VethAlias | undefined;
  mayHaveIptablesMasquerade = false;
  /** Picks the leases to free, under the lock. While it is undefined, leases and records are left alone. */
  pickLeases: ((store: LeaseStore) => Lease[]) | undefined;

  constructor(occasion: Occasion, owners: readonly Attachment[]) {
    this.occasion = occasion;
    this.owners = owners;
  }

  goByAlias(alias: VethAlias): void {
    this.alias = alias;
    this.mayHaveIptablesMasquerade = alias.rules.includes(IPTABLES_MASQUERADE);
    this.addresses = alias.addresses.map((prefix) => prefix.address);
  }
}

/** Deletes the links, and returns the kinds of resource that still have to be searched for. */
function removeLinks(host: HostNetwork, remains: Remains): ResourceKind[] {
  const alias = remains.alias;
  const unsettled: ResourceKind[] = [];
  runAll([
    // This comes first, so that the child that deletes a link inherits the netfilter socket and sits out its slow close.
    () => {
      for (const kind of resourceKinds()) {
        if (kind.isChained && remains.occasion === "failed ADD") continue;
        const isSettled = remains.owners.every(
          (owner) => alias !== undefined && kind.settleByAlias(host, owner, alias),
        );
        if (!isSettled) unsettled.push(kind);
      }
    },
    () => {
      deleteLinksPromptly(host.socket, remains.links);
    },
  ]);
  return unsettled;
}

/** Frees the leases, saved configs and records of all but the owners that have been added again. */
function release(
  host: HostNetwork,
  store: LeaseStore,
  remains: Remains,
  picked: readonly Lease[],
  back: readonly Attachment[],
): Lease[] {
  const isBack = (owner: Attachment): boolean => back.some((other) => sameAttachment(owner, other));
  const released = picked.filter((lease) => !isBack(lease.owner));
  for (const lease of released) store.remove(lease);
  for (const owner of remains.owners) {
    if (isBack(owner)) continue;
    // On other occasions flannel drops the saved config itself, after an external IPAM plugin has had its DEL.
    if (remains.occasion === "dead") {
      if (store.leasesOf(owner).length > 0) continue; // upstream has added it again
      host.savedConfigs?.forget(owner);
    }
    removeRecord(store.files, owner);
  }
  return released;
}

/** Between our look for a new veth and our removal of a rule, the rule may have become the new pod's. */
function giveRulesBack(host: HostNetwork, owner: Attachment): void {
  const alias = parseAlias(host.newVethOf(owner)?.alias ?? "");
  if (alias === undefined) return;
  bestEffort(`restore the masquerade of ${owner.containerId}`, () => {
    masqueradeAgain(host, owner, alias);
  });
}

function removeResourcesOf(host: HostNetwork, kinds: readonly ResourceKind[], remains: Remains): void {
  const { occasion, addresses, mayHaveIptablesMasquerade } = remains;
  const owners = remains.owners.filter((owner) => !host.isBack(owner));
  if (owners.length === 0) return;
  try {
    removeResources(host, kinds, {
      occasion,
      filter: onlyOwners(host.conf.name, owners),
      addresses,
      mayHaveIptablesMasquerade,
    });
  } catch (error) {
    // A new ADD makes a removal fail when it starts to use a chain that we are deleting.
    const back = owners.filter((owner) => host.isBack(owner));
    if (back.length === owners.length) return;
    for (const owner of back) giveRulesBack(host, owner);
    throw error;
  }
}

/** Returns the leases that it freed. The caller must hold no lock, since this may start programs and a child. */
export function teardown(host: HostNetwork, remains: Remains): Lease[] {
  const { owners, pickLeases } = remains;
  const kinds = removeLinks(host, remains);
  if (kinds.length > 0) removeResourcesOf(host, kinds, remains);
  if (pickLeases === undefined) return [];

  let released: Lease[] = [];
  // Without leases of our own there is no lock to ask under, and `giveRulesBack` asks for itself.
  let back = owners;
  host.withLeasesForCleanup((store) => {
    // An ADD makes its veth before it takes this lock, so an owner without one has no new lease.
    back = owners.filter((owner) => host.isBack(owner));
    released = release(host, store, remains, pickLeases(store), back);
  });
  for (const owner of back) giveRulesBack(host, owner);
  return released;
}

/** For an ADD that has made its veth, and so far nothing else. */
export function remainsOfNewVeth(owner: Attachment, index: number): Remains {
  const remains = new Remains("failed ADD", [owner]);
  remains.links.push(index);
  remains.alias = { rules: [], addresses: [], listsAddresses: true, owner };
  return remains;
}
