import { expect, test } from "vitest";
import { runAllocatorScript } from "../fuzz/probe/allocator.ts";
import { allocatorScripts, expectedOutcomes } from "./support/allocator-model.ts";
import { forAll } from "./support/property.ts";
import { scratchDirectory } from "./support/scratch.ts";

test("the allocator hands out what a linear search would, whoever else changes the lease files", () => {
  const seen = new Set<string>();
  forAll(allocatorScripts, 200, (script) => {
    using scratch = scratchDirectory();
    const outcomes = runAllocatorScript(Buffer.from(JSON.stringify(script)), scratch.path);
    expect(outcomes).toEqual(expectedOutcomes(script));
    for (const outcome of outcomes) seen.add(outcome);
  });
  expect([...seen]).toEqual(expect.arrayContaining(["error 7", "error 11", "error 100", "10.1.1.0", "fd00::100"]));
});
