// DEL. It needs neither the namespace nor a valid config, and removes only what its attachment owns. The link goes
// before the address is free, and the record goes last, so a DEL that is cut short can be repeated.
import { findThroughLeases, findThroughNamespace } from "../../attachments/find-veth.ts";
import { Site } from "../../attachments/host-network.ts";
import { withLeasesIfAny } from "../../attachments/reclaim.ts";
import { IPTABLES_MASQUERADE, type Label, NFT_MASQUERADE, parseLabel } from "../../attachments/veth-alias.ts";
import { findVethOf } from "../../attachments/veth-identity.ts";
import { lazyScan } from "../../attachments/veth-inventory.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { runAll } from "../../cni/errors.ts";
import type { Address } from "../../ip/address.ts";
import type { Lease } from "../../ipam/store/lease-files.ts";
import { readRecord, removeRecord, type WrittenLease } from "../../ipam/store/records.ts";
import type { LeaseStore } from "../../ipam/store/store.ts";
import { deleteLinkPromptly } from "../../netlink/route/link-removal.ts";
import type { Link } from "../../netlink/route/link.ts";
import { disableMasquerade } from "../../rules/masquerade/nftables.ts";
import { Selection } from "../../rules/owner-filter.ts";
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

/** The usual case: the veth's label says all there is to know, and the cost does not depend on other pods. */
function detachLabelled(site: Site, owner: Attachment, veth: Link, label: Label): Address[] {
  const addresses = label.addresses.map((prefix) => prefix.address);
  let hasRules = label.rules.some((rule) => rule !== NFT_MASQUERADE);
  runAll([
    // First, so that the child that deletes the link inherits the netfilter socket, and sits out its slow close too.
    () => {
      // An element that is missing may yet be restored by an ADD that still sees the link.
      if (label.rules.includes(NFT_MASQUERADE) && !disableMasquerade(site.nft, owner, label.addresses)) hasRules = true;
    },
    () => {
      deleteLinkPromptly(site.host, veth.index);
    },
  ]);
  const selection = new Selection(owner.network, [owner], false);
  if (hasRules) removeRules(site, selection, addresses, label.rules.includes(IPTABLES_MASQUERADE));
  withLeasesIfAny(site, (store) => {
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
export function detachThoroughly(site: Site, owners: readonly Attachment[], netns: string): Address[] {
  const links: Link[] = [];
  const seen: Address[] = [];
  const unfound: Attachment[] = [];
  for (const owner of owners) {
    const veth = findVethOf(site.host, owner);
    const found = veth === undefined ? findThroughNamespace(site, owner, netns) : undefined;
    const link = veth ?? found?.link;
    if (link === undefined) unfound.push(owner);
    else links.push(link);
    if (found !== undefined) seen.push(...found.addresses);
  }
  if (unfound.length > 0) {
    withLeasesIfAny(site, (store) => {
      const scan = lazyScan(site.host);
      for (const owner of unfound) {
        const link = findThroughLeases(site, store, owner, scan);
        if (link !== undefined) links.push(link);
      }
    });
  }
  for (const link of links) deleteLinkPromptly(site.host, link.index);

  // Under the lock if there is one, since an ADD could by now take the addresses back and write rules for them.
  const selection = new Selection(site.conf.name, owners, false);
  const released: Address[] = [];
  const isSuspect = links.length > 0 || site.conf.root.peek("ipMasq").isTrue();
  let hasRemovedRules = false;
  withLeasesIfAny(site, (store) => {
    const leases = owners.flatMap((owner) => remainingLeases(store, owner, seen));
    released.push(...leases.map((lease) => lease.address));
    removeRules(site, selection, [...seen, ...released], isSuspect || leases.length > 0);
    hasRemovedRules = true;
    for (const lease of leases) store.remove(lease);
    for (const owner of owners) removeRecord(store.files, owner);
  });
  if (!hasRemovedRules) removeRules(site, selection, seen, isSuspect);
  return released;
}

/** Returns the addresses that the pod had, as far as they are known. */
export function detach(call: Call, caller: Caller): string[] {
  const owner = call.attachment;
  using site = new Site(call.conf, caller);
  const veth = findVethOf(site.host, owner);
  const label = veth === undefined ? undefined : parseLabel(veth.alias);
  const addresses =
    veth !== undefined && label !== undefined && label.listsAddresses
      ? detachLabelled(site, owner, veth, label)
      : detachThoroughly(site, [owner], call.netns);
  if (site.externalIpam !== "") runPlugin(site.externalIpam, "DEL", call);
  return addresses.map((address) => address.text);
}
