import { hash } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import { sha512Hex } from "../../src/sys/sha512.ts";
import { forAll } from "./support/property.ts";

test("SHA-512 agrees with node:crypto at every length up to three blocks", () => {
  for (let length = 0; length <= 3 * 128; length++) {
    expect(sha512Hex("x".repeat(length)), `${length} bytes`).toBe(hash("sha512", "x".repeat(length)));
  }
});

test("SHA-512 agrees with node:crypto on any text", () => {
  forAll(fc.string({ unit: "binary", maxLength: 300, size: "max" }), 200, (text) => {
    expect(sha512Hex(text)).toBe(hash("sha512", text));
  });
});
