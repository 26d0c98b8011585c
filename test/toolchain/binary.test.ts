import { readFileSync, statSync } from "node:fs";
import { expect, test } from "vitest";
import { holdsGlibc } from "../../scripts/build/plugin.ts";
import { RELEASE_BINARY } from "../../scripts/lib/paths.ts";

test("the plugin is small, needs no dynamic loader and holds no JavaScript engine", () => {
  const PT_INTERP = 3;
  const elf = readFileSync(RELEASE_BINARY);
  const headerAt = (position) => Number(elf.readBigUInt64LE(32)) + position * elf.readUInt16LE(54);
  const segmentTypes = Array.from({ length: elf.readUInt16LE(56) }, (_, position) =>
    elf.readUInt32LE(headerAt(position)),
  );
  expect(segmentTypes).not.toContain(PT_INTERP);
  expect(statSync(RELEASE_BINARY).size).toBeLessThanOrEqual(4_000_000);
  expect(elf.includes("InternalError")).toBe(false); // an error class that only QuickJS has
});

test.runIf(process.arch === "x64")(
  "the plugin has musl, as in a release, and not the C library of this machine",
  () => {
    expect(holdsGlibc(RELEASE_BINARY), "the build could not fetch musl: remove dist/flannel, and build again").toBe(
      false,
    );
  },
);
