// D-Bus messages, as far as method calls with string arguments and their replies need them. Every value is aligned to
// its own size, counted from the start of the message, in the byte order that the first byte names.
import { EBADMSG, SystemError } from "../sys/errno.ts";
import { decodeText } from "../sys/outside-text.ts";

const LITTLE_ENDIAN = 0x6c;
const BIG_ENDIAN = 0x42;
const PROTOCOL_VERSION = 1;
const METHOD_CALL = 1;
const METHOD_RETURN = 2;
const METHOD_ERROR = 3;
/** Keeps the bus from starting the destination. Asking about a firewall must not switch it on. */
const NO_AUTO_START = 0x2;

// The codes of header fields.
const PATH = 1;
const INTERFACE = 2;
const MEMBER = 3;
const ERROR_NAME = 4;
const REPLY_SERIAL = 5;
const DESTINATION = 6;
const BODY_SIGNATURE = 8;

/** The part of the header that has a fixed size, and the offsets of its two lengths. */
export const FIXED_HEADER_SIZE = 16;
const BODY_LENGTH_OFFSET = 4;
const FIELDS_LENGTH_OFFSET = 12;
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

export interface MethodCall {
  readonly destination: string;
  readonly path: string;
  readonly interfaceName: string;
  readonly member: string;
  readonly args: readonly string[];
}

function malformed(problem: string): SystemError {
  return new SystemError("read from the system bus", EBADMSG, problem);
}

function alignedTo(size: number, offset: number): number {
  return Math.ceil(offset / size) * size;
}

class Writer {
  readonly #pieces: Buffer[] = [];
  length = 0;

  raw(bytes: Buffer): void {
    this.#pieces.push(bytes);
    this.length += bytes.length;
  }

  align(size: number): void {
    this.raw(Buffer.alloc(alignedTo(size, this.length) - this.length));
  }

  u32(value: number): void {
    const bytes = Buffer.alloc(4);
    bytes.writeUInt32LE(value, 0);
    this.align(4);
    this.raw(bytes);
  }

  string(text: string): void {
    this.u32(Buffer.byteLength(text));
    this.raw(Buffer.from(`${text}\0`));
  }

  signature(types: string): void {
    this.raw(Buffer.from([types.length]));
    this.raw(Buffer.from(`${types}\0`));
  }

  /** Adds a header field. Its type is "s" for a string, "o" for an object's path, or "g" for a signature. */
  field(code: number, type: string, text: string): void {
    this.align(8);
    this.raw(Buffer.from([code]));
    this.signature(type);
    if (type === "g") this.signature(text);
    else this.string(text);
  }

  bytes(): Buffer {
    return Buffer.concat(this.#pieces);
  }
}

export function encodeCall(serial: number, call: MethodCall): Buffer {
  const body = new Writer();
  for (const text of call.args) body.string(text);
  const fields = new Writer();
  fields.field(PATH, "o", call.path);
  fields.field(DESTINATION, "s", call.destination);
  fields.field(INTERFACE, "s", call.interfaceName);
  fields.field(MEMBER, "s", call.member);
  if (call.args.length > 0) fields.field(BODY_SIGNATURE, "g", "s".repeat(call.args.length));

  const message = new Writer();
  message.raw(Buffer.from([LITTLE_ENDIAN, METHOD_CALL, NO_AUTO_START, PROTOCOL_VERSION]));
  message.u32(body.length);
  message.u32(serial);
  message.u32(fields.length);
  message.raw(fields.bytes());
  message.align(8);
  message.raw(body.bytes());
  return message.bytes();
}

class Reader {
  readonly #message: Buffer;
  offset: number;

  constructor(message: Buffer, offset: number) {
    this.#message = message;
    this.offset = offset;
  }

  #take(size: number): Buffer {
    if (this.offset + size > this.#message.length) throw malformed("a value runs past the end of its message");
    this.offset += size;
    return this.#message.subarray(this.offset - size, this.offset);
  }

  align(size: number): void {
    this.offset = alignedTo(size, this.offset);
  }

  u8(): number {
    return this.#take(1).readUInt8(0);
  }

  u32(): number {
    this.align(4);
    const bytes = this.#take(4);
    return this.#message.readUInt8(0) === BIG_ENDIAN ? bytes.readUInt32BE(0) : bytes.readUInt32LE(0);
  }

  #text(length: number): string {
    return decodeText(this.#take(length + 1).subarray(0, length));
  }

  string(): string {
    return this.#text(this.u32());
  }

  signature(): string {
    return this.#text(this.u8());
  }
}

/** Returns the size of the message that `received` begins with, which must hold at least the fixed header. */
export function messageSize(received: Buffer): number {
  const fieldsLength = new Reader(received, FIELDS_LENGTH_OFFSET).u32();
  const size = alignedTo(8, FIXED_HEADER_SIZE + fieldsLength) + new Reader(received, BODY_LENGTH_OFFSET).u32();
  const order = received.readUInt8(0);
  if (order !== LITTLE_ENDIAN && order !== BIG_ENDIAN) throw malformed("it is no D-Bus message");
  if (size > MAX_MESSAGE_BYTES) throw malformed(`a message has ${size} bytes`);
  return size;
}

/** A message from the bus. Each accessor of the body throws if the body is of another type. */
export class Reply {
  /** The serial number of the call that the message answers, or 0 if it answers none, as a signal does. */
  readonly answers: number;
  /** The error's name, or "" if the call succeeded. */
  readonly errorName: string;
  readonly #signature: string;
  readonly #message: Buffer;
  readonly #bodyOffset: number;

  constructor(message: Buffer) {
    const reader = new Reader(message, FIELDS_LENGTH_OFFSET);
    const end = FIXED_HEADER_SIZE + reader.u32();
    let answers = 0;
    let errorName = "";
    let signature = "";
    while (reader.offset < end) {
      reader.align(8);
      const code = reader.u8();
      const type = reader.signature();
      if (type === "u") {
        const number = reader.u32();
        if (code === REPLY_SERIAL) answers = number;
      } else if (type === "s" || type === "o" || type === "g") {
        const text = type === "g" ? reader.signature() : reader.string();
        if (code === ERROR_NAME) errorName = text;
        if (code === BODY_SIGNATURE) signature = text;
      } else throw malformed("a header field has an unknown type");
    }
    const kind = message.readUInt8(1);
    this.answers = kind === METHOD_RETURN || kind === METHOD_ERROR ? answers : 0;
    this.errorName = kind === METHOD_ERROR ? errorName || "unnamed error" : "";
    this.#signature = signature;
    this.#message = message;
    this.#bodyOffset = alignedTo(8, end);
  }

  #body(types: string): Reader {
    if (!this.#signature.startsWith(types)) throw malformed(`a reply is not of the type ${types}`);
    return new Reader(this.#message, this.#bodyOffset);
  }

  number(): number {
    return this.#body("u").u32();
  }

  string(): string {
    return this.#body("s").string();
  }

  strings(): string[] {
    const reader = this.#body("as");
    const length = reader.u32();
    const end = reader.offset + length;
    const texts: string[] = [];
    while (reader.offset < end) texts.push(reader.string());
    return texts;
  }

  /** Returns an error's explanation, or else its name. */
  errorText(): string {
    return this.#signature.startsWith("s") ? this.string() : this.errorName;
  }
}
