import fc from "fast-check";
import { expect, test } from "vitest";
import { abridge } from "../../src/json/abridge.ts";
import { JsonSyntaxError, MAX_DEPTH, MAX_VALUES, parseJson } from "../../src/json/parse.ts";
import { compactJson, indentedJson, normalise } from "../../src/json/write.ts";
import { forAll } from "./support/property.ts";

const parse = (text: string) => parseJson(Buffer.from(text));
const documents = fc.json({ stringUnit: "binary", maxDepth: 5 });

test("what is read and written again means the same to JSON.parse", () => {
  forAll(fc.tuple(documents, fc.constantFrom("", "\t", "\r\n ")), 1000, ([text, indent]) => {
    const value = JSON.parse(text);
    const json = parse(JSON.stringify(value, null, indent));
    for (const written of [compactJson(json), indentedJson(json), compactJson(normalise(json))]) {
      expect(JSON.parse(written)).toEqual(value);
    }
  });
});

test("the same texts are refused as by JSON.parse", () => {
  const token = fc.constantFrom(...'{}[]",:\\-+.eE0 \n\0u', "", "\\u12", "tru", "1e", "\ufeff");
  forAll(fc.tuple(fc.json({ maxDepth: 3 }), fc.nat(), fc.nat(2), token), 5000, ([valid, place, dropped, inserted]) => {
    const at = place % (valid.length + 1);
    const text = ` ${valid.slice(0, at)}${inserted}${valid.slice(at + dropped)}`;
    try {
      JSON.parse(text);
    } catch {
      return expect(() => parse(text), text).toThrow(JsonSyntaxError);
    }
    expect(() => parse(text), text).not.toThrow();
  });
});

test("escapes are read as JSON.parse reads them, with U+FFFD for half a surrogate pair", () => {
  const unit = fc.oneof(fc.nat(0xffff), fc.integer({ min: 0xd800, max: 0xdfff }));
  const escape = fc.oneof(
    unit.map((code) => `\\u${code.toString(16).padStart(4, "0")}`),
    fc.constantFrom(...[...'"\\/bfnrt'].map((letter) => `\\${letter}`), "é", "u"),
  );
  forAll(fc.array(escape), 2000, (escapes) => {
    const literal = `"${escapes.join("")}"`;
    expect(parse(literal).text).toBe(JSON.parse(literal).toWellFormed());
  });
});

test("numbers keep their spelling and keys their order, until they are normalised as Go would", () => {
  const text = '{"b":1e3,"2":1400.0,"a":{"z":1,"y":2},"b":-0.50}';
  expect(compactJson(parse(text))).toBe(text);
  expect(compactJson(normalise(parse(text)))).toBe('{"2":1400,"a":{"y":2,"z":1},"b":-0.5}');
});

test("the writer escapes what Go escapes", () => {
  expect(compactJson(parse('"<&>\u2028\u2029"'))).toBe(String.raw`"\u003c\u0026\u003e\u2028\u2029"`);
});

test("a byte-order mark is skipped, and invalid UTF-8 becomes U+FFFD", () => {
  expect(parseJson(Buffer.from('\xef\xbb\xbf"a\xffb"', "latin1")).text).toBe("a\ufffdb");
});

test("an error says where it is", () => {
  expect(() => parse('{\n  "a": 1,\n}')).toThrow("line 3, column 1: expected a key in double quotes, but found '}'");
});

test("depth and size are accepted up to their limits, and no further", () => {
  const nested = (depth: number) => "[".repeat(depth) + "]".repeat(depth);
  const values = (count: number) => `[${Array(count - 1).fill(0)}]`;
  expect(compactJson(parse(nested(MAX_DEPTH)))).toBe(nested(MAX_DEPTH));
  expect(() => parse(nested(MAX_DEPTH + 1))).toThrow(`limit of ${MAX_DEPTH} levels`);
  expect(parse(values(MAX_VALUES)).items).toHaveLength(MAX_VALUES - 1);
  expect(() => parse(values(MAX_VALUES + 1))).toThrow(`limit of ${MAX_VALUES} values`);
});

test("an option matches in any case and spelling, a null hides nothing, and repeated objects merge", () => {
  const text = String.raw`{"a":{"x":1},"A":7,"\u0061":{"y":1},"b":0,"A":null,"a":{"Y":2,"z":3},"\u212a":true}`;
  for (const json of [parse(text), parse(text).with("b", undefined)]) {
    expect(compactJson(json.option("a")!)).toBe('{"y":1,"Y":2,"z":3}');
    expect(json.option("a")!.option("y")!.text).toBe("2");
    expect([json.option("k")?.text, json.member("k"), json.member("A")?.kind]).toEqual(["true", undefined, "null"]);
  }
});

/** Hands the text over in pieces of this size. */
function abridged(text: string, pieceSize: number, needed: string[]) {
  const bytes = Buffer.from(text);
  let position = 0;
  const read = (into: Buffer) => {
    const count = bytes.subarray(position, position + pieceSize).copy(into);
    position += count;
    return count;
  };
  return JSON.parse(abridge(Buffer.alloc(0), read, needed).toString());
}

test("abridging keeps the needed members and all small ones, whatever lies between them", () => {
  const small = fc.jsonValue({ maxDepth: 2 }).filter((value) => JSON.stringify(value).length < 200);
  forAll(fc.tuple(small, documents, fc.integer({ min: 1, max: 5000 })), 200, ([value, filler, pieceSize]) => {
    const large = `[${Array(Math.ceil(40_000 / filler.length)).fill(filler)}]`;
    const text = JSON.stringify(value, null, 1);
    const kept = abridged(`{"a":${large},"b":${text},"N":{"c":${large},"m":${text}}}`, pieceSize, ["n", "n.m"]);
    expect([kept.b, kept.N.m]).toEqual([JSON.parse(text), JSON.parse(text)]);
    expect(kept.a).toEqual(JSON.parse(large).slice(0, kept.a.length));
    expect(JSON.stringify(kept).length).toBeLessThan(40_000);
  });
});
