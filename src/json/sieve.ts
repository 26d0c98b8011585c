// Cuts a stream of JSON down to the few members that matter, as its bytes arrive. A list of thousands of Nodes, or a
// watch that never ends, then costs the memory of one small document. What is kept goes through the real parser. What
// is dropped is only checked for closed strings and balanced brackets.
import { JsonSyntaxError, MAX_DEPTH, parseJson } from "./parse.ts";
import type { Json } from "./value.ts";

/** A member that would take the kept text past this size is dropped, so that one huge value spoils nothing else. */
const MAX_KEPT_BYTES = 32768;

const QUOTE = 0x22;
const COMMA = 0x2c;
const OPEN_LIST = 0x5b;
const BACKSLASH = 0x5c;
const CLOSE_LIST = 0x5d;
const OPEN_OBJECT = 0x7b;
const CLOSE_OBJECT = 0x7d;
const SPACE = 0x20;

/** Says which parts of each document to keep. */
export interface Selection {
  /** The keys to keep, at any depth. */
  readonly keys: Set<string>;
  /**
   * Objects in a list that is this many brackets deep are handed over one by one, and left out of their document. It is
   * 2 for `{"items":[…]}`, and 0 for no such list.
   */
  readonly itemDepth: number;
}

/** An object or a list whose closing bracket has not come yet. */
class Container {
  readonly isObject: boolean;
  /** Where the container, and its current member, start in the kept text. */
  readonly start: number;
  memberStart: number;
  readonly depth: number;
  readonly parent: Container | undefined;

  constructor(isObject: boolean, start: number, parent: Container | undefined) {
    this.isObject = isObject;
    this.start = start;
    this.memberStart = start + 1;
    this.depth = (parent?.depth ?? 0) + 1;
    this.parent = parent;
  }
}

/** Reads any number of JSON objects, one after another. */
export class JsonSieve {
  /** Keys with one of these endings are kept too. */
  keptEndings: readonly string[] = [];
  readonly #selection: Selection;
  readonly #onItem: (item: Json) => void;
  readonly #onDocument: (document: Json) => void;
  /** One byte is spare, since a key's quote may bring a comma with it. */
  readonly #kept = Buffer.alloc(MAX_KEPT_BYTES + 1);
  #length = 0;
  #open: Container | undefined;
  #isInString = false;
  #followsBackslash = false;
  /** True from an object's opening bracket, or a comma in it, to the end of the key that follows. */
  #isAtKey = false;
  #keyStart = 0;
  /** While a member is being dropped, the number of brackets that are open inside it. Otherwise -1. */
  #droppedDepth = -1;

  constructor(selection: Selection, onItem: (item: Json) => void, onDocument: (document: Json) => void) {
    this.#selection = selection;
    this.#onItem = onItem;
    this.#onDocument = onDocument;
  }

  /** Whether the bytes so far end inside a document. */
  isInDocument(): boolean {
    return this.#open !== undefined;
  }

  /** Throws a `JsonSyntaxError`, after which the sieve is of no more use. */
  feed(bytes: Buffer): void {
    let position = 0;
    while (position < bytes.length) {
      if (this.#droppedDepth >= 0) position = this.#skipMember(bytes, position);
      else if (this.#length >= MAX_KEPT_BYTES) this.#dropMember();
      else if (this.#isInString) position = this.#keepString(bytes, position);
      else this.#keepToken(bytes.readUInt8(position++));
    }
  }

  /** Returns the position of the comma or bracket that ends the dropped member, or else the end of the bytes. */
  #skipMember(bytes: Buffer, start: number): number {
    let depth = this.#droppedDepth;
    let isInString = this.#isInString;
    let followsBackslash = this.#followsBackslash;
    let position = start;
    for (const end = bytes.length; position < end; position++) {
      // eslint-disable-next-line scriptc/no-byte-index -- Nearly every byte from a store comes this way. The loop tests the index.
      const byte = bytes[position] ?? 0;
      if (followsBackslash) followsBackslash = false;
      else if (byte === QUOTE) isInString = !isInString;
      else if (isInString) followsBackslash = byte === BACKSLASH;
      else if (byte === OPEN_OBJECT || byte === OPEN_LIST) depth++;
      else if (byte === CLOSE_OBJECT || byte === CLOSE_LIST || (byte === COMMA && depth === 0)) {
        depth--;
        if (depth < 0) break;
      }
    }
    this.#droppedDepth = depth;
    this.#isInString = isInString;
    this.#followsBackslash = followsBackslash;
    return position;
  }

  /** Keeps a string up to its closing quote, or as far as the bytes and the room go. Returns the next position. */
  #keepString(bytes: Buffer, start: number): number {
    let position = start;
    for (const byte of bytes.subarray(start, start + MAX_KEPT_BYTES - this.#length)) {
      position++;
      if (this.#followsBackslash) this.#followsBackslash = false;
      else if (byte === BACKSLASH) this.#followsBackslash = true;
      else if (byte === QUOTE) {
        this.#isInString = false;
        break;
      }
    }
    this.#length += bytes.copy(this.#kept, this.#length, start, position);
    if (!this.#isInString && this.#isAtKey) this.#judgeKey();
    return position;
  }

  #judgeKey(): void {
    this.#isAtKey = false;
    const key = this.#kept.toString("latin1", this.#keyStart + 1, this.#length - 1);
    // Only the parser can tell what a key with an escape is.
    if (this.#selection.keys.has(key) || key.includes("\\")) return;
    if (this.keptEndings.length === 0 || !this.keptEndings.some((ending) => key.endsWith(ending))) this.#dropMember();
  }

  /** Drops the current member of the innermost object in which that makes room, with all that is open in the member. */
  #dropMember(): void {
    let open = this.#open;
    this.#droppedDepth = 0;
    while (open !== undefined && (!open.isObject || open.memberStart >= MAX_KEPT_BYTES)) {
      open = open.parent;
      this.#droppedDepth++;
    }
    this.#open = open;
    this.#length = open?.memberStart ?? 0;
  }

  #append(byte: number): void {
    this.#kept.writeUInt8(byte, this.#length++);
  }

  #keepToken(byte: number): void {
    const open = this.#open;
    if (byte <= SPACE) return;
    if (open === undefined && byte !== OPEN_OBJECT) throw new JsonSyntaxError("expected an object");
    if (byte === OPEN_OBJECT || byte === OPEN_LIST) this.#openContainer(byte);
    else if (open === undefined) return;
    else if (byte === CLOSE_OBJECT || byte === CLOSE_LIST) this.#closeContainer(open, byte);
    else if (byte === QUOTE) this.#openString(open);
    else if (byte !== COMMA) this.#append(byte);
    else if (open.isObject) {
      // The next key writes the comma, since its member may be dropped.
      this.#isAtKey = true;
      open.memberStart = this.#length;
    } else if (this.#length > open.start + 1) this.#append(byte);
  }

  #openString(open: Container): void {
    if (this.#isAtKey && this.#length > open.start + 1) this.#append(COMMA);
    this.#keyStart = this.#length;
    this.#isInString = true;
    this.#append(QUOTE);
  }

  #openContainer(bracket: number): void {
    const container = new Container(bracket === OPEN_OBJECT, this.#length, this.#open);
    if (container.depth > MAX_DEPTH) throw new JsonSyntaxError(`nested deeper than the limit of ${MAX_DEPTH} levels`);
    this.#open = container;
    this.#isAtKey = container.isObject;
    this.#append(bracket);
  }

  #closeContainer(container: Container, bracket: number): void {
    if (container.isObject !== (bracket === CLOSE_OBJECT)) throw new JsonSyntaxError("the brackets do not match");
    const parent = container.parent;
    this.#open = parent;
    this.#isAtKey = false;
    this.#append(bracket);
    const isInItemList = parent !== undefined && !parent.isObject && parent.depth === this.#selection.itemDepth;
    if (parent !== undefined && !(isInItemList && container.isObject)) return;
    // A parsed value points into its bytes, and the next item overwrites ours. So it gets a copy.
    const value = parseJson(Buffer.from(this.#kept.subarray(container.start, this.#length)));
    this.#length = container.start;
    if (parent === undefined) this.#onDocument(value);
    else this.#onItem(value);
  }
}
