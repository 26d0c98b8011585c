// Two nodes, one with upstream's plugins and one with ours, get the same random acts of runtimes, an administrator and other
// programs. No packet may fare worse with us. FLANNELETTE_EPISODE=<number> repeats one episode of a seed.
import { expect, test } from "vitest";
import { effort, SEED } from "../../support/effort.ts";
import { Random } from "../../support/random.ts";
import { runEpisode, type Tally } from "./episode.ts";

/** An episode is short, so that the steps of a failure can be read. */
const STEPS = 40;
const ONLY = process.env.FLANNELETTE_EPISODE;
const EPISODES = ONLY ? ONLY.split(",").map(Number) : Array.from({ length: effort(1, 100) }, (_, n) => n + 1);

test.concurrent.for(["iptables-nft", "iptables-legacy"] as const)(
  `no packet fares worse than with upstream in ${EPISODES.length * STEPS} steps on %s (seed ${SEED})`,
  async (backend, { annotate }) => {
    const tally: Tally = {};
    for (const episode of EPISODES) {
      const random = new Random(SEED * 1_000_000 + 2 * episode + Number(backend === "iptables-legacy"));
      const title = `FLANNELETTE_SEED=${SEED} FLANNELETTE_EPISODE=${episode} on ${backend}`;
      await runEpisode(title, backend, random, STEPS, tally);
    }
    await annotate(JSON.stringify(tally));
    // Twins that answer nothing would agree too.
    expect(tally["packets that both answer"]).toBeGreaterThan(EPISODES.length * STEPS);
  },
);
