// The binary under the name host-local, over stores of every size.
import { mkdirSync, writeFileSync } from "node:fs";
import type { Call } from "../driver.ts";
import { type Row, Timings, together } from "../results.ts";
import { type Rig, STATE } from "../rig.ts";
import type { Session } from "../session.ts";

const NETWORK = "cbr0";
/** The network's address and the gateway come first. */
const FIRST_OFFSET = 2;
const NEARLY_FULL_FREE = 8;

class Store {
  readonly cycle = new Timings();
  readonly check = new Timings();
  readonly id: string;
  readonly name: string;
  readonly subnet: string;
  readonly addresses: readonly string[];

  constructor(id: string, kind: string, subnet: string, addresses: readonly string[]) {
    this.id = id;
    this.name =
      addresses.length === 0 ? `empty ${kind}` : `${addresses.length.toLocaleString("en-US")} leases, ${kind}`;
    this.subnet = subnet;
    this.addresses = addresses;
  }

  call(rig: Rig, verb: string, owner: string, overrides: object = {}): Call {
    const ipam = { type: "host-local", dataDir: `${STATE}/${this.id}`, ranges: [[{ subnet: this.subnet }]] };
    const sandbox = { name: owner, id: owner.padEnd(64, "0"), netns: "/run/netns/pod" };
    return rig.call(
      verb,
      sandbox,
      { cniVersion: "1.0.0", name: NETWORK, type: "bridge", ipam, ...overrides },
      ipam.type,
    );
  }

  /** Writes the leases as upstream leaves them, and adds one more, whose CHECK is returned. */
  async fill(rig: Rig): Promise<Call> {
    const directory = rig.node.path(`${STATE}/${this.id}/${NETWORK}`);
    mkdirSync(directory, { recursive: true });
    this.addresses.forEach((address, number) => {
      writeFileSync(`${directory}/${address}`, `${String(number).padStart(64, "f")}\r\neth0`);
    });
    const last = this.addresses.at(-1);
    if (last !== undefined) writeFileSync(`${directory}/last_reserved_ip.0`, last);
    const samples = await rig.run([this.call(rig, "ADD", "resident")]);
    return this.call(rig, "CHECK", "resident", { prevResult: JSON.parse(samples[0]?.output ?? "") as unknown });
  }

  async measure(rig: Rig, check: Call, repeats: number): Promise<void> {
    const calls = [this.call(rig, "ADD", "visitor"), this.call(rig, "DEL", "visitor"), check];
    const samples = await rig.run(Array.from({ length: repeats }, () => calls).flat());
    while (samples.length > 0) {
      this.cycle.add(rig.side, [together(samples.splice(0, 2))]);
      this.check.add(rig.side, samples.splice(0, 1));
    }
  }

  row(verb: "cycle" | "check"): Row {
    const work = { cycle: "ADD + DEL", check: "CHECK" }[verb];
    return this[verb].row(`leases.${this.id}.${verb}`, `host-local ${work}, ${this.name}`);
  }
}

function makeStores({
  leaseBits,
  leases,
}: Session["size"]): Record<"empty4" | "large4" | "full4" | "empty6" | "large6", Store> {
  const offsets = (count: number): number[] => Array.from({ length: count }, (_, number) => FIRST_OFFSET + number);
  const ipv4 = (offset: number): string => `10.1.${offset >> 8}.${offset & 255}`;
  const ipv6 = (offset: number): string => `fd00:1::${offset.toString(16)}`;
  const length = `/${32 - leaseBits}`;
  const [subnet4, subnet6] = [`10.1.0.0${length}`, "fd00:1::/64"];
  // The free addresses are spread out, so that every search has a long way to go.
  const stride = 2 ** leaseBits / NEARLY_FULL_FREE;
  const nearlyAll = offsets(2 ** leaseBits - FIRST_OFFSET - 1).filter((offset) => offset % stride !== stride / 2);
  return {
    empty4: new Store("empty", length, subnet4, []),
    large4: new Store("large", length, subnet4, offsets(leases).map(ipv4)),
    full4: new Store("full", `nearly full ${length}`, subnet4, nearlyAll.map(ipv4)),
    empty6: new Store("empty6", "IPv6 /64", subnet6, []),
    large6: new Store("large6", "IPv6 /64", subnet6, offsets(leases).map(ipv6)),
  };
}

/** Each call finds no index of ours, as on a directory that upstream has filled. */
async function firstCalls(session: Session, rigs: readonly Rig[], store: Store): Promise<Row> {
  const timings = new Timings();
  await session.takeTurns("first call", session.size.trials, rigs, async (rig, turn) => {
    rig.node.remove(`${STATE}/${store.id}/.flannelette`);
    timings.add(rig.side, await rig.run([store.call(rig, "ADD", `first${turn}x`)]));
  });
  return timings.row("leases.first", `host-local first ADD (builds our index), ${store.name}`);
}

/** A second network hands out the store's subnet too, so each one's ADD has to allow for the other's. */
async function sharedSubnet(session: Session, rigs: readonly Rig[], store: Store): Promise<Row> {
  const timings = new Timings();
  await session.takeTurns("two networks", session.size.trials, rigs, async (rig, turn) => {
    const owner = `turn${turn}x`;
    timings.add(rig.side, [
      together(await rig.run([store.call(rig, "ADD", owner, { name: "other" }), store.call(rig, "ADD", owner)])),
    ]);
  });
  return timings.row("leases.shared", `host-local ADD on each of two networks with one subnet, ${store.name}`);
}

export async function leases(session: Session): Promise<Row[]> {
  const { trials, repeats } = session.size;
  const stores = makeStores(session.size);
  const players: { rig: Rig; store: Store; check: Call }[] = [];
  const rigs = await session.rigs();
  for (const rig of rigs) {
    rig.node.pod("pod");
    for (const store of Object.values(stores)) {
      session.progress(`writing ${store.name} (${rig.side})`);
      players.push({ rig, store, check: await store.fill(rig) });
    }
  }
  await session.settle();
  await session.takeTurns("turn", trials, players, async ({ rig, store, check }, turn) => {
    const isSlow = rig.side === "peer" && store.addresses.length > 0;
    if (!isSlow) await store.measure(rig, check, repeats / 2);
    else if (turn % 3 === 0) await store.measure(rig, check, 1);
  });
  return [
    ...Object.values(stores).flatMap((store) => [store.row("cycle"), store.row("check")]),
    await firstCalls(session, rigs, stores.large4),
    await sharedSubnet(session, rigs, stores.large4),
  ];
}
