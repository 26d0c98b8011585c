// flannel alone. A node fills with pods, one after another, and empties again.
import type { Isolation } from "../../testbed/holder.ts";
import type { Network } from "../contender.ts";
import { emptyProgram, kernelRow } from "../floor.ts";
import { type Row, Timings } from "../results.ts";
import type { Session } from "../session.ts";

async function fillAndEmpty(
  session: Session,
  count: number,
  network: Network,
  isolation?: Isolation,
): Promise<Record<"add" | "del", Timings>> {
  const rigs = await session.rigs(network, isolation);
  const players = rigs.map((rig) => ({ rig, pods: rig.node.pods(count) }));
  const timings = { add: new Timings(), del: new Timings() };
  await session.settle();
  for (const verb of ["add", "del"] as const) {
    await session.takeTurns(verb.toUpperCase(), count, players, async ({ rig, pods }, turn) => {
      timings[verb].add(rig.side, await rig[verb](pods.slice(turn, turn + 1)));
    });
  }
  return timings;
}

interface Floors extends Record<"start" | "add" | "gone" | "returned", Row> {
  /** The start of a program plus one of the kernel's times. */
  of(kernel: Row): number;
}

/** The same pods once more, on a node of their own. */
async function floors(session: Session, network: Network, id: string, name: string): Promise<Floors> {
  session.progress("the floor");
  const rig = await session.ourRig(network);
  const pods = rig.node.pods(session.size.pods);
  await session.settle();
  const start = await emptyProgram(session, rig);
  const add = kernelRow(`floor.${id}.add`, `netlink requests of ADD, ${name}`, await rig.add(pods, { mode: "trace" }));
  const removals = await rig.del(pods, { mode: "unlink" });
  const gone = kernelRow("floor.del", "deleting a veth, until it is gone", removals);
  const returned = kernelRow("floor.del.return", "deleting a veth, until the request returns", removals, "wall");
  return { start, add, gone, returned, of: (kernel: Row) => start.ours.median + kernel.ours.median };
}

async function addAndDel(
  session: Session,
  network: Network,
  id: string,
  name: string,
): Promise<{ add: Row; del: Row; floor: Floors }> {
  const timings = await fillAndEmpty(session, session.size.pods, network);
  const floor = await floors(session, network, id, name);
  const add = timings.add.row(`${id}.add`, `flannel alone: ADD, ${name}`, floor.of(floor.add));
  const del = timings.del.row(`${id}.del`, `flannel alone: DEL, ${name}`, floor.of(floor.gone));
  return { add, del, floor };
}

export async function stock(session: Session): Promise<Row[]> {
  const { add, del, floor } = await addAndDel(session, {}, "stock", "stock config");
  return [add, del, floor.start, floor.add, floor.gone, floor.returned];
}

export async function dualStack(session: Session): Promise<Row[]> {
  const { add, del, floor } = await addAndDel(session, { dualStack: true }, "dual", "dual stack");
  return [add, del, floor.add];
}

export async function masquerade(session: Session): Promise<Row[]> {
  const { add, del, floor } = await addAndDel(session, { masquerade: true }, "masq", "masquerading");
  return [add, del, floor.add];
}

/** Here DEL leaves no child behind, so it waits for the kernel as the peer does. */
export async function pidNamespace(session: Session): Promise<Row[]> {
  const plain = await fillAndEmpty(session, session.size.fewerPods, {}, { pidNamespace: true });
  const masquerading = await fillAndEmpty(
    session,
    session.size.fewerPods,
    { masquerade: true },
    { pidNamespace: true },
  );
  const floor = await floors(session, {}, "pidns", "stock config");
  return [
    plain.del.row("pidns.del", "flannel alone: DEL in a PID namespace, stock config", floor.of(floor.returned)),
    masquerading.del.row(
      "pidns.masq.del",
      "flannel alone: DEL in a PID namespace, masquerading",
      floor.of(floor.returned),
    ),
  ];
}
