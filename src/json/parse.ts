// The JSON parser checks a document and notes its values on a tape, in linear time and bounded memory. JSON.parse
// forgets how a number was spelt and which of two keys came last, and takes quadratic time under scriptc.
import { hexDigit } from "../ip/digits.ts";
import {
  BACKSLASH,
  CLOSE_LIST,
  CLOSE_OBJECT,
  COLON,
  COMMA,
  END,
  ESCAPE_LETTERS,
  isWhitespace,
  LOWER_U,
  NEWLINE,
  OPEN_LIST,
  OPEN_OBJECT,
  QUOTE,
} from "./bytes.ts";
import { BOOLEAN, ESCAPED_STRING, LIST, NULL, NUMBER, OBJECT, PLAIN_STRING, Tape, UNICODE_STRING } from "./tape.ts";
import { type Json, valueAt } from "./value.ts";

export const MAX_DEPTH = 64;

/** Lists and objects count as values too. */
export const MAX_VALUES = 250000;

/** A saved config may have more values, because flannel adds some. */
const MAX_STORED_VALUES = 270000;

const PLUS = 0x2b;
const MINUS = 0x2d;
const DOT = 0x2e;
const ZERO = 0x30;
const UPPER_E = 0x45;
const LOWER_E = 0x65;

export class JsonSyntaxError extends Error {}

/** The document is too large or too deep, and may well be valid. */
export class JsonLimitError extends JsonSyntaxError {}

function isDigit(byte: number): boolean {
  return byte >= ZERO && byte <= ZERO + 9;
}

/** Decides whether to keep a member. `depth` is 1 in the outermost object. */
type Selection = (key: string, depth: number) => boolean;

class JsonParser {
  readonly #bytes: Buffer;
  readonly #maxValues: number;
  readonly #tape: Tape;
  /** Unselected members are checked and dropped, and do not count towards the limits. */
  readonly #selection: Selection | undefined;
  #isDropping = false;
  #position = 0;
  #values = 0;

  constructor(bytes: Buffer, maxValues: number, selection: Selection | undefined) {
    this.#selection = selection;
    this.#tape = new Tape(bytes);
    this.#maxValues = maxValues;
    this.#bytes = bytes;
  }

  document(): Json {
    this.#skipWord("\ufeff");
    this.#value(0);
    if (this.#peekToken() !== END) throw this.#expected("the end of the input");
    return valueAt(this.#tape, 0);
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
      if (!isWhitespace(byte)) return byte;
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

  #withPosition(problem: string): string {
    let line = 1;
    let column = 1;
    for (const byte of this.#bytes.subarray(0, this.#position)) {
      column = byte === NEWLINE ? 1 : column + 1;
      if (byte === NEWLINE) line++;
    }
    return `line ${line}, column ${column}: ${problem}`;
  }

  #error(problem: string): JsonSyntaxError {
    return new JsonSyntaxError(this.#withPosition(problem));
  }

  #expected(what: string): JsonSyntaxError {
    const byte = this.#peek();
    if (byte === END) return this.#error(`expected ${what}, but the input ends`);
    const printable = byte >= 0x20 && byte < 0x7f;
    const found = printable ? `'${String.fromCharCode(byte)}'` : `byte 0x${Buffer.from([byte]).toString("hex")}`;
    return this.#error(`expected ${what}, but found ${found}`);
  }

  #note(tag: number, start: number, stop: number): void {
    if (!this.#isDropping) this.#tape.append(tag, start, stop);
  }

  #value(depth: number): void {
    if (!this.#isDropping) this.#values++;
    if (this.#values > this.#maxValues)
      throw new JsonLimitError(this.#withPosition(`more than the limit of ${this.#maxValues} values`));
    const byte = this.#peekToken();
    const start = this.#position;
    if (byte === QUOTE) this.#string();
    else if (byte === MINUS || isDigit(byte)) this.#number();
    else if (byte === OPEN_OBJECT || byte === OPEN_LIST) this.#container(byte === OPEN_OBJECT ? OBJECT : LIST, depth);
    else if (this.#skipWord("true") || this.#skipWord("false")) this.#note(BOOLEAN, start, this.#position);
    else if (this.#skipWord("null")) this.#note(NULL, start, this.#position);
    else throw this.#expected("a value");
  }

  #container(tag: number, depth: number): void {
    if (depth === MAX_DEPTH)
      throw new JsonLimitError(this.#withPosition(`nested deeper than the limit of ${MAX_DEPTH} levels`));
    const entry = this.#isDropping ? -1 : this.#tape.append(tag, 0, 0);
    this.#position++;
    if (tag === OBJECT) this.#members(depth + 1);
    else this.#items(depth + 1);
    if (entry >= 0) this.#tape.close(entry);
  }

  #members(depth: number): void {
    if (this.#skipToken(CLOSE_OBJECT)) return;
    const wasDropping = this.#isDropping;
    const selection = this.#selection;
    do {
      if (this.#peekToken() !== QUOTE) throw this.#expected("a key in double quotes");
      this.#string();
      if (!this.#skipToken(COLON)) throw this.#expected("':'");
      if (selection !== undefined && !wasDropping && !selection(this.#tape.lastText(), depth)) {
        this.#tape.dropLast();
        this.#isDropping = true;
      }
      this.#value(depth);
      this.#isDropping = wasDropping;
    } while (this.#skipToken(COMMA));
    if (!this.#skip(CLOSE_OBJECT)) throw this.#expected("',' or '}'");
  }

  #items(depth: number): void {
    if (this.#skipToken(CLOSE_LIST)) return;
    do {
      this.#value(depth);
    } while (this.#skipToken(COMMA));
    if (!this.#skip(CLOSE_LIST)) throw this.#expected("',' or ']'");
  }

  #digits(): void {
    if (!isDigit(this.#peek())) throw this.#expected("a digit");
    while (isDigit(this.#peek())) this.#position++;
  }

  #number(): void {
    const start = this.#position;
    this.#skip(MINUS);
    if (!this.#skip(ZERO)) this.#digits();
    if (this.#skip(DOT)) this.#digits();
    if (this.#skip(LOWER_E) || this.#skip(UPPER_E)) {
      if (!this.#skip(PLUS)) this.#skip(MINUS);
      this.#digits();
    }
    this.#note(NUMBER, start, this.#position);
  }

  #string(): void {
    this.#position++;
    const start = this.#position;
    let end = start;
    let tag = PLAIN_STRING;
    let followsBackslash = false;
    for (const byte of this.#bytes.subarray(start)) {
      if (followsBackslash) followsBackslash = false;
      else if (byte === QUOTE || byte < 0x20) break;
      else if (byte >= 0x80 && tag === PLAIN_STRING) tag = UNICODE_STRING;
      else if (byte === BACKSLASH) {
        tag = ESCAPED_STRING;
        followsBackslash = true;
      }
      end++;
    }
    this.#position = end;
    if (this.#peek() !== QUOTE) throw this.#expected("a closing quote");
    if (tag === ESCAPED_STRING) this.#checkEscapes(start, end);
    this.#position = end + 1;
    this.#note(tag, start, end);
  }

  #checkEscapes(start: number, end: number): void {
    this.#position = start;
    while (this.#position < end) {
      if (!this.#skip(BACKSLASH)) this.#position++;
      else if (this.#skip(LOWER_U)) this.#checkCodeUnit();
      else if (ESCAPE_LETTERS.includes(String.fromCharCode(this.#peek()))) this.#position++;
      else throw this.#expected("an escape");
    }
  }

  #checkCodeUnit(): void {
    for (let i = 0; i < 4; i++) {
      if (hexDigit(this.#peek()) < 0) throw this.#expected("a hexadecimal digit");
      this.#position++;
    }
  }
}

export function parseJson(bytes: Buffer): Json {
  return new JsonParser(bytes, MAX_VALUES, undefined).document();
}

/** Parses a document that this process has just written, with no limit on its values. */
export function parseOwn(bytes: Buffer): Json {
  return new JsonParser(bytes, bytes.length, undefined).document();
}

/** Parses a large document, and keeps only the members with a wanted key, at every level. */
export function parseSelected(bytes: Buffer, isWanted: (key: string) => boolean): Json {
  return new JsonParser(bytes, MAX_STORED_VALUES, (key, _depth) => isWanted(key)).document();
}

/** Parses an object, or returns undefined, as for a torn file. `onlyKeys` drops other members to save memory. */
export function parseObjectIfWhole(bytes: Buffer, onlyKeys: readonly string[] = []): Json | undefined {
  const selection: Selection | undefined =
    onlyKeys.length === 0 ? undefined : (key, depth) => depth > 1 || onlyKeys.includes(key);
  try {
    const value = new JsonParser(bytes, MAX_STORED_VALUES, selection).document();
    return value.kind === "object" ? value : undefined;
  } catch (error) {
    if (error instanceof JsonSyntaxError) return undefined;
    throw error;
  }
}
