// DEL. It needs neither the namespace nor a valid config, and removes only what its attachment owns. The link goes
// before the address is free, and the record goes last, so a DEL that is cut short can be repeated.
import { findThroughLeases, findThroughNamespace } from "../../attachments/find-veth.ts";
import { HostNetwork } from "../../attachments/host-network.ts";
import { withLeasesIfAny } from "../../attachments/reclaim.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, parseAlias, type VethAlias } from "../../attachments/veth-alias.ts";
import { findVethOf } from "../../attachments/veth-identity.ts";
import { lazyInventory } from "../../attachments/veth-inventory.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { runAll } from "../../cni/steps.ts";
import type { Address } from "../../ip/address.ts";
import type { Lease } from "../../ipam/store/lease-files.ts";
import { readRecord, removeRecord, type WrittenLease } from "../../ipam/store/records.ts";
import type { LeaseStore } from "../../ipam/store/store.ts";
import { deleteLinkPromptly } from "../../netlink/route/link-removal.ts";
import type { Link } from "../../netlink/route/link.ts";
import { disableMasquerade } from "../../rules/masquerade/nftables.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import type { Caller } from "./caller.ts";
import { removeRules } from "./rules.ts";

/** The leases that name the owner, and any of `given` whose file has since been emptied. */
function leasesToRelease(store: LeaseStore, owner: Attachment, given: readonly Address[]): Lease[] {
  const leases = store.leasesOf(owner);
  for (const address of given) {
    if (leases.some((lease) => lease.address.equals(address))) continue;
    const lease = store.files.read(address);
    if (lease !== undefined && lease.isEmpty && !store.isHeld(address)) leases.push(lease);
  }
  return leases;
}

/** The usual case: the veth's alias says all there is to know, and the cost does not depend on other pods. */
function detachLabelled(host: HostNetwork, owner: Attachment, veth: Link, alias: VethAlias): Address[] {
  const addresses = alias.addresses.map((prefix) => prefix.address);
  let hasRules = alias.rules.some((rule) => rule !== NFT_MASQUERADE);
  runAll([
    // First, so that the child that deletes the link inherits the netfilter socket, and sits out its slow close too.
    () => {
      // An element that is missing may yet be restored by an ADD that still sees the link.
      if (alias.rules.includes(NFT_MASQUERADE) && !disableMasquerade(host.nft, owner, alias.addresses)) hasRules = true;
    },
    () => {
      deleteLinkPromptly(host.socket, veth.index);
    },
  ]);
  const filter = onlyOwners(owner.network, [owner]);
  if (hasRules) removeRules(host, filter, addresses, alias.rules.includes(IPTABLES_MASQUERADE));
  withLeasesIfAny(host, (store) => {
    for (const lease of leasesToRelease(store, owner, addresses)) store.remove(lease);
    removeRecord(store.files, owner);
  });
  return addresses;
}

/** One owner's leases, once its link is gone. `seen` holds the addresses that the link had. */
function remainingLeases(store: LeaseStore, owner: Attachment, seen: readonly Address[]): Lease[] {
  const written: readonly WrittenLease[] = readRecord(store.files, owner)?.leases ?? [];
  const own = leasesToRelease(store, owner, [...seen, ...written.map((lease) => lease.address)]);
  // A lease in the oldest format may be that of another interface of the container.
  return own.length > 0 ? own : store.bareLeasesOf(owner).filter((lease) => !store.isHeld(lease.address));
}

/** Looks for every trace of the owners, whoever added them. `netns` is the pod of a single owner, or "". */
export function detachThoroughly(host: HostNetwork, owners: readonly Attachment[], netns: string): Address[] {
  const links: Link[] = [];
  const seen: Address[] = [];
  const unfound: Attachment[] = [];
  for (const owner of owners) {
    const veth = findVethOf(host.socket, owner);
    const found = veth === undefined ? findThroughNamespace(host, owner, netns) : undefined;
    const link = veth ?? found?.link;
    if (link === undefined) unfound.push(owner);
    else links.push(link);
    if (found !== undefined) seen.push(...found.addresses);
  }
  if (unfound.length > 0) {
    withLeasesIfAny(host, (store) => {
      const inventory = lazyInventory(host.socket);
      for (const owner of unfound) {
        const link = findThroughLeases(host, store, owner, inventory);
        if (link !== undefined) links.push(link);
      }
    });
  }
  for (const link of links) deleteLinkPromptly(host.socket, link.index);

  // Under the lock if there is one, since an ADD could by now take the addresses back and write rules for them.
  const filter = onlyOwners(host.conf.name, owners);
  const released: Address[] = [];
  const isSuspect = links.length > 0 || host.conf.root.peek("ipMasq").isTrue();
  let hasRemovedRules = false;
  withLeasesIfAny(host, (store) => {
    const leases = owners.flatMap((owner) => remainingLeases(store, owner, seen));
    released.push(...leases.map((lease) => lease.address));
    removeRules(host, filter, [...seen, ...released], isSuspect || leases.length > 0);
    hasRemovedRules = true;
    for (const lease of leases) store.remove(lease);
    for (const owner of owners) removeRecord(store.files, owner);
  });
  if (!hasRemovedRules) removeRules(host, filter, seen, isSuspect);
  return released;
}

/** Returns the addresses that the pod had, as far as they are known. */
export function detach(call: Call, caller: Caller): string[] {
  const owner = call.attachment;
  using host = new HostNetwork(call.conf, caller);
  const veth = findVethOf(host.socket, owner);
  const alias = veth === undefined ? undefined : parseAlias(veth.alias);
  const addresses =
    veth !== undefined && alias !== undefined && alias.listsAddresses
      ? detachLabelled(host, owner, veth, alias)
      : detachThoroughly(host, [owner], call.netns);
  if (host.externalIpam !== "") runPlugin(host.externalIpam, "DEL", call);
  return addresses.map((address) => address.text);
}
