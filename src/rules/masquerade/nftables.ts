// Masquerade in tables of our own. Each pod subnet has a set of pod addresses, and one rule:
//
//   ip saddr @pods-10.244.1.0/24 ip daddr != 10.244.1.0/24 ip daddr != 224.0.0.0/4 masquerade
//
// There is a table for each family, because an inet table cannot do NAT before Linux 5.2.
import { type Attachment, attachmentTag, escapeName, networkTag } from "../../cni/attachment.ts";
import { Address, FAMILIES, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { NF_INET_POST_ROUTING, NFPROTO_IPV4, NFPROTO_IPV6 } from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { Hook, StoredElement } from "../../netlink/nftables/decode.ts";
import { type SetElement, Table } from "../../netlink/nftables/table.ts";
import { EEXIST } from "../../sys/errno.ts";
import type { OwnerFilter } from "../owner-filter.ts";

export const TABLE_NAME = "flannelette";

/** After iptables and kube-proxy (100) and firewalld (110). The first chain to translate a connection wins. */
const PRIORITY = 120;

/** A netlink attribute holds 64 KiB. */
const ELEMENTS_PER_REQUEST = 200;

/** Of the sets and chains here. Host ports have others in the same tables. */
const NAME_PREFIX = "pods-";

const UNKNOWN_NETWORK = "unknown";

export interface MasqueradedPod {
  readonly tag: string;
  /** Undefined if the names were too long for the veth's alias. */
  readonly owner: Attachment | undefined;
  readonly addresses: readonly Prefix[];
}

export function multicastPrefix(family: Family): Prefix {
  const bytes = Buffer.alloc(family === 4 ? 4 : 16);
  bytes.writeUInt8(family === 4 ? 224 : 0xff, 0);
  return new Prefix(new Address(bytes), family === 4 ? 4 : 8);
}

function tableOf(family: Family): Table {
  return new Table(family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6, TABLE_NAME);
}

/** Of both the set and the chain. nft could not read a colon back from a saved ruleset. */
function nameOf(address: Prefix): string {
  return `${NAME_PREFIX}${address.network().text.split(":").join("_")}`;
}

/** The hashes come first, because a long comment is cut. The names are for people. */
function commentOf(tag: string, owner: Attachment | undefined): string {
  if (owner === undefined) return `${tag} ${UNKNOWN_NETWORK}`;
  return `${tag} ${networkTag(owner.network)} ${owner.network} ${escapeName(owner.ifName)} ${owner.containerId}`;
}

/** Elements before the rule, so that a rule is never seen while pods are missing from its set. */
function buildSubnet(nft: Nftables, subnet: Prefix, elements: readonly SetElement[]): void {
  const family = subnet.address.family;
  const table = tableOf(family);
  const name = nameOf(subnet);
  const operation = `set up masquerade for ${subnet.text}`;
  nft.commit(operation, [table.ensure(), table.ensureAddressSet(name, family)]);
  for (let start = 0; start < elements.length; start += ELEMENTS_PER_REQUEST) {
    nft.commit(operation, [table.ensureElements(name, elements.slice(start, start + ELEMENTS_PER_REQUEST))]);
  }
  const hook: Hook = { type: "nat", number: NF_INET_POST_ROUTING, priority: PRIORITY };
  const rule = table.appendRule(name, "", (body) => {
    body.sourceIn(family, name);
    body.destinationOutside(subnet);
    body.destinationOutside(multicastPrefix(family));
    body.masquerade();
  });
  // The flush keeps two ADDs that get here together from leaving two rules.
  nft.commit(operation, [table.ensureBaseChain(name, hook), table.flushChain(name), rule]);
}

function buildTables(nft: Nftables, own: readonly Prefix[], others: readonly MasqueradedPod[]): void {
  const subnets = new Map<string, Prefix>();
  // Our own come last: should we die first, the next ADD still finds their rule missing, and starts again.
  for (const address of others.flatMap((pod) => [...pod.addresses])) subnets.set(nameOf(address), address.network());
  for (const address of own) {
    subnets.delete(nameOf(address));
    subnets.set(nameOf(address), address.network());
  }
  for (const subnet of subnets.values()) {
    const elements: SetElement[] = [];
    for (const pod of others) {
      for (const { address, length } of pod.addresses) {
        if (length !== subnet.length || !subnet.contains(address)) continue;
        elements.push({ key: address.bytes, comment: commentOf(pod.tag, pod.owner) });
      }
    }
    buildSubnet(nft, subnet, elements);
  }
}

function hasRule(nft: Nftables, address: Prefix): boolean {
  return nft.hasRules(tableOf(address.address.family), nameOf(address));
}

function isTagged(element: StoredElement | undefined, tag: string): boolean {
  return element !== undefined && element.comment.startsWith(`${tag} `);
}

/** An element is deleted by its address, which may pass to another pod at any time. Hence the planned commit. */
function removeElement(nft: Nftables, table: Table, set: string, key: Buffer, tag: string): boolean {
  return nft.commitPlanned(`remove a pod from ${set}`, () =>
    isTagged(nft.element(table, set, key), tag) ? [table.deleteElement(set, key)] : [],
  );
}

/** Returns whether every address had its element. */
function removeElements(nft: Nftables, tag: string, addresses: readonly Prefix[]): boolean {
  const removed = addresses.filter((address) =>
    removeElement(nft, tableOf(address.address.family), nameOf(address), address.address.bytes, tag),
  );
  return removed.length === addresses.length;
}

function restore(nft: Nftables, own: readonly Prefix[], otherPods: () => MasqueradedPod[]): void {
  const before = otherPods();
  buildTables(nft, own, before);
  if (before.length === 0) return;
  // A pod that was deleted meanwhile found no element to remove.
  const after = new Set<string>(otherPods().map((pod) => pod.tag));
  for (const pod of before) {
    if (!after.has(pod.tag)) removeElements(nft, pod.tag, pod.addresses);
  }
}

/** If a rule is missing, the ruleset may have been flushed, so it is rebuilt for `otherPods` as well. */
export function enableMasquerade(
  nft: Nftables,
  owner: Attachment,
  addresses: readonly Prefix[],
  otherPods: () => MasqueradedPod[],
): void {
  if (!addresses.every((address) => hasRule(nft, address))) restore(nft, addresses, otherPods);
  const tag = attachmentTag(owner);
  for (const address of addresses) {
    const table = tableOf(address.address.family);
    const name = nameOf(address);
    const element: SetElement = { key: address.address.bytes, comment: commentOf(tag, owner) };
    const operation = `masquerade ${address.address.text}`;
    if (nft.commitUnless(EEXIST, operation, [table.createElement(name, element)])) continue;
    // Either an earlier holder of the address left it, or another ADD has just restored ours.
    nft.commitPlanned(operation, () => {
      const found = nft.element(table, name, element.key);
      if (found === undefined) return [table.createElement(name, element)];
      return isTagged(found, tag) ? [] : [table.deleteElement(name, element.key), table.createElement(name, element)];
    });
  }
}

export function isMasqueraded(nft: Nftables, owner: Attachment, address: Prefix): boolean {
  const element = nft.element(tableOf(address.address.family), nameOf(address), address.address.bytes);
  return isTagged(element, attachmentTag(owner)) && hasRule(nft, address);
}

/** Costs the same however many pods there are. Returns whether every address was masqueraded. */
export function disableMasquerade(nft: Nftables, owner: Attachment, addresses: readonly Prefix[]): boolean {
  return removeElements(nft, attachmentTag(owner), addresses);
}

/** Finds elements by their comments. */
export function sweepMasquerade(nft: Nftables, filter: OwnerFilter): void {
  const ownNetwork = networkTag(filter.network);
  const isSelected = filter.matcher(ownNetwork, (owner) => attachmentTag(owner));
  for (const family of FAMILIES) {
    const table = tableOf(family);
    for (const set of nft.setNames(table).filter((name) => name.startsWith(NAME_PREFIX))) {
      for (const { key, comment } of nft.elements(table, set)) {
        const words = comment.split(" ");
        const tag = words[0] ?? "";
        // A tag covers the network too, so it is enough when we look for a given owner.
        const network = filter.isAllBut ? (words[1] ?? "") : ownNetwork;
        if (isSelected(network, tag)) removeElement(nft, table, set, key, tag);
      }
    }
  }
}
