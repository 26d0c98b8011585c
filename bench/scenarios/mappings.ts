// What other pods' host ports cost: a new mapping, and a new connection.
import type { Pod } from "../../testbed/throwaway-node.ts";
import { type Row, Series, summarise, Timings } from "../results.ts";
import type { AddResult, Rig, Sandbox } from "../rig.ts";
import type { Session } from "../session.ts";
import { CONTAINER_PORT, portmapCall } from "../whole-pod.ts";

const SUBNET = "10.244.0.1/20";
const OWN_PORT = 8080;
const FIRST_OTHER_PORT = 10_000;
const CALLS_PER_BATCH = 500;
const NODE_ADDRESS = "192.0.2.1";

/** The other pods have a mapping each, and an address high in the subnet, but no namespace or link of their own. */
function otherPod(number: number): { sandbox: Sandbox; port: number; address: string } {
  const sandbox = { name: `other${number}`, id: String(number).padStart(64, "e"), netns: "/run/netns/pod1" };
  return { sandbox, port: FIRST_OTHER_PORT + number, address: `10.244.${4 + (number >> 8)}.${number & 255}` };
}

function numbers(from: number, to: number): number[] {
  return Array.from({ length: to - from }, (_, offset) => from + offset);
}

async function addWithPortmap(rig: Rig, like: AddResult, others: readonly number[]): Promise<void> {
  const calls = others.map(otherPod).map(({ sandbox, port, address }) => {
    const ips = like.ips.map((ip) => ({ ...ip, address: ip.address.replace(/^[^/]+/, address) }));
    return portmapCall(rig, "ADD", sandbox, [port], { ...like, ips });
  });
  while (calls.length > 0) await rig.run(calls.splice(0, CALLS_PER_BATCH));
}

/** A thousand of the peer's ADDs would take minutes. So it adds one pod, and its rules are copied for the rest. */
async function addWithIptables(rig: Rig, like: AddResult, [first = 0, ...rest]: readonly number[]): Promise<void> {
  await addWithPortmap(rig, like, [first]);
  const model = otherPod(first);
  const saved = rig.node.must(["iptables-save", "-t", "nat"]).split("\n");
  const chain = /CNI-DN-\w+/.exec(saved.find((line) => line.includes(model.sandbox.id)) ?? "")?.[0];
  if (chain === undefined) throw new Error(`${rig.contender.version} made no iptables chain for a host port`);
  const rules = saved.filter((line) => line.includes(chain)).join("\n");
  const copies = rest.map((number) => {
    const { sandbox, port, address } = otherPod(number);
    return rules
      .replaceAll(chain, `CNI-DN-${String(number).padStart(21, "0")}`)
      .replaceAll(model.sandbox.id, sandbox.id)
      .replaceAll(` ${model.port} `, ` ${port} `)
      .replaceAll(` ${model.address}:`, ` ${address}:`);
  });
  // In a user namespace, one transaction has to fit the default buffer of a socket.
  while (copies.length > 0) {
    rig.node.must(["iptables-restore", "--noflush"], { input: `*nat\n${copies.splice(0, 25).join("\n")}\nCOMMIT\n` });
  }
}

async function addOthers(rig: Rig, like: AddResult, others: readonly number[]): Promise<void> {
  if (others.length > 0) await (rig.side === "ours" ? addWithPortmap : addWithIptables)(rig, like, others);
}

async function attachedPod(rig: Rig): Promise<{ pod: Pod; result: AddResult }> {
  const pod = rig.node.pod();
  await rig.add([pod]);
  return { pod, result: rig.takeResult(pod) };
}

export async function newMapping(session: Session): Promise<Row[]> {
  const players = [];
  for (const count of [0, 2 * session.size.crowd]) {
    const rig = await session.ourRig({ subnet: SUBNET });
    const { pod, result } = await attachedPod(rig);
    session.progress(`adding ${count} mappings`);
    await addOthers(rig, result, numbers(0, count));
    const calls = ["ADD", "DEL"].map((verb) => portmapCall(rig, verb, pod, [OWN_PORT], result));
    players.push({ rig, count, calls, timings: new Timings() });
  }
  await session.settle();
  await session.takeTurns("turn", session.size.repeats, players, async ({ rig, calls, timings }) => {
    timings.add("ours", (await rig.run(calls)).slice(0, 1));
  });
  return players.map(({ count, timings }) =>
    count === 0
      ? timings.row("mapping.alone", "portmap's ADD of one port, on an empty node")
      : timings.row("mapping.crowded", `portmap's ADD of one port, beside ${count.toLocaleString("en-US")} mappings`),
  );
}

/** Publishes a pod's port in the middle of `count` pods' mappings, since iptables tries them in order. */
async function publishedPort(rig: Rig, count: number): Promise<{ server: Pod; client: Pod }> {
  const { pod: server, result } = await attachedPod(rig);
  const half = Math.floor(count / 2);
  await addOthers(rig, result, numbers(0, half));
  await rig.run([portmapCall(rig, "ADD", server, [OWN_PORT], result)]);
  await addOthers(rig, result, numbers(half, count - 1));
  const client = rig.node.pod("client");
  rig.node.ip("link add uplink up type veth peer name eth0 netns client", `address add ${NODE_ADDRESS}/24 dev uplink`);
  client.ip("address add 192.0.2.2/24 dev eth0", "link set eth0 up");
  return { server, client };
}

export async function connections(session: Session): Promise<Row[]> {
  const loads = [1, session.size.crowd].map((count) => ({ count, rates: new Series<number>() }));
  const players = [];
  for (const { count, rates } of loads) {
    for (const rig of await session.rigs({ subnet: SUBNET })) {
      session.progress(`adding ${count} mappings (${rig.side})`);
      players.push({ side: rig.side, rates, ...(await publishedPort(rig, count)) });
    }
  }
  await session.settle();
  await session.takeTurns("turn", 2 * session.size.trials, players, ({ side, rates, server, client }) => {
    const args = [server.netns, CONTAINER_PORT, NODE_ADDRESS, OWN_PORT, 30 * session.size.repeats].map(String);
    rates.add(side, [Number(client.must([session.driver.connectProgram, ...args]))]);
  });
  return loads.map(({ count, rates }) => ({
    id: count === 1 ? "connections.alone" : "connections.crowded",
    work: `New connections through a host port, ${count === 1 ? "1 pod's mapping" : `${count.toLocaleString("en-US")} pods' mappings`}`,
    unit: "/s",
    ...rates.summaries(summarise),
  }));
}
