// Writes JSON as Go does, so that a saved config is upstream's byte for byte.
import { type Json, jsonList, jsonNumber, jsonObject } from "./value.ts";

/** What Go escapes and JSON.stringify does not. */
const GO_ESCAPED = ["<", ">", "&", "\u2028", "\u2029"];
const GO_ESCAPES = ["\\u003c", "\\u003e", "\\u0026", "\\u2028", "\\u2029"];

function stringLiteral(text: string): string {
  let literal = JSON.stringify(text);
  GO_ESCAPED.forEach((character, position) => {
    if (literal.includes(character)) literal = literal.split(character).join(GO_ESCAPES[position] ?? "");
  });
  return literal;
}

/** `newline` holds the current indentation, and is empty for compact output. */
function write(value: Json, newline: string): string {
  if (value.kind === "string") return stringLiteral(value.text);
  if (value.kind !== "list" && value.kind !== "object") return value.text;
  const isList = value.kind === "list";
  if (value.items.length === 0) return isList ? "[]" : "{}";
  const inner = newline === "" ? "" : `${newline}    `;
  const colon = newline === "" ? ":" : ": ";
  const parts = value.items.map((item, position) =>
    isList ? write(item, inner) : `${stringLiteral(value.keys[position] ?? "")}${colon}${write(item, inner)}`,
  );
  const body = `${inner}${parts.join(`,${inner}`)}${newline}`;
  return isList ? `[${body}]` : `{${body}}`;
}

export function compactJson(value: Json): string {
  return write(value, "");
}

export function indentedJson(value: Json): string {
  return write(value, "\n");
}

interface SortKey {
  readonly bytes: Buffer;
  readonly position: number;
}

/** An object as a Go map gives it back: keys in byte order, and of a repeated key the last. Members stay as they are. */
export function sortKeys(object: Json): Json {
  const order = object.keys.map((key, position): SortKey => ({ bytes: Buffer.from(key), position }));
  order.sort((a, b) => Buffer.compare(a.bytes, b.bytes) || b.position - a.position);
  const sorted = jsonObject();
  for (const { position } of order) {
    const key = object.keys[position] ?? "";
    const item = object.items[position];
    if (item !== undefined && sorted.keys.at(-1) !== key) sorted.add(key, item);
  }
  return sorted;
}

/** A value as it comes out of Go's `interface{}`: every object sorted, and every number passed through a double. */
export function normalise(value: Json): Json {
  if (value.kind === "list") return jsonList(value.items.map((item) => normalise(item)));
  if (value.kind === "number") return Number.isFinite(Number(value.text)) ? jsonNumber(Number(value.text)) : value;
  if (value.kind !== "object") return value;
  const copy = jsonObject();
  value.items.forEach((item, position) => {
    copy.add(value.keys[position] ?? "", normalise(item));
  });
  return sortKeys(copy);
}
