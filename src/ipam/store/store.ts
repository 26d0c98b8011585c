// One network's leases, under their lock: the files, and an index that is kept in step with them or rebuilt.
import { type Attachment, sameAttachment } from "../../cni/attachment.ts";
import { takeLock } from "../../cni/lock.ts";
import { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { SystemError } from "../../sys/errno.ts";
import { type File, openFile } from "../../sys/file.ts";
import { statusIfPresent } from "../../sys/files.ts";
import type { AddressesInUse, HeldAddress } from "./addresses-in-use.ts";
import { DamagedPage } from "../index/hash-file.ts";
import { LeaseIndex } from "../index/lease-index.ts";
import type { Lease, LeaseFiles } from "./lease-files.ts";
import { SubnetClaim } from "./subnet-claims.ts";

export class LeaseStore {
  readonly files: LeaseFiles;
  /** Whether the index has been rebuilt since the lock was taken. */
  wasRebuilt = false;
  readonly #directory: File;
  readonly #index: LeaseIndex;
  readonly #readAddressesInUse: () => AddressesInUse;
  #inUse: AddressesInUse | undefined;
  #hasChanged = false;
  /** False from the start of a change until the index has followed it. */
  #isInStep = true;

  constructor(files: LeaseFiles, directory: File, index: LeaseIndex, readAddressesInUse: () => AddressesInUse) {
    this.files = files;
    this.#directory = directory;
    this.#index = index;
    this.#readAddressesInUse = readAddressesInUse;
  }

  /** One look is enough while we hold the lock: a pod gets its veth before its lease, and no lease can appear. */
  addressesInUse(): AddressesInUse {
    const inUse = this.#inUse ?? this.#readAddressesInUse();
    this.#inUse = inUse;
    return inUse;
  }

  /** Saves the index, if it has changed and the next call could trust it. */
  checkpoint(): void {
    if (!this.#hasChanged || !this.#isInStep || (this.wasRebuilt && !this.addressesInUse().isComplete)) return;
    this.#hasChanged = !this.#index.save(this.#directory);
  }

  /** Gives a live pod of this network its lease back, if the file is gone or empty. */
  #restoreLostLeases(held: readonly HeldAddress[]): void {
    for (const { address, owner } of held) {
      if (owner === undefined || owner.network !== this.files.network) continue;
      const lease = this.files.read(address);
      if (lease !== undefined && !lease.isEmpty) continue;
      this.files.remove(address);
      this.files.create(address, owner);
    }
  }

  /** Marks as taken what the kernel shows behind a veth, unless the lease is known to be that veth's. */
  #markHeldByOthers(): void {
    const addresses: Address[] = [];
    for (const { address, owner } of this.addressesInUse().held) {
      const lease = owner === undefined ? undefined : this.files.read(address);
      if (owner === undefined || lease === undefined || !sameAttachment(lease.owner, owner)) addresses.push(address);
    }
    this.#index.setHeldByOthers(addresses, (address) => this.files.identity(address) !== "");
  }

  /** Reads every lease, and marks as taken whatever else the kernel says is in use. */
  rebuild(): void {
    this.#isInStep = false;
    const interrupted = this.wasRebuilt ? undefined : this.#index.interruptedLease();
    if (interrupted !== undefined && this.files.read(interrupted)?.isEmpty === true) this.files.remove(interrupted);
    const held = this.addressesInUse().held;
    try {
      this.#restoreLostLeases(held);
    } catch (error) {
      // On a full disk the addresses are still kept from others, by the index.
      if (!(error instanceof SystemError)) throw error;
    }
    const names = this.files.names();
    this.#index.refill(names.length, (visit) => {
      for (const name of names) {
        const lease = this.files.readNamed(name);
        if (lease !== undefined) visit(lease.address, lease.owner);
      }
    });
    this.#markHeldByOthers();
    this.wasRebuilt = true;
    this.#hasChanged = true;
    this.#isInStep = true;
  }

  refresh(): void {
    if (!this.wasRebuilt) this.rebuild();
  }

  #ask<T>(question: () => T): T {
    try {
      return question();
    } catch (error) {
      if (!(error instanceof DamagedPage)) throw error;
    }
    this.rebuild();
    return question();
  }

  /** Brings the index up to a change that the files already have. */
  #follow(update: () => void): void {
    this.#isInStep = false;
    try {
      update();
    } catch (error) {
      if (!(error instanceof DamagedPage)) throw error;
      this.rebuild();
    }
    this.#hasChanged = true;
    this.#isInStep = true;
  }

  /** Whether the kernel shows the address behind a veth. */
  #isHeld(address: Address): boolean {
    return this.addressesInUse().held.some((held) => held.address.equals(address));
  }

  /** Not seeing is no proof: this holds only if the look at the kernel was whole. */
  isUnused(address: Address): boolean {
    return this.addressesInUse().isComplete && !this.#isHeld(address);
  }

  /** Whether the last rebuild saw the address on a veth that may not be its lease's owner's, and that may still be so. */
  isHeldByOther(address: Address): boolean {
    return this.#ask(() => this.#index.isHeldByOther(address)) && !this.isUnused(address);
  }

  isTaken(address: Address): boolean {
    return this.#ask(() => this.#index.bitmap.has(address.bytes));
  }

  firstFree(first: Address, last: Address): Address | undefined {
    const bytes = this.#ask(() => this.#index.bitmap.firstClear(first.bytes, last.bytes));
    return bytes === undefined ? undefined : new Address(bytes);
  }

  /** The index only points the way: each lease is read, and must name the owner. */
  leasesOf(owner: Attachment): Lease[] {
    const addresses = this.#ask(() => this.#index.addressesOf(owner));
    const leases: Lease[] = [];
    for (const address of addresses) {
      const lease = this.files.read(address);
      if (lease !== undefined && sameAttachment(lease.owner, owner)) leases.push(lease);
    }
    if (leases.length === addresses.length || this.wasRebuilt) return leases;
    this.rebuild();
    return this.leasesOf(owner);
  }

  /** Leases in the oldest format, which name the container and no interface. */
  bareLeasesOf(owner: Attachment): Lease[] {
    return this.leasesOf({ network: owner.network, containerId: owner.containerId, ifName: "" });
  }

  /** What host-local counts as an attachment's leases: its own, or failing that its container's bare ones. */
  leasesClaimedBy(owner: Attachment): Lease[] {
    const own = this.leasesOf(owner);
    return own.length > 0 ? own : this.bareLeasesOf(owner);
  }

  /**
   * Another network has handed out addresses from the subnet since this one did. Its pods show only in the kernel, so
   * the lease files need not be read again. The claim is taken last, and only beside a saved index that knows those pods.
   */
  #takeOver(claim: SubnetClaim): void {
    if (!this.addressesInUse().isComplete) this.refresh();
    if (!this.wasRebuilt) {
      this.#follow(() => {
        this.#markHeldByOthers();
      });
    }
    this.checkpoint();
    if (this.#hasChanged) claim.revoke();
    else claim.take();
  }

  /**
   * Returns the identity of the new lease. It returns "" if the index did not know that the address is taken, by a
   * file or by another network's pod, for which `reserve` returns false. The index knows afterwards.
   */
  create(inSubnet: Prefix, owner: Attachment, reserve: (address: Prefix) => boolean): string {
    const address = inSubnet.address;
    const claim = new SubnetClaim(this.files, inSubnet.network());
    if (!claim.isOurs()) {
      this.#takeOver(claim);
      if (this.isTaken(address)) return "";
    }
    if (!reserve(inSubnet)) {
      this.#follow(() => {
        this.#index.addHeldByOther(address);
      });
      return "";
    }
    this.#index.noteCreating(address);
    this.#hasChanged = true;
    const identity = this.files.create(address, owner);
    if (identity === "") {
      this.refresh();
      this.#follow(() => {
        this.#index.bitmap.set(address.bytes);
      });
    } else {
      this.#follow(() => {
        this.#index.add(address, owner, this.#index.addressesOf(owner).length);
      });
    }
    return identity;
  }

  /**
   * The lease must have been read under this lock. If the last rebuild saw the address on a veth that may not be this
   * owner's, the kernel is asked again, and the address stays taken for as long as that veth has it.
   */
  remove(lease: Lease): void {
    this.files.remove(lease.address);
    this.#follow(() => {
      if (this.#index.isHeldByOther(lease.address) && !this.isUnused(lease.address)) this.rebuild();
      else this.#index.remove(lease.address, lease.owner);
    });
  }
}

/** Runs `work` under the lease lock. `readAddressesInUse` is called only if the kernel has to be asked. */
export function withLeaseStore<T>(
  files: LeaseFiles,
  readAddressesInUse: () => AddressesInUse,
  work: (store: LeaseStore) => T,
): T {
  using _lock = files.lock();
  using directory = openFile(files.path, "read");
  using index = new LeaseIndex(`${files.ownPath}/index`);
  const store = new LeaseStore(files, directory, index, readAddressesInUse);
  if (!index.holdsFor(directory.status())) {
    // The lock file may be new, so this waits for a clean-up that began without one.
    takeLock(directory);
    store.rebuild();
  }
  try {
    return work(store);
  } finally {
    store.checkpoint();
  }
}

/**
 * Runs `work` under a lock on the directory itself, which needs no inode. Returns false if a lock file has appeared.
 *
 * Making the lock file outdates the index, and this never saves it, so our other calls wait for the directory too.
 * Upstream's do not, but they touch only free addresses and their own container's leases.
 */
function tryWithoutLockFile(
  files: LeaseFiles,
  readAddressesInUse: () => AddressesInUse,
  work: (store: LeaseStore) => void,
): boolean {
  using directory = openFile(files.path, "read");
  takeLock(directory);
  if (files.hasLockFile()) return false;
  using index = new LeaseIndex(`${files.ownPath}/index`);
  const store = new LeaseStore(files, directory, index, readAddressesInUse);
  store.rebuild();
  work(store);
  return true;
}

/** For DEL and GC, which must not fail because a full or read-only disk cannot take the directory or its lock file. */
export function withStoreForCleanup(
  files: LeaseFiles,
  readAddressesInUse: () => AddressesInUse,
  work: (store: LeaseStore) => void,
): void {
  let isOpen = false;
  try {
    withLeaseStore(files, readAddressesInUse, (store) => {
      isOpen = true;
      work(store);
    });
    return;
  } catch (error) {
    if (isOpen || files.hasLockFile()) throw error;
  }
  if (statusIfPresent(files.path)?.isDirectory !== true) return;
  if (!tryWithoutLockFile(files, readAddressesInUse, work)) withLeaseStore(files, readAddressesInUse, work);
}
