// The members of an nftables set or map, or of an ipset, arranged for looking up.
import { stepBytes } from "../../ip/address.ts";
import { align } from "../../netlink/codec.ts";
import { NFT_SET_ELEM_INTERVAL_END } from "../../netlink/nftables/abi.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import { type AddressClasses, countUpTo } from "./address-classes.ts";
import { isWithin } from "./bytes.ts";
import type { Load } from "./load.ts";
import type { RuleRun } from "./rule-run.ts";

function isHole(element: StoredElement): boolean {
  return (element.flags & NFT_SET_ELEM_INTERVAL_END) !== 0;
}

/** Joins the parts of a key. If there are several, each is padded to whole registers of four bytes. */
export function joinKey(parts: readonly Buffer[]): Buffer {
  if (parts.length === 1) return Buffer.concat(parts);
  return Buffer.concat(parts.flatMap((part) => [part, Buffer.alloc(align(part.length) - part.length)]));
}

function isInRange(element: StoredElement, parts: readonly Buffer[]): boolean {
  let start = 0;
  for (const part of parts) {
    const end = start + part.length;
    if (!isWithin(part, element.key.subarray(start, end), element.keyEnd.subarray(start, end))) return false;
    start = align(end);
  }
  return true;
}

/**
 * An element is a single key, or has a range for each part of the key. In a set of plain intervals it is an edge
 * instead, and counts for every key up to the next edge. An element marked as an interval's end is a hole in the set.
 */
export class Members {
  readonly elements: readonly StoredElement[];
  readonly #hasEdges: boolean;
  readonly #byKey = new Map<string, StoredElement>();
  readonly #ranges: StoredElement[] = [];
  readonly #edges: string[];
  readonly #notedOffsets = new Set<number>();

  /** If two ranges hold a key, the earlier in `elements` counts. */
  constructor(elements: readonly StoredElement[], hasEdges: boolean) {
    this.elements = elements;
    this.#hasEdges = hasEdges;
    for (const element of elements) {
      if (element.keyEnd.length > 0 && !element.keyEnd.equals(element.key)) {
        this.#ranges.push(element);
        continue;
      }
      // Where one interval ends and the next begins, two edges have the same key.
      const key = element.key.toString("hex");
      if (!isHole(element) || !this.#byKey.has(key)) this.#byKey.set(key, element);
    }
    this.#edges = hasEdges ? [...this.#byKey.keys()].filter((key) => key !== "").sort() : [];
  }

  #exactOrEdge(key: string): StoredElement | undefined {
    if (!this.#hasEdges) return this.#byKey.get(key);
    const count = countUpTo(this.#edges, key);
    return count === 0 ? undefined : this.#byKey.get(this.#edges[count - 1] ?? "");
  }

  find(parts: readonly Buffer[]): StoredElement | undefined {
    const found =
      this.#exactOrEdge(joinKey(parts).toString("hex")) ?? this.#ranges.find((range) => isInRange(range, parts));
    // A catch-all element has no key.
    return found === undefined || isHole(found) ? this.#byKey.get("") : found;
  }

  keyRanges(): KeyRange[] {
    if (!this.#hasEdges)
      return this.elements.map(({ key, keyEnd }) => ({ first: key, last: keyEnd.length > 0 ? keyEnd : key }));
    const keyRanges: KeyRange[] = [];
    this.#edges.forEach((edge, position) => {
      const start = this.#byKey.get(edge);
      if (start === undefined || isHole(start)) return;
      const next = this.#edges[position + 1];
      const beyond = next === undefined ? Buffer.alloc(start.key.length) : Buffer.from(next, "hex");
      keyRanges.push({ first: start.key, last: stepBytes(beyond, -1) });
    });
    return keyRanges;
  }

  /** Tells `classes` of the addresses among the members, as a rule with this key sees them. */
  noteAddresses(key: readonly Load[], classes: AddressClasses): void {
    let start = 0;
    for (const load of key) {
      const end = start + load.length;
      if (load.isAddress() && load.mask.length > 0) classes.noteIrregularTest();
      if (load.isAddress() && !this.#notedOffsets.has(start)) {
        this.#notedOffsets.add(start);
        for (const { first, last } of this.keyRanges())
          classes.noteRange(first.subarray(start, end), last.subarray(start, end));
      }
      start = align(end);
    }
  }
}

export interface KeyRange {
  readonly first: Buffer;
  readonly last: Buffer;
}

/** A lookup is one rule's use of a set. The members are read when a packet first gets that far. */
export class SetLookup {
  readonly key: readonly Load[];
  readonly #read: () => Members;
  readonly #classes: AddressClasses;
  #members: Members | undefined;

  constructor(key: readonly Load[], read: () => Members, classes: AddressClasses) {
    this.key = key;
    this.#read = read;
    this.#classes = classes;
  }

  members(): Members {
    const known = this.#members;
    if (known !== undefined) return known;
    const members = this.#read();
    members.noteAddresses(this.key, this.#classes);
    this.#members = members;
    return members;
  }

  /** Returns undefined if any part of the key is unknown. */
  keyOf(run: RuleRun): Buffer[] | undefined {
    const parts: Buffer[] = [];
    for (const load of this.key) {
      const part = load.read(run);
      if (part === undefined) return undefined;
      parts.push(part);
    }
    return parts;
  }

  /** Returns undefined if the key is unknown. */
  has(run: RuleRun): boolean | undefined {
    const members = this.members();
    if (members.elements.length === 0) return false;
    const key = this.keyOf(run);
    return key === undefined ? undefined : members.find(key) !== undefined;
  }
}
