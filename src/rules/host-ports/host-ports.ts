// Publishing, removing and restoring our host ports. While the stamp vouches for the rules, a pod's ports cost the
// same however many others there are. Everything else goes through `reconcile`.
import { type Attachment, attachmentTag, networkTag } from "../../cni/attachment.ts";
import { warn } from "../../cni/messages.ts";
import { FAMILIES, parseAddress } from "../../ip/address.ts";
import { IPPROTO_UDP } from "../../ip/protocol.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { ensureSysctl } from "../../sys/sysctl.ts";
import type { OwnerFilter } from "../owner-filter.ts";
import { hasPortLabelled, holderOf, type HostPort, PortChanges, type PortLabel } from "./elements.ts";
import { HOST_IP_LIMIT, hostIPsOf, Ledger, peekAtStamp, vouchesFor } from "./ledger.ts";
import { claimsOf, describeForward, type Forward, type PortMapping } from "./mapping.ts";
import { type Intent, isSurprise, noIntent, type OwnerTest, reconcile, Survey, wasReloaded } from "./reconcile.ts";
import {
  hasRecordFile,
  type HostPortRecord,
  listRecordFiles,
  type PodVeth,
  portsOf,
  type Publication,
  readRecordFile,
  type RecordFile,
  removeRecordFile,
  writeHostPortRecord,
} from "./records.ts";
import { findBrokenChain, fingerprintRules, servesMarking } from "./shared-rules.ts";
import { endFlowsAround, endFlowsThrough } from "./udp-flows.ts";
import { displaceUpstreamHostPorts } from "./upstream.ts";

function forwardsIn(ports: readonly HostPort[]): Forward[] {
  return ports.map((port) => port.forward);
}

/** A packet from 127.0.0.1 may leave for a pod, and its answer come back, only on a link with route_localnet. */
function openLocalnet(routes: Netlink, ports: readonly HostPort[]): void {
  const targets = new Set<string>();
  for (const { forward, marking } of ports) {
    const target = forward.target;
    if (marking === undefined || target.family !== 4 || targets.has(target.text)) continue;
    targets.add(target.text);
    const link = linkByIndex(routes, routeTo(routes, target).linkIndex);
    if (link !== undefined) ensureSysctl(`ipv4/conf/${link.name}/route_localnet`, "1");
  }
}

/** The steps that follow a change of elements, once the lock is released. */
function followUp(nft: Nftables, routes: Netlink, added: readonly HostPort[], removed: readonly HostPort[]): void {
  openLocalnet(routes, added);
  endFlowsThrough(nft, forwardsIn(removed));
  endFlowsAround(nft, routes, forwardsIn(added));
}

/** Returns false, with only some of the batches made, if the kernel's elements are not as expected. */
function tryChanges(nft: Nftables, fill: (changes: PortChanges) => void): boolean {
  try {
    const changes = new PortChanges(nft);
    fill(changes);
    changes.commit();
    return true;
  } catch (error) {
    if (isSurprise(error)) return false;
    throw error;
  }
}

/** Whether a port on one of `hostIPs` would take some of the packets of a forward that is for every address. */
function isPartlyTaken(nft: Nftables, hostIPs: readonly string[], forward: Forward): boolean {
  if (forward.hostIP !== undefined) return false;
  if (hostIPs.length > HOST_IP_LIMIT) return true;
  const { protocol, hostPort, target, containerPort } = forward;
  return hostIPs.some((text) => {
    const hostIP = parseAddress(text);
    if (hostIP === undefined || hostIP.family !== target.family) return false;
    return holderOf(nft, { protocol, hostIP, hostPort, target, containerPort }) !== undefined;
  });
}

/** Undefined if the quick way was enough. */
function addElements(
  nft: Nftables,
  routes: Netlink,
  record: HostPortRecord,
  ports: readonly HostPort[],
): Survey | undefined {
  const tag = attachmentTag(record.publication.owner);
  using ledger = new Ledger();
  const stamp = ledger.stamp();
  const fingerprint = fingerprintRules(nft);
  const fits = ({ forward, marking }: HostPort): boolean =>
    servesMarking(fingerprint, forward.target.family, marking) && !isPartlyTaken(nft, stamp.hostIPs, forward);
  const isQuick = vouchesFor(stamp, fingerprint) && !hasRecordFile(tag) && ports.every((port) => fits(port));
  const hostIPs = hostIPsOf(stamp.hostIPs, ports);
  // The record of a repeated ADD may no longer list all that its owner has in the kernel.
  if (!isQuick) ledger.unsettle();
  else if (hostIPs.length > stamp.hostIPs.length) ledger.settle(fingerprint, hostIPs);
  writeHostPortRecord(record);
  if (isQuick && tryChanges(nft, (changes) => ports.forEach((port) => changes.add(port)))) return undefined;
  return reconcile(nft, routes, ledger, { winner: tag, isLeaving: noIntent().isLeaving });
}

export function describeHolder(label: PortLabel): string {
  const owner = label.owner();
  return owner === undefined
    ? `attachment ${label.tag}`
    : `container ${owner.containerId} (${owner.ifName} on ${owner.network})`;
}

function warnOfTakeovers(losses: readonly string[]): void {
  const first = losses.at(0);
  if (first === undefined) return;
  const more = losses.length > 1 ? `, and ${losses.length - 1} more` : "";
  warn(`the newest ADD wins a host port, so this one took over ${first}${more}`);
}

/** Gives the owner these ports and no others, taking them from whoever has them. After a failure, remove them. */
export function publishHostPorts(
  nft: Nftables,
  routes: Netlink,
  publication: Publication,
  mappings: readonly PortMapping[],
): void {
  const ports = portsOf(publication, mappings);
  const survey = addElements(nft, routes, { publication, mappings, addedAt: Date.now(), isClosing: false }, ports);
  const losses = displaceUpstreamHostPorts(nft, forwardsIn(ports))
    .filter((port) => port.containerId !== publication.owner.containerId)
    .map((port) => `${describeForward(port.forward)} of container ${port.containerId ?? "unknown"}`);
  if (survey === undefined) followUp(nft, routes, ports, []);
  else {
    const tag = attachmentTag(publication.owner);
    const claims = claimsOf(forwardsIn(ports));
    for (const { forward, label } of survey.stale) {
      if (label.tag !== tag && claims.cover(forward))
        losses.push(`${describeForward(forward)} of ${describeHolder(label)}`);
    }
    followUp(nft, routes, [...ports, ...survey.missing.filter((port) => port.label.tag !== tag)], survey.stale);
  }
  warnOfTakeovers(losses);
}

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

export interface HostPortDamage {
  /** A chain that is missing or lacks a rule. */
  readonly brokenChain: string | undefined;
  /** Ports of live pods that the kernel lacks. */
  readonly missing: readonly HostPort[];
  /** Ports in the kernel whose pods are gone, or that differ from their records. */
  readonly stale: readonly HostPort[];
}

/** What `restoreHostPorts` would mend. It takes no lock, so a call that is under way may show as damage. */
export function hostPortDamage(nft: Nftables, routes: Netlink): HostPortDamage {
  const survey = new Survey(nft, routes, noIntent(), wasReloaded(peekAtStamp(), fingerprintRules(nft)));
  let brokenChain: string | undefined;
  for (const family of FAMILIES) {
    if (survey.hasPorts(family)) brokenChain ??= findBrokenChain(nft, family, survey.markings(family));
  }
  return { brokenChain, missing: survey.missing, stale: survey.stale };
}

function reconcileLocked(nft: Nftables, routes: Netlink): Survey {
  using ledger = new Ledger();
  return reconcile(nft, routes, ledger, noIntent());
}

/** Gives every live pod its ports back, and removes those of pods that are proven dead. */
export function restoreHostPorts(nft: Nftables, routes: Netlink): void {
  if (peekAtStamp() === undefined && listRecordFiles().length === 0 && !hasPortLabelled(nft, (_label) => true)) return;
  const survey = reconcileLocked(nft, routes);
  followUp(nft, routes, survey.missing, survey.stale);
}

/** Whether someone has flushed or reloaded our rules. Where no port was ever published, it opens no socket. */
export function needsRestoring(nft: Nftables): boolean {
  const stamp = peekAtStamp();
  return stamp !== undefined && !vouchesFor(stamp, fingerprintRules(nft));
}
