// The allocator's core with no process, file or kernel around it.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { produce } from "../../scripts/build/produce.ts";
import { compile } from "../../scripts/build/scriptc.ts";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { type Row, summarise } from "../results.ts";
import type { Session } from "../session.ts";

const ENTRY = "bench/bitmap-core.ts";
const PROGRAM = join(CHECKOUT, ".cache/bench/bitmap-core");

export async function bitmap(session: Session): Promise<Row[]> {
  await produce(PROGRAM, ENTRY, (output) => compile({ entry: ENTRY, output }));
  await session.settle();
  const output = execFileSync(PROGRAM, [String(session.size.repeats)], { encoding: "utf8" });
  const batches = output
    .trim()
    .split("\n")
    .map((line) => line.split("\t"));
  return [...Map.groupBy(batches, ([name = ""]) => name)].map(([name, lines]): Row => ({
    id: `bitmap.${name.replace(" ", "-")}`,
    work: `Bitmap core, allocate + release, ${name} /16`,
    unit: "µs",
    ours: summarise(lines.map(([, time]) => Number(time))),
  }));
}
