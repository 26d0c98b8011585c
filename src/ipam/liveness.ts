// Tells a dead lease from a live one. Only a dead lease may be reclaimed. The first row that fits decides:
//
//   live     A veth holds the address.
//   unknown  The record was written under the name host-local, or by a later release.
//  With a record that matches the lease file:
//   unknown  The pod was added during this boot in another host namespace, and the node has not restarted since.
//   live     The owner's veth exists, going by alias, MAC or recorded index.
//   dead     The inventory is complete, or a lookup by name and index shows that the veth is gone.
//   unknown  Otherwise.
//  Without one (upstream's lease, an empty file, a stale record):
//   live     The owner's veth exists, going by alias or MAC.
//   unknown  The inventory is incomplete.
//   unknown  The saved config names another delegate or bridge.
//   unknown  This may not be the node's namespace: a record of this boot names another; or none names this one, the
//            bridge is missing and the lease has an owner; or another namespace has the bridge and this directory.
//   unknown  A foreign port is not explained: see `isExplained`.
//   dead     Otherwise.
//
// Clocks and file ages play no part, because small boards boot in 1970.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import { bootId, ownNamespaceInode } from "../sys/namespace.ts";
import type { AddressesInUse, ForeignPort } from "./store/addresses-in-use.ts";
import type { RangeSet } from "../config/range.ts";
import type { Lease, LeaseFiles } from "./store/lease-files.ts";
import { type AttachmentRecord, readRecord, recordedOwners } from "./store/records.ts";

export type LeaseState = "live" | "dead" | "unknown";

export interface LeaseVerdict {
  readonly state: LeaseState;
  /** The doubt tells the operator why the state is unknown. */
  readonly doubt: string | undefined;
}

const INCOMPLETE = "the kernel's links kept changing while they were listed, or could not all be read";
const OTHER_NAMESPACE = "pods were added from another network namespace than this one, and cannot be seen from here";

function certainly(state: LeaseState): LeaseVerdict {
  return { state, doubt: undefined };
}

function unsure(doubt: string): LeaseVerdict {
  return { state: "unknown", doubt };
}

/** Tells whether the record describes this very file, and not an earlier lease of the same address and owner. */
export function recordMatches(files: LeaseFiles, record: AttachmentRecord, address: Address): boolean {
  return record.leases.some((lease) => lease.address.equals(address) && lease.identity === files.identity(address));
}

export class LeaseJudge {
  readonly #files: LeaseFiles;
  readonly #inUse: AddressesInUse;
  readonly #isAttachedElsewhere: (owner: Attachment) => boolean;
  readonly #held = new Set<string>();
  readonly #everyPortIsExplained: boolean;
  /** This boot's records name these host namespaces. The earlier ones ended when the node restarted. */
  readonly #namespaces = new Set<number>();
  readonly #earlierNamespaces = new Set<number>();
  #hasReadRecords = false;
  #isShared: boolean | undefined;

  /** `isAttachedElsewhere` says that an owner was given to another delegate or bridge, where we do not look. */
  constructor(
    files: LeaseFiles,
    sets: readonly RangeSet[],
    inUse: AddressesInUse,
    isAttachedElsewhere: (owner: Attachment) => boolean,
  ) {
    this.#files = files;
    this.#inUse = inUse;
    this.#isAttachedElsewhere = isAttachedElsewhere;
    for (const { address } of inUse.held) this.#held.add(address.text);
    this.#everyPortIsExplained = inUse.foreignPorts.every((port) => isExplained(port, files, sets));
  }

  #readNamespaces(): void {
    if (this.#hasReadRecords) return;
    // A record's host name also applies to those that an earlier release wrote in the same namespace.
    const hostNames = new Map<number, string>();
    for (const owner of recordedOwners(this.#files)) {
      const record = readRecord(this.#files, owner);
      if (record === undefined || record.bootId !== bootId()) continue;
      if (record.hostName !== "" || !hostNames.has(record.hostNamespace))
        hostNames.set(record.hostNamespace, record.hostName);
    }
    for (const [namespace, hostName] of hostNames) {
      if (namespace === ownNamespaceInode() || !this.#inUse.isFromBeforeRestart(namespace, hostName))
        this.#namespaces.add(namespace);
      else this.#earlierNamespaces.add(namespace);
    }
    this.#hasReadRecords = true;
  }

  /** Tells whether the record's pod was added in another host namespace that may still exist. */
  #isFromOtherHost(record: AttachmentRecord): boolean {
    if (record.bootId !== bootId() || record.hostNamespace === ownNamespaceInode()) return false;
    this.#readNamespaces();
    return !this.#earlierNamespaces.has(record.hostNamespace);
  }

  recordedVethState(record: AttachmentRecord): LeaseState {
    if (this.#isFromOtherHost(record)) return "unknown";
    const isFromHere = record.bootId === bootId() && record.hostNamespace === ownNamespaceInode();
    const index = isFromHere ? record.vethIndex : 0;
    if (this.#inUse.hasVeth(record.owner, index)) return "live";
    return this.#inUse.isComplete || this.#inUse.isVethGone(record.owner, index) ? "dead" : "unknown";
  }

  /** Returns why a lease without a matching record cannot be proven dead, or undefined if it is dead. */
  #doubtWithoutRecord(owner: Attachment): string | undefined {
    if (!this.#inUse.isComplete) return INCOMPLETE;
    if (this.#isAttachedElsewhere(owner)) return "the pod was given to another delegate or bridge";
    // From outside the node's network namespace, all of upstream's pods would look dead.
    this.#readNamespaces();
    const isOnNode = this.#namespaces.has(ownNamespaceInode());
    if (this.#namespaces.size > (isOnNode ? 1 : 0)) return OTHER_NAMESPACE;
    if (!isOnNode && !this.#inUse.hasBridge && owner.containerId !== "") {
      return "the network's bridge does not exist here, so this may not be the node's network namespace";
    }
    const isShared = this.#isShared ?? this.#inUse.isSharedWithAnotherHost(this.#files.path);
    this.#isShared = isShared;
    if (isShared) return OTHER_NAMESPACE;
    if (this.#everyPortIsExplained) return undefined;
    return "a port of the bridge shows no leased address, and may be the pod's";
  }

  verdictOn(lease: Lease): LeaseVerdict {
    if (this.#held.has(lease.address.text)) return certainly("live");
    const record = readRecord(this.#files, lease.owner);
    if (record !== undefined && record.kind !== "bridge") {
      return unsure("the lease was made under the name host-local, or by a later release");
    }
    if (record !== undefined && recordMatches(this.#files, record, lease.address)) {
      const state = this.recordedVethState(record);
      if (state !== "unknown") return certainly(state);
      return unsure(this.#isFromOtherHost(record) ? OTHER_NAMESPACE : INCOMPLETE);
    }
    if (this.#inUse.hasVeth(lease.owner, 0)) return certainly("live");
    const doubt = this.#doubtWithoutRecord(lease.owner);
    return doubt === undefined ? certainly("dead") : unsure(doubt);
  }

  stateOf(lease: Lease): LeaseState {
    return this.verdictOn(lease).state;
  }
}

/**
 * Tells whether a port shows a leased address from each set, and so holds no other lease. Any other port may hold one:
 * upstream's ADD may be under way, or a virtual machine may have moved the address into its guest.
 */
function isExplained(port: ForeignPort, files: LeaseFiles, sets: readonly RangeSet[]): boolean {
  const leased = port.addresses.filter((address) => files.identity(address) !== "");
  return leased.length > 0 && sets.every((set) => leased.some((address) => set.contains(address)));
}
