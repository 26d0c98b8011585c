// How hard the random and the large tests try. `npm test` runs them briefly, and `npm run soak` runs the same code at length.
import { hash } from "node:crypto";
import { expect, onTestFailed } from "vitest";

/** Fixed, so that a run can be repeated. FLANNELETTE_SEED=<number> explores other cases. */
export const SEED = Number(process.env.FLANNELETTE_SEED ?? 1);

export const IS_SOAK = Boolean(process.env.FLANNELETTE_SOAK);

/** Whether a test may spend minutes on a native compile. `npm run test:release` and the soak allow that. */
export const MAY_COMPILE = IS_SOAK || Boolean(process.env.FLANNELETTE_COMPILE);

export function effort<T>(brief: T, soak: T) {
  return IS_SOAK ? soak : brief;
}

const HOW_TO_REPEAT = `\nFLANNELETTE_SEED=${SEED} chose the steps of this sweep. \`npm run soak\` takes them all.`;

/**
 * The steps that the current test sweeps: all in a soak or of a short list, and otherwise one in `stride`. That many seeds
 * in a row cover every step. The test's name shifts the choice too, so that two sweeps of one call differ.
 */
export function sampled<T>(steps: readonly T[], stride = 3): T[] {
  if (IS_SOAK || steps.length <= 3) return [...steps];
  onTestFailed(({ task }) => {
    const [error] = task.result?.errors ?? [];
    if (error && !error.message.endsWith(HOW_TO_REPEAT)) error.message += HOW_TO_REPEAT;
  });
  const shift = SEED + hash("sha256", expect.getState().currentTestName ?? "", "buffer").readUInt16BE();
  return steps.filter((_, position) => (position + shift) % Math.min(stride, steps.length) === 0);
}
