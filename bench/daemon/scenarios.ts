// The daemon's scenarios. Each takes the daemons' files, ours first, and gives rows with one value for each.
import { once } from "node:events";
import { statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { summarise } from "../results.ts";
import type { Cluster, Member } from "./cluster.ts";
import { createCrowdNode, heartbeat } from "./nodes.ts";
import { footprintBytes, processorMs, residentBytes, routeCount } from "./usage.ts";

export interface DaemonRow {
  readonly work: string;
  readonly unit: "ms" | "µs" | "MB" | "millicores" | "";
  readonly values: readonly number[];
}

export interface Run {
  readonly cluster: Cluster;
  readonly binaries: readonly string[];
  /** A directory for the files of this run. */
  readonly workspace: string;
  readonly isQuick: boolean;
}

const ECHO = [process.execPath, join(import.meta.dirname, "echo.ts")];
const TRACE = "/run/trace";
const HEARTBEATS = 100;
/** A daemon has finished starting within this time of its last route. */
const SETTLE_MS = 2000;

export const median = (values: readonly number[]): number => summarise(values).median;

/** Measures each daemon `count` times, taking turns. Returns the samples of each. */
async function inTurns<T>(run: Run, count: number, measure: (binary: string) => Promise<T>): Promise<T[][]> {
  const sides = run.binaries.map((binary) => ({ binary, samples: [] as T[] }));
  for (let turn = 0; turn < (run.isQuick ? 1 : count); turn++) {
    for (const { binary, samples } of sides) samples.push(await measure(binary));
  }
  return sides.map(({ samples }) => samples);
}

async function timeFirstPacket(cluster: Cluster, binary: string): Promise<number> {
  const [near, far] = [await cluster.join([binary]), await cluster.join([binary])];
  const sender = near.node.start([...ECHO, far.subnet.replace("/24", "")]);
  await Promise.all([once(sender.stdout, "data"), once(far.node.start(ECHO).stdout, "data")]);
  let isAnswered = false;
  sender.stdout.once("data", () => (isAnswered = true));
  for (const { daemon } of [near, far]) daemon.start();
  const milliseconds = await near.daemon.until("a packet crossed the overlay", () => isAnswered);
  await cluster.remove([near, far]);
  return milliseconds;
}

export async function firstPacket(run: Run): Promise<DaemonRow[]> {
  const samples = await inTurns(run, 5, (binary) => timeFirstPacket(run.cluster, binary));
  return [{ work: "Start to the first packet between nodes", unit: "ms", values: samples.map(median) }];
}

/** Has `measure` look at a settled cluster of two nodes, which run one daemon each, or both ours if there is no peer. */
async function onTwoNodes<T>(
  { cluster, binaries }: Run,
  commandFor: (binary: string) => string[],
  measure: (measured: Member[], all: Member[]) => Promise<T>,
): Promise<T> {
  const members: Member[] = [];
  for (const binary of [...binaries, ...binaries].slice(0, 2)) members.push(await cluster.join(commandFor(binary)));
  for (const { daemon } of members) daemon.start();
  for (const { node, daemon } of members) {
    await daemon.until("it had a route to its peer", () => node.ip("route").includes("flannel.1"), 100);
  }
  await setTimeout(SETTLE_MS);
  const result = await measure(members.slice(0, binaries.length), members);
  await cluster.remove(members);
  return result;
}

/** Returns by how much a counter of each member rises during `work`. */
async function riseDuring(
  members: Member[],
  counter: (member: Member) => number,
  work: () => Promise<void>,
): Promise<number[]> {
  const before = members.map(counter);
  await work();
  return members.map((member, side) => counter(member) - (before[side] ?? 0));
}

export function atRest(run: Run): Promise<DaemonRow[]> {
  const seconds = run.isQuick ? 5 : 60;
  return onTwoNodes(
    run,
    (binary) => [binary],
    async (members) => {
      const used = await riseDuring(
        members,
        ({ daemon }) => processorMs(daemon.pid),
        () => setTimeout(seconds * 1000),
      );
      const megabytes = members.map(({ daemon }) => residentBytes(daemon.pid) / 1e6);
      return [
        { work: "Memory at rest, two nodes", unit: "MB", values: megabytes },
        { work: "Processor time at rest", unit: "millicores", values: used.map((ms) => ms / seconds) },
      ];
    },
  );
}

/** With -D the daemon keeps its place as our child, and so ends with its node. */
function traced(calls: string, command: readonly string[]): string[] {
  return ["strace", "-D", "-f", "-qq", "-o", TRACE, "-e", `trace=${calls}`, ...command];
}

/** Counts the traced calls that match. Every daemon makes some as it starts, so none means that the trace is blind. */
function callsMatching({ node }: Member, pattern: RegExp): number {
  const lines = node.read(TRACE).split("\n");
  const count = lines.filter((line) => pattern.test(line)).length;
  if (count === 0) throw new Error(`strace has seen no call like ${pattern.source}`);
  return count;
}

export function programs(run: Run): Promise<DaemonRow[]> {
  const seconds = run.isQuick ? 5 : 20;
  return onTwoNodes(
    run,
    (binary) => traced("execve", [binary]),
    async (members) => {
      const counts = await riseDuring(
        members,
        (member) => callsMatching(member, /execve\(/),
        () => setTimeout(seconds * 1000),
      );
      return [
        { work: "Programs started in a minute at rest", unit: "", values: counts.map((n) => (n * 60) / seconds) },
      ];
    },
  );
}

export function heartbeats(run: Run): Promise<DaemonRow[]> {
  return onTwoNodes(
    run,
    (binary) => traced("sendto,sendmsg", [binary, "--iptables-resync=3600"]),
    async (members, all) => {
      const beats = all.flatMap(({ name }) => Array.from({ length: HEARTBEATS }, (_, beat) => heartbeat(name, beat)));
      const values = await riseDuring(
        members,
        (member) => callsMatching(member, /nlmsg_len=/),
        () => run.cluster.send(beats).then(() => setTimeout(1000)),
      );
      return [{ work: `Netlink requests for ${HEARTBEATS} heartbeats of each Node`, unit: "", values }];
    },
  );
}

function expectPeers({ node }: Member, peers: number): void {
  for (const command of ["ip route show", "ip -4 neighbour show nud permanent", "bridge fdb show"]) {
    const count = node.sh(`${command} dev flannel.1`).split("\n").length - 1;
    if (count !== peers) throw new Error(`"${command}" lists ${count} of ${peers} peers`);
  }
}

async function joinCrowd(cluster: Cluster, binary: string, peers: number): Promise<{ ms: number; bytes: number }> {
  const member = await cluster.join([binary]);
  const { node, daemon } = member;
  // The device's own address brings one route too.
  const wanted = routeCount(node.pid) + 1 + peers;
  let bytes = 0;
  const sample = (): void => void (bytes = Math.max(bytes, footprintBytes(daemon.pid)));
  daemon.start();
  const hasAllRoutes = (): boolean => {
    sample();
    return routeCount(node.pid) >= wanted;
  };
  const ms = await daemon.until("it had a route to every peer", hasAllRoutes, 10);
  // A sync that finds everything in place reads the most from the kernel, and one comes within five seconds.
  for (const end = performance.now() + 6000; performance.now() < end; await setTimeout(10)) sample();
  expectPeers(member, peers);
  await cluster.remove([member]);
  return { ms, bytes };
}

/** It leaves the crowd in the cluster, so it comes last. */
export async function crowd(run: Run): Promise<DaemonRow[]> {
  const size = run.isQuick ? 200 : 5000;
  await run.cluster.send(Array.from({ length: size - 1 }, (_, number) => createCrowdNode(number)));
  const sides = await inTurns(run, 3, (binary) => joinCrowd(run.cluster, binary, size - 1));
  const nodes = `${size.toLocaleString("en-US")} Nodes`;
  const peaks = sides.map((samples) => Math.max(...samples.map(({ bytes }) => bytes)) / 1e6);
  const times = sides.map((samples) => median(samples.map(({ ms }) => ms)));
  return [
    { work: `Start to all peers programmed, ${nodes}`, unit: "ms", values: times },
    { work: `Peak of all its processes, ${nodes} of 10 kB`, unit: "MB", values: peaks },
  ];
}

export function fileSize({ binaries }: Run): Promise<DaemonRow[]> {
  const values = binaries.map((binary) => statSync(binary).size / 1e6);
  return Promise.resolve([{ work: "The daemon's file", unit: "MB", values }]);
}
