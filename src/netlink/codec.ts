// The netlink wire format. Host order is little-endian on every architecture that we build for.
import { EBADMSG, SystemError } from "../sys/errno.ts";
import { decodeText } from "../sys/outside-text.ts";

// linux/netlink.h
const NLM_F_REQUEST = 0x1;
export const NLM_F_ACK = 0x4;
export const NLM_F_ECHO = 0x8;
export const NLM_F_DUMP = 0x300;
export const NLM_F_REPLACE = 0x100;
export const NLM_F_EXCL = 0x200;
export const NLM_F_CREATE = 0x400;
export const NLM_F_APPEND = 0x800;
export const NLA_F_NESTED = 0x8000;
export const NLMSG_HDRLEN = 16;
export const NLA_HDRLEN = 4;

const NLA_TYPE_MASK = 0x3fff;

/** Every attribute type that we read is below this number. */
const TYPE_LIMIT = 48;

export function align(length: number): number {
  return (length + 3) & ~3;
}

function malformed(problem: string): SystemError {
  return new SystemError("decode a netlink message", EBADMSG, problem);
}

/** A request under construction. It owns every length and all padding. */
export class Request {
  readonly type: number;
  #buffer = Buffer.alloc(256);
  #length = 0;

  /** `header` is the family's own struct, such as ifinfomsg. */
  constructor(type: number, flags: number, header: Buffer) {
    this.type = type;
    this.#reserve(NLMSG_HDRLEN);
    this.#buffer.writeUInt16LE(type, 4);
    this.#buffer.writeUInt16LE(flags | NLM_F_REQUEST, 6);
    this.raw(header);
  }

  /** Appends `size` zero bytes and padding, and returns their offset. It may replace the buffer. */
  #reserve(size: number): number {
    const offset = this.#length;
    this.#length += align(size);
    if (this.#length > this.#buffer.length) {
      const larger = Buffer.alloc(this.#length * 2);
      this.#buffer.copy(larger);
      this.#buffer = larger;
    }
    return offset;
  }

  /** Writes a little-endian u16 by index, which is quicker than `writeUInt16LE`. A rule has some 40 attributes. */
  #put16(offset: number, value: number): void {
    const buffer = this.#buffer;
    if (value > 0xffff) throw new RangeError(`${value} does not fit into a netlink attribute's 16 bits`);
    /* eslint-disable scriptc/no-byte-index -- Every offset comes from #reserve. */
    buffer[offset] = value & 0xff;
    buffer[offset + 1] = value >> 8;
    /* eslint-enable scriptc/no-byte-index */
  }

  /** Appends an attribute, and returns the offset of its payload. */
  #attribute(type: number, size: number): number {
    const offset = this.#reserve(NLA_HDRLEN + size);
    this.#put16(offset, NLA_HDRLEN + size);
    this.#put16(offset + 2, type);
    return offset + NLA_HDRLEN;
  }

  size(): number {
    return this.#length;
  }

  askForAcknowledgement(): void {
    this.#buffer.writeUInt16LE(this.#buffer.readUInt16LE(6) | NLM_F_ACK, 6);
  }

  raw(bytes: Buffer): void {
    const offset = this.#reserve(bytes.length);
    bytes.copy(this.#buffer, offset);
  }

  bytes(type: number, value: Buffer): void {
    const offset = this.#attribute(type, value.length);
    value.copy(this.#buffer, offset);
  }

  string(type: number, value: string): void {
    const offset = this.#attribute(type, Buffer.byteLength(value) + 1);
    this.#buffer.write(value, offset);
  }

  u8(type: number, value: number): void {
    const offset = this.#attribute(type, 1);
    this.#buffer.writeUInt8(value, offset);
  }

  u32(type: number, value: number): void {
    const offset = this.#attribute(type, 4);
    this.#buffer.writeUInt32LE(value >>> 0, offset);
  }

  /** Appends a number in network order, as nftables takes it. */
  u32be(type: number, value: number): void {
    const offset = this.#attribute(type, 4);
    if (value >= 0 && value <= 0xff) this.#put16(offset + 2, value << 8);
    else this.#buffer.writeUInt32BE(value >>> 0, offset);
  }

  nested(type: number, fill: () => void): void {
    const start = this.#attribute(type | NLA_F_NESTED, 0) - NLA_HDRLEN;
    fill();
    this.#put16(start, this.#length - start);
  }

  encode(sequence: number): Buffer {
    this.#buffer.writeUInt32LE(this.#length, 0);
    this.#buffer.writeUInt32LE(sequence, 8);
    return this.#buffer.subarray(0, this.#length);
  }
}

/** Starts a request to a netfilter subsystem. Its header is a struct nfgenmsg. */
export function netfilterRequest(subsystem: number, type: number, flags: number, family: number): Request {
  return new Request((subsystem << 8) | type, flags, Buffer.from([family, 0, 0, 0]));
}

/** Returns `data`, or throws if it is too short for a struct of this size. */
export function requireSize(data: Buffer, size: number): Buffer {
  if (data.length < size) throw malformed(`${data.length} bytes where a header needs ${size}`);
  return data;
}

/** Received bytes: a struct, attributes, or one attribute's payload. It owns every bounds check. */
export class Payload {
  readonly #data: Buffer;
  /** Where the attributes begin. */
  readonly #start: number;
  #searchedTo: number;
  /** Maps each type to one more than the offset where it was first seen, or to 0. */
  readonly #offsets = new Uint32Array(TYPE_LIMIT);

  constructor(data: Buffer, start: number) {
    this.#data = requireSize(data, start);
    this.#start = start;
    this.#searchedTo = start;
  }

  /** Returns the length of the attribute at `offset`, or 0 past the last. */
  #lengthAt(offset: number): number {
    if (offset + NLA_HDRLEN > this.#data.length) return 0;
    const length = this.#data.readUInt16LE(offset);
    if (length < NLA_HDRLEN || offset + length > this.#data.length) throw malformed(`an attribute of ${length} bytes`);
    return length;
  }

  /** Returns the offset of the first attribute of this type, or -1. It resumes where the last search stopped. */
  #seek(type: number): number {
    if (type < 0 || type >= TYPE_LIMIT) throw new RangeError(`attribute type ${type} is beyond TYPE_LIMIT`);
    const data = this.#data;
    const offsets = this.#offsets;
    let offset = this.#searchedTo;
    /* eslint-disable scriptc/no-byte-index -- A link has some 100 attributes. Each index is tested just before its use. */
    while (offsets[type] === 0 && offset + NLA_HDRLEN <= data.length) {
      const length = (data[offset] ?? 0) | ((data[offset + 1] ?? 0) << 8);
      const found = ((data[offset + 2] ?? 0) | ((data[offset + 3] ?? 0) << 8)) & NLA_TYPE_MASK;
      if (length < NLA_HDRLEN || offset + length > data.length) throw malformed(`an attribute of ${length} bytes`);
      if (found < TYPE_LIMIT && offsets[found] === 0) offsets[found] = offset + 1;
      offset += align(length);
    }
    this.#searchedTo = offset;
    return (offsets[type] ?? 0) - 1;
    /* eslint-enable scriptc/no-byte-index */
  }

  #payloadAt(offset: number): Buffer {
    return this.#data.subarray(offset + NLA_HDRLEN, offset + this.#lengthAt(offset));
  }

  /** Returns the offset of an attribute's payload, or -1 if it is absent. Throws if it has fewer than `size` bytes. */
  #sized(type: number, size: number): number {
    const offset = this.#seek(type);
    if (offset < 0) return -1;
    if (this.#lengthAt(offset) < NLA_HDRLEN + size) throw malformed(`attribute ${type} is shorter than ${size} bytes`);
    return offset + NLA_HDRLEN;
  }

  has(type: number): boolean {
    return this.#seek(type) >= 0;
  }

  /** Returns an attribute's payload, which is empty if the attribute is absent. */
  bytes(type: number): Buffer {
    const offset = this.#seek(type);
    return offset < 0 ? Buffer.alloc(0) : this.#payloadAt(offset);
  }

  string(type: number): string {
    const offset = this.#seek(type);
    return offset < 0 ? "" : textBeforeNul(this.#payloadAt(offset));
  }

  nested(type: number): Payload {
    return new Payload(this.bytes(type), 0);
  }

  /** Returns the nested attributes of every attribute of this type. */
  list(type: number): Payload[] {
    const items: Payload[] = [];
    let offset = this.#start;
    for (let length = this.#lengthAt(offset); length > 0; length = this.#lengthAt(offset)) {
      const found = this.#data.readUInt16LE(offset + 2) & NLA_TYPE_MASK;
      if (found === type) items.push(new Payload(this.#payloadAt(offset), 0));
      offset += align(length);
    }
    return items;
  }

  u8(type: number, fallback: number): number {
    const offset = this.#sized(type, 1);
    return offset < 0 ? fallback : this.#data.readUInt8(offset);
  }

  u16(type: number, fallback: number): number {
    const offset = this.#sized(type, 2);
    return offset < 0 ? fallback : this.#data.readUInt16LE(offset);
  }

  u32(type: number, fallback: number): number {
    const offset = this.#sized(type, 4);
    return offset < 0 ? fallback : this.#data.readUInt32LE(offset);
  }

  /** Reads a number in network order, as nftables sends it. */
  u32be(type: number, fallback: number): number {
    const offset = this.#sized(type, 4);
    return offset < 0 ? fallback : this.#data.readUInt32BE(offset);
  }

  s32(type: number, fallback: number): number {
    const offset = this.#sized(type, 4);
    return offset < 0 ? fallback : this.#data.readInt32LE(offset);
  }
}

/** Returns the length in the header of the attribute at `offset`, or 0 if `data` ends before that header does. */
export function attributeLengthAt(data: Buffer, offset: number): number {
  // eslint-disable-next-line scriptc/no-byte-index -- A long chain has thousands of attributes. The index is tested here.
  return offset >= 0 && offset + NLA_HDRLEN <= data.length ? (data[offset] ?? 0) | ((data[offset + 1] ?? 0) << 8) : 0;
}

/** Whether `data` has the bytes of `needle` at `offset`. It allocates nothing, unlike `subarray` and `equals`. */
export function hasBytesAt(data: Buffer, offset: number, needle: Buffer): boolean {
  if (offset < 0 || offset + needle.length > data.length) return false;
  let matched = 0;
  // eslint-disable-next-line scriptc/no-byte-index -- The line above keeps both indexes in range.
  while (matched < needle.length && data[offset + matched] === needle[matched]) matched++;
  return matched === needle.length;
}

export function textBeforeNul(bytes: Buffer): string {
  const end = bytes.indexOf(0);
  return decodeText(end < 0 ? bytes : bytes.subarray(0, end));
}

export interface Message {
  readonly type: number;
  readonly flags: number;
  readonly sequence: number;
  readonly body: Buffer;
}

export function decodeMessages(datagram: Buffer): Message[] {
  const messages: Message[] = [];
  let offset = 0;
  while (offset < datagram.length) {
    const left = datagram.length - offset;
    const length = left < NLMSG_HDRLEN ? 0 : datagram.readUInt32LE(offset);
    if (length < NLMSG_HDRLEN || length > left) throw malformed(`a message of ${length} bytes with ${left} left`);
    messages.push({
      type: datagram.readUInt16LE(offset + 4),
      flags: datagram.readUInt16LE(offset + 6),
      sequence: datagram.readUInt32LE(offset + 8),
      body: datagram.subarray(offset + NLMSG_HDRLEN, offset + length),
    });
    offset += align(length);
  }
  return messages;
}
