// The index caches which addresses of a lease directory are taken, and which ones each owner has. Its file,
// <dataDir>/.flannelette/<network>/index, has the header below in its first page, and then a table (hash-file.ts) with
// the keys below. A damaged index, or one of another version, is rebuilt.
//
// The index is valid while the directory's inode and times are those in its header. After writing we set the
// modification time to a stamp in the 1970s, so any later change moves it, however coarse the filesystem's clock is. A
// restored backup brings that stamp back, but not the change time. The order is pages, stamp, header, so a kill at any
// point leaves an invalid index.
//
// An index from another boot is invalid too, since a power cut can lose writes in any order. So is one from another
// network namespace, whose writer could not see the addresses that pods hold without a lease.
import { type Attachment, attachmentKey } from "../../cni/attachment.ts";
import { Address } from "../../ip/address.ts";
import { sha256 } from "../../sys/digest.ts";
import { SystemError } from "../../sys/errno.ts";
import type { File, FileStatus } from "../../sys/file.ts";
import { openWithDirectories } from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { Bitmap, PointBatch } from "./bitmap.ts";
import { checksum, HashFile, MAX_PAGES } from "./hash-file.ts";

const FORMAT = "flannelette index 1\n";

// The header's fields are little-endian, at these offsets.
const CHECKSUM = 0;
const FORMAT_AT = 4;
const PAGE_COUNT = 24;
const GENERATION = 28;
const STAMP = 32; // seconds; 0 while a lease is being created
const DIRECTORY_INODE = 36; // a double
const BOOT_ID = 44; // 36 characters
const CREATING = 80; // length (u8), then the address of the lease being created
const CHECKSUMMED_SIZE = 100;
// Release 0.1.0 knows only the fields above, and leaves these two as they are. Damage to them can only cause a rebuild.
const DIRECTORY_CHANGED = 100; // milliseconds, a double
const HOST_NAMESPACE = 108; // a double
const HEADER_SIZE = 116;

const FIRST_STAMP = 100000000;
const STAMP_SPAN = 100000000;

// A key's first byte gives its kind. The bitmap's keys begin with 4 or 16. Positions (u24) count from 0 with no gap.
const OWNER_KEY = 0; // position, owner's hash -> address
const HELD_BY_OTHER_KEY = 1; // address -> nothing
const HELD_LIST_KEY = 2; // position -> address that is held by another, so that all can be listed

const OWNER_HASH_SIZE = 8;

/** Release 0.1.0 trusts an index that we wrote, so this hash is part of the format. */
function hashOf(owner: Attachment): Buffer {
  return sha256(attachmentKey(owner));
}

function ownerKey(hash: Buffer, position: number): Buffer {
  const key = Buffer.alloc(1 + 3 + OWNER_HASH_SIZE);
  key.writeUInt32LE(OWNER_KEY | (position << 8), 0);
  hash.copy(key, 4, 0, OWNER_HASH_SIZE);
  return key;
}

function heldByOtherKey(address: Address): Buffer {
  return Buffer.concat([Buffer.from([HELD_BY_OTHER_KEY]), address.bytes]);
}

function heldListKey(position: number): Buffer {
  const key = Buffer.alloc(4);
  key.writeUInt32LE(HELD_LIST_KEY | (position << 8), 0);
  return key;
}

/** Opens the index's file. If a full or read-only disk prevents that, the index lives in memory for one call. */
function openIfPossible(path: string): File | undefined {
  try {
    return openWithDirectories(path, "update-or-create", 0o600, 0o700);
  } catch (error) {
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

function headerChecksum(header: Buffer): number {
  return checksum(header.subarray(0, CHECKSUMMED_SIZE), 0);
}

function readHeader(file: File | undefined): Buffer {
  const header = Buffer.alloc(HEADER_SIZE);
  try {
    file?.readAt(header, 0);
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
  }
  const pageCount = header.readUInt32LE(PAGE_COUNT);
  const isWhole = header.readUInt32LE(CHECKSUM) === headerChecksum(header) && pageCount > 0 && pageCount <= MAX_PAGES;
  const isOurFormat = header.subarray(FORMAT_AT, PAGE_COUNT).equals(Buffer.from(FORMAT));
  return isWhole && isOurFormat ? header : Buffer.alloc(HEADER_SIZE);
}

export class LeaseIndex {
  readonly bitmap: Bitmap;
  readonly #file: File | undefined;
  readonly #header: Buffer;
  readonly #table: HashFile;
  /** The last hash is cached, since a call asks about one owner several times in a row. */
  #lastKey = "";
  #lastHash: Buffer = Buffer.alloc(0);

  constructor(path: string) {
    const file = openIfPossible(path);
    const header = readHeader(file);
    const table = new HashFile(file, header.readUInt32LE(PAGE_COUNT), header.readUInt32LE(GENERATION));
    this.#file = file;
    this.#header = header;
    this.#table = table;
    this.bitmap = new Bitmap(table);
  }

  [Symbol.dispose](): void {
    this.#file?.close();
  }

  isValidFor(directory: FileStatus): boolean {
    const stamp = this.#header.readUInt32LE(STAMP);
    return (
      stamp !== 0 &&
      directory.modifiedMs === stamp * 1000 &&
      directory.inode === this.#header.readDoubleLE(DIRECTORY_INODE) &&
      directory.changedMs === this.#header.readDoubleLE(DIRECTORY_CHANGED) &&
      ownNamespaceInode() === this.#header.readDoubleLE(HOST_NAMESPACE) &&
      this.#header.subarray(BOOT_ID, CREATING).equals(Buffer.from(bootId()))
    );
  }

  /** Returns the lease that an earlier call was creating when it died. */
  interruptedLease(): Address | undefined {
    const length = this.#header.readUInt8(CREATING);
    if (length !== 4 && length !== 16) return undefined;
    return new Address(Buffer.from(this.#header.subarray(CREATING + 1, CREATING + 1 + length)));
  }

  /** Forgets everything, and takes in the leases that `forEachLease` visits. There are about `count` of them. */
  refill(count: number, forEachLease: (visit: (address: Address, owner: Attachment) => void) => void): void {
    this.#table.clear(count);
    const taken = new PointBatch();
    // Only owners with several addresses take up room here.
    const lastPositions = new Map<string, number>();
    forEachLease((address, owner) => {
      taken.add(address.bytes);
      if (owner.containerId === "") return;
      const ownerHash = hashOf(owner);
      const first = ownerKey(ownerHash, 0);
      if (this.#table.setIfAbsent(first, address.bytes)) return;
      const hash = first.toString("hex");
      const position = (lastPositions.get(hash) ?? 0) + 1;
      lastPositions.set(hash, position);
      this.#table.set(ownerKey(ownerHash, position), address.bytes);
    });
    this.bitmap.load(taken);
  }

  #list(keyAt: (position: number) => Buffer): Address[] {
    const addresses: Address[] = [];
    for (;;) {
      const bytes = this.#table.get(keyAt(addresses.length));
      if (bytes === undefined) return addresses;
      addresses.push(new Address(bytes));
    }
  }

  #hashOf(owner: Attachment): Buffer {
    const key = attachmentKey(owner);
    if (key !== this.#lastKey) this.#lastHash = hashOf(owner);
    this.#lastKey = key;
    return this.#lastHash;
  }

  addressesOf(owner: Attachment): Address[] {
    const hash = this.#hashOf(owner);
    return this.#list((position) => ownerKey(hash, position));
  }

  /** `position` is the number of addresses that the owner has so far. */
  add(address: Address, owner: Attachment, position: number): void {
    this.bitmap.set(address.bytes);
    if (owner.containerId !== "") this.#table.set(ownerKey(this.#hashOf(owner), position), address.bytes);
  }

  /**
   * Marks these addresses, and no others, as taken by holders that may not be the owners of their leases. Such a holder
   * may outlive the lease. An address that loses its mark is free again, unless it `isLeased`.
   */
  setHeldByOthers(addresses: readonly Address[], isLeased: (address: Address) => boolean): void {
    let position = 0;
    for (const address of this.#list(heldListKey)) {
      this.#table.delete(heldListKey(position++));
      this.#table.delete(heldByOtherKey(address));
      if (!isLeased(address)) this.bitmap.clear(address.bytes);
    }
    position = 0;
    for (const address of addresses) this.#markHeldByOther(address, position++);
  }

  #markHeldByOther(address: Address, position: number): void {
    this.#table.set(heldListKey(position), address.bytes);
    this.#table.set(heldByOtherKey(address), Buffer.alloc(0));
    this.bitmap.set(address.bytes);
  }

  addHeldByOther(address: Address): void {
    this.#markHeldByOther(address, this.#list(heldListKey).length);
  }

  isHeldByOther(address: Address): boolean {
    return this.#table.get(heldByOtherKey(address)) !== undefined;
  }

  remove(address: Address, owner: Attachment): void {
    this.bitmap.clear(address.bytes);
    this.#table.delete(heldByOtherKey(address));
    const addresses = this.addressesOf(owner);
    const position = addresses.findIndex((candidate) => candidate.equals(address));
    const last = addresses.pop();
    if (position < 0 || last === undefined) return;
    this.#table.set(ownerKey(this.#hashOf(owner), position), last.bytes);
    this.#table.delete(ownerKey(this.#hashOf(owner), addresses.length));
  }

  #writeHeader(file: File, stamp: number, inode: number, changedMs: number, creating: Buffer): void {
    const header = Buffer.alloc(HEADER_SIZE);
    header.write(FORMAT, FORMAT_AT);
    header.writeUInt32LE(this.#table.pageCount, PAGE_COUNT);
    header.writeUInt32LE(this.#table.generation, GENERATION);
    header.writeUInt32LE(stamp, STAMP);
    header.writeDoubleLE(inode, DIRECTORY_INODE);
    header.writeDoubleLE(changedMs, DIRECTORY_CHANGED);
    header.writeDoubleLE(ownNamespaceInode(), HOST_NAMESPACE);
    header.write(bootId().slice(0, CREATING - BOOT_ID), BOOT_ID);
    header.writeUInt8(creating.length, CREATING);
    creating.copy(header, CREATING + 1);
    header.writeUInt32LE(headerChecksum(header), CHECKSUM);
    file.writeAt(header, 0);
  }

  /** Notes a lease before it is created, so that the next call can remove it if a kill leaves it empty. */
  noteCreating(address: Address): void {
    const file = this.#file;
    if (file !== undefined) this.#writeHeader(file, 0, 0, 0, address.bytes);
  }

  /** Saves the index, or returns false. A failure only costs the next call a rebuild, so DEL works on a full disk. */
  save(directory: File): boolean {
    const file = this.#file;
    if (file === undefined) return false;
    const previous = this.#header.readUInt32LE(STAMP) || this.#table.generation;
    const stamp = FIRST_STAMP + ((previous + 1) % STAMP_SPAN);
    try {
      this.#table.writeDirtyPages(file);
      directory.setTime(stamp);
      const { inode, changedMs } = directory.status();
      this.#writeHeader(file, stamp, inode, changedMs, Buffer.alloc(0));
      return true;
    } catch (error) {
      if (!(error instanceof SystemError)) throw error;
      return false;
    }
  }
}
