// The parts of a call that no plugin could do without.
import type { Sample } from "./driver.ts";
import { type Row, summarise, Timings } from "./results.ts";
import type { Rig } from "./rig.ts";
import type { Session } from "./session.ts";

export async function emptyProgram(session: Session, rig: Rig): Promise<Row> {
  const calls = Array.from({ length: 2 * session.size.repeats }, () => ({ argv: [session.driver.emptyProgram] }));
  const timings = new Timings();
  timings.add("ours", await rig.run(calls));
  return timings.row("floor.start", "Floor: an empty static program");
}

export function kernelRow(
  id: string,
  work: string,
  samples: readonly Sample[],
  part: "kernel" | "sysctls" | "wall" = "kernel",
): Row {
  return { id, work: `Floor: ${work}`, unit: "ms", ours: summarise(samples.map((sample) => sample[part])) };
}
