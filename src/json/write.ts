// Writes JSON as Go does, so that a saved config is upstream's byte for byte.
import { resized, grownSize } from "../sys/file.ts";
import { decodeText } from "../sys/outside-text.ts";
import { type Json, JSON_NULL, jsonObject } from "./value.ts";

/** Larger output goes without Go's escapes, which can make it six times as long and do not change its meaning. */
const MAX_ESCAPED_BYTES = 512 * 1024;

function replaced(text: string, character: string, escape: string): string {
  return text.includes(character) ? text.split(character).join(escape) : text;
}

/** Escapes what Go does and JSON.stringify does not. These characters occur only inside strings. */
function withGoEscapes(json: string): string {
  const html = replaced(replaced(replaced(json, "<", "\\u003c"), ">", "\\u003e"), "&", "\\u0026");
  return replaced(replaced(html, "\u2028", "\\u2028"), "\u2029", "\\u2029");
}

/** Collects the output as bytes. Joining strings would hold several copies of a large document at once. */
class JsonOutput {
  #buffer: Buffer = Buffer.alloc(1024);
  #length = 0;

  add(text: string): void {
    const needed = this.#length + Buffer.byteLength(text);
    if (needed > this.#buffer.length) this.#buffer = resized(this.#buffer, grownSize(needed));
    this.#length += this.#buffer.write(text, this.#length);
  }

  bytes(): Buffer {
    return this.#buffer.subarray(0, this.#length);
  }
}

/** `newline` holds the current indentation, and is empty for compact output. */
function write(output: JsonOutput, value: Json, newline: string, isInNormalised: boolean): void {
  const isNormalised = isInNormalised || value.isNormalised;
  const isList = value.kind === "list";
  if (!isList && value.kind !== "object") {
    if (value.kind === "string") output.add(JSON.stringify(value.text));
    else output.add(isNormalised && value.kind === "number" ? roundedToDouble(value.text) : value.text);
    return;
  }
  const inner = newline === "" ? "" : `${newline}    `;
  const colon = newline === "" ? ":" : ": ";
  let before = isList ? "[" : "{";
  const writeItem = (label: string, item: Json): void => {
    output.add(`${before}${inner}${label}`);
    write(output, item, inner, isNormalised);
    before = ",";
  };
  const writeMember = (key: string, item: Json): void => writeItem(`${JSON.stringify(key)}${colon}`, item);
  if (isList) value.forEachItem((item) => writeItem("", item));
  else if (isNormalised) forEachSorted(value, writeMember);
  else value.forEachMember(writeMember);
  output.add(`${before === "," ? newline : before}${isList ? "]" : "}"}`);
}

function jsonBytes(value: Json, newline: string): Buffer {
  const output = new JsonOutput();
  write(output, value, newline, false);
  const bytes = output.bytes();
  return bytes.length > MAX_ESCAPED_BYTES ? bytes : Buffer.from(withGoEscapes(decodeText(bytes)));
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

/** Returns a string that sorts as the key's UTF-8 does. Node compares by UTF-16, and scriptc by code point. */
function asBytes(key: string): string {
  return Buffer.byteLength(key) === key.length ? key : Buffer.from(key).toString("latin1");
}

function fromBytes(bytes: string): string {
  return Buffer.byteLength(bytes) === bytes.length ? bytes : decodeText(Buffer.from(bytes, "latin1"));
}

/** Visits an object's members as a Go map gives them back: keys in byte order, and of a repeated key the last. */
function forEachSorted(object: Json, visit: (key: string, value: Json) => void): void {
  const members = new Map<string, Json>();
  object.forEachMember((key, value) => void members.set(asBytes(key), value));
  for (const bytes of [...members.keys()].sort()) visit(fromBytes(bytes), members.get(bytes) ?? JSON_NULL);
}

/** Returns a copy with the top-level keys sorted as Go sorts them. */
export function sortKeys(object: Json): Json {
  const sorted = jsonObject();
  forEachSorted(object, (key, value) => void sorted.add(key, value));
  return sorted;
}

function roundedToDouble(spelling: string): string {
  const number = Number(spelling);
  return Number.isFinite(number) && `${number}` !== spelling ? `${number}` : spelling;
}

/**
 * Returns a value that is written as it comes out of Go's `interface{}`: every object sorted, and every number passed
 * through a double. The work is left to the writer, which needs no copy of the document for it.
 */
export function normalise(value: Json): Json {
  const view = value.view();
  view.isNormalised = true;
  return view;
}

/** Normalises each member, for an object that is added to before it is sorted. */
export function normaliseMembers(object: Json): Json {
  const copy = jsonObject();
  object.forEachMember((key, item) => void copy.add(key, normalise(item)));
  return copy;
}
