// A node fills with whole pods, one after another, and empties again.
import type { Network } from "../contender.ts";
import { addIptablesServices } from "../services.ts";
import type { Pod } from "../../testbed/throwaway-node.ts";
import type { Batch, Sample } from "../driver.ts";
import { nomadAddCalls, nomadDelCalls } from "../nomad.ts";
import { type Row, span, sum, summarise, Timings } from "../results.ts";
import type { Rig } from "../rig.ts";
import type { Scenario, Session } from "../session.ts";
import { TARGETS } from "../targets.ts";
import { hostLinksOf, podCalls, type Wishes } from "../whole-pod.ts";

const FIRST_PORT = 10_000;
const MANY_PORTS = 200;

interface Kind {
  readonly id: string;
  readonly name: string;
  readonly portsEach: number;
  readonly isLimited: boolean;
  readonly network?: Network;
  /** The calls are Nomad's, and not containerd's. */
  readonly isNomads?: boolean;
}

/** One node and its pods, which are known by their numbers. */
class Player {
  readonly rig: Rig;
  readonly #kind: Kind;
  readonly #pods: readonly Pod[];

  constructor(rig: Rig, kind: Kind, count: number) {
    this.rig = rig;
    this.#kind = kind;
    this.#pods = rig.node.pods(count);
  }

  #pod(number: number): { pod: Pod; wishes: Wishes } {
    const { portsEach, isLimited } = this.#kind;
    const pod = this.#pods[number];
    if (pod === undefined) throw new Error(`there is no pod ${number}`);
    const hostPorts = Array.from({ length: portsEach }, (_, port) => FIRST_PORT + number * portsEach + port);
    return { pod, wishes: { hostPorts, isLimited } };
  }

  add(number: number, batch: Batch = { mode: "chain" }): Promise<Sample[]> {
    const { pod, wishes } = this.#pod(number);
    return this.#add(pod, wishes, batch);
  }

  /** Adds a pod that stays. It makes the bridge, and keeps its carrier up, as on a working node. */
  async addResident(): Promise<void> {
    await this.#add(this.rig.node.pod(), { hostPorts: [], isLimited: false }, { mode: "chain" });
  }

  async #add(pod: Pod, wishes: Wishes, batch: Batch): Promise<Sample[]> {
    const { rig } = this;
    const calls = this.#kind.isNomads ? nomadAddCalls(rig, pod, wishes.hostPorts) : podCalls(rig, "ADD", pod, wishes);
    const samples = await rig.run(calls, batch);
    rig.noteResult(pod, samples.at(-1));
    return samples;
  }

  del(number: number, batch: Batch = { mode: "chain" }): Promise<Sample[]> {
    const { pod, wishes } = this.#pod(number);
    const result = this.rig.takeResult(pod);
    const links = hostLinksOf(result);
    const calls = this.#kind.isNomads
      ? nomadDelCalls(this.rig, pod, wishes.hostPorts, result)
      : podCalls(this.rig, "DEL", pod, wishes);
    // The veth must be gone after the last call, and an ifb after the one before.
    return this.rig.run(
      calls.map((call, position) => ({ ...call, link: links[calls.length - 1 - position] ?? "" })),
      batch,
    );
  }

  /** Deletes the pod's links with bare requests, and calls no plugin. */
  unlink(number: number): Promise<Sample[]> {
    const links = hostLinksOf(this.rig.takeResult(this.#pod(number).pod)).toReversed();
    return this.rig.run(
      links.map((link) => ({ argv: ["unused"], link })),
      { mode: "unlink" },
    );
  }
}

/** The parts that no plugins could do without, measured on a node of their own that takes its turn with the others. */
class Floor {
  readonly #player: Player;
  readonly #session: Session;
  readonly #parts = { start: [] as number[], add: [] as number[], del: [] as number[], unlink: [] as number[] };

  constructor(session: Session, player: Player) {
    this.#session = session;
    this.#player = player;
  }

  #note(part: "add" | "del" | "unlink", samples: readonly Sample[]): void {
    this.#parts[part].push(sum(samples.map(({ kernel }) => kernel)));
  }

  async add(number: number): Promise<void> {
    const samples = await this.#player.add(number, { mode: "trace-chain" });
    this.#note("add", samples);
    const empty = samples.map(() => ({ argv: [this.#session.driver.emptyProgram] }));
    this.#parts.start.push(span(await this.#player.rig.run(empty, { mode: "chain" })).wall);
  }

  /** The tracer does not follow the child that deletes a link, so every other pod measures that part. */
  async del(number: number): Promise<void> {
    if (number % 2 === 0) this.#note("del", await this.#player.del(number, { mode: "trace-chain" }));
    else this.#note("unlink", await this.#player.unlink(number));
  }

  of(...parts: ("add" | "del" | "unlink")[]): number {
    return sum((["start", ...parts] as const).map((part) => summarise(this.#parts[part]).median));
  }
}

async function fillAndEmpty(session: Session, kind: Kind, count: number): Promise<Row[]> {
  const rigs = await session.allRigs(kind.network ?? {}, TARGETS.has(`${kind.id}.add`));
  const players = rigs.map((rig) => new Player(rig, kind, count));
  const floorPlayer = new Player(await session.ourRig(kind.network), kind, count);
  const floor = new Floor(session, floorPlayer);
  for (const player of [...players, floorPlayer]) await player.addResident();
  const timings = { add: new Timings(), del: new Timings() };
  await session.settle();
  for (const verb of ["add", "del"] as const) {
    await session.takeTurns(verb.toUpperCase(), count, [...players, floor], async (player, number) => {
      if (player instanceof Floor) await player[verb](number);
      else timings[verb].add(player.rig.side, [span(await player[verb](number))]);
    });
  }
  return [
    timings.add.row(`${kind.id}.add`, `${kind.name}: ADD`, floor.of("add")),
    timings.del.row(`${kind.id}.del`, `${kind.name}: DEL`, floor.of("del", "unlink")),
  ];
}

export const plainPod: Scenario = (session) =>
  fillAndEmpty(session, { id: "pod", name: "Whole pod", portsEach: 0, isLimited: false }, session.size.pods);

export const podWithPort: Scenario = (session) =>
  fillAndEmpty(
    session,
    { id: "port", name: "With one host port", portsEach: 1, isLimited: false },
    session.size.fewerPods,
  );

export const nomadAllocation: Scenario = (session) => {
  const kind = { id: "nomad", name: "Nomad's chain with a port", portsEach: 1, isLimited: false, isNomads: true };
  return fillAndEmpty(session, kind, session.size.fewerPods);
};

export const limitedPod: Scenario = (session) =>
  fillAndEmpty(
    session,
    { id: "limits", name: "With bandwidth limits", portsEach: 0, isLimited: true },
    session.size.fewerPods,
  );

export const podWithManyPorts: Scenario = (session) => {
  const portsEach = session.isQuick ? MANY_PORTS / 10 : MANY_PORTS;
  const kind = { id: "ports", name: `With ${portsEach} host ports`, portsEach, isLimited: false };
  return fillAndEmpty(session, kind, session.isQuick ? 2 : 3);
};

export const masqueradedPod: Scenario = (session) => {
  const kind = { id: "masqpod", name: "Masqueraded", portsEach: 0, isLimited: false, network: { masquerade: true } };
  return fillAndEmpty(session, kind, session.size.fewerPods);
};

export const podsOnLegacy: Scenario = async (session) => {
  const port = {
    id: "legacy.port",
    name: "With one host port, iptables-legacy",
    portsEach: 1,
    network: { legacy: true },
  };
  const masqueraded = {
    id: "legacy.masq",
    name: "Masqueraded, iptables-legacy",
    portsEach: 0,
    network: { legacy: true, masquerade: true },
  };
  const rows: Row[] = [];
  for (const kind of [port, masqueraded]) {
    const measured = await fillAndEmpty(session, { ...kind, isLimited: false }, session.size.fewerPods);
    // The floor counts netlink requests, and iptables-legacy makes none.
    rows.push(...measured.map((row) => ({ ...row, floor: undefined })));
  }
  return rows;
};

/** On nodes with kube-proxy's rules, pods with a port and without take turns with a pod on a node that has no rules. */
export const podsBesideServices: Scenario = async (session) => {
  const services = session.isQuick ? 20 : 16_667;
  const beside = `beside ${(3 * services - 1).toLocaleString("en-US")} rules of kube-proxy`;
  const plain = { id: "services.pod", name: `Whole pod ${beside}`, portsEach: 0, isLimited: false };
  const withPort = { id: "services.port", name: `With one host port ${beside}`, portsEach: 1, isLimited: false };
  const alone = { ...plain, id: "services.alone", name: "Whole pod in the same turns, on a node with no rules" };
  const count = session.size.trials + 2;
  const cast: { kind: Kind; rig: Rig }[] = [{ kind: alone, rig: await session.ourRig() }];
  for (const rig of await session.rigs()) {
    session.progress(`Services (${rig.side})`);
    addIptablesServices(rig.node, services);
    cast.push({ kind: withPort, rig }, { kind: plain, rig });
  }
  const players = cast.map(({ kind, rig }) => ({ kind, player: new Player(rig, kind, count) }));
  await session.settle();
  const rows: Row[] = [];
  for (const verb of ["add", "del"] as const) {
    const timings = new Map([withPort, plain, alone].map((kind): [Kind, Timings] => [kind, new Timings()]));
    await session.takeTurns(verb.toUpperCase(), count, players, async ({ kind, player }, number) => {
      timings.get(kind)?.add(player.rig.side, [span(await player[verb](number))]);
    });
    for (const [kind, series] of timings)
      rows.push(series.row(`${kind.id}.${verb}`, `${kind.name}: ${verb.toUpperCase()}`));
  }
  return rows;
};
