// CIDR prefixes.
import { Address, parseAddress } from "./address.ts";
import { parseDecimal } from "./digits.ts";

/** Returns a copy in which every bit after the first `length` is as in the byte `filler`. */
function withHostBits(address: Buffer, length: number, filler: number): Buffer {
  const bytes = Buffer.from(address);
  const edge = length >> 3;
  if (edge >= bytes.length) return bytes;
  const hostMask = 0xff >> (length & 7);
  bytes.writeUInt8((bytes.readUInt8(edge) & ~hostMask) | (filler & hostMask), edge);
  return bytes.fill(filler, edge + 1);
}

/** A prefix keeps its host bits: 10.244.1.2/24 is a pod's address, and 10.244.1.0/24 its subnet. */
export class Prefix {
  readonly address: Address;
  readonly length: number;
  readonly text: string;

  constructor(address: Address, length: number) {
    this.address = address;
    this.length = length;
    this.text = `${address.text}/${length}`;
  }

  hostBits(): number {
    return this.address.bytes.length * 8 - this.length;
  }

  mask(): Buffer {
    return withHostBits(Buffer.alloc(this.address.bytes.length).fill(0xff), this.length, 0);
  }

  first(): Address {
    return new Address(withHostBits(this.address.bytes, this.length, 0));
  }

  last(): Address {
    return new Address(withHostBits(this.address.bytes, this.length, 0xff));
  }

  hasHostBits(): boolean {
    return !withHostBits(this.address.bytes, this.length, 0).equals(this.address.bytes);
  }

  network(): Prefix {
    return this.hasHostBits() ? new Prefix(this.first(), this.length) : this;
  }

  contains(address: Address): boolean {
    return withHostBits(address.bytes, this.length, 0).equals(withHostBits(this.address.bytes, this.length, 0));
  }

  covers(other: Prefix): boolean {
    return this.length <= other.length && this.contains(other.address);
  }

  overlaps(other: Prefix): boolean {
    return this.contains(other.address) || other.contains(this.address);
  }
}

export function parsePrefix(text: string): Prefix | undefined {
  const slash = text.indexOf("/");
  const address = slash < 0 ? undefined : parseAddress(text.slice(0, slash));
  if (address === undefined) return undefined;
  const mapped = address.family === 4 && text.includes(":");
  const length = parseDecimal(text.slice(slash + 1)) - (mapped ? 96 : 0);
  return length < 0 || length > address.bytes.length * 8 ? undefined : new Prefix(address, length);
}

export function isAmong(prefix: Prefix, others: readonly Prefix[]): boolean {
  return others.some((other) => other.text === prefix.text);
}

export function prefixList(prefixes: readonly Prefix[]): string {
  return prefixes.map((prefix) => prefix.text).join(", ");
}
