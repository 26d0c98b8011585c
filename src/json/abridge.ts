// Abridging cuts a JSON object of any size down to a small one, in bounded memory. It keeps the small members, and the
// first items of lists. The bytes that it keeps are copied unchecked, so the outcome still has to be parsed.
import { decodeText } from "../sys/outside-text.ts";
import {
  BACKSLASH,
  CLOSE_LIST,
  CLOSE_OBJECT,
  COLON,
  COMMA,
  END,
  isWhitespace,
  OPEN_LIST,
  OPEN_OBJECT,
  QUOTE,
} from "./bytes.ts";
import { JsonSyntaxError, MAX_DEPTH } from "./parse.ts";

/** Each needed member may take this many bytes. All other members together share as many. */
const MEMBER_BYTES = 16 * 1024;
/** A key up to this size is copied even when no room is left, since it may turn out to be needed. */
const KEY_BYTES = 64;
const CHUNK_BYTES = 64 * 1024;
const BYTE_ORDER_MARK_START = 0xef;

/** This path marks a value with no needed member inside it. */
const UNNEEDED = "-";

type Kept = "whole" | "part" | "nothing";

class Abridger {
  readonly #readMore: (into: Buffer) => number;
  /** A path leaves this set once its member has been met. */
  readonly #needed = new Set<string>();
  readonly #buffer: Buffer = Buffer.alloc(CHUNK_BYTES);
  readonly #output: Buffer;
  #length = 0;
  #chunk: Buffer;
  #position = 0;

  constructor(start: Buffer, readMore: (into: Buffer) => number, neededPaths: readonly string[]) {
    this.#chunk = start;
    this.#readMore = readMore;
    for (const path of neededPaths) this.#needed.add(path.toLowerCase());
    this.#output = Buffer.alloc((neededPaths.length + 2) * (MEMBER_BYTES + KEY_BYTES));
  }

  document(): Buffer {
    if (this.#peek() === BYTE_ORDER_MARK_START) this.#position += 3;
    if (this.#peekToken() !== OPEN_OBJECT) throw new JsonSyntaxError("expected '{'");
    this.#object("", MEMBER_BYTES, 1);
    if (this.#peekToken() !== END) throw new JsonSyntaxError("expected the end of the input");
    return this.#output.subarray(0, this.#length);
  }

  #peek(): number {
    if (this.#position >= this.#chunk.length) {
      this.#chunk = this.#buffer.subarray(0, this.#readMore(this.#buffer));
      this.#position = 0;
    }
    const chunk = this.#chunk;
    const position = this.#position;
    // eslint-disable-next-line scriptc/no-byte-index -- Every byte of the input comes this way. The index is tested here.
    return position < chunk.length ? (chunk[position] ?? END) : END;
  }

  #peekToken(): number {
    while (isWhitespace(this.#peek())) this.#position++;
    return this.#peek();
  }

  #take(): number {
    const byte = this.#peek();
    if (byte === END) throw new JsonSyntaxError("the input ends inside a value");
    this.#position++;
    return byte;
  }

  #skipToken(byte: number): boolean {
    if (this.#peekToken() !== byte) return false;
    this.#position++;
    return true;
  }

  #require(byte: number): void {
    if (!this.#skipToken(byte)) throw new JsonSyntaxError(`expected '${String.fromCharCode(byte)}'`);
  }

  #put(byte: number): void {
    this.#output.writeUInt8(byte, this.#length++);
  }

  #skipPlainText(): void {
    let count = 0;
    for (const byte of this.#chunk.subarray(this.#position)) {
      if (byte === QUOTE || byte === BACKSLASH) break;
      count++;
    }
    this.#position += count;
  }

  /** Reads a string, number or word to its end, and copies it if it fits. */
  #scalar(room: number): Kept {
    const start = this.#length;
    const isString = this.#peekToken() === QUOTE;
    let size = 0;
    let followsBackslash = false;
    for (let isOver = false; !isOver; size++) {
      if (isString && size > Math.max(room, KEY_BYTES) && !followsBackslash) this.#skipPlainText();
      const byte = this.#take();
      if (size < room) this.#put(byte);
      if (isString) {
        isOver = size > 0 && byte === QUOTE && !followsBackslash;
        followsBackslash = byte === BACKSLASH && !followsBackslash;
      } else {
        const next = this.#peek();
        isOver = next === COMMA || next === CLOSE_LIST || next === CLOSE_OBJECT || isWhitespace(next);
      }
    }
    if (size <= room) return "whole";
    this.#length = start;
    return "nothing";
  }

  /** Skips the rest of the current list or object. Only brackets are counted, so depth has no limit. */
  #skipToClose(): void {
    let depth = 1;
    while (depth > 0) {
      if (this.#peek() === QUOTE) {
        this.#scalar(0);
        continue;
      }
      const byte = this.#take();
      if (byte === OPEN_LIST || byte === OPEN_OBJECT) depth++;
      else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) depth--;
    }
  }

  #value(path: string, room: number, depth: number): Kept {
    const byte = this.#peekToken();
    if (byte !== OPEN_LIST && byte !== OPEN_OBJECT) return this.#scalar(room);
    if (room >= 2 && depth < MAX_DEPTH)
      return byte === OPEN_LIST ? this.#list(room, depth + 1) : this.#object(path, room, depth + 1);
    this.#position++;
    this.#skipToClose();
    return "nothing";
  }

  /** Copies a list's first items, and only whole ones, since half an item could make a reader refuse the list. */
  #list(room: number, depth: number): Kept {
    const start = this.#length;
    let kept: Kept = "whole";
    this.#put(this.#take());
    let hasMore = this.#peekToken() !== CLOSE_LIST;
    while (hasMore) {
      const itemStart = this.#length;
      if (itemStart > start + 1) this.#put(COMMA);
      if (this.#value(UNNEEDED, start + room - 1 - this.#length, depth) !== "whole") {
        this.#length = itemStart;
        kept = "part";
      }
      hasMore = kept === "whole" && this.#skipToken(COMMA);
    }
    if (kept === "whole") this.#require(CLOSE_LIST);
    else this.#skipToClose();
    this.#put(CLOSE_LIST);
    return kept;
  }

  /** Returns the path of the member whose key has just been copied to `keyStart`, if that member is needed. */
  #neededPath(parent: string, keyStart: number): string {
    if (parent === UNNEEDED || this.#length - keyStart > KEY_BYTES) return UNNEEDED;
    const key = decodeText(this.#output.subarray(keyStart + 1, this.#length - 1)).toLowerCase();
    const path = parent === "" ? key : `${parent}.${key}`;
    return this.#needed.delete(path) ? path : UNNEEDED;
  }

  /** Copies an object. An unneeded member gets half of the room left, so a large one leaves some for the next. */
  #object(path: string, room: number, depth: number): Kept {
    const start = this.#length;
    let kept: Kept = "whole";
    let left = room - 2;
    this.#put(this.#take());
    let hasMore = this.#peekToken() !== CLOSE_OBJECT;
    while (hasMore) {
      if (this.#peekToken() !== QUOTE) throw new JsonSyntaxError("expected a key in double quotes");
      const memberStart = this.#length;
      if (memberStart > start + 1) this.#put(COMMA);
      const keyStart = this.#length;
      const hasKey = this.#scalar(Math.max(left >> 1, KEY_BYTES)) === "whole";
      const inner = hasKey ? this.#neededPath(path, keyStart) : UNNEEDED;
      this.#require(COLON);
      this.#put(COLON);
      const share = hasKey ? (left - (this.#length - memberStart)) >> 1 : 0;
      const value = this.#value(inner, inner === UNNEEDED ? share : MEMBER_BYTES, depth);
      if (value === "nothing") this.#length = memberStart;
      if (value !== "whole") kept = "part";
      if (inner === UNNEEDED) left -= this.#length - memberStart;
      hasMore = this.#skipToken(COMMA);
    }
    this.#require(CLOSE_OBJECT);
    this.#put(CLOSE_OBJECT);
    return kept;
  }
}

/**
 * Abridges the document made of `start` and of what `readMore` yields until it returns 0. `neededPaths` names the
 * members to keep wherever they stand, each with its parent: `ipam`, `ipam.type`.
 */
export function abridge(start: Buffer, readMore: (into: Buffer) => number, neededPaths: readonly string[]): Buffer {
  return new Abridger(start, readMore, neededPaths).document();
}
