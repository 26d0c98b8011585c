// JSON values, parsed or built by our code.
import { BOOLEAN, LIST, NULL, NUMBER, OBJECT, Tape } from "./tape.ts";

export type JsonKind = "null" | "boolean" | "number" | "string" | "list" | "object";

// All values without members share these, which must stay empty.
const NO_KEYS: string[] = [];
const NO_ITEMS: Json[] = [];
const NO_ENTRIES: number[] = [];
const NO_TAPE = new Tape(Buffer.alloc(0));

/** A value with this entry number is on no tape. */
const BUILT = -1;

/**
 * A Json keeps a value as it was written: numbers keep their text, and an object its order and repeated keys.
 * A parsed list or object is only a place on the tape, and makes its members anew at each access, so a large config
 * costs memory only for the part in use. A built one holds its members.
 */
export class Json {
  readonly kind: JsonKind;
  /** The text is a string's content, or the spelling of any other scalar. */
  readonly text: string;
  isNormalised = false;
  readonly #tape: Tape;
  readonly #entry: number;
  /** `option` merges later objects with the same key into this one. These are their entries. */
  #repeats: number[] = NO_ENTRIES;
  #keys: string[] = NO_KEYS;
  #items: Json[] = NO_ITEMS;
  #isLoaded = false;

  constructor(kind: JsonKind, text: string, tape: Tape, entry: number) {
    this.kind = kind;
    this.text = text;
    this.#tape = tape;
    this.#entry = entry;
  }

  #loadMembers(): void {
    if (this.#isLoaded || (this.kind !== "list" && this.kind !== "object")) return;
    const keys: string[] = this.kind === "object" ? [] : NO_KEYS;
    const items: Json[] = [];
    this.forEachItem((item) => void items.push(item));
    this.#forEachKeyEntry((key) => void keys.push(this.#tape.text(key)));
    this.#keys = keys;
    this.#items = items;
    this.#isLoaded = true;
  }

  /** Returns an object's keys, in the order of `items`. */
  get keys(): string[] {
    this.#loadMembers();
    return this.#keys;
  }

  /** Returns a list's items or an object's values, and keeps them in memory, which `forEachItem` avoids. */
  get items(): Json[] {
    this.#loadMembers();
    return this.#items;
  }

  /** Visits each key's entry in a parsed object. The value's entry is the next. */
  #forEachKeyEntry(visit: (key: number) => void): void {
    if (this.kind !== "object" || this.#entry === BUILT) return;
    visitKeyEntries(this.#tape, this.#entry, visit);
    for (const repeat of this.#repeats) visitKeyEntries(this.#tape, repeat, visit);
  }

  forEachItem(visit: (item: Json) => void): void {
    const tape = this.#tape;
    if (this.#entry === BUILT) {
      for (const item of this.#items) visit(item);
    } else if (this.kind === "list") {
      const stop = tape.after(this.#entry);
      for (let entry = this.#entry + 1; entry < stop; entry = tape.after(entry)) visit(valueAt(tape, entry));
    } else {
      this.#forEachKeyEntry((key) => visit(valueAt(tape, key + 1)));
    }
  }

  forEachMember(visit: (key: string, value: Json) => void): void {
    const tape = this.#tape;
    if (this.#entry !== BUILT) {
      this.#forEachKeyEntry((key) => visit(tape.text(key), valueAt(tape, key + 1)));
      return;
    }
    for (let position = 0; position < this.#keys.length; position++) {
      visit(this.#keys[position] ?? "", this.#items[position] ?? JSON_NULL);
    }
  }

  /**
   * Returns a member as Go reads it into a struct: the name matches in any letter case, the last spelling wins,
   * repeated objects merge, and a null hides no earlier value.
   */
  option(name: string): Json | undefined {
    if (this.kind !== "object") return undefined;
    if (this.#entry === BUILT) return this.#builtOption(name.toLowerCase());
    let found = this.#optionIn(this.#entry, name, JSON_NULL);
    if (this.#repeats.length > 0) for (const repeat of this.#repeats) found = this.#optionIn(repeat, name, found);
    return found.kind === "null" ? undefined : found;
  }

  /** Searches one object of the tape for `option`. `earlier` is what the objects before it gave, or null. */
  #optionIn(object: number, name: string, earlier: Json): Json {
    const tape = this.#tape;
    const stop = tape.after(object);
    let found = earlier;
    let key = tape.nextKeyLike(name, object + 1, stop);
    for (; key < stop; key = tape.nextKeyLike(name, tape.after(key + 1), stop)) {
      const tag = tape.tag(key + 1);
      const text = tape.text(key);
      if (tag === NULL || (text !== name && text.toLowerCase() !== name.toLowerCase())) continue;
      if (tag !== OBJECT || found.kind !== "object") found = valueAt(tape, key + 1);
      else if (found.#repeats.length === 0) found.#repeats = [key + 1];
      else found.#repeats.push(key + 1);
    }
    return found;
  }

  #builtOption(wanted: string): Json | undefined {
    let found = JSON_NULL;
    this.forEachMember((key, value) => {
      if (value.kind === "null" || key.toLowerCase() !== wanted) return;
      found =
        found.kind === "object" && value.kind === "object" ? addMembers(addMembers(jsonObject(), found), value) : value;
    });
    return found.kind === "null" ? undefined : found;
  }

  /** Returns the last member with exactly this key. */
  member(key: string): Json | undefined {
    if (this.#entry === BUILT) {
      const position = this.#keys.includes(key) ? this.#keys.findLastIndex((name) => name === key) : -1;
      return position < 0 ? undefined : this.#items[position];
    }
    let found = lastValueOf(this.#tape, this.#entry, key, -1);
    for (const repeat of this.#repeats) found = lastValueOf(this.#tape, repeat, key, found);
    return found < 0 ? undefined : valueAt(this.#tape, found);
  }

  /** Appends a member to an object from `jsonObject`, whether or not the key is there already. */
  add(key: string, value: Json): Json {
    if (this.#entry !== BUILT || this.kind !== "object") throw new Error("only a built object can be added to");
    this.keys.push(key);
    this.#items.push(value);
    return this;
  }

  /** Returns a shallow copy of this object, with `key` set to `value`, or removed. */
  with(key: string, value: Json | undefined): Json {
    const copy = jsonObject();
    this.forEachMember((name, item) => {
      if (name !== key) copy.add(name, item);
    });
    return value === undefined ? copy : copy.add(key, value);
  }

  /** Returns a second value that shares this one's members. */
  view(): Json {
    if (this.#entry === BUILT) this.#loadMembers();
    const view = new Json(this.kind, this.text, this.#tape, this.#entry);
    view.#repeats = this.#repeats;
    view.#keys = this.#keys;
    view.#items = this.#items;
    view.#isLoaded = this.#isLoaded;
    return view;
  }

  /** Tells whether both values come from the same place in one parsed document. */
  isSameAs(other: Json): boolean {
    return this.#entry !== BUILT && this.#entry === other.#entry && this.#tape === other.#tape;
  }
}

function visitKeyEntries(tape: Tape, object: number, visit: (key: number) => void): void {
  const stop = tape.after(object);
  for (let key = object + 1; key < stop; key = tape.after(key + 1)) visit(key);
}

/** Returns the entry of the object's last value with exactly this key, or `fallback`. */
function lastValueOf(tape: Tape, object: number, name: string, fallback: number): number {
  const stop = tape.after(object);
  let found = fallback;
  let key = tape.nextKeyLike(name, object + 1, stop);
  for (; key < stop; key = tape.nextKeyLike(name, tape.after(key + 1), stop)) {
    if (tape.text(key) === name) found = key + 1;
  }
  return found;
}

export function valueAt(tape: Tape, entry: number): Json {
  const tag = tape.tag(entry);
  if (tag === OBJECT) return new Json("object", "", tape, entry);
  if (tag === LIST) return new Json("list", "", tape, entry);
  if (tag === NULL) return built("null", "null");
  if (tag === BOOLEAN) return built("boolean", tape.text(entry));
  return built(tag === NUMBER ? "number" : "string", tape.text(entry));
}

function built(kind: JsonKind, text: string): Json {
  return new Json(kind, text, NO_TAPE, BUILT);
}

function addMembers(object: Json, from: Json): Json {
  from.forEachMember((key, item) => void object.add(key, item));
  return object;
}

export const JSON_NULL = built("null", "null");

export function jsonBoolean(value: boolean): Json {
  return built("boolean", value ? "true" : "false");
}

export function jsonNumber(value: number): Json {
  return built("number", `${value}`);
}

export function jsonString(value: string): Json {
  return built("string", value);
}

export function jsonObject(): Json {
  return built("object", "");
}

export function jsonList(items: readonly Json[]): Json {
  const list = built("list", "");
  for (const item of items) list.items.push(item);
  return list;
}

export function jsonStrings(values: readonly string[]): Json {
  return jsonList(values.map((value) => jsonString(value)));
}
