// All of a node's pods start at once, as after a reboot.
import { type Row, span, Timings } from "../results.ts";
import type { Session } from "../session.ts";

const AT_ONCE = 16;

export async function burst(session: Session): Promise<Row[]> {
  const { pods: count, trials } = session.size;
  const timings = new Timings();
  // New nodes for every turn, so that each burst includes the race to make the bridge.
  for (let round = 0; round < trials; round++) {
    session.progress(`round ${round + 1}/${trials}`);
    const rigs = await session.rigs();
    for (const rig of round % 2 === 0 ? rigs : rigs.toReversed()) {
      const pods = rig.node.pods(count);
      await session.settle();
      timings.add(rig.side, [span(await rig.add(pods, { atOnce: AT_ONCE }))]);
    }
    session.closeNodes();
  }
  return [timings.row("burst", `flannel alone: ${count} ADDs, ${AT_ONCE} at a time, in total`)];
}
