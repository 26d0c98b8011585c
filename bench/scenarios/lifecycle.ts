// A node fills with pods, one after another, and empties again.
import type { Isolation } from "../../testbed/holder.ts";
import type { Network } from "../contender.ts";
import { emptyProgram, kernelRow } from "../floor.ts";
import { beatsPeer, figure, type Findings, type Row, type Target, Timings } from "../results.ts";
import type { Session } from "../session.ts";

const CALLS_PER_TURN = 10;
const MEMORY_LIMIT = 3_000_000;

async function fillAndEmpty(
  session: Session,
  rounds: number,
  network: Network,
  isolation?: Isolation,
): Promise<Record<"add" | "del", Timings>> {
  const rigs = await session.rigs(network, isolation);
  const players = rigs.map((rig) => ({ rig, pods: rig.node.pods(session.size.pods) }));
  const timings = { add: new Timings(), del: new Timings() };
  await session.settle();
  for (let round = 1; round <= rounds; round++) {
    for (const verb of ["add", "del"] as const) {
      const what = `round ${round}/${rounds}, ${verb.toUpperCase()}`;
      await session.takeTurns(what, session.size.pods / CALLS_PER_TURN, players, async ({ rig, pods }, turn) => {
        timings[verb].add(rig.side, await rig[verb](pods.slice(turn * CALLS_PER_TURN, (turn + 1) * CALLS_PER_TURN)));
      });
    }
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
  const timings = await fillAndEmpty(session, session.size.rounds, network);
  const floor = await floors(session, network, id, name);
  const add = timings.add.row(`${id}.add`, `ADD, ${name}`, floor.of(floor.add));
  const del = timings.del.row(`${id}.del`, `DEL, ${name}`, floor.of(floor.gone));
  return { add, del, floor };
}

function fitsInMemory({ work, ours: { peakBytes = NaN } }: Row): Target {
  const [goal, measured] = [`at most ${MEMORY_LIMIT / 1e6} MB`, `${figure(peakBytes / 1e6)} MB`];
  return { work: `Peak memory of ${work}`, goal, measured, met: peakBytes <= MEMORY_LIMIT };
}

export async function stock(session: Session): Promise<Findings> {
  const { add, del, floor } = await addAndDel(session, {}, "stock", "stock config");
  return {
    rows: [add, del, floor.start, floor.add, floor.gone, floor.returned],
    targets: [beatsPeer(add, 4), beatsPeer(del, 4), fitsInMemory(add)],
  };
}

export async function dualStack(session: Session): Promise<Findings> {
  const { add, del, floor } = await addAndDel(session, { dualStack: true }, "dual", "dual stack");
  return { rows: [add, del, floor.add], targets: [beatsPeer(add, 4), fitsInMemory(add)] };
}

export async function masquerade(session: Session): Promise<Findings> {
  const { add, del, floor } = await addAndDel(session, { masquerade: true }, "masq", "masquerading");
  return { rows: [add, del, floor.add], targets: [beatsPeer(add, 8), beatsPeer(del, 8), fitsInMemory(add)] };
}

/** Here DEL leaves no child behind, so it waits for the kernel as the peer does. */
export async function pidNamespace(session: Session): Promise<Findings> {
  const plain = await fillAndEmpty(session, 1, {}, { pidNamespace: true });
  const masquerading = await fillAndEmpty(session, 1, { masquerade: true }, { pidNamespace: true });
  const floor = await floors(session, {}, "pidns", "stock config");
  const rows = [
    plain.del.row("pidns.del", "DEL in a PID namespace, stock config", floor.of(floor.returned)),
    masquerading.del.row("pidns.masq.del", "DEL in a PID namespace, masquerading", floor.of(floor.returned)),
  ];
  return { rows, targets: [] };
}
