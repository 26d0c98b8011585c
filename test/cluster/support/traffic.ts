// Steady traffic to pods, which must not lose a connection while something else goes on.
import { once } from "node:events";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import type { Namespace } from "../../support/index.ts";
import type { Cluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";
import { POD_PORTS, type Ports, type RunningPod } from "./pods.ts";

const CLIENT = join(import.meta.dirname, "traffic-client.ts");
const ENOUGH_ROUNDS = 10;

/** TCP would hide a short outage by sending its SYN again, but the kernel counts that. */
function resentSyns(ns: Namespace) {
  const lines = ns.must(["cat", "/proc/net/netstat"]).split("\n");
  const [names, values] = lines.filter((line) => line.startsWith("TcpExt:")).map((line) => line.split(" "));
  return BigInt(values[names.indexOf("TCPSynRetrans")]);
}

function startStream(name: string, from: Namespace, address: string, ports: Ports) {
  const resentBefore = resentSyns(from);
  const client = from.start([process.execPath, CLIENT, address, String(ports.http), String(ports.echo)]);
  onTestFinished(() => void client.stdin.end());
  const ended = once(client, "close");
  const complaint = text(client.stderr);
  let rounds = 0;
  client.stdin.on("error", () => {});
  client.stdout.on("data", (lines) => (rounds += String(lines).split("\n").length - 1));

  return {
    async expectFlowing() {
      // Rounds that were printed earlier may still wait in the pipe.
      await sleep(100);
      const goal = rounds + ENOUGH_ROUNDS;
      await eventually(() => expect(rounds >= goal || client.exitCode !== null, `${name} goes on`).toBe(true));
      if (client.exitCode !== null) throw new Error(`${name} broke after ${rounds} rounds: ${await complaint}`);
    },
    async stop() {
      client.stdin.end();
      const [status] = await ended;
      const outcome = { status, complaint: await complaint, resentSyns: resentSyns(from) - resentBefore };
      expect(outcome, name).toEqual({ status: 0, complaint: "", resentSyns: 0n });
      return rounds;
    },
  };
}

/**
 * Starts two streams to each pod: from the pod on the other node, and from outside through its host ports. Returns
 * once all flow. `expectNothingLost` checks that they still do, and ends them.
 */
export async function startTraffic(cluster: Cluster, pods: RunningPod[]) {
  const streams = pods.flatMap((pod) => {
    const peer = pods.find(({ node }) => node !== pod.node)!;
    return [
      startStream(`traffic from ${peer.name} to ${pod.name}`, peer.sandbox, pod.address, POD_PORTS),
      startStream(`traffic to the host ports of ${pod.name}`, cluster.client, pod.node.address, pod.hostPorts),
    ];
  });
  const expectFlowing = () => Promise.all(streams.map((stream) => stream.expectFlowing()));
  await expectFlowing();
  return {
    async expectNothingLost() {
      await expectFlowing();
      const rounds = await Promise.all(streams.map((stream) => stream.stop()));
      console.log(`${rounds.reduce((a, b) => a + b)} connections to ${pods.map(({ name }) => name).join(" and ")}`);
    },
  };
}
