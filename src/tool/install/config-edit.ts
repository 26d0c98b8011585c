// Sets one option in an operator's config, and keeps every other byte. jsonc-parser only locates the members: its
// `modify` would reformat lines, and would miss a key that is repeated or in another letter case.
// The import names the UMD build, because scriptc takes the ES build's inner files for CommonJS and fails at start-up.
import { type Node, parseTree } from "jsonc-parser/lib/umd/main.js";
import { equalsIgnoringCase } from "../../cni/config-field.ts";
import type { Json } from "../../json/value.ts";

/** Holds the byte offsets of a member's key, and of its value's start and end. */
interface LocatedMember {
  readonly name: string;
  readonly isString: boolean;
  readonly keyStart: number;
  readonly start: number;
  readonly end: number;
}

/** Finds `object` inside `json`, and returns its members. `node` is jsonc-parser's reading of `json`. */
function locateMembers(object: Json, json: Json, node: Node | undefined): LocatedMember[] {
  return json.items.flatMap((item, position): LocatedMember[] => {
    const child = node?.children?.[position];
    const value = json.kind === "object" ? child?.children?.[1] : child;
    if (!json.isSameAs(object) || child === undefined || value === undefined) return locateMembers(object, item, value);
    const name = json.keys[position] ?? "";
    const start = value.offset;
    return [{ name, isString: item.kind === "string", keyStart: child.offset, start, end: start + value.length }];
  });
}

function spliced(bytes: Buffer, start: number, end: number, text: string): Buffer {
  return Buffer.concat([bytes.subarray(0, start), Buffer.from(text), bytes.subarray(end)]);
}

/** Sets an option in `entry`, a plugin's config inside `root`, which is `bytes` parsed. A new option follows `type`. */
export function withStringOption(bytes: Buffer, root: Json, entry: Json, name: string, value: string): Buffer {
  // In Latin-1 each byte is one character, so offsets count bytes. jsonc-parser skips a byte-order mark as an error.
  const text = bytes.toString("latin1");
  const members = locateMembers(entry, root, parseTree(text));
  const present = members.filter((member) => equalsIgnoringCase(member.name, name));
  if (present.some((member) => !member.isString)) throw new Error(`${name} is not a string: remove it`);
  const type = members.find((member) => member.isString && equalsIgnoringCase(member.name, "type"));
  if (present.length === 0 && type !== undefined) {
    const before = text.slice(0, type.keyStart);
    const indent = before.slice(before.trimEnd().length) || " ";
    return spliced(bytes, type.end, type.end, `,${indent}${JSON.stringify(name)}: ${JSON.stringify(value)}`);
  }
  // The last member is edited first, so that the offsets of the others stay valid.
  let edited = bytes;
  for (const { start, end } of present.reverse()) edited = spliced(edited, start, end, JSON.stringify(value));
  return edited;
}
