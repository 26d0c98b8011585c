// Telling a dead lease from a live one. When unsure, the answer is "unknown", and the lease is kept.
import type { Attachment } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import { bootId, ownNamespaceInode } from "../sys/namespace.ts";
import type { AddressesInUse, ForeignPort } from "./addresses-in-use.ts";
import type { RangeSet } from "./range.ts";
import type { Lease, LeaseFiles } from "./store/lease-files.ts";
import { type AttachmentRecord, readRecord, recordedOwners } from "./store/records.ts";

export type LeaseState = "live" | "dead" | "unknown";

/** Whether the record describes this very file, and not an earlier lease of the same address and owner. */
export function recordMatches(files: LeaseFiles, record: AttachmentRecord, address: Address): boolean {
  return record.leases.some((lease) => lease.address.equals(address) && lease.identity === files.identity(address));
}

function isFromAnotherNamespace(record: AttachmentRecord | undefined): boolean {
  return record !== undefined && record.bootId === bootId() && record.hostNamespace !== ownNamespaceInode();
}

/** What became of the veth in a record. It cannot be seen from another host namespace. */
export function recordedVethState(record: AttachmentRecord, inUse: AddressesInUse): LeaseState {
  if (isFromAnotherNamespace(record)) return "unknown";
  const isThisBoot = record.bootId === bootId();
  if (inUse.hasVeth(record.owner, isThisBoot ? record.vethIndex : 0)) return "live";
  return inUse.isComplete ? "dead" : "unknown";
}

export class Judge {
  readonly #files: LeaseFiles;
  readonly #inUse: AddressesInUse;
  readonly #isAttachedElsewhere: (owner: Attachment) => boolean;
  readonly #held = new Set<string>();
  readonly #everyPortIsExplained: boolean;
  #mayBeElsewhere: boolean | undefined;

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

  /** Whether we may be outside the node's network namespace, from where all of upstream's pods would look dead. */
  #mayLookFromElsewhere(): boolean {
    const files = this.#files;
    const answer =
      this.#mayBeElsewhere ?? recordedOwners(files).some((owner) => isFromAnotherNamespace(readRecord(files, owner)));
    this.#mayBeElsewhere = answer;
    return answer;
  }

  stateOf(lease: Lease): LeaseState {
    if (this.#held.has(lease.address.text)) return "live";
    const record = readRecord(this.#files, lease.owner);
    if (record !== undefined) {
      if (record.kind !== "bridge") return "unknown";
      if (recordMatches(this.#files, record, lease.address)) return recordedVethState(record, this.#inUse);
    }
    if (this.#inUse.hasVeth(lease.owner, 0)) return "live";
    const isProven = this.#inUse.isComplete && this.#everyPortIsExplained && !this.#mayLookFromElsewhere();
    return isProven && !this.#isAttachedElsewhere(lease.owner) ? "dead" : "unknown";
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
