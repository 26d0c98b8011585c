// Whether an ADD costs us more on a crowded bridge. The kernel's part does grow, since it floods to every port.
import type { Pod } from "../../testbed/throwaway-node.ts";
import type { Sample } from "../driver.ts";
import { kernelRow } from "../floor.ts";
import { type Row, summarise, Timings } from "../results.ts";
import type { Rig } from "../rig.ts";
import type { Session } from "../session.ts";

const FEW = 10;
const FILL_STEP = 100;

interface Bridge {
  readonly rig: Rig;
  /** Which pod of the bridge the newcomer is. */
  readonly nth: number;
  readonly newcomer: readonly Pod[];
  readonly timings: Timings;
  readonly traced: Sample[];
}

async function bridgeBefore(session: Session, nth: number): Promise<Bridge> {
  // For a /proc of its own. In a shared one, the crowded node's namespaces would slow the quiet node's sysctls too.
  const rig = await session.ourRig({ subnet: "10.244.0.1/21" }, { pidNamespace: true });
  for (let added = 0; added < nth - 1; added += FILL_STEP) {
    session.progress(`filling the bridge ${added}/${nth}`);
    await rig.add(rig.node.pods(Math.min(FILL_STEP, nth - 1 - added)));
  }
  return { rig, nth, newcomer: [rig.node.pod()], timings: new Timings(), traced: [] };
}

function outcome({ nth, timings, traced }: Bridge, id: string): Row[] {
  const name = `the ${nth.toLocaleString("en-US")}th pod`;
  const add = timings.row(`crowd.${id}`, `ADD of ${name} on one bridge`);
  const kernel = kernelRow(`floor.crowd.${id}`, `netlink requests of ADD, ${name}`, traced);
  const sysctls = kernelRow(`floor.crowd.${id}.sysctls`, `opening network sysctls, ${name}`, traced, "sysctls");
  const ours = summarise(traced.map((sample) => sample.own));
  const own: Row = { id: `crowd.${id}.own`, work: `Our own share of ADD, ${name}`, unit: "ms", ours };
  return [add, kernel, sysctls, own];
}

export async function crowd(session: Session): Promise<Row[]> {
  const quiet = await bridgeBefore(session, FEW);
  const crowded = await bridgeBefore(session, session.size.crowd);
  // New pods solicit routers, less and less often, and each solicitation goes to every port.
  session.progress("waiting for the pods to quieten");
  await session.settle(10);
  await session.takeTurns("turn", session.size.repeats / 2, [quiet, crowded], async (bridge) => {
    const { rig, newcomer } = bridge;
    bridge.timings.add("ours", await rig.add(newcomer));
    await rig.del(newcomer);
    bridge.traced.push(...(await rig.add(newcomer, { mode: "trace" })));
    await rig.del(newcomer);
  });
  return [...outcome(quiet, "few"), ...outcome(crowded, "many")];
}
