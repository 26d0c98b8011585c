// A tape is a parsed document: its bytes, and an entry of 12 bytes for each key and value, in the order of the text.
// A tree of objects would take 200 to 500 bytes for each value under scriptc.
import { hexDigit } from "../ip/digits.ts";
import { decodeText } from "../sys/outside-text.ts";
import { BACKSLASH, ESCAPE_LETTERS, ESCAPE_MEANINGS, LOWER_U } from "./bytes.ts";

// An entry has one of these tags.
export const NULL = 0;
export const BOOLEAN = 1;
export const NUMBER = 2;
/** A plain string is ASCII with no escape, so it has as many characters as bytes. */
export const PLAIN_STRING = 3;
export const UNICODE_STRING = 4;
export const ESCAPED_STRING = 5;
export const LIST = 6;
export const OBJECT = 7;

// An entry has three 32-bit words. For a scalar, START and STOP enclose its bytes, without quotes. For a list or an
// object, STOP is the entry after its last value.
const TAG = 0;
const START = 1;
const STOP = 2;
const WORDS = 3;

const LOWER_CASE_BIT = 0x20;

const INITIAL_ENTRIES = 96;

/** Reads the four digits of a `\u` escape. */
function codeUnitAt(content: Buffer, position: number): number {
  let unit = 0;
  for (const byte of content.subarray(position, position + 4)) unit = unit * 16 + hexDigit(byte);
  return unit;
}

/** Returns the second half of a surrogate pair if its escape starts at `position`, and otherwise 0. */
function lowSurrogateAt(content: Buffer, position: number): number {
  const isEscape =
    position < content.length &&
    content.readUInt8(position) === BACKSLASH &&
    content.readUInt8(position + 1) === LOWER_U;
  const unit = isEscape ? codeUnitAt(content, position + 2) : 0;
  return unit >= 0xdc00 && unit <= 0xdfff ? unit : 0;
}

/** Resolves escapes that the parser has checked. No escape is shorter than its UTF-8, so the output fits. */
function unescaped(content: Buffer): Buffer {
  const output = Buffer.alloc(content.length);
  let length = 0;
  let position = 0;
  while (position < content.length) {
    const byte = content.readUInt8(position++);
    if (byte !== BACKSLASH) {
      output.writeUInt8(byte, length++);
      continue;
    }
    const letter = content.readUInt8(position++);
    if (letter !== LOWER_U) {
      length += output.write(ESCAPE_MEANINGS.charAt(ESCAPE_LETTERS.indexOf(String.fromCharCode(letter))), length);
      continue;
    }
    const unit = codeUnitAt(content, position);
    const isSurrogate = unit >= 0xd800 && unit <= 0xdfff;
    const low = isSurrogate && unit < 0xdc00 ? lowSurrogateAt(content, position + 4) : 0;
    position += low === 0 ? 4 : 10;
    if (low !== 0) length += output.write(String.fromCharCode(unit, low), length);
    else length += output.write(isSurrogate ? "\ufffd" : String.fromCharCode(unit), length);
  }
  return output.subarray(0, length);
}

export class Tape {
  readonly #bytes: Buffer;
  #words = new Uint32Array(0);
  #length = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  #word(entry: number, offset: number): number {
    const words = this.#words;
    const index = entry * WORDS + offset;
    // eslint-disable-next-line scriptc/no-byte-index -- Every read of a config runs this. The index is tested here.
    return index >= 0 && index < words.length ? (words[index] ?? 0) : 0;
  }

  #setWord(entry: number, offset: number, value: number): void {
    const words = this.#words;
    const index = entry * WORDS + offset;
    // eslint-disable-next-line scriptc/no-byte-index -- As above.
    if (index >= 0 && index < words.length) words[index] = value;
  }

  /** Adds an entry, and returns its number. */
  append(tag: number, start: number, stop: number): number {
    const entry = this.#length++;
    if (entry * WORDS === this.#words.length) {
      const larger = new Uint32Array((entry + (entry >> 1) + INITIAL_ENTRIES) * WORDS);
      larger.set(this.#words);
      this.#words = larger;
    }
    this.#setWord(entry, TAG, tag);
    this.#setWord(entry, START, start);
    this.#setWord(entry, STOP, stop);
    return entry;
  }

  /** Ends a list or an object after the last entry so far. */
  close(container: number): void {
    this.#setWord(container, STOP, this.#length);
  }

  lastText(): string {
    return this.text(this.#length - 1);
  }

  dropLast(): void {
    this.#length--;
  }

  tag(entry: number): number {
    return this.#word(entry, TAG);
  }

  /** Returns the entry that follows this one and everything inside it. */
  after(entry: number): number {
    return this.#word(entry, TAG) >= LIST ? this.#word(entry, STOP) : entry + 1;
  }

  /** Returns a string's content, or the spelling of any other scalar. */
  text(entry: number): string {
    const content = this.#bytes.subarray(this.#word(entry, START), this.#word(entry, STOP));
    return decodeText(this.#word(entry, TAG) === ESCAPED_STRING ? unescaped(content) : content);
  }

  /**
   * Returns the first key from `from` on, before `stop`, that may be `name` in some letter case, or `stop`. Only sizes
   * and first bytes are compared, so few keys need decoding.
   */
  nextKeyLike(name: string, from: number, stop: number): number {
    const words = this.#words;
    const bytes = this.#bytes;
    const length = name.length;
    const initial = length === 0 ? 0 : name.charCodeAt(0) | LOWER_CASE_BIT;
    let key = from;
    /* eslint-disable scriptc/no-byte-index -- Every option is found this way. Each index is tested just before its use. */
    while (key >= 0 && key < stop && (key + 2) * WORDS <= words.length) {
      const at = key * WORDS;
      const start = words[at + START] ?? 0;
      const size = (words[at + STOP] ?? 0) - start;
      if ((words[at + TAG] ?? 0) !== PLAIN_STRING) {
        // An escape takes six bytes for one character.
        if (size <= length * 6) return key;
      } else if (size === length && start < bytes.length) {
        if (size === 0 || ((bytes[start] ?? 0) | LOWER_CASE_BIT) === initial) return key;
      }
      key = (words[at + WORDS + TAG] ?? 0) >= LIST ? (words[at + WORDS + STOP] ?? 0) : key + 2;
    }
    /* eslint-enable scriptc/no-byte-index */
    return stop;
  }
}
