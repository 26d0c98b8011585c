// Creating our masquerade sets and rules, and restoring them after the ruleset was flushed or an older one was loaded.
//
// A subnet's rule is written in one batch with the elements of all of its pods, and gets a seal that a reloaded copy
// lacks. So an ADD learns from that one rule whether the set can be trusted, however many pods there are.
import type { Attachment } from "../../cni/attachment.ts";
import { CniError, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Request } from "../../netlink/codec.ts";
import { NF_INET_POST_ROUTING } from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { sealRule, type SetElement } from "../../netlink/nftables/table.ts";
import { ENOENT } from "../../sys/errno.ts";
import { ownTable, TABLE_NAME } from "../own-table.ts";
import {
  claimMasqueradeElement,
  listMasqueradeEntries,
  masqueradeComment,
  type MasqueradeEntry,
  masqueradeSetName,
  multicastPrefix,
  removeMasqueradeElement,
  removeMasqueradeElements,
} from "./nftables.ts";

/** Our chains run after iptables and kube-proxy (100) and firewalld (110). The first chain to translate wins. */
const PRIORITY = 120;

/** This many elements fit a netlink attribute's 64 KiB. A batch has room for all the pods that a bridge can have. */
const ELEMENTS_PER_REQUEST = 200;

/** How often we start again because the ruleset, or the list of pods, has changed under us. */
const MAX_ROUNDS = 4;

export interface MasqueradedPod {
  readonly tag: string;
  /** The attachment, or undefined if its names were too long for the veth's alias. */
  readonly owner: Attachment | undefined;
  readonly addresses: readonly Prefix[];
}

/** What the host's veths say should be masqueraded, on every network. */
export interface MasqueradedPods {
  readonly pods: readonly MasqueradedPod[];
  /** Addresses behind veths without our alias. Someone may have changed that alias, so their elements stay. */
  readonly undecided: readonly Address[];
  /** Whether the list is sure to have every pod. */
  readonly isComplete: boolean;
}

function addElements(subnet: Prefix, pods: readonly MasqueradedPod[]): Request[] {
  const elements: SetElement[] = [];
  for (const pod of pods) {
    for (const { address, length } of pod.addresses) {
      if (length !== subnet.length || !subnet.contains(address)) continue;
      elements.push({ key: address.bytes, comment: masqueradeComment(pod.tag, pod.owner) });
    }
  }
  const table = ownTable(subnet.address.family);
  const requests: Request[] = [];
  for (let start = 0; start < elements.length; start += ELEMENTS_PER_REQUEST) {
    requests.push(table.ensureElements(masqueradeSetName(subnet), elements.slice(start, start + ELEMENTS_PER_REQUEST)));
  }
  return requests;
}

/** Writes a subnet's table, set and rule. ENOENT can only mean that the kernel lacks a part of nftables. */
function buildSubnet(nft: Nftables, subnet: Prefix, wanted: MasqueradedPods): void {
  const family = subnet.address.family;
  const table = ownTable(family);
  const name = masqueradeSetName(subnet);
  const rule = table.appendRule(name, "", (body) => {
    body.matchSourceSet(family, name);
    body.excludeDestination(subnet);
    body.excludeDestination(multicastPrefix(family));
    body.masquerade();
  });
  if (wanted.isComplete) sealRule(rule);
  nft.commit(`set up masquerade for ${subnet.text}`, [
    table.ensure(),
    table.ensureAddressSet(name, family),
    ...addElements(subnet, wanted.pods),
    table.ensureBaseChain(name, { type: "nat", number: NF_INET_POST_ROUTING, priority: PRIORITY }),
    table.flushChain(name), // or two ADDs that get here together would leave two rules
    rule,
  ]);
}

/** Lists the subnets, those of `own` last: if we die midway, the next ADD finds its rule missing and starts again. */
function subnetsOf(pods: readonly MasqueradedPod[], own: readonly Prefix[]): Prefix[] {
  const subnets = new Map<string, Prefix>();
  for (const address of [...pods.flatMap((pod) => [...pod.addresses]), ...own]) {
    subnets.delete(masqueradeSetName(address));
    subnets.set(masqueradeSetName(address), address.network());
  }
  return [...subnets.values()];
}

/** Returns the entries of deleted pods, which a reloaded ruleset brings back. Read `entries` before `wanted`. */
export function staleMasqueradeEntries(
  entries: readonly MasqueradeEntry[],
  wanted: MasqueradedPods,
): MasqueradeEntry[] {
  if (!wanted.isComplete) return [];
  const kept = new Set<string>(wanted.undecided.map((address) => address.bytes.toString("hex")));
  for (const { tag, addresses } of wanted.pods) {
    // An alias with no room for the addresses leaves them unknown until the pod's interface has them.
    if (addresses.length === 0) kept.add(tag);
    for (const { address } of addresses) kept.add(`${tag} ${address.bytes.toString("hex")}`);
  }
  return entries.filter(({ tag, key }) => {
    const address = key.toString("hex");
    return !kept.has(`${tag} ${address}`) && !kept.has(address) && !kept.has(tag);
  });
}

function absentFrom(others: readonly MasqueradedPod[], pods: readonly MasqueradedPod[]): MasqueradedPod[] {
  const tags = new Set<string>(others.map((pod) => pod.tag));
  return pods.filter((pod) => !tags.has(pod.tag));
}

/**
 * Corrects the sets for pods that came or went while `written` was being written. A deleted pod found no element to
 * remove, and an added pod may have lost its element to a flush.
 */
function applyConcurrentChanges(
  nft: Nftables,
  written: readonly MasqueradedPod[],
  listPods: () => MasqueradedPods,
  round: number,
): void {
  const now = listPods();
  if (!now.isComplete) return;
  for (const pod of absentFrom(now.pods, written)) removeMasqueradeElements(nft, pod.tag, pod.addresses);
  const newcomers = absentFrom(written, now.pods);
  if (newcomers.length === 0 || round === MAX_ROUNDS) return;
  for (const subnet of subnetsOf(newcomers, [])) {
    nft.commitUnless(ENOENT, `restore masquerade for ${subnet.text}`, addElements(subnet, newcomers));
  }
  applyConcurrentChanges(nft, now.pods, listPods, round + 1);
}

/** Brings the tables in line with the pods that `listPods` finds, and also writes the subnets of `own`. */
export function restoreMasquerade(nft: Nftables, own: readonly Prefix[], listPods: () => MasqueradedPods): void {
  const entries = listMasqueradeEntries(nft);
  const wanted = listPods();
  for (const { table, set, key, tag } of staleMasqueradeEntries(entries, wanted)) {
    removeMasqueradeElement(nft, table, set, key, tag);
  }
  for (const subnet of subnetsOf(wanted.pods, own)) buildSubnet(nft, subnet, wanted);
  applyConcurrentChanges(nft, wanted.pods, listPods, 1);
}

/** Masquerades the addresses. If a subnet's rule is missing or unsealed, all pods' masquerade is restored first. */
export function enableMasquerade(
  nft: Nftables,
  owner: Attachment,
  addresses: readonly Prefix[],
  listPods: () => MasqueradedPods,
): void {
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const isIntact = addresses.every((address) =>
      nft.hasOnlySealedRule(ownTable(address.address.family), masqueradeSetName(address)),
    );
    if (!isIntact) restoreMasquerade(nft, addresses, listPods);
    if (addresses.every((address) => claimMasqueradeElement(nft, owner, address))) return;
  }
  const remedy = "something keeps flushing the nftables ruleset: `nft monitor` shows which process";
  throw new CniError(TRY_AGAIN_LATER, `failed to set up masquerade: table ${TABLE_NAME} keeps vanishing`, remedy);
}
