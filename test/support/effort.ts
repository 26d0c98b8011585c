// How hard the random and the large tests try. `npm test` runs them briefly, and `npm run soak` runs the same code at length.

/** Fixed, so that a run can be repeated. FLANNELETTE_SEED=<number> explores other cases. */
export const SEED = Number(process.env.FLANNELETTE_SEED ?? 1);

export function effort(brief: number, soak: number) {
  return process.env.FLANNELETTE_SOAK ? soak : brief;
}
