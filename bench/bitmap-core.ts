// bitmap-core <batches>. Compiled by scriptc, so it keeps to the plugin's subset of TypeScript.
// Prints a line for each batch: the kind of range, and the microseconds that one allocation and release took.
import { Bitmap } from "../src/ipam/index/bitmap.ts";
import { HashFile } from "../src/ipam/index/hash-file.ts";
// HashFile names this module's class only as a type, and scriptc has to compile it all the same.
import "../src/sys/file.ts";

const RANGE_SIZE = 65536;
const BATCH_SIZE = 1000;

function point(offset: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(0x0a010000 + offset, 0);
  return bytes;
}

/** Round robin, as the allocator does it, over the plugin's own table with its pages in memory. */
function measure(name: string, batches: number, isTaken: (offset: number) => boolean): void {
  const table = new HashFile(undefined, 0, 0);
  table.clear(0);
  const bitmap = new Bitmap(table);
  for (let offset = 0; offset < RANGE_SIZE; offset++) {
    if (isTaken(offset)) bitmap.set(point(offset));
  }
  const first = point(0);
  const last = point(RANGE_SIZE - 1);
  let cursor = 0;
  for (let batch = 0; batch < batches; batch++) {
    const start = performance.now();
    for (let i = 0; i < BATCH_SIZE; i++) {
      const free = bitmap.firstClear(point(cursor), last) ?? bitmap.firstClear(first, last);
      if (free === undefined) throw new Error(`the ${name} range has no room`);
      bitmap.set(free);
      bitmap.clear(free);
      cursor = (free.readUInt16BE(2) + 1) % RANGE_SIZE;
    }
    console.log(`${name}\t${((performance.now() - start) * 1000) / BATCH_SIZE}`);
  }
}

/** Takes about half of the range, with no pattern and the same on every run. */
function isScattered(offset: number): boolean {
  const mixed = Math.imul(offset, 0x2545f491);
  return Math.imul(mixed ^ (mixed >>> 15), 0x2c1b3c6d) < 0;
}

const batchCount = Number(process.argv[2] ?? "1");
measure("empty", batchCount, (_offset) => false);
measure("fragmented", batchCount, (offset) => isScattered(offset));
measure("nearly full", batchCount, (offset) => offset % 8192 !== 4096);
