export type JsonKind = "null" | "boolean" | "number" | "string" | "list" | "object";

// Shared by all scalars, and never added to.
const NO_KEYS: string[] = [];
const NO_ITEMS: Json[] = [];

/** A JSON value as it was written: numbers keep their text, and an object its order and repeated keys. */
export class Json {
  readonly kind: JsonKind;
  /** A string's content, or the spelling of any other scalar. */
  readonly text: string;
  /** An object's keys, in step with `items`. */
  readonly keys: string[];
  readonly items: Json[];
  /** In lower case. Filled when first needed. */
  readonly #foldedKeys: string[];
  /** Repeated objects that `option` has merged, by name. */
  #merged: Json | undefined;

  constructor(kind: JsonKind, text: string) {
    this.kind = kind;
    this.text = text;
    this.keys = kind === "object" ? [] : NO_KEYS;
    this.#foldedKeys = kind === "object" ? [] : NO_KEYS;
    this.items = kind === "object" || kind === "list" ? [] : NO_ITEMS;
  }

  forEachMember(visit: (key: string, value: Json) => void): void {
    for (let position = 0; position < this.keys.length; position++) {
      const item = this.items[position];
      if (item !== undefined) visit(this.keys[position] ?? "", item);
    }
  }

  /**
   * A member as Go reads it into a struct: the name matches in any letter case, the last spelling wins, repeated
   * objects merge, and null is the same as absent.
   */
  option(name: string): Json | undefined {
    if (this.keys.length === 0) return undefined;
    const folded = this.#foldedKeys;
    while (folded.length < this.keys.length) folded.push((this.keys[folded.length] ?? "").toLowerCase());
    const wanted = name.toLowerCase();
    const known = this.#merged?.member(wanted);
    if (known !== undefined) return known;
    const matches: Json[] = [];
    for (let at = folded.indexOf(wanted); at >= 0; at = folded.indexOf(wanted, at + 1)) {
      const item = this.items[at];
      if (item !== undefined && item.kind !== "null") matches.push(item);
    }
    if (matches.length < 2 || matches.some((match) => match.kind !== "object")) return matches.pop();
    const merged = jsonObject();
    for (const match of matches) match.forEachMember((key, value) => void merged.add(key, value));
    this.#merged = (this.#merged ?? jsonObject()).add(wanted, merged);
    return merged;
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
    this.#merged = undefined;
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
