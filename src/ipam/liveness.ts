// Telling a dead lease from a live one. When unsure, the answer is "unknown", and the lease is kept.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import { bootId, ownNamespaceInode } from "../sys/namespace.ts";
import type { AddressesInUse, ForeignPort } from "./store/addresses-in-use.ts";
import type { RangeSet } from "../config/range.ts";
import type { Lease, LeaseFiles } from "./store/lease-files.ts";
import { type AttachmentRecord, readRecord, recordedOwners } from "./store/records.ts";

export type LeaseState = "live" | "dead" | "unknown";

export interface Verdict {
  readonly state: LeaseState;
  /** Why the state is unknown, in words for the operator. */
  readonly doubt: string | undefined;
}

const PARTIAL_LOOK = "the kernel's links kept changing while they were listed, or could not all be read";
const OTHER_NAMESPACE = "pods were added from another network namespace than this one, and cannot be seen from here";

function certainly(state: LeaseState): Verdict {
  return { state, doubt: undefined };
}

function unsure(doubt: string): Verdict {
  return { state: "unknown", doubt };
}

/** Whether the record describes this very file, and not an earlier lease of the same address and owner. */
export function recordMatches(files: LeaseFiles, record: AttachmentRecord, address: Address): boolean {
  return record.leases.some((lease) => lease.address.equals(address) && lease.identity === files.identity(address));
}

export class Judge {
  readonly #files: LeaseFiles;
  readonly #inUse: AddressesInUse;
  readonly #isAttachedElsewhere: (owner: Attachment) => boolean;
  readonly #held = new Set<string>();
  readonly #everyPortIsExplained: boolean;
  /** The host namespaces that this boot's records name, apart from those that the node had before a restart. */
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
    // One record with a host name speaks for those that an earlier release wrote in the same namespace.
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

  /** Whether the record's pod was added in another host namespace that may still exist. */
  #isOutOfSight(record: AttachmentRecord): boolean {
    if (record.bootId !== bootId() || record.hostNamespace === ownNamespaceInode()) return false;
    this.#readNamespaces();
    return !this.#earlierNamespaces.has(record.hostNamespace);
  }

  /** What became of the veth in a record. */
  recordedVethState(record: AttachmentRecord): LeaseState {
    if (this.#isOutOfSight(record)) return "unknown";
    const isFromHere = record.bootId === bootId() && record.hostNamespace === ownNamespaceInode();
    const index = isFromHere ? record.vethIndex : 0;
    if (this.#inUse.hasVeth(record.owner, index)) return "live";
    return this.#inUse.isComplete || this.#inUse.isVethGone(record.owner, index) ? "dead" : "unknown";
  }

  /** A lease with no record of ours is dead only if nothing that we cannot see could hold it. */
  #doubtWithoutRecord(owner: Attachment): string | undefined {
    if (!this.#inUse.isComplete) return PARTIAL_LOOK;
    if (this.#isAttachedElsewhere(owner)) return "the pod was given to another delegate or bridge";
    // From outside the node's network namespace, all of upstream's pods would look dead.
    this.#readNamespaces();
    const namespaces = this.#namespaces;
    const isOnNode = namespaces.has(ownNamespaceInode());
    if (namespaces.size > (isOnNode ? 1 : 0)) return OTHER_NAMESPACE;
    if (!isOnNode && !this.#inUse.hasBridge && owner.containerId !== "") {
      return "the network's bridge does not exist here, so this may not be the node's network namespace";
    }
    const isShared = this.#isShared ?? this.#inUse.isSharedWithAnotherHost(this.#files.path);
    this.#isShared = isShared;
    if (isShared) return OTHER_NAMESPACE;
    return this.#everyPortIsExplained
      ? undefined
      : "a port of the bridge shows no leased address, and may be the pod's";
  }

  verdictOn(lease: Lease): Verdict {
    if (this.#held.has(lease.address.text)) return certainly("live");
    const record = readRecord(this.#files, lease.owner);
    if (record !== undefined && record.kind !== "bridge") {
      return unsure("the lease was made under the name host-local, or by a later release");
    }
    if (record !== undefined && recordMatches(this.#files, record, lease.address)) {
      const state = this.recordedVethState(record);
      if (state !== "unknown") return certainly(state);
      return unsure(this.#isOutOfSight(record) ? OTHER_NAMESPACE : PARTIAL_LOOK);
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
 * A port that shows a leased address from each set cannot be the holder of any other lease. One that does not may be:
 * upstream's ADD may be under way, or a virtual machine may have moved the address into its guest.
 */
function isExplained(port: ForeignPort, files: LeaseFiles, sets: readonly RangeSet[]): boolean {
  const leased = port.addresses.filter((address) => files.identity(address) !== "");
  return leased.length > 0 && sets.every((set) => leased.some((address) => set.contains(address)));
}
