// Packets between two pods on one bridge.
import { once } from "node:events";
import type { Pod } from "../../testbed/throwaway-node.ts";
import { type Row, Series, summarise } from "../results.ts";
import type { Session } from "../session.ts";

interface IperfReport {
  readonly end: { readonly sum_received: { readonly bits_per_second: number } };
}

async function gigabits(client: Pod, server: Pod, address: string): Promise<number> {
  const listener = server.start(["iperf3", "--server", "--one-off", "--forceflush"]);
  const ended = once(listener, "close");
  // Its first words come once it listens.
  await Promise.race([once(listener.stdout, "data"), ended]);
  const report = client.must(["iperf3", "--client", address, "--time", "1", "--json"]);
  await ended;
  return (JSON.parse(report) as IperfReport).end.sum_received.bits_per_second / 1e9;
}

function roundTripsInMicroseconds(client: Pod, address: string, count: number): number[] {
  const output = client.must(["ping", "-n", "-i", "0.002", "-c", String(count), address]);
  return [...output.matchAll(/time=([\d.]+) ms/g)].map((match) => Math.round(1000 * Number(match[1])));
}

export async function traffic(session: Session): Promise<Row[]> {
  const { trials, repeats } = session.size;
  const players = (await session.rigs()).map((rig) => ({ rig, client: rig.node.pod(), server: rig.node.pod() }));
  for (const { rig, client, server } of players) await rig.add([client, server]);
  await session.settle();
  const [rates, roundTrips] = [new Series<number>(), new Series<number>()];
  await session.takeTurns("iperf3", trials, players, async ({ rig, client, server }) => {
    rates.add(rig.side, [await gigabits(client, server, rig.addressOf(server))]);
  });
  await session.takeTurns("ping", repeats / 4, players, ({ rig, client, server }) => {
    roundTrips.add(rig.side, roundTripsInMicroseconds(client, rig.addressOf(server), 40));
  });
  return [
    { id: "traffic.iperf3", work: "Pod-to-pod throughput (iperf3)", unit: "Gbit/s", ...rates.summaries(summarise) },
    { id: "traffic.ping", work: "Pod-to-pod round trip (ping)", unit: "µs", ...roundTrips.summaries(summarise) },
  ];
}
