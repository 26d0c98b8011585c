import { formatHex, parseHex } from "./digits.ts";

export type Family = 4 | 6;

export const FAMILIES: readonly Family[] = [4, 6];

/** An IPv4 or IPv6 address. Its bytes, in network order, are never changed. */
export class Address {
  readonly bytes: Buffer;
  readonly family: Family;
  /** The canonical spelling (RFC 5952 for IPv6), which also names a lease file. */
  readonly text: string;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.family = bytes.length === 4 ? 4 : 6;
    this.text = bytes.length === 4 ? formatV4(bytes) : formatV6(bytes);
  }

  equals(other: Address): boolean {
    return this.text === other.text;
  }

  /** Orders IPv4 before IPv6, then by value. */
  compare(other: Address): number {
    return this.bytes.length - other.bytes.length || Buffer.compare(this.bytes, other.bytes);
  }

  isUnspecified(): boolean {
    return this.text === "0.0.0.0" || this.text === "::";
  }

  isLoopback(): boolean {
    return this.text.startsWith("127.") || this.text === "::1";
  }

  /** Wraps around at the end of the family. */
  next(): Address {
    return this.#step(1);
  }

  previous(): Address {
    return this.#step(-1);
  }

  #step(direction: number): Address {
    const bytes = Buffer.from(this.bytes);
    for (let i = bytes.length - 1; i >= 0; i--) {
      const sum = bytes.readUInt8(i) + direction;
      bytes.writeUInt8(sum & 0xff, i);
      if (sum >= 0 && sum <= 0xff) break;
    }
    return new Address(bytes);
  }
}

/** In bytes. */
export function addressSize(family: Family): number {
  return family === 4 ? 4 : 16;
}

export function unspecifiedAddress(family: Family): Address {
  return new Address(Buffer.alloc(addressSize(family)));
}

function formatV4(bytes: Buffer): string {
  return `${bytes.readUInt8(0)}.${bytes.readUInt8(1)}.${bytes.readUInt8(2)}.${bytes.readUInt8(3)}`;
}

function formatV6(bytes: Buffer): string {
  const groups: string[] = [];
  let zeros = 0;
  let gapLength = 1;
  let gapEnd = 0;
  for (let i = 0; i < 8; i++) {
    const group = bytes.readUInt16BE(i * 2);
    groups.push(formatHex(group));
    zeros = group === 0 ? zeros + 1 : 0;
    if (zeros > gapLength) {
      gapLength = zeros;
      gapEnd = i + 1;
    }
  }
  if (gapEnd === 0) return groups.join(":");
  return `${groups.slice(0, gapEnd - gapLength).join(":")}::${groups.slice(gapEnd).join(":")}`;
}

const DOT = 0x2e;
const ZERO = 0x30;

function parseV4(text: string): Buffer | undefined {
  let value = 0;
  let dots = 0;
  let octet = -1; // before its first digit
  for (const code of Buffer.from(text)) {
    if (code === DOT && octet >= 0) {
      value = value * 256 + octet;
      dots++;
      octet = -1;
      continue;
    }
    // Some programs read a leading zero as octal.
    if (code < ZERO || code > ZERO + 9 || octet === 0) return undefined;
    octet = Math.max(octet, 0) * 10 + code - ZERO;
    if (octet > 255) return undefined;
  }
  if (dots !== 3 || octet < 0) return undefined;
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value * 256 + octet, 0);
  return bytes;
}

/** The bytes on one side of "::". Only the side that ends the address may end in dotted decimal. */
function parseGroups(text: string, endsAddress: boolean): Buffer | undefined {
  const parts: string[] = text === "" ? [] : text.split(":");
  const octets: number[] = [];
  for (let i = 0; i < parts.length; i++) {
    const part = parts[i] ?? "";
    const dotted = endsAddress && i === parts.length - 1 ? parseV4(part) : undefined;
    if (dotted !== undefined) return Buffer.concat([Buffer.from(octets), dotted]);
    const group = parseHex(part);
    if (group < 0) return undefined;
    octets.push(group >> 8, group & 0xff);
  }
  return Buffer.from(octets);
}

function parseV6(text: string): Buffer | undefined {
  const sides = text.split("::");
  const hasGap = sides.length === 2;
  const head = parseGroups(sides[0] ?? "", !hasGap);
  const tail = parseGroups(sides[1] ?? "", true);
  if (sides.length > 2 || head === undefined || tail === undefined) return undefined;
  const gap = 16 - head.length - tail.length;
  if (hasGap ? gap < 2 : gap !== 0) return undefined;
  return Buffer.concat([head, Buffer.alloc(gap), tail]);
}

const LONGEST_SPELLING = 45;

/** As in Go, an IPv4-mapped address (::ffff:10.0.0.1) is that IPv4 address. */
export function parseAddress(text: string): Address | undefined {
  if (text === "" || text.length > LONGEST_SPELLING) return undefined;
  const bytes = text.includes(":") ? parseV6(text) : parseV4(text);
  if (bytes === undefined) return undefined;
  const mapped = bytes.length === 16 && bytes.toString("hex", 0, 12) === "00000000000000000000ffff";
  return new Address(mapped ? bytes.subarray(12) : bytes);
}
