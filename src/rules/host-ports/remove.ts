// Removing our host ports, for portmap's DEL and GC and for the teardown of a pod. Elements go first, then UDP flows and
// last the record, so a call that is killed can be repeated.
import { type Attachment, attachmentTag, networkTag } from "../../cni/attachment.ts";
import { IPPROTO_UDP } from "../../ip/protocol.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { OwnerFilter } from "../owner-filter.ts";
import { hasPortLabelled, holderOf, type HostPort, type PortLabel } from "./elements.ts";
import { followUp } from "./follow-up.ts";
import { Ledger, vouchesFor } from "./ledger.ts";
import { type Intent, type OwnerTest, reconcile, type Survey, tryChanges } from "./reconcile.ts";
import {
  hasRecordFile,
  listRecordFiles,
  type PodVeth,
  portsOf,
  readRecordFile,
  type RecordFile,
  removeRecordFile,
  writeHostPortRecord,
} from "./records.ts";
import { fingerprintRules } from "./shared-rules.ts";

/** `ports` are those of readable records. */
function removeQuickly(nft: Nftables, ledger: Ledger, ports: readonly HostPort[]): boolean {
  if (!vouchesFor(ledger.stamp(), fingerprintRules(nft))) return false;
  // An ADD that was killed has recorded ports that another pod still holds.
  if (!ports.every((port) => holderOf(nft, port.forward) === port.label.tag)) return false;
  return tryChanges(nft, (changes) => ports.forEach((port) => changes.remove(port)));
}

function recordFilesOf(owners: readonly Attachment[]): RecordFile[] {
  const files: RecordFile[] = [];
  for (const owner of owners) {
    const file = readRecordFile(attachmentTag(owner));
    if (file !== undefined) files.push(file);
  }
  return files;
}

/** Whose ports to remove. */
export interface HostPortRemoval {
  readonly filter: OwnerFilter;
  /** Whether to look through every port on the node, for those that have lost their record. */
  readonly searchesKernel: boolean;
  /** Asked under the lock about the veth in a record: whether it shows that the owner has been added again. */
  readonly isAddedAgain: (veth: PodVeth) => boolean;
}

export function removalOf(filter: OwnerFilter, searchesKernel: boolean): HostPortRemoval {
  return { filter, searchesKernel, isAddedAgain: (_veth) => false };
}

/** Ports that are out of the kernel. Records with UDP ports are still there, until their flows have been ended. */
interface Withdrawal {
  readonly ports: readonly HostPort[];
  readonly closingTags: readonly string[];
  readonly survey: Survey | undefined;
}

function withdraw(
  nft: Nftables,
  routes: Netlink,
  removal: HostPortRemoval,
  isSelected: OwnerTest,
  hasStrays: boolean,
): Withdrawal {
  using ledger = new Ledger();
  const filter = removal.filter;
  const ports: HostPort[] = [];
  const spared = new Set<string>();
  const closingTags: string[] = [];
  const finishedTags: string[] = [];
  let isOrdinary = !hasStrays;
  for (const { tag, record } of filter.isAllBut ? listRecordFiles() : recordFilesOf(filter.owners)) {
    if (record === undefined) {
      if (filter.isAllBut) continue;
      isOrdinary = false;
      finishedTags.push(tag);
      continue;
    }
    const { publication, mappings, addedAt } = record;
    const veth = publication.veth;
    if (!isSelected(networkTag(publication.owner.network), tag) || (veth !== undefined && removal.isAddedAgain(veth))) {
      spared.add(tag);
      continue;
    }
    for (const port of portsOf(publication, mappings)) ports.push(port);
    if (mappings.some((mapping) => mapping.protocol === IPPROTO_UDP)) {
      writeHostPortRecord({ publication, mappings, addedAt, isClosing: true });
      closingTags.push(tag);
    } else finishedTags.push(tag);
  }
  const intent: Intent = {
    winner: undefined,
    isLeaving: (network, tag) => isSelected(network, tag) && !spared.has(tag),
  };
  const survey = isOrdinary && removeQuickly(nft, ledger, ports) ? undefined : reconcile(nft, routes, ledger, intent);
  for (const tag of finishedTags) removeRecordFile(tag);
  return { ports, closingTags, survey };
}

function removeClosedRecords(tags: readonly string[]): void {
  using _ledger = new Ledger();
  for (const tag of tags) {
    if (readRecordFile(tag)?.record?.isClosing === true) removeRecordFile(tag);
  }
}

/** Removes host ports with their UDP flows and records. For an owner that has none, and no search, it costs one stat. */
export function removeHostPorts(nft: Nftables, routes: Netlink, removal: HostPortRemoval): void {
  const { filter, searchesKernel } = removal;
  const hasRecords = filter.isAllBut
    ? listRecordFiles().length > 0
    : filter.owners.some((owner) => hasRecordFile(attachmentTag(owner)));
  if (!hasRecords && !searchesKernel) return;
  const isSelected = filter.matcher(networkTag(filter.network), (owner) => attachmentTag(owner));
  const isStray = (label: PortLabel): boolean => isSelected(label.networkTag(), label.tag) && !hasRecordFile(label.tag);
  const hasStrays = searchesKernel && hasPortLabelled(nft, isStray);
  if (!hasRecords && !hasStrays) return;

  const { ports, closingTags, survey } = withdraw(nft, routes, removal, isSelected, hasStrays);
  followUp(nft, routes, survey?.missing ?? [], [...ports, ...(survey?.stale ?? [])]);
  if (closingTags.length > 0) removeClosedRecords(closingTags);
}
