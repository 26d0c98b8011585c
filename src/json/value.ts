export type JsonKind = "null" | "boolean" | "number" | "string" | "list" | "object";

/** A JSON value as it was written: numbers keep their text, and an object its order and repeated keys. */
export class Json {
  readonly kind: JsonKind;
  /** A string's content, or the spelling of any other scalar. */
  readonly text: string;
  /** An object's keys, in step with `items`. */
  readonly keys: string[] = [];
  readonly items: Json[] = [];

  constructor(kind: JsonKind, text: string) {
    this.kind = kind;
    this.text = text;
  }

  /** The last member with exactly this key. */
  member(key: string): Json | undefined {
    const position = this.keys.findLastIndex((name) => name === key);
    return position < 0 ? undefined : this.items[position];
  }

  /** Appends a member, whether or not the key is there already. */
  add(key: string, value: Json): Json {
    this.keys.push(key);
    this.items.push(value);
    return this;
  }

  /** A shallow copy of this object, in which `key` has this value, or none. */
  with(key: string, value: Json | undefined): Json {
    const copy = jsonObject();
    this.items.forEach((item, position) => {
      const name = this.keys[position] ?? "";
      if (name !== key) copy.add(name, item);
    });
    return value === undefined ? copy : copy.add(key, value);
  }
}

export function jsonNull(): Json {
  return new Json("null", "null");
}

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
