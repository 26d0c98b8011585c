import { expect } from "vitest";
import type { Reply } from "./node.ts";

/** The error has this code, and its `msg` and `details` between them hold every phrase. */
export function expectError(error: Reply["error"], code: number, ...phrases: (string | RegExp)[]) {
  expect(error?.code, error?.text).toBe(code);
  for (const phrase of phrases) expect(error?.text).toMatch(phrase);
}
