// Making the kernel agree with the records. This is the slow path, and reads every record and every element. It serves
// whatever is out of the ordinary: a flushed or reloaded ruleset, a port that changes hands, a call that was killed.
import { networkTag } from "../../cni/attachment.ts";
import { FAMILIES, type Family, unspecifiedAddress } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { linkByName } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { EBUSY, EEXIST, ENOENT, errnoOf } from "../../sys/errno.ts";
import { type HostPort, isSamePort, listSlots, PortChanges, type PortLabel, type Slot } from "./elements.ts";
import { hostIPsOf, type Ledger, type Stamp } from "./ledger.ts";
import { claimOf, Claims, type PortMapping } from "./mapping.ts";
import {
  hasEnded,
  type HostPortRecord,
  listRecordFiles,
  portsOf,
  type RecordFile,
  removeRecordFile,
  writeHostPortRecord,
} from "./records.ts";
import { buildRules, fingerprintRules, servesMarking } from "./shared-rules.ts";

const ATTEMPTS = 5;

export type OwnerTest = (networkTag: string, tag: string) => boolean;

/** What a call wants changed, beyond what the records say. */
export interface Intent {
  /** The tag of the record that wins every port that it claims. */
  readonly winner: string | undefined;
  /** Whose ports go. Their records are for the caller to remove. */
  readonly isLeaving: OwnerTest;
}

export function noIntent(): Intent {
  return { winner: undefined, isLeaving: (_network, _tag) => false };
}

/** What the kernel should hold, and how that differs from what it does. Making one changes nothing. */
export class Survey {
  /** By claim. */
  readonly wanted = new Map<string, HostPort>();
  readonly slots: readonly Slot[];
  /** Ports in the kernel that should not be there, or not like that. */
  readonly stale: HostPort[] = [];
  readonly missing: HostPort[] = [];
  /** The tags of records that have no more use. */
  readonly obsolete: string[] = [];
  /** Records that have lost a port to another, as they should read now. */
  readonly shortened: HostPortRecord[] = [];
  readonly #routes: Netlink;
  readonly #intent: Intent;
  readonly #winnersClaims = new Claims();

  /** `wasReloaded` says that someone else has replaced our rules since we last changed them. */
  constructor(nft: Nftables, routes: Netlink, intent: Intent, wasReloaded: boolean) {
    this.#routes = routes;
    this.#intent = intent;
    const files = listRecordFiles();
    this.slots = listSlots(nft);
    const rank = (file: RecordFile): number =>
      file.tag === intent.winner ? Number.MAX_SAFE_INTEGER : (file.record?.addedAt ?? 0);
    const recorded = new Set<string>();
    const unreadable = new Set<string>();
    for (const { tag, state, record } of files.sort((a, b) => rank(b) - rank(a))) {
      if (state === "expired") this.obsolete.push(tag);
      else if (record === undefined) unreadable.add(tag);
      else {
        recorded.add(tag);
        this.#admitRecord(tag, record);
      }
    }

    const present = new Set<string>();
    for (const slot of this.slots) {
      const port = slot.port();
      if (port === undefined) continue;
      // A reload brings back the ports of deleted pods. Otherwise, a port with no record has lost it, and stays.
      const tag = port.label.tag;
      if (!recorded.has(tag) && (!wasReloaded || unreadable.has(tag)) && this.#mayBeInUse(port.label))
        this.#admit(port);
      const claim = claimOf(port.forward);
      const wanted = this.wanted.get(claim);
      if (wanted !== undefined && isSamePort(wanted, port)) present.add(claim);
      else this.stale.push(port);
    }
    for (const [claim, port] of this.wanted) {
      if (!present.has(claim)) this.missing.push(port);
    }
  }

  #mayBeInUse(label: PortLabel): boolean {
    if (this.#intent.isLeaving(label.networkTag(), label.tag)) return false;
    const veth = label.veth();
    return veth === undefined || linkByName(this.#routes, veth) !== undefined;
  }

  /** Returns false if a newer owner has the port. */
  #admit(port: HostPort): boolean {
    const claim = claimOf(port.forward);
    if (this.wanted.has(claim) || this.#winnersClaims.cover(port.forward)) return false;
    this.wanted.set(claim, port);
    return true;
  }

  #admitRecord(tag: string, record: HostPortRecord): void {
    const isWinner = tag === this.#intent.winner;
    if (this.#intent.isLeaving(networkTag(record.publication.owner.network), tag)) return;
    if (!isWinner && hasEnded(this.#routes, record)) {
      this.obsolete.push(tag);
      return;
    }
    if (record.isClosing) return;
    const ports = portsOf(record.publication, record.mappings);
    const lost = new Set<string>();
    for (const port of ports) {
      if (!this.#admit(port)) lost.add(claimOf(port.forward));
    }
    if (isWinner) ports.forEach((port) => this.#winnersClaims.add(port.forward));
    if (lost.size === ports.length) this.obsolete.push(tag);
    else if (lost.size > 0) this.shortened.push(without(record, lost));
  }

  markings(family: Family): string[] {
    const markings = new Set<string>();
    for (const { forward, marking } of this.wanted.values()) {
      if (marking !== undefined && forward.target.family === family) markings.add(marking);
    }
    return [...markings].sort();
  }

  hasPorts(family: Family): boolean {
    return [...this.wanted.values()].some((port) => port.forward.target.family === family);
  }
}

/** A mapping for both families that has lost one of them becomes a mapping for the other. */
function without(record: HostPortRecord, lost: ReadonlySet<string>): HostPortRecord {
  const { publication, addedAt, isClosing } = record;
  const mappings: PortMapping[] = [];
  for (const mapping of record.mappings) {
    const ports = portsOf(publication, [mapping]);
    const kept = ports.filter((port) => !lost.has(claimOf(port.forward)));
    if (kept.length === ports.length) mappings.push(mapping);
    else {
      const { protocol, hostPort, containerPort } = mapping;
      for (const { forward } of kept) {
        mappings.push({ protocol, hostIP: unspecifiedAddress(forward.target.family), hostPort, containerPort });
      }
    }
  }
  return { publication, mappings, addedAt, isClosing };
}

export function wasReloaded(stamp: Stamp | undefined, fingerprint: string): boolean {
  const stamped = stamp?.fingerprint;
  return stamped !== undefined && stamped !== fingerprint;
}

/** Rules that we once made are kept up with no port left, since route_localnet stays on and needs its guard. */
function rebuildRules(nft: Nftables, survey: Survey, stamp: Stamp, fingerprint: string): boolean {
  let hasBuilt = false;
  for (const family of FAMILIES) {
    const markings = survey.markings(family);
    const hadRules = servesMarking(`${fingerprint}${stamp.fingerprint ?? ""}`, family, undefined);
    if (!hadRules && !survey.hasPorts(family)) continue;
    const isIntact = stamp.fingerprint === fingerprint && servesMarking(fingerprint, family, undefined);
    if (isIntact && markings.every((marking) => servesMarking(fingerprint, family, marking))) continue;
    buildRules(nft, family, markings);
    hasBuilt = true;
  }
  return hasBuilt;
}

function changeElements(nft: Nftables, survey: Survey, slots: readonly Slot[]): void {
  const changes = new PortChanges(nft);
  const occupied = new Set<string>();
  for (const slot of slots) {
    const claim = slot.claim();
    const wanted = survey.wanted.get(claim);
    const port = slot.port();
    occupied.add(claim);
    if (wanted === undefined || port === undefined || !isSamePort(wanted, port)) changes.replace(slot, wanted);
  }
  for (const [claim, port] of survey.wanted) {
    if (!occupied.has(claim)) changes.add(port);
  }
  changes.commit();
}

/** Whether the kernel refused a batch because its elements or sets are not as we took them to be. */
function isSurprise(error: unknown): boolean {
  return [EEXIST, EBUSY, ENOENT].includes(errnoOf(error));
}

/** Returns false, with only some of the batches made, if the kernel's elements are not as expected. */
export function tryChanges(nft: Nftables, fill: (changes: PortChanges) => void): boolean {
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

function reconcileOnce(nft: Nftables, routes: Netlink, ledger: Ledger, intent: Intent): Survey {
  const stamp = ledger.stamp();
  const before = fingerprintRules(nft);
  ledger.unsettle();
  const survey = new Survey(nft, routes, intent, wasReloaded(stamp, before));
  const hasBuilt = rebuildRules(nft, survey, stamp, before);
  // Taken before the elements are read, so that a reload from here on spoils the stamp, and the next call comes back.
  const fingerprint = hasBuilt ? fingerprintRules(nft) : before;
  changeElements(nft, survey, hasBuilt ? listSlots(nft) : survey.slots);
  for (const record of survey.shortened) writeHostPortRecord(record);
  for (const tag of survey.obsolete) removeRecordFile(tag);
  ledger.settle(fingerprint, hostIPsOf([], [...survey.wanted.values()]));
  return survey;
}

/** Returns what it found, and has put right. */
export function reconcile(nft: Nftables, routes: Netlink, ledger: Ledger, intent: Intent): Survey {
  for (let attempt = 1; ; attempt++) {
    try {
      return reconcileOnce(nft, routes, ledger, intent);
    } catch (error) {
      if (attempt === ATTEMPTS || !isSurprise(error)) throw error;
    }
  }
}
