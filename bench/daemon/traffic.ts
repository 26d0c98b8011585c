// What traffic between pods on two nodes costs, with each daemon configured as its own manifest has it.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { parse } from "yaml";
import { CHECKOUT } from "../../scripts/lib/paths.ts";
import { NET_CONF } from "../../testbed/daemon-process.ts";
import type { Pod } from "../../testbed/throwaway-node.ts";
import { addIptablesServices } from "../services.ts";
import type { Member } from "./cluster.ts";
import { NETWORK } from "./nodes.ts";
import { type DaemonRow, median, type Run } from "./scenarios.ts";

const SERVICES = 500;
const TURNS = 15;
/** Our daemons have chosen the way to each other within this time. */
const SETTLE_MS = 5000;

const KINDS = [
  { mode: "exchange", work: "request and answer", count: 10_000 },
  { mode: "connect", work: "new connection", count: 2000 },
  { mode: "bulk", work: "megabyte in bulk", count: 400 },
];

interface Pair {
  readonly members: readonly Member[];
  readonly client: Pod;
  /** The path of the server's namespace, as the other node sees it. */
  readonly server: string;
  readonly serverAddress: string;
}

function ourDefaultBackend(): unknown {
  return (parse(readFileSync(join(CHECKOUT, "deploy/chart/values.yaml"), "utf8")) as { backend: unknown }).backend;
}

const inSubnet = ({ subnet }: Member, host: number): string => subnet.replace(".0/24", `.${host}`);

function addPod(member: Member): Pod {
  const { node } = member;
  const pod = node.pod();
  node.sh("echo 1 >/proc/sys/net/ipv4/ip_forward");
  node.ip(
    "link add cni0 up type bridge",
    `link add veth0 up mtu 1450 master cni0 type veth peer name eth0 mtu 1450 netns ${pod.name}`,
    `address add ${inSubnet(member, 1)}/24 dev cni0`,
  );
  pod.ip(
    "link set eth0 up",
    `address add ${inSubnet(member, 2)}/24 dev eth0`,
    `route add default via ${inSubnet(member, 1)}`,
  );
  return pod;
}

/** The nodes get a cable of their own, since a real switch costs them nothing. */
async function startPair({ cluster }: Run, binary: string, side: number): Promise<Pair> {
  const [near, far] = [await cluster.join([binary, "--iface=cable"]), await cluster.join([binary, "--iface=cable"])];
  near.node.ip(`link add cable type veth peer name cable netns ${far.node.pid}`);
  for (const [position, { node, daemon }] of [near, far].entries()) {
    node.ip(`address add 192.168.${side}.${position + 1}/24 dev cable`, "link set cable up");
    if (side === 0) node.write(NET_CONF, JSON.stringify({ Network: NETWORK, Backend: ourDefaultBackend() }));
    addIptablesServices(node, SERVICES);
    daemon.start();
  }
  await near.daemon.until("it had a route to its peer", () => near.node.ip("route").includes(far.subnet), 100);
  return {
    members: [near, far],
    client: addPod(near),
    server: far.node.path(addPod(far).netns),
    serverAddress: inSubnet(far, 2),
  };
}

async function measureKinds(run: Run, program: string, pairs: readonly Pair[], place: string): Promise<DaemonRow[]> {
  await setTimeout(SETTLE_MS);
  return KINDS.map(({ mode, work, count }) => {
    const samples = pairs.map((): number[] => []);
    for (let turn = 0; turn < (run.isQuick ? 1 : TURNS); turn++) {
      for (const [side, { client, server, serverAddress }] of pairs.entries()) {
        samples[side]?.push(Number(client.must([program, server, serverAddress, mode, `${count}`])));
      }
    }
    return { work: `Between pods ${place}: ${work}`, unit: "µs", values: samples.map(median) };
  });
}

export async function podTraffic(run: Run): Promise<DaemonRow[]> {
  const program = join(run.workspace, "traffic");
  execFileSync("gcc", ["-O2", "-Wall", "-static", "-s", "-o", program, join(import.meta.dirname, "traffic.c")]);
  const pairs: Pair[] = [];
  for (const [side, binary] of run.binaries.entries()) pairs.push(await startPair(run, binary, side));
  const members = pairs.flatMap((pair) => pair.members);
  const onLan = await measureKinds(run, program, pairs, "on a LAN");
  // Like a cloud's network, the cable now drops packets from pods' addresses.
  const input = `table netdev cloud { chain in { type filter hook ingress device cable priority 0; ip saddr ${NETWORK} drop; }; }\n`;
  for (const { node } of members) node.must(["nft", "-f", "-"], { input });
  const inCloud = await measureKinds(run, program, pairs, "in a cloud");
  await run.cluster.remove(members);
  return [...onLan, ...inCloud];
}
