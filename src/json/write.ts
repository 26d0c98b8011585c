// Writes JSON as Go does, so that a saved config is upstream's byte for byte.
import { type Json, jsonList, jsonNumber, jsonObject } from "./value.ts";

function replaced(text: string, character: string, escape: string): string {
  return text.includes(character) ? text.split(character).join(escape) : text;
}

/** What Go escapes and JSON.stringify does not. These occur only inside strings, so one pass over the output will do. */
function withGoEscapes(json: string): string {
  const html = replaced(replaced(replaced(json, "<", "\\u003c"), ">", "\\u003e"), "&", "\\u0026");
  return replaced(replaced(html, "\u2028", "\\u2028"), "\u2029", "\\u2029");
}

/** `newline` holds the current indentation, and is empty for compact output. */
function write(value: Json, newline: string): string {
  if (value.kind === "string") return JSON.stringify(value.text);
  if (value.kind !== "list" && value.kind !== "object") return value.text;
  const isList = value.kind === "list";
  if (value.items.length === 0) return isList ? "[]" : "{}";
  const inner = newline === "" ? "" : `${newline}    `;
  const colon = newline === "" ? ":" : ": ";
  const parts: string[] = [];
  if (isList) for (const item of value.items) parts.push(write(item, inner));
  else value.forEachMember((key, item) => void parts.push(`${JSON.stringify(key)}${colon}${write(item, inner)}`));
  const body = `${inner}${parts.join(`,${inner}`)}${newline}`;
  return isList ? `[${body}]` : `{${body}}`;
}

export function compactJson(value: Json): string {
  return withGoEscapes(write(value, ""));
}

export function indentedJson(value: Json): string {
  return withGoEscapes(write(value, "\n"));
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
  if (value.kind === "number") return Number.isFinite(Number(value.text)) ? jsonNumber(Number(value.text)) : value;
  return value.kind === "object" ? sortKeys(normaliseMembers(value)) : value;
}

/** For an object that is added to before it is sorted. */
export function normaliseMembers(object: Json): Json {
  const copy = jsonObject();
  object.forEachMember((key, item) => void copy.add(key, normalise(item)));
  return copy;
}
