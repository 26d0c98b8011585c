import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { checksum, DamagedPage, HashFile, PAGE_SIZE } from "../../src/ipam/index/hash-file.ts";
import { openFile, type File } from "../../src/sys/file.ts";
import { buffers, forAll } from "./support/property.ts";
import { scratchDirectory } from "./support/scratch.ts";

const KEYS = Array.from({ length: 150 }, (_, number) => Buffer.from(String(number).repeat(1 + (number % 4))));

function withEmptyTable(work: (table: HashFile, file: File) => void) {
  using scratch = scratchDirectory();
  using file = openFile(`${scratch.path}/index`, "update-or-create");
  const table = new HashFile(file, 0, 0);
  table.clear(0);
  work(table, file);
}

function reopened(table: HashFile, file: File) {
  table.writeDirtyPages(file);
  return new HashFile(file, table.pageCount, table.generation);
}

const change = fc.record({
  key: fc.constantFrom(...KEYS),
  value: fc.option(buffers(0, 32), { nil: undefined, freq: 4 }),
  reopen: fc.boolean(),
});

test("the table agrees with a Map as it grows, is saved and is opened again", () => {
  let mostPages = 0;
  forAll(fc.array(change, { maxLength: 300, size: "max" }), 100, (changes) =>
    withEmptyTable((table, file) => {
      const model = new Map<string, Buffer | undefined>();
      for (const { key, value, reopen } of changes) {
        if (value === undefined) table.delete(key);
        else table.set(key, value);
        model.set(key.toString(), value);
        if (reopen) table = reopened(table, file);
      }
      const saved = reopened(table, file);
      const hex = (value?: Buffer) => value?.toString("hex");
      expect(KEYS.map((key) => hex(saved.get(key)))).toEqual(KEYS.map((key) => hex(model.get(key.toString()))));
      mostPages = Math.max(mostPages, saved.pageCount);
    }),
  );
  expect(mostPages).toBeGreaterThanOrEqual(4);
});

/** Saves a table of several pages, lets `damage` at the file, and reads every key. */
function expectNoticed(damage: (file: File, content: Buffer, table: HashFile) => void) {
  withEmptyTable((table, file) => {
    for (const key of KEYS) table.set(key, Buffer.alloc(16, key));
    table.writeDirtyPages(file);
    damage(file, readFileSync(file.path), table);
    const saved = reopened(table, file);
    expect(() => KEYS.map((key) => saved.get(key))).toThrow(DamagedPage);
  });
}

test("any one flipped bit is noticed", () => {
  forAll(fc.tuple(fc.nat(), fc.nat(7)), 300, ([place, bit]) =>
    expectNoticed((file, content) => {
      const position = PAGE_SIZE + (place % (content.length - PAGE_SIZE));
      file.writeAt(Buffer.of(content[position] ^ (1 << bit)), position);
    }),
  );
});

test("a file that is one byte short is noticed", () => {
  expectNoticed((file, content) => file.truncate(content.length - 1));
});

test.for([
  ["before its entries", () => 2],
  ["inside its last entry", (end: number) => end - 1],
  ["beyond the page", () => 0xffff],
] as const)("a page that ends %s is noticed, though its checksum is right", ([_where, move]) => {
  withEmptyTable((table, file) => {
    for (const key of KEYS.slice(0, 10)) table.set(key, Buffer.alloc(16, key));
    table.writeDirtyPages(file);
    const page = readFileSync(file.path).subarray(PAGE_SIZE);
    const end = move(page.readUInt16LE(4));
    page.fill(0, Math.min(end, PAGE_SIZE)).writeUInt16LE(end, 4);
    page.writeUInt32LE(checksum(page.subarray(0, Math.max(Math.ceil(end / 4) * 4, 8)), table.generation), 0);
    file.writeAt(page, PAGE_SIZE);
    expect(() => reopened(table, file).get(Buffer.from("absent"))).toThrow(DamagedPage);
  });
});

test("a whole page in the wrong place is noticed", () => {
  expectNoticed((file, content) => file.writeAt(content.subarray(PAGE_SIZE, 2 * PAGE_SIZE), 2 * PAGE_SIZE));
});

test("a page of an earlier layout is noticed", () => {
  expectNoticed((file, content, table) => {
    table.clear(0);
    table.writeDirtyPages(file);
    file.writeAt(content, 0);
  });
});
