// IPv4 and IPv6 addresses, and their text.
import { formatHex, hexDigit } from "./digits.ts";

export type Family = 4 | 6;

export const FAMILIES: readonly Family[] = [4, 6];

/** An address's bytes are in network order, and are never changed. */
export class Address {
  readonly bytes: Buffer;
  readonly family: Family;
  /** The text is canonical (RFC 5952 for IPv6), and also names a lease file. */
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

  next(): Address {
    return new Address(stepBytes(this.bytes, 1));
  }

  previous(): Address {
    return new Address(stepBytes(this.bytes, -1));
  }
}

/** Adds 1 or -1 to a number in network order, and wraps around at either end. */
export function stepBytes(number: Buffer, step: number): Buffer {
  const bytes = Buffer.from(number);
  for (let i = bytes.length - 1; i >= 0; i--) {
    const sum = bytes.readUInt8(i) + step;
    bytes.writeUInt8(sum & 0xff, i);
    if (sum >= 0 && sum <= 0xff) break;
  }
  return bytes;
}

export function addressSize(family: Family): number {
  return family === 4 ? 4 : 16;
}

export function unspecifiedAddress(family: Family): Address {
  return new Address(Buffer.alloc(addressSize(family)));
}

function formatV4(bytes: Buffer): string {
  return `${bytes.readUInt8(0)}.${bytes.readUInt8(1)}.${bytes.readUInt8(2)}.${bytes.readUInt8(3)}`;
}

function formatGroups(bytes: Buffer, start: number, end: number): string {
  let text = "";
  for (let offset = start; offset < end; offset += 2) {
    const group = formatHex(bytes.readUInt16BE(offset));
    text = offset === start ? group : `${text}:${group}`;
  }
  return text;
}

/** Formats an IPv6 address. The first longest run of two or more zero groups becomes "::". */
function formatV6(bytes: Buffer): string {
  let zeros = 0;
  let gapLength = 2;
  let gapEnd = 0;
  for (let offset = 0; offset < 16; offset += 2) {
    zeros = bytes.readUInt16BE(offset) === 0 ? zeros + 2 : 0;
    if (zeros > gapLength) {
      gapLength = zeros;
      gapEnd = offset + 2;
    }
  }
  if (gapEnd === 0) return formatGroups(bytes, 0, 16);
  return `${formatGroups(bytes, 0, gapEnd - gapLength)}::${formatGroups(bytes, gapEnd, 16)}`;
}

const COLON = 0x3a;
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

/** Parses IPv6 groups in one pass and with no lists, since a rebuild of the index does so for every lease. */
function parseGroups(text: string): Buffer | undefined {
  const bytes = Buffer.alloc(16);
  let length = 0;
  let gap = -1; // where "::" stands
  let group = 0;
  let digits = 0;
  let colons = 0; // in a row
  for (const code of Buffer.from(text)) {
    if (code === COLON) {
      digits = 0;
      colons++;
      if (colons > 1 && gap >= 0) return undefined;
      if (colons > 1) gap = length;
      continue;
    }
    const digit = hexDigit(code);
    if (digit < 0 || digits === 4 || (colons === 1 && length === 0)) return undefined;
    if (digits === 0) length += 2;
    if (length > 16) return undefined;
    group = digits === 0 ? digit : group * 16 + digit;
    bytes.writeUInt16BE(group, length - 2);
    digits++;
    colons = 0;
  }
  if (colons === 1) return undefined;
  if (gap < 0) return length === 16 ? bytes : undefined;
  if (length === 16) return undefined;
  const gapEnd = gap + 16 - length;
  bytes.copy(bytes, gapEnd, gap, length);
  bytes.fill(0, gap, gapEnd);
  return bytes;
}

/** Dotted decimal may stand for the last two groups. */
function parseV6(text: string): Buffer | undefined {
  if (!text.includes(".")) return parseGroups(text);
  const parts = text.split(":");
  const dotted = parseV4(parts.pop() ?? "");
  return dotted === undefined ? undefined : parseGroups(`${parts.join(":")}:${formatGroups(dotted, 0, 4)}`);
}

const MAX_TEXT_LENGTH = 45;

/** Parses an address. As in Go, an IPv4-mapped address (::ffff:10.0.0.1) gives the IPv4 address. */
export function parseAddress(text: string): Address | undefined {
  if (text === "" || text.length > MAX_TEXT_LENGTH) return undefined;
  const bytes = text.includes(":") ? parseV6(text) : parseV4(text);
  if (bytes === undefined) return undefined;
  const mayBeMapped = bytes.length === 16 && bytes.readUInt32BE(8) === 0xffff;
  const mapped = mayBeMapped && bytes.readUInt32BE(0) === 0 && bytes.readUInt32BE(4) === 0;
  return new Address(mapped ? bytes.subarray(12) : bytes);
}
