// A hash table in a file, read and written a page at a time.
//
// A page has 1 KiB, little-endian: checksum (u32), end of the entries (u16), then entries of key length (u8), value
// length (u8), key and value, then zeros. A key lives in the page that its hash picks, and the table doubles when a
// page overflows. The checksum covers the entries, the page's number and the table's generation, which is new whenever
// all pages are laid out afresh. So a page that is torn, misplaced or left from an earlier layout is noticed when it is
// read.
import { hash32 } from "../../sys/digest.ts";
import type { File } from "../../sys/file.ts";
import { KeyValueTable } from "./bitmap.ts";

/** The first page of the file is left to the owner of the table. */
export const PAGE_SIZE = 1024;
export const MAX_PAGES = 1 << 20;

const END_OFFSET = 4;
const ENTRIES_OFFSET = 6;

/** A page then has room for twice its share of the largest entries that are common, an owner's IPv6 addresses. */
const ENTRIES_PER_PAGE = 16;

export class DamagedPage extends Error {}

/** Sums all but the first word, where the sum is stored. Any change within one word changes the sum. */
export function checksum(bytes: Buffer, seed: number): number {
  let sum = seed ^ 0x9e3779b9;
  for (let offset = 4; offset + 4 <= bytes.length; offset += 4) {
    /* eslint-disable scriptc/no-byte-index -- It runs over every page read or written. The loop tests the index. */
    const low = (bytes[offset] ?? 0) | ((bytes[offset + 1] ?? 0) << 8);
    const high = (bytes[offset + 2] ?? 0) | ((bytes[offset + 3] ?? 0) << 8);
    /* eslint-enable scriptc/no-byte-index */
    sum = Math.imul(sum ^ low ^ (high << 16), 0x2545f491);
    sum ^= sum >>> 15;
  }
  return sum >>> 0;
}

class Page {
  readonly bytes = Buffer.alloc(PAGE_SIZE);
  end = ENTRIES_OFFSET;
  isDirty = true;

  #sizeAt(offset: number): number {
    return 2 + this.bytes.readUInt8(offset) + this.bytes.readUInt8(offset + 1);
  }

  /** Returns the offset of the key's entry, or -1. */
  #find(key: Buffer): number {
    const { bytes, end } = this;
    let offset = ENTRIES_OFFSET;
    /* eslint-disable scriptc/no-byte-index -- The inner loop of the index. It reads only below `end`, which is in the page. */
    while (offset + 2 <= end) {
      const keyLength = bytes[offset] ?? 0;
      const next = offset + 2 + keyLength + (bytes[offset + 1] ?? 0);
      if (next > end) break;
      if (keyLength === key.length) {
        let same = 0;
        while (same < keyLength && bytes[offset + 2 + same] === key[same]) same++;
        if (same === keyLength) return offset;
      }
      offset = next;
    }
    /* eslint-enable scriptc/no-byte-index */
    if (offset !== end) throw new DamagedPage("an entry of the lease index runs past the end of its page");
    return -1;
  }

  #valueAt(offset: number): Buffer {
    return this.bytes.subarray(offset + 2 + this.bytes.readUInt8(offset), offset + this.#sizeAt(offset));
  }

  has(key: Buffer): boolean {
    return this.#find(key) >= 0;
  }

  get(key: Buffer): Buffer | undefined {
    const offset = this.#find(key);
    return offset < 0 ? undefined : Buffer.from(this.#valueAt(offset));
  }

  delete(key: Buffer): void {
    const offset = this.#find(key);
    if (offset < 0) return;
    const size = this.#sizeAt(offset);
    this.bytes.copy(this.bytes, offset, offset + size, this.end);
    this.end -= size;
    this.bytes.fill(0, this.end);
    this.isDirty = true;
  }

  /** Returns false if there is no room. */
  append(key: Buffer, value: Buffer): boolean {
    const end = this.end + 2 + key.length + value.length;
    if (end > PAGE_SIZE) return false;
    this.bytes.writeUInt8(key.length, this.end);
    this.bytes.writeUInt8(value.length, this.end + 1);
    key.copy(this.bytes, this.end + 2);
    value.copy(this.bytes, this.end + 2 + key.length);
    this.end = end;
    this.isDirty = true;
    return true;
  }

  forEach(visit: (key: Buffer, value: Buffer) => void): void {
    for (let offset = ENTRIES_OFFSET; offset < this.end; offset += this.#sizeAt(offset)) {
      visit(this.bytes.subarray(offset + 2, offset + 2 + this.bytes.readUInt8(offset)), this.#valueAt(offset));
    }
  }
}

export class HashFile extends KeyValueTable {
  /** The count is a power of two. */
  pageCount: number;
  generation: number;
  readonly #file: File | undefined;
  #pages = new Map<number, Page>();

  /** Pages are read when they are first needed. */
  constructor(file: File | undefined, pageCount: number, generation: number) {
    super();
    this.#file = file;
    this.pageCount = pageCount;
    this.generation = generation;
  }

  #layOut(pageCount: number): void {
    this.pageCount = pageCount;
    this.generation = Math.floor(Math.random() * 0x100000000);
    this.#pages = new Map<number, Page>();
    for (let number = 0; number < pageCount; number++) this.#pages.set(number, new Page());
  }

  /** Starts again with an empty table, which is unlikely to grow before it has `entryCount` entries. */
  clear(entryCount: number): void {
    let pageCount = 1;
    while (pageCount * ENTRIES_PER_PAGE < entryCount && pageCount < MAX_PAGES) pageCount *= 2;
    this.#layOut(pageCount);
  }

  #checksumOf(page: Page, number: number): number {
    const used = Math.ceil(page.bytes.readUInt16LE(END_OFFSET) / 4) * 4;
    return checksum(page.bytes.subarray(0, Math.max(used, 8)), this.generation ^ Math.imul(number, 0x85ebca6b));
  }

  #page(number: number): Page {
    const known = this.#pages.get(number);
    if (known !== undefined) return known;
    const page = new Page();
    const length = this.#file?.readAt(page.bytes, (1 + number) * PAGE_SIZE) ?? 0;
    page.end = page.bytes.readUInt16LE(END_OFFSET);
    const rest = page.bytes.subarray(page.end);
    const isWhole = length === PAGE_SIZE && page.end <= PAGE_SIZE && rest.equals(Buffer.alloc(rest.length));
    if (!isWhole || page.bytes.readUInt32LE(0) !== this.#checksumOf(page, number)) {
      throw new DamagedPage(`page ${number} of the lease index is damaged`);
    }
    page.isDirty = false;
    this.#pages.set(number, page);
    return page;
  }

  #pageFor(key: Buffer): Page {
    return this.#page(hash32(key, 0) & (this.pageCount - 1));
  }

  /** Doubles the table. Each page splits in two, so everything fits again. */
  #grow(): void {
    if (this.pageCount >= MAX_PAGES) throw new Error("the lease index has reached its largest size");
    const old: Page[] = [];
    for (let number = 0; number < this.pageCount; number++) old.push(this.#page(number));
    this.#layOut(this.pageCount * 2);
    for (const page of old) page.forEach((key, value) => void this.#pageFor(key).append(key, value));
  }

  get(key: Buffer): Buffer | undefined {
    return this.#pageFor(key).get(key);
  }

  #append(keyPage: Page, key: Buffer, value: Buffer): void {
    let page = keyPage;
    while (!page.append(key, value)) {
      this.#grow();
      page = this.#pageFor(key);
    }
  }

  set(key: Buffer, value: Buffer): void {
    const page = this.#pageFor(key);
    page.delete(key);
    this.#append(page, key, value);
  }

  /** Returns false, and changes nothing, if the key has a value. */
  setIfAbsent(key: Buffer, value: Buffer): boolean {
    const page = this.#pageFor(key);
    if (page.has(key)) return false;
    this.#append(page, key, value);
    return true;
  }

  delete(key: Buffer): void {
    this.#pageFor(key).delete(key);
  }

  writeDirtyPages(file: File): void {
    for (const [number, page] of this.#pages) {
      if (!page.isDirty) continue;
      page.bytes.writeUInt16LE(page.end, END_OFFSET);
      page.bytes.writeUInt32LE(this.#checksumOf(page, number), 0);
      file.writeAt(page.bytes, (1 + number) * PAGE_SIZE);
      page.isDirty = false;
    }
  }
}
