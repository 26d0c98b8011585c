import fc from "fast-check";
import { SEED } from "../../support/effort.ts";

/** Checks a property on the same cases in every run. */
export function forAll<T>(cases: fc.Arbitrary<T>, numRuns: number, check: (value: T) => void) {
  fc.assert(
    fc.property(cases, (value) => void check(value)),
    { seed: SEED, numRuns },
  );
}

export function buffers(minLength: number, maxLength = minLength) {
  return fc.uint8Array({ minLength, maxLength, size: "max" }).map((bytes) => Buffer.from(bytes));
}
