// Setting one option in an operator's config, while every other byte stays as it was typed.
import { equalsIgnoringCase } from "../../cni/config-field.ts";
import type { Json } from "../../json/value.ts";
import { decodeText } from "../../sys/outside-text.ts";

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const WHITESPACE = " \t\r\n";

interface Span {
  readonly start: number;
  readonly end: number;
}

interface Member {
  readonly name: string;
  readonly value: Json;
  /** The position of its key among the document's strings. A value that is a string comes next. */
  readonly position: number;
}

/** Every string of a valid document, keys included, with its quotes. */
function stringSpans(bytes: Buffer): Span[] {
  const spans: Span[] = [];
  let start = -1;
  for (let i = 0; i < bytes.length; i++) {
    const byte = bytes.readUInt8(i);
    if (byte === BACKSLASH) i++;
    if (byte !== QUOTE) continue;
    if (start >= 0) spans.push({ start, end: i + 1 });
    start = start < 0 ? i : -1;
  }
  return spans;
}

/** A parsed document keeps the order of its text, so counting strings finds the place of an object's keys. */
function membersOf(root: Json, object: Json): Member[] {
  const members: Member[] = [];
  let position = 0;
  const visit = (json: Json): void => {
    if (json.kind === "string") position++;
    json.items.forEach((value, index) => {
      if (json.isSameAs(object)) members.push({ name: json.keys[index] ?? "", value, position });
      if (json.kind === "object") position++;
      visit(value);
    });
  };
  visit(root);
  return members;
}

function spanAt(spans: readonly Span[], position: number): Span {
  return spans[position] ?? { start: 0, end: 0 };
}

function spliced(bytes: Buffer, span: Span, text: string): Buffer {
  return Buffer.concat([bytes.subarray(0, span.start), Buffer.from(text), bytes.subarray(span.end)]);
}

function whitespaceBefore(bytes: Buffer, end: number): string {
  let start = end;
  while (start > 0 && WHITESPACE.includes(String.fromCharCode(bytes.readUInt8(start - 1)))) start--;
  return decodeText(bytes.subarray(start, end));
}

/** `root` is `bytes` parsed, and `entry` a plugin's config in it. A new option goes after `type`, in the same layout. */
export function withStringOption(bytes: Buffer, root: Json, entry: Json, name: string, value: string): Buffer {
  const spans = stringSpans(bytes);
  const members = membersOf(root, entry);
  const named = (key: string): Member[] => members.filter((member) => equalsIgnoringCase(member.name, key));
  const present = named(name);
  if (present.some((member) => member.value.kind !== "string")) throw new Error(`${name} is not a string: remove it`);
  if (present.length > 0) {
    // From the end, so that the spans before stay true.
    let edited = bytes;
    for (const { position } of present.reverse()) {
      edited = spliced(edited, spanAt(spans, position + 1), JSON.stringify(value));
    }
    return edited;
  }
  const type = named("type").find((member) => member.value.kind === "string")?.position ?? 0;
  const indent = whitespaceBefore(bytes, spanAt(spans, type).start) || " ";
  const end = spanAt(spans, type + 1).end;
  return spliced(bytes, { start: end, end }, `,${indent}${JSON.stringify(name)}: ${JSON.stringify(value)}`);
}
