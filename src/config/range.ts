// The ranges of addresses that host-local hands out.
import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";

/** A range runs from `start` to `end`, both included, in one subnet. The gateway is never handed out. */
export class Range {
  readonly subnet: Prefix;
  readonly start: Address;
  readonly end: Address;
  readonly gateway: Address;

  constructor(subnet: Prefix, start: Address, end: Address, gateway: Address) {
    this.subnet = subnet;
    this.start = start;
    this.end = end;
    this.gateway = gateway;
  }

  text(): string {
    return `${this.start.text}-${this.end.text}`;
  }

  contains(address: Address): boolean {
    return this.start.compare(address) <= 0 && address.compare(this.end) <= 0;
  }

  overlaps(other: Range): boolean {
    return this.contains(other.start) || other.contains(this.start);
  }

  /** Counts the pods that fit, approximately above 2^53. */
  capacity(): number {
    let span = 0;
    for (let i = 0; i < this.start.bytes.length; i++) {
      span = span * 256 + this.end.bytes.readUInt8(i) - this.start.bytes.readUInt8(i);
    }
    return this.contains(this.gateway) ? span : span + 1;
  }
}

interface Subrange {
  readonly range: Range;
  readonly first: Address;
  readonly last: Address;
}

/** A set's ranges are of one family. A pod gets one address from each set. */
export class RangeSet {
  readonly ranges: readonly Range[];

  constructor(ranges: readonly Range[]) {
    this.ranges = ranges;
  }

  text(): string {
    return this.ranges.map((range) => range.text()).join(",");
  }

  rangeOf(address: Address): Range | undefined {
    return this.ranges.find((range) => range.contains(address));
  }

  contains(address: Address): boolean {
    return this.ranges.some((range) => range.contains(address));
  }

  overlaps(other: RangeSet): boolean {
    return this.ranges.some((range) => other.ranges.some((theirs) => range.overlaps(theirs)));
  }

  capacity(): number {
    return this.ranges.reduce((sum, range) => sum + range.capacity(), 0);
  }

  /** Returns the whole set in round-robin order: from just after the cursor, around, and up to the cursor itself. */
  lapAfter(cursor: Address | undefined): Subrange[] {
    const whole = this.ranges.map((range): Subrange => ({ range, first: range.start, last: range.end }));
    const range = cursor === undefined ? undefined : this.rangeOf(cursor);
    if (cursor === undefined || range === undefined) return whole;
    const position = this.ranges.findIndex((candidate) => candidate.contains(cursor));
    const rest: Subrange[] = cursor.equals(range.end) ? [] : [{ range, first: cursor.next(), last: range.end }];
    const beginning: Subrange = { range, first: range.start, last: cursor };
    return [...rest, ...whole.slice(position + 1), ...whole.slice(0, position), beginning];
  }
}
