// The daemon's streaming readers against what a whole-text reader gives, wherever the bytes are split.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { MBEDTLS_SOURCE } from "../../scripts/build/mbedtls.ts";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { ResponseReader } from "../../src/http/response-reader.ts";
import { JsonSieve } from "../../src/json/sieve.ts";
import { compactJson } from "../../src/json/write.ts";
import { forAll } from "./support/property.ts";

const pieceSizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });

function feedInPieces(reader: { feed(bytes: Buffer): void }, text: string | Buffer, sizes: number[]) {
  let rest = Buffer.from(text);
  for (let turn = 0; rest.length > 0; turn++) {
    reader.feed(rest.subarray(0, sizes[turn % sizes.length]));
    rest = rest.subarray(sizes[turn % sizes.length]);
  }
}

function sift(text: string, itemDepth: number, sizes = [4096]) {
  const [items, documents]: any[][] = [[], []];
  const into = (list) => (value) => void list.push(JSON.parse(compactJson(value)));
  const sieve = new JsonSieve({ keys: new Set(["a", "b", "items"]), itemDepth }, into(items), into(documents));
  feedInPieces(sieve, text, sizes);
  expect(sieve.isInDocument()).toBe(false);
  return { items, documents };
}

const { object } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.string({ unit: fc.constantFrom(...'"\\{}[],: a\n\u00e4') }),
    fc.integer(),
    fc.constant(null),
    fc.array(tie("value"), { maxLength: 3 }),
    tie("object"),
  ),
  object: fc.dictionary(fc.constantFrom("a", "b", "c", "}", "ab"), tie("value")),
}));

function selected(value) {
  if (Array.isArray(value)) return value.map(selected);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, member]) => (["a", "b"].includes(key) ? [[key, selected(member)]] : [])),
  );
}

test("the sieve keeps exactly the selected keys of each document, and of each item", () => {
  forAll(fc.tuple(fc.array(object, { maxLength: 4 }), pieceSizes, fc.nat(2)), 200, ([values, sizes, indent]) => {
    const stream = values.map((value) => JSON.stringify(value, null, indent)).join("\n");
    expect(sift(stream, 0, sizes)).toEqual({ items: [], documents: selected(values) });
    const list = JSON.stringify({ c: values, items: values, a: 1 }, null, indent);
    expect(sift(list, 2, sizes)).toEqual({ items: selected(values), documents: [{ items: [], a: 1 }] });
  });
});

test("an item that is kept stays as it was while later ones are read", () => {
  const items = [];
  const sieve = new JsonSieve(
    { keys: new Set(["a", "items"]), itemDepth: 2 },
    (item) => items.push(item),
    () => {},
  );
  sieve.feed(Buffer.from('{"items":[{"a":"first"},{"a":"other"}]}'));
  expect(items.map((item) => compactJson(item))).toEqual(['{"a":"first"}', '{"a":"other"}']);
});

test("wherever the sieve's room runs out, the result is JSON and the next item is whole", () => {
  for (let length = 32_700; length < 32_780; length++) {
    const full = { b: 1, a: { a: "x".repeat(length), b: [{ a: { b: [[1, "\\"]] } }, { b: 2 }] } };
    const { items } = sift(JSON.stringify({ items: [full, { a: "next" }] }), 2);
    expect(items).toEqual([expect.objectContaining({ b: 1 }), { a: "next" }]);
  }
});

test("a response's body comes out whole, in every framing", () => {
  const chunks = fc.array(fc.uint8Array({ minLength: 1 }).map((bytes) => Buffer.from(bytes)));
  forAll(fc.tuple(chunks, fc.boolean(), pieceSizes), 300, ([parts, isChunked, sizes]) => {
    const body = Buffer.concat(parts);
    const framing = isChunked
      ? [
          "transfer-encoding: Chunked\r\n\r\n",
          ...parts.flatMap((part) => [`${part.length.toString(16)};x\r\n`, part, "\r\n"]),
          "0\r\nT: 1\r\n\r\n",
        ]
      : [`Content-Length:${body.length}\r\n\r\n`, body];
    const bytes = Buffer.concat(
      ["HTTP/1.1 429 Slow down\r\nRetry-After: 3\r\n", ...framing].map((part) => Buffer.from(part)),
    );
    const received: Buffer[] = [];
    const reader = new ResponseReader(
      () => {},
      (piece) => void received.push(piece),
    );
    feedInPieces(reader, bytes.subarray(0, -1), sizes);
    expect(reader.isComplete()).toBe(false);
    reader.feed(bytes.subarray(-1));
    expect([reader.isComplete(), reader.status, reader.retryAfterSeconds, reader.allowsReuse]).toEqual([
      true,
      429,
      3,
      true,
    ]);
    expect(Buffer.concat(received)).toEqual(body);
  });
});

test("the numbers that we copied from mbedTLS and from netdb.h are those in the headers", () => {
  const source = ["tls", "resolver"]
    .map((name) => readFileSync(join(CHECKOUT, `src/http/${name}.ts`), "utf8"))
    .join("");
  const constants = [...source.matchAll(/^const (\w+) = (-?\w+);/gm)].map(([, name, value]) => [name, value]);
  const own = Object.fromEntries(constants);
  const claims = [
    ...constants.filter(([name]) => name.startsWith("MBEDTLS_")).map(([name, value]) => `${name} == ${value}`),
    ...["ssl_context", "ssl_config", "x509_crt", "pk_context"].map(
      (type) => `sizeof(mbedtls_${type}) <= ${own.CONTEXT_SIZE}`,
    ),
    `offsetof(mbedtls_x509_crt, private_ext_types) == ${own.EXT_TYPES_OFFSET}`,
    "sizeof(mbedtls_net_context) == 4",
    `sizeof(struct addrinfo) == ${own.ADDRINFO_SIZE}`,
    ...["family", "socktype", "addr", "next"].map(
      (field) => `offsetof(struct addrinfo, ai_${field}) == ${own[`AI_${field.toUpperCase()}_OFFSET`]}`,
    ),
  ];
  const includes = ["netdb.h", "mbedtls/oid.h", "mbedtls/ssl.h", "mbedtls/net_sockets.h"].map(
    (header) => `#include <${header}>`,
  );
  const input = [...includes, ...claims.map((claim) => `_Static_assert(${claim}, "${claim}");`)].join("\n");
  const gcc = spawnSync("gcc", ["-fsyntax-only", `-I${MBEDTLS_SOURCE}/include`, "-xc", "-"], {
    input,
    encoding: "utf8",
  });
  expect(claims.length).toBeGreaterThan(20);
  expect(gcc).toMatchObject({ status: 0, stderr: "" });
});
