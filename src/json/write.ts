// Writes JSON as Go does, so that a saved config is upstream's byte for byte.
import { resized, roomFor } from "../sys/file.ts";
import { decodeText } from "../sys/outside-text.ts";
import { type Json, jsonList, jsonNumber, jsonObject } from "./value.ts";

/** Go's escapes can make a text six times as long. Past this size they are left out, which means the same to any reader. */
const GO_ESCAPE_LIMIT = 512 * 1024;

function replaced(text: string, character: string, escape: string): string {
  return text.includes(character) ? text.split(character).join(escape) : text;
}

/** What Go escapes and JSON.stringify does not. These occur only inside strings, so one pass over the output will do. */
function withGoEscapes(json: string): string {
  const html = replaced(replaced(replaced(json, "<", "\\u003c"), ">", "\\u003e"), "&", "\\u0026");
  return replaced(replaced(html, "\u2028", "\\u2028"), "\u2029", "\\u2029");
}

/** Collects the output as bytes. Joining strings would hold several copies of a large document at once. */
class Output {
  #buffer: Buffer = Buffer.alloc(1024);
  #length = 0;

  add(text: string): void {
    const needed = this.#length + Buffer.byteLength(text);
    if (needed > this.#buffer.length) this.#buffer = resized(this.#buffer, roomFor(needed));
    this.#length += this.#buffer.write(text, this.#length);
  }

  bytes(): Buffer {
    return this.#buffer.subarray(0, this.#length);
  }
}

/** `newline` holds the current indentation, and is empty for compact output. */
function write(output: Output, value: Json, newline: string): void {
  const isList = value.kind === "list";
  if (!isList && value.kind !== "object") {
    output.add(value.kind === "string" ? JSON.stringify(value.text) : value.text);
    return;
  }
  if (value.items.length === 0) {
    output.add(isList ? "[]" : "{}");
    return;
  }
  const inner = newline === "" ? "" : `${newline}    `;
  const colon = newline === "" ? ":" : ": ";
  let before = isList ? "[" : "{";
  const writeItem = (label: string, item: Json): void => {
    output.add(`${before}${inner}${label}`);
    write(output, item, inner);
    before = ",";
  };
  if (isList) for (const item of value.items) writeItem("", item);
  else
    value.forEachMember((key, item) => {
      writeItem(`${JSON.stringify(key)}${colon}`, item);
    });
  output.add(`${newline}${isList ? "]" : "}"}`);
}

function jsonBytes(value: Json, newline: string): Buffer {
  const output = new Output();
  write(output, value, newline);
  const bytes = output.bytes();
  return bytes.length > GO_ESCAPE_LIMIT ? bytes : Buffer.from(withGoEscapes(decodeText(bytes)));
}

export function compactJsonBytes(value: Json): Buffer {
  return jsonBytes(value, "");
}

export function compactJson(value: Json): string {
  return decodeText(jsonBytes(value, ""));
}

export function indentedJson(value: Json): string {
  return decodeText(jsonBytes(value, "\n"));
}

interface Member {
  readonly key: string;
  readonly value: Json;
}

/** A string that sorts as the key's UTF-8 does. Keys themselves sort by UTF-16 on Node, and by code point under scriptc. */
function asBytes(key: string): string {
  return Buffer.byteLength(key) === key.length ? key : Buffer.from(key).toString("latin1");
}

/** An object as a Go map gives it back: keys in byte order, and of a repeated key the last. Members stay as they are. */
export function sortKeys(object: Json): Json {
  const members = new Map<string, Member>();
  object.forEachMember((key, value) => void members.set(asBytes(key), { key, value }));
  const sorted = jsonObject();
  for (const bytes of [...members.keys()].sort()) {
    const member = members.get(bytes);
    if (member !== undefined) sorted.add(member.key, member.value);
  }
  return sorted;
}

/** A value as it comes out of Go's `interface{}`: every object sorted, and every number passed through a double. */
export function normalise(value: Json): Json {
  if (value.kind === "list") {
    // With `map`, scriptc would box the argument of `normalise` and of `Json.add` on every call.
    const list = jsonList([]);
    for (const item of value.items) list.items.push(normalise(item));
    return list;
  }
  if (value.kind === "number") {
    const number = Number(value.text);
    return Number.isFinite(number) && `${number}` !== value.text ? jsonNumber(number) : value;
  }
  return value.kind === "object" ? sortKeys(normaliseMembers(value)) : value;
}

/** For an object that is added to before it is sorted. */
export function normaliseMembers(object: Json): Json {
  const copy = jsonObject();
  object.forEachMember((key, item) => void copy.add(key, normalise(item)));
  return copy;
}
