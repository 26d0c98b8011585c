import type { Random } from "../../support/random.ts";

/** In latin1, so that some are not valid UTF-8. */
const TOKENS = [
  ..."\"'{}[],:=#/\\.%- \t\r\n\0",
  ...["::", "0", "255", "65536", "-1", "1e999", "null", "true", "export ", "::ffff:", "/0", "/128", "%00", "\\ud800"],
  ...["\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf0\x9f\x98", "\xf0\x9f\x98\x80", "\xef\xbb\xbf", "\xc2\xa0"],
  ...["\0\0\0\0", "\xff\xff\xff\xff", "\xff\xff\xff\x7f", "\x04\0", "\x03\0", "\xf0\x9f\x98\x80".repeat(101)],
].map((token) => Buffer.from(token, "latin1"));

function editOnce(random: Random, input: Buffer) {
  const at = random.below(input.length + 1);
  const splice = (dropped: number, inserted: Buffer) =>
    Buffer.concat([input.subarray(0, at), inserted, input.subarray(at + dropped)]);
  const token = random.pick(TOKENS);
  const from = random.below(input.length);
  switch (random.weighted({ flip: 4, step: 3, overwrite: 3, insert: 3, drop: 2, copy: 2, cut: 1 })) {
    case "flip":
      return splice(1, Buffer.of(input[at] ^ (1 << random.below(8))));
    case "step":
      return splice(1, Buffer.of(input[at] + random.below(9) - 4));
    case "overwrite":
      return splice(token.length, token);
    case "insert":
      return splice(0, token);
    case "drop":
      return splice(1 + random.below(8), Buffer.alloc(0));
    case "copy":
      return splice(0, input.subarray(from, from + random.below(64)));
    case "cut":
      return input.subarray(0, at);
  }
}

export function mutateBytes(random: Random, input: Buffer | string): Buffer {
  const edited = editOnce(random, Buffer.from(input));
  return random.oneIn(2) ? mutateBytes(random, edited) : edited;
}

const VALUES = [
  ...[null, true, false, 0, -1, 1, 67, 1279, 4095, 65535, 65536, 2 ** 32, 2 ** 53, 1.5, 1e21, [], [null], [[]], {}],
  ...["", "0.1.0", "0.4.0", "..", "a\0b", "\ud800", "x".repeat(300), `x${"😀".repeat(150)}`, "host-local", "bridge"],
  ...["0.0.0.0", "0.0.0.0/0", "10.1.0.255", "10.1.0.0/31", "255.255.255.252/30", "::", "::/0", "fd00::/126"],
];

/** Every container in a value, with each of its keys. */
function placesIn(value: unknown): [object, string][] {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, member]) => [[value, key] as [object, string], ...placesIn(member)]);
}

/** Changes values and keeps the syntax, to get past the JSON reader. It never invents a key. */
export function mutateConfig(random: Random, original: object): Buffer {
  const config = structuredClone(original);
  do {
    const [holder, key] = random.pick(placesIn(config));
    const [donor, donorKey] = random.pick(placesIn(config));
    const value = holder[key];
    const edit = random.weighted({ replace: 4, misspell: 4, borrow: 1, remove: 2, shout: 1 });
    if (edit === "remove" || edit === "shout") delete holder[key];
    if (edit === "shout") holder[key.toUpperCase()] = value;
    else if (edit === "borrow") holder[key] = structuredClone(donor[donorKey]);
    else if (edit === "misspell" && typeof value === "string") holder[key] = mutateBytes(random, value).toString();
    else if (edit !== "remove") holder[key] = structuredClone(random.pick(VALUES));
  } while (random.oneIn(3) && Object.keys(config).length > 0);
  const text = JSON.stringify(config);
  return random.oneIn(6) ? mutateBytes(random, text) : Buffer.from(text);
}
