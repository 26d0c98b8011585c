// Masquerade in our own tables, "ip flannelette" and "ip6 flannelette", for a host without iptables or a config that
// asks for nftables. Each pod subnet has a set of pod addresses and a postrouting chain, both named "pods-<subnet>".
// The name has "_" for ":", which nft could not read back from a saved ruleset. The chain has one rule:
//
//   ip saddr @pods-10.244.1.0/24 ip daddr != 10.244.1.0/24 ip daddr != 224.0.0.0/4 masquerade
//
// An element's comment is "<tag> <network tag> <network> <interface> <container>", or "<tag> unknown" if the names are
// not known. The tags come first, because a comment is cut at 127 bytes. The names are only for people.
import { type Attachment, attachmentTag, escapeName, networkTag } from "../../cni/attachment.ts";
import { Address, addressSize, FAMILIES, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import type { Request } from "../../netlink/codec.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import type { SetElement, Table } from "../../netlink/nftables/table.ts";
import { EEXIST, ENOENT, errnoOf } from "../../sys/errno.ts";
import { ownTable } from "../own-table.ts";
import type { OwnerFilter } from "../owner-filter.ts";

/** Begins the names of these sets and chains. Host ports have others in the same tables. */
const NAME_PREFIX = "pods-";

export function multicastPrefix(family: Family): Prefix {
  const bytes = Buffer.alloc(addressSize(family));
  bytes.writeUInt8(family === 4 ? 224 : 0xff, 0);
  return new Prefix(new Address(bytes), family === 4 ? 4 : 8);
}

export function masqueradeSetName(address: Prefix): string {
  return `${NAME_PREFIX}${address.network().text.split(":").join("_")}`;
}

export function masqueradeComment(tag: string, owner: Attachment | undefined): string {
  if (owner === undefined) return `${tag} unknown`;
  return `${tag} ${networkTag(owner.network)} ${owner.network} ${escapeName(owner.ifName)} ${owner.containerId}`;
}

function isTagged(element: StoredElement | undefined, tag: string): boolean {
  return element !== undefined && element.comment.startsWith(`${tag} `);
}

/** Deletes an element if it has this tag. The commit is planned, since another pod may take the address at any time. */
export function removeMasqueradeElement(nft: Nftables, table: Table, set: string, key: Buffer, tag: string): boolean {
  return nft.commitPlanned(`remove a pod from ${set}`, () =>
    isTagged(nft.element(table, set, key), tag) ? [table.deleteElement(set, key)] : [],
  );
}

/** Deletes the elements with this tag. Returns whether every address had one. */
export function removeMasqueradeElements(nft: Nftables, tag: string, addresses: readonly Prefix[]): boolean {
  const removed = addresses.filter((prefix) => {
    const { family, bytes } = prefix.address;
    return removeMasqueradeElement(nft, ownTable(family), masqueradeSetName(prefix), bytes, tag);
  });
  return removed.length === addresses.length;
}

/**
 * Adds the address to its set for this owner, in place of any other owner's element. Returns false if the set is gone.
 */
export function claimMasqueradeElement(nft: Nftables, owner: Attachment, address: Prefix): boolean {
  const table = ownTable(address.address.family);
  const name = masqueradeSetName(address);
  const tag = attachmentTag(owner);
  const element: SetElement = { key: address.address.bytes, comment: masqueradeComment(tag, owner) };
  const operation = `masquerade ${address.address.text}`;
  try {
    if (nft.commitUnless(EEXIST, operation, [table.createElement(name, element)])) return true;
    // Either an earlier holder of the address left it, or another ADD has just restored ours.
    nft.commitPlanned(operation, () => {
      const found = nft.element(table, name, element.key);
      if (found === undefined) return [table.createElement(name, element)];
      return isTagged(found, tag) ? [] : [table.deleteElement(name, element.key), table.createElement(name, element)];
    });
    return true;
  } catch (error) {
    if (errnoOf(error) === ENOENT) return false;
    throw error;
  }
}

export function isMasqueraded(nft: Nftables, owner: Attachment, address: Prefix): boolean {
  const table = ownTable(address.address.family);
  const name = masqueradeSetName(address);
  return isTagged(nft.element(table, name, address.address.bytes), attachmentTag(owner)) && nft.hasRules(table, name);
}

/** Deletes the owner's elements, without listing the sets. Returns whether every address had one. */
export function disableMasquerade(nft: Nftables, owner: Attachment, addresses: readonly Prefix[]): boolean {
  return removeMasqueradeElements(nft, attachmentTag(owner), addresses);
}

/** One address in one of our sets. */
export interface MasqueradeEntry {
  readonly table: Table;
  readonly set: string;
  readonly key: Buffer;
  readonly tag: string;
  readonly networkHash: string;
}

/** Lists the elements of all networks on the node. */
export function listMasqueradeEntries(nft: Nftables): MasqueradeEntry[] {
  const entries: MasqueradeEntry[] = [];
  for (const family of FAMILIES) {
    const table = ownTable(family);
    for (const set of nft.setNames(table).filter((name) => name.startsWith(NAME_PREFIX))) {
      for (const { key, comment } of nft.elements(table, set)) {
        const words = comment.split(" ");
        entries.push({ table, set, key, tag: words[0] ?? "", networkHash: words[1] ?? "" });
      }
    }
  }
  return entries;
}

/** Deletes the elements whose comments the filter selects. */
export function sweepMasquerade(nft: Nftables, filter: OwnerFilter): void {
  const ownNetwork = networkTag(filter.network);
  const isSelected = filter.matcher(ownNetwork, (owner) => attachmentTag(owner));
  for (const { table, set, key, tag, networkHash } of listMasqueradeEntries(nft)) {
    // A tag covers the network too, so it is enough when we look for a given owner.
    if (isSelected(filter.isAllBut ? networkHash : ownNetwork, tag)) removeMasqueradeElement(nft, table, set, key, tag);
  }
}

/** Removes the sets that have no pod left, with their chains, and a table that then holds nothing. */
export function removeEmptyMasqueradeSets(nft: Nftables): void {
  for (const family of FAMILIES) {
    const table = ownTable(family);
    nft.commitPlanned("remove empty masquerade sets", (): Request[] => {
      const empty = nft
        .setNames(table)
        .filter((set) => set.startsWith(NAME_PREFIX) && nft.elements(table, set).length === 0);
      if (empty.length === 0) return [];
      const chains = nft.chains(table.family).filter((chain) => chain.table === table.name);
      if (chains.every((chain) => empty.includes(chain.name))) return [table.delete()];
      return empty.flatMap((name) => [
        table.ensureChain(name),
        table.flushChain(name),
        table.deleteChain(name),
        table.deleteSet(name),
      ]);
    });
  }
}
