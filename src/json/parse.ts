// JSON.parse will not do: it forgets how a number was spelt and which of two keys came last, and scriptc's takes
// quadratic time. This reader works on bytes, in linear time and bounded memory.
import { hexDigit } from "../ip/digits.ts";
import { decodeText } from "../sys/outside-text.ts";
import { Json, jsonObject, jsonString } from "./value.ts";

export const MAX_DEPTH = 64;

/** Under scriptc a value takes about 200 bytes and a list or object 500, and a call may hold three documents. */
export const MAX_VALUES = 100000;
export const MAX_CONTAINERS = 25000;

/** A saved config has what flannel added to it, and release 0.1.0 took 250,000 values of any kind. */
const MAX_STORED_VALUES = 270000;

const END = -1;
const NEWLINE = 0x0a;
const QUOTE = 0x22;
const PLUS = 0x2b;
const COMMA = 0x2c;
const MINUS = 0x2d;
const DOT = 0x2e;
const ZERO = 0x30;
const COLON = 0x3a;
const UPPER_E = 0x45;
const OPEN_LIST = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_LIST = 0x5d;
const LOWER_E = 0x65;
const LOWER_U = 0x75;
const OPEN_OBJECT = 0x7b;
const CLOSE_OBJECT = 0x7d;

const ESCAPE_LETTERS = '"\\/bfnrt';
const ESCAPE_MEANINGS = '"\\/\b\f\n\r\t';

export class JsonSyntaxError extends Error {}

function isDigit(byte: number): boolean {
  return byte >= ZERO && byte <= ZERO + 9;
}

/** Whether to keep a member. `depth` is 1 for those of the outermost object. */
type Selection = (key: string, depth: number) => boolean;

class Reader {
  readonly #bytes: Buffer;
  readonly #maxValues: number;
  readonly #maxContainers: number;
  /** Members that it does not select are checked and dropped, and do not count towards the limits. */
  readonly #selection: Selection | undefined;
  #isDropping = false;
  #position = 0;
  #values = 0;
  #containers = 0;

  constructor(bytes: Buffer, maxValues: number, maxContainers: number, selection: Selection | undefined) {
    this.#selection = selection;
    this.#maxContainers = maxContainers;
    this.#maxValues = maxValues;
    this.#bytes = bytes;
  }

  document(): Json {
    this.#skipWord("\ufeff");
    const value = this.#value(0);
    if (this.#peekToken() !== END) throw this.#expected("the end of the input");
    return value;
  }

  #peek(): number {
    const bytes = this.#bytes;
    const position = this.#position;
    // eslint-disable-next-line scriptc/no-byte-index -- Every byte between two tokens comes this way. The index is tested here.
    return position < bytes.length ? (bytes[position] ?? END) : END;
  }

  #peekToken(): number {
    for (;;) {
      const byte = this.#peek();
      if (byte !== 0x20 && byte !== NEWLINE && byte !== 0x0d && byte !== 0x09) return byte;
      this.#position++;
    }
  }

  #skip(byte: number): boolean {
    if (this.#peek() !== byte) return false;
    this.#position++;
    return true;
  }

  #skipToken(byte: number): boolean {
    this.#peekToken();
    return this.#skip(byte);
  }

  #skipWord(word: string): boolean {
    const spelling = Buffer.from(word);
    if (!this.#bytes.subarray(this.#position, this.#position + spelling.length).equals(spelling)) return false;
    this.#position += spelling.length;
    return true;
  }

  #error(problem: string): JsonSyntaxError {
    let line = 1;
    let lineStart = 0;
    for (let i = 0; i < this.#position; i++) {
      if (this.#bytes.readUInt8(i) !== NEWLINE) continue;
      line++;
      lineStart = i + 1;
    }
    return new JsonSyntaxError(`line ${line}, column ${this.#position - lineStart + 1}: ${problem}`);
  }

  #expected(what: string): JsonSyntaxError {
    const byte = this.#peek();
    if (byte === END) return this.#error(`expected ${what}, but the input ends`);
    const printable = byte >= 0x20 && byte < 0x7f;
    const found = printable ? `'${String.fromCharCode(byte)}'` : `byte 0x${Buffer.from([byte]).toString("hex")}`;
    return this.#error(`expected ${what}, but found ${found}`);
  }

  #value(depth: number): Json {
    if (!this.#isDropping) this.#values++;
    if (this.#values > this.#maxValues) throw this.#error(`more than the limit of ${this.#maxValues} values`);
    const byte = this.#peekToken();
    if (byte === QUOTE) return jsonString(this.#string());
    if (byte === MINUS || isDigit(byte)) return this.#number();
    if (byte === OPEN_OBJECT || byte === OPEN_LIST) {
      if (depth === MAX_DEPTH) throw this.#error(`nested deeper than the limit of ${MAX_DEPTH} levels`);
      if (!this.#isDropping) this.#containers++;
      if (this.#containers > this.#maxContainers)
        throw this.#error(`more than the limit of ${this.#maxContainers} lists and objects`);
      this.#position++;
      return byte === OPEN_OBJECT ? this.#object(depth + 1) : this.#list(depth + 1);
    }
    if (this.#skipWord("true")) return new Json("boolean", "true");
    if (this.#skipWord("false")) return new Json("boolean", "false");
    if (this.#skipWord("null")) return new Json("null", "null");
    throw this.#expected("a value");
  }

  #object(depth: number): Json {
    const object = jsonObject();
    if (this.#skipToken(CLOSE_OBJECT)) return object;
    do {
      if (this.#peekToken() !== QUOTE) throw this.#expected("a key in double quotes");
      const key = this.#string();
      if (!this.#skipToken(COLON)) throw this.#expected("':'");
      const selection = this.#selection;
      if (selection === undefined || (!this.#isDropping && selection(key, depth))) object.add(key, this.#value(depth));
      else this.#dropValue(depth);
    } while (this.#skipToken(COMMA));
    if (!this.#skip(CLOSE_OBJECT)) throw this.#expected("',' or '}'");
    return object;
  }

  #dropValue(depth: number): void {
    const wasDropping = this.#isDropping;
    this.#isDropping = true;
    this.#value(depth);
    this.#isDropping = wasDropping;
  }

  #list(depth: number): Json {
    const list = new Json("list", "");
    if (this.#skipToken(CLOSE_LIST)) return list;
    do {
      const item = this.#value(depth);
      if (!this.#isDropping) list.items.push(item);
    } while (this.#skipToken(COMMA));
    if (!this.#skip(CLOSE_LIST)) throw this.#expected("',' or ']'");
    return list;
  }

  #digits(): void {
    if (!isDigit(this.#peek())) throw this.#expected("a digit");
    while (isDigit(this.#peek())) this.#position++;
  }

  #number(): Json {
    const start = this.#position;
    this.#skip(MINUS);
    if (!this.#skip(ZERO)) this.#digits();
    if (this.#skip(DOT)) this.#digits();
    if (this.#skip(LOWER_E) || this.#skip(UPPER_E)) {
      if (!this.#skip(PLUS)) this.#skip(MINUS);
      this.#digits();
    }
    return new Json("number", decodeText(this.#bytes.subarray(start, this.#position)));
  }

  #string(): string {
    this.#position++;
    const start = this.#position;
    let end = start;
    let escaped = false;
    let followsBackslash = false;
    for (const byte of this.#bytes.subarray(start)) {
      if (followsBackslash) followsBackslash = false;
      else if (byte === QUOTE || byte < 0x20) break;
      else if (byte === BACKSLASH) escaped = followsBackslash = true;
      end++;
    }
    this.#position = end;
    if (this.#peek() !== QUOTE) throw this.#expected("a closing quote");
    const content = escaped ? this.#unescape(start, end) : this.#bytes.subarray(start, end);
    this.#position = end + 1;
    return decodeText(content);
  }

  /** No escape is shorter than the UTF-8 it stands for, so the output fits in the size of the input. */
  #unescape(start: number, end: number): Buffer {
    const output = Buffer.alloc(end - start);
    let length = 0;
    this.#position = start;
    while (this.#position < end) {
      if (this.#skip(BACKSLASH)) {
        length += output.write(this.#escape(), length);
      } else {
        output.writeUInt8(this.#peek(), length);
        length++;
        this.#position++;
      }
    }
    return output.subarray(0, length);
  }

  #escape(): string {
    if (this.#skip(LOWER_U)) return this.#codePoint();
    const known = ESCAPE_LETTERS.indexOf(String.fromCharCode(this.#peek()));
    if (known < 0) throw this.#expected("an escape");
    this.#position++;
    return ESCAPE_MEANINGS.charAt(known);
  }

  #codePoint(): string {
    const unit = this.#codeUnit();
    if (unit < 0xd800 || unit > 0xdfff) return String.fromCharCode(unit);
    const next = this.#position;
    const low = unit < 0xdc00 && this.#skipWord("\\u") ? this.#codeUnit() : 0;
    if (low >= 0xdc00 && low <= 0xdfff) return String.fromCharCode(unit, low);
    this.#position = next;
    return "\ufffd";
  }

  #codeUnit(): number {
    let unit = 0;
    for (let i = 0; i < 4; i++) {
      const digit = hexDigit(this.#peek());
      if (digit < 0) throw this.#expected("a hexadecimal digit");
      unit = unit * 16 + digit;
      this.#position++;
    }
    return unit;
  }
}

export function parseJson(bytes: Buffer): Json {
  return new Reader(bytes, MAX_VALUES, MAX_CONTAINERS, undefined).document();
}

/** For a large document of which little is needed. At every level, only the members with a wanted key are kept. */
export function parseSelected(bytes: Buffer, isWanted: (key: string) => boolean): Json {
  return new Reader(bytes, MAX_STORED_VALUES, MAX_STORED_VALUES, (key, _depth) => isWanted(key)).document();
}

/**
 * For files that may be torn: anything but a whole JSON object gives undefined. `onlyKeys` saves the memory
 * of all other members.
 */
export function parseObjectIfWhole(bytes: Buffer, onlyKeys: readonly string[] = []): Json | undefined {
  const selection: Selection | undefined =
    onlyKeys.length === 0 ? undefined : (key, depth) => depth === 1 && onlyKeys.includes(key);
  try {
    const value = new Reader(bytes, MAX_STORED_VALUES, MAX_STORED_VALUES, selection).document();
    return value.kind === "object" ? value : undefined;
  } catch (error) {
    if (error instanceof JsonSyntaxError) return undefined;
    throw error;
  }
}
