// All of a node's pods start at once, as after a reboot.
import { beatsPeer, type Findings, Timings, together } from "../results.ts";
import type { Session } from "../session.ts";

const AT_ONCE = 16;

export async function burst(session: Session): Promise<Findings> {
  const { pods: count, trials } = session.size;
  const timings = new Timings();
  // New nodes for every turn, so that each burst includes the race to make the bridge.
  for (let round = 0; round < trials; round++) {
    session.progress(`round ${round + 1}/${trials}`);
    const rigs = await session.rigs();
    for (const rig of round % 2 === 0 ? rigs : rigs.toReversed()) {
      const pods = rig.node.pods(count);
      await session.settle(2);
      const samples = await rig.add(pods, { atOnce: AT_ONCE });
      const first = Math.min(...samples.map(({ start }) => start));
      const last = Math.max(...samples.map(({ start, wall }) => start + wall));
      timings.add(rig.side, [together(samples, last - first)]);
    }
    session.closeNodes();
  }
  const row = timings.row("burst", `${count} ADDs, ${AT_ONCE} at a time, in total`);
  return { rows: [row], targets: [beatsPeer(row, 3)] };
}
