import { vi } from "vitest";

/** The bound on every wait. It is generous because it only ever ends a run that has already failed. */
export const PATIENCE_SECONDS = 240;

/** Repeats `attempt` until it no longer throws, and returns its value. */
export function eventually<T>(attempt: () => T) {
  return vi.waitFor(attempt, { timeout: PATIENCE_SECONDS * 1000, interval: 500 });
}
