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
  wasRebuilt = false;
  readonly #directory: File;
  readonly #index: LeaseIndex;
  readonly #readAddressesInUse: () => AddressesInUse;
  #inUse: AddressesInUse | undefined;
  #hasChanged = false;
  /** The index is out of step from the start of a change until it has been updated. */
  #isInStep = true;

  constructor(files: LeaseFiles, directory: File, index: LeaseIndex, readAddressesInUse: () => AddressesInUse) {
    this.files = files;
    this.#directory = directory;
    this.#index = index;
    this.#readAddressesInUse = readAddressesInUse;
  }

  /** Reads the kernel once. That is enough under the lock: a pod gets its veth before its lease. */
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

  /** Rebuilds the index, at most once under this lock. */
  refresh(): void {
    if (!this.wasRebuilt) this.rebuild();
  }

  /** Queries the index, and rebuilds it if a page is damaged. */
  #query<T>(query: () => T): T {
    try {
      return query();
    } catch (error) {
      if (!(error instanceof DamagedPage)) throw error;
    }
    this.rebuild();
    return query();
  }

  /** Updates the index after a change to the files. */
  #update(update: () => void): void {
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

  /** Tells whether a complete inventory shows the address behind no veth. */
  isUnused(address: Address): boolean {
    const { isComplete, held } = this.addressesInUse();
    return isComplete && !held.some((entry) => entry.address.equals(address));
  }

  /** Tells whether the index has the address on a veth of a possibly different owner, which may still hold it. */
  isHeldByOther(address: Address): boolean {
    return this.#query(() => this.#index.isHeldByOther(address)) && !this.isUnused(address);
  }

  isTaken(address: Address): boolean {
    return this.#query(() => this.#index.bitmap.has(address.bytes));
  }

  firstFree(first: Address, last: Address): Address | undefined {
    const bytes = this.#query(() => this.#index.bitmap.firstClear(first.bytes, last.bytes));
    return bytes === undefined ? undefined : new Address(bytes);
  }

  /** Returns the owner's leases. Each file that the index names is read, and a mismatch causes a rebuild. */
  leasesOf(owner: Attachment): Lease[] {
    const addresses = this.#query(() => this.#index.addressesOf(owner));
    const leases: Lease[] = [];
    for (const address of addresses) {
      const lease = this.files.read(address);
      if (lease !== undefined && sameAttachment(lease.owner, owner)) leases.push(lease);
    }
    if (leases.length === addresses.length || this.wasRebuilt) return leases;
    this.rebuild();
    return this.leasesOf(owner);
  }

  /** Returns the container's bare leases, which name no interface. */
  bareLeasesOf(owner: Attachment): Lease[] {
    return this.leasesOf({ network: owner.network, containerId: owner.containerId, ifName: "" });
  }

  /** Returns what host-local counts as an attachment's leases: its own, or else its container's bare ones. */
  leasesClaimedBy(owner: Attachment): Lease[] {
    const own = this.leasesOf(owner);
    return own.length > 0 ? own : this.bareLeasesOf(owner);
  }

  /**
   * Claims a subnet that another network used last. That network's pods show only in the kernel, so the lease files
   * need not be read again. The claim is written last, and only once a saved index knows those pods.
   */
  #takeOver(claim: SubnetClaim): void {
    if (!this.addressesInUse().isComplete) this.refresh();
    if (!this.wasRebuilt) this.#update(() => this.#markHeldByOthers());
    this.checkpoint();
    if (this.#hasChanged) claim.revoke();
    else claim.take();
  }

  /**
   * Creates a lease, and returns its file's identity. Returns "" if the index did not know that the address is taken,
   * by a file or by another network's pod, for which `reserve` returns false. The index knows afterwards.
   */
  create(inSubnet: Prefix, owner: Attachment, reserve: (address: Prefix) => boolean): string {
    const address = inSubnet.address;
    const claim = new SubnetClaim(this.files, inSubnet.network());
    if (!claim.isOurs()) {
      this.#takeOver(claim);
      if (this.isTaken(address)) return "";
    }
    if (!reserve(inSubnet)) {
      this.#update(() => this.#index.addHeldByOther(address));
      return "";
    }
    this.#index.noteCreating(address);
    this.#hasChanged = true;
    const identity = this.files.create(address, owner);
    if (identity === "") {
      this.refresh();
      this.#update(() => this.#index.bitmap.set(address.bytes));
    } else {
      this.#update(() => this.#index.add(address, owner, this.#index.addressesOf(owner).length));
    }
    return identity;
  }

  /**
   * Removes a lease, which must have been read under this lock. If the last rebuild saw the address on a veth that may
   * not be this owner's, the kernel is asked again, and the address stays taken for as long as that veth has it.
   */
  remove(lease: Lease): void {
    this.files.remove(lease.address);
    this.#update(() => {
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
  if (!index.isValidFor(directory.status())) {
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

/** Runs `work` for DEL or GC, even if a full or read-only disk cannot take the directory or its lock file. */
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
