import fc from "fast-check";
import { expect, test } from "vitest";
import { Bitmap, KeyValueTable, PointBatch } from "../../src/ipam/index/bitmap.ts";
import { forAll } from "./support/property.ts";

class MemoryTable extends KeyValueTable {
  readonly nodes = new Map<string, Buffer>();
  reads = 0;

  get(key: Buffer) {
    this.reads++;
    const node = this.nodes.get(key.toString("hex"));
    return node && Buffer.from(node);
  }

  set(key: Buffer, value: Buffer) {
    this.nodes.set(key.toString("hex"), Buffer.from(value));
  }

  delete(key: Buffer) {
    this.nodes.delete(key.toString("hex"));
  }
}

function point(value: bigint, width: number) {
  return Buffer.from(value.toString(16).padStart(2 * width, "0"), "hex");
}

const WINDOW = 1024;

const WINDOWS = [
  { where: "the start of IPv4", width: 4, base: 0n },
  { where: "a carry through three bytes", width: 4, base: (11n << 24n) - 512n },
  { where: "the end of IPv4", width: 4, base: (1n << 32n) - 1024n },
  { where: "the edge of an IPv6 /64", width: 16, base: (0xfd00n << 112n) + (1n << 64n) - 512n },
  { where: "the end of IPv6", width: 16, base: (1n << 128n) - 1024n },
];

const offset = fc.integer({ min: 0, max: WINDOW - 1 });
// Long runs are what fills nodes, and single bits are what opens them again.
const run = fc.record({
  taken: fc.boolean(),
  start: offset,
  length: fc.oneof(fc.constant(1), offset),
  searches: fc.array(fc.tuple(offset, offset), { minLength: 3 }),
});

test.for(WINDOWS)("the bitmap agrees with an array of booleans at $where", ({ width, base }) => {
  const points = Array.from({ length: WINDOW }, (_, at) => point(base + BigInt(at), width));
  forAll(fc.array(run), 60, (runs) => {
    const table = new MemoryTable();
    const bitmap = new Bitmap(table);
    const model: boolean[] = Array(WINDOW).fill(false);
    for (const { taken, start, length, searches } of runs) {
      for (const each of points.slice(start, start + length)) bitmap[taken ? "set" : "clear"](each);
      model.fill(taken, start, start + length);
      for (const [first, last] of searches) {
        const free = model.indexOf(false, first);
        expect(bitmap.firstClear(points[first], points[last])).toEqual(free <= last ? points[free] : undefined);
      }
    }
    expect(points.map((each) => bitmap.has(each))).toEqual(model);
    for (const each of points) bitmap.clear(each);
    expect(table.nodes.size, "nodes kept for no bits").toBe(0);
  });
});

test.for(WINDOWS)("a batch leaves the same nodes as its points one by one, at $where", ({ width, base }) => {
  forAll(fc.array(run), 20, (runs) => {
    const [single, batched, batch] = [new MemoryTable(), new MemoryTable(), new PointBatch()];
    for (const { start, length } of runs) {
      for (let at = start; at < Math.min(start + length, WINDOW); at++) {
        new Bitmap(single).set(point(base + BigInt(at), width));
        batch.add(point(base + BigInt(at), width));
      }
    }
    new Bitmap(batched).load(batch);
    expect(batched.nodes).toEqual(single.nodes);
  });
});

test("a search skips a full /16 in a few reads, and finds the one hole in it", () => {
  const table = new MemoryTable();
  const bitmap = new Bitmap(table);
  const at = (host: number) => point(0x0a010000n + BigInt(host), 4);
  for (let host = 0; host < 0x10000; host++) bitmap.set(at(host));
  table.reads = 0;
  expect(bitmap.firstClear(at(1), at(0x20000))).toEqual(at(0x10000));
  expect(table.reads).toBeLessThanOrEqual(8);
  expect(bitmap.firstClear(at(1), at(0xffff))).toBeUndefined();

  bitmap.clear(at(0xabcd));
  expect(bitmap.firstClear(at(1), at(0xffff))).toEqual(at(0xabcd));
});

test("IPv4 and IPv6 points with the same first bytes are kept apart", () => {
  const bitmap = new Bitmap(new MemoryTable());
  for (let last = 0n; last < 256n; last++) bitmap.set(point(last, 4));
  expect(bitmap.firstClear(point(0n, 16), point(9n, 16))).toEqual(point(0n, 16));
});
