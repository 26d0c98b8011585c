// Steady traffic to pods, which must not lose a connection while something else goes on.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import type { Namespace } from "../../support/index.ts";
import type { Cluster } from "./cluster.ts";
import { POD_PORTS, type Ports, type RunningPod } from "./pods.ts";

const CLIENT = join(import.meta.dirname, "traffic-client.ts");

/** TCP would hide a short outage by sending its SYN again, but the kernel counts that. */
function resentSyns(ns: Namespace) {
  const lines = ns.must(["cat", "/proc/net/netstat"]).split("\n");
  const [names, values] = lines.filter((line) => line.startsWith("TcpExt:")).map((line) => line.split(" "));
  return Number(values[names.indexOf("TCPSynRetrans")]);
}

function startStream(name: string, from: Namespace, address: string, ports: Ports) {
  const resentBefore = resentSyns(from);
  const client = from.start([process.execPath, CLIENT, address, String(ports.http), String(ports.echo)]);
  const answers = createInterface(client.stdout)[Symbol.asyncIterator]();
  const complaint = text(client.stderr);
  client.stdin.on("error", () => {}); // A client that has ended says why on stderr.

  return {
    /** Returns the number of connections so far. */
    async expectUnbroken() {
      client.stdin.write("\n");
      const { value, done } = await answers.next();
      if (done) throw new Error(`${name} broke: ${await complaint}`);
      expect(resentSyns(from) - resentBefore, `SYNs sent again by the source of ${name}`).toBe(0);
      return Number(value);
    },
    async stop() {
      client.stdin.end();
      await complaint;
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
  const stop = async () => void (await Promise.all(streams.map((stream) => stream.stop())));
  const expectUnbroken = () => Promise.all(streams.map((stream) => stream.expectUnbroken()));
  onTestFinished(stop);
  await expectUnbroken();
  return {
    async expectNothingLost() {
      const connections = (await expectUnbroken()).reduce((sum, count) => sum + count);
      console.log(`${connections} connections to ${pods.map(({ name }) => name).join(" and ")}, none lost`);
      await stop();
    },
  };
}
