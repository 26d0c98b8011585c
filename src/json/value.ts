export type JsonKind = "null" | "boolean" | "number" | "string" | "list" | "object";

// Shared by all scalars, and never added to.
const NO_KEYS: string[] = [];
const NO_ITEMS: Json[] = [];
const NO_POSITIONS = new Map<string, number>();

/** A JSON value as it was written: numbers keep their text, and an object its order and repeated keys. */
export class Json {
  readonly kind: JsonKind;
  /** A string's content, or the spelling of any other scalar. */
  readonly text: string;
  /** An object's keys, in step with `items`. */
  readonly keys: string[];
  readonly items: Json[];
  /** For `option`, made when first needed: `items` with repeats merged, and where each name, in lower case, is in it. */
  #options: Json[] = NO_ITEMS;
  #positions: Map<string, number> = NO_POSITIONS;
  #isIndexed = false;

  constructor(kind: JsonKind, text: string) {
    this.kind = kind;
    this.text = text;
    this.keys = kind === "object" ? [] : NO_KEYS;
    this.items = kind === "object" || kind === "list" ? [] : NO_ITEMS;
  }

  forEachMember(visit: (key: string, value: Json) => void): void {
    for (let position = 0; position < this.keys.length; position++) {
      visit(this.keys[position] ?? "", this.items[position] ?? JSON_NULL);
    }
  }

  /**
   * A member as Go reads it into a struct: the name matches in any letter case, the last spelling wins, repeated
   * objects merge, and a null hides no earlier value.
   */
  option(name: string): Json | undefined {
    if (this.keys.length === 0) return undefined;
    if (!this.#isIndexed) this.#indexOptions();
    const position = this.#positions.get(name.toLowerCase()) ?? -1;
    return position < 0 ? undefined : this.#options[position];
  }

  #indexOptions(): void {
    const positions = new Map<string, number>();
    for (const key of this.keys) positions.set(key.toLowerCase(), positions.size);
    this.#options = this.items;
    this.#positions = positions;
    this.#isIndexed = true;
    if (positions.size < this.keys.length) this.#mergeRepeats();
  }

  #mergeRepeats(): void {
    const positions = new Map<string, number>();
    const merging = new Set<string>();
    const options = this.items.slice();
    this.keys.forEach((key, position) => {
      const value = options[position];
      if (value === undefined || value.kind === "null") return;
      const name = key.toLowerCase();
      const earlier = positions.get(name) ?? -1;
      positions.set(name, position);
      if (earlier < 0) return;
      const before = options[earlier];
      if (before === undefined || before.kind !== "object" || value.kind !== "object") {
        merging.delete(name);
        return;
      }
      // Copied once, however often it is repeated.
      const merged = merging.has(name) ? before : copyOf(before);
      value.forEachMember((innerKey, item) => void merged.add(innerKey, item));
      merging.add(name);
      options[position] = merged;
    });
    this.#options = options;
    this.#positions = positions;
  }

  /** The last member with exactly this key. */
  member(key: string): Json | undefined {
    const position = this.keys.includes(key) ? this.keys.findLastIndex((name) => name === key) : -1;
    return position < 0 ? undefined : this.items[position];
  }

  /** Appends a member, whether or not the key is there already. */
  add(key: string, value: Json): Json {
    this.keys.push(key);
    this.items.push(value);
    this.#isIndexed = false;
    return this;
  }

  /** A shallow copy of this object, in which `key` has this value, or none. */
  with(key: string, value: Json | undefined): Json {
    const copy = jsonObject();
    this.forEachMember((name, item) => {
      if (name !== key) copy.add(name, item);
    });
    return value === undefined ? copy : copy.add(key, value);
  }
}

function copyOf(object: Json): Json {
  const copy = jsonObject();
  object.forEachMember((key, item) => void copy.add(key, item));
  return copy;
}

export const JSON_NULL = new Json("null", "null");

export function jsonBoolean(value: boolean): Json {
  return new Json("boolean", value ? "true" : "false");
}

export function jsonNumber(value: number): Json {
  return new Json("number", `${value}`);
}

export function jsonString(value: string): Json {
  return new Json("string", value);
}

export function jsonObject(): Json {
  return new Json("object", "");
}

export function jsonList(items: readonly Json[]): Json {
  const list = new Json("list", "");
  for (const item of items) list.items.push(item);
  return list;
}

export function jsonStrings(values: readonly string[]): Json {
  return jsonList(values.map((value) => jsonString(value)));
}
