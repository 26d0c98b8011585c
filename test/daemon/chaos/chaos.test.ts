// Random damage to the kernel, the store and the wire, while packets flow. The times to heal are reported, and not judged.
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { effort, SEED } from "../../support/effort.ts";
import { expectAnswers } from "../../support/host-ports.ts";
import { Random } from "../../support/random.ts";
import { eventually, recordChanges, useKubernetes, useLan } from "../support/index.ts";
import { type ChaosCluster, startCluster } from "./cluster.ts";
import { FAMILIES } from "./damage.ts";

const lan = useLan();
const kubernetes = useKubernetes(lan);

const DAMAGES = effort(16, 500);
type Family = keyof typeof FAMILIES;

function distribution(times: number[]) {
  const sorted = times.toSorted((a, b) => a - b);
  const at = (share: number) => sorted[Math.ceil(share * sorted.length) - 1];
  const quick = times.filter((ms) => ms <= 1000).length;
  return `${times.length} times, ${quick} within a second; median ${at(0.5)}, 90% ${at(0.9)}, 99% ${at(0.99)}, longest ${at(1)} ms`;
}

/** A sound cluster draws no alert, no change in the kernel and no write to the store. */
async function expectPeace({ members, daemons, alerts }: ChaosCluster) {
  const versions = () =>
    Promise.all(members.map(async ({ node }) => (await kubernetes.node(node.name)).metadata.resourceVersion));
  const logged = () => daemons.map((daemon) => daemon.lines(/ (info|warning): /));
  const changes = await Promise.all(members.slice(0, 3).map(({ node }) => recordChanges(node)));
  // The reports of the last mends are paced, and may still be on their way.
  await eventually(async () => {
    const before = [await versions(), logged()];
    for (let second = 0; second < effort(5, 70); second++) {
      await setTimeout(1000);
      expect(await alerts()).toEqual([]);
    }
    expect([await versions(), logged()]).toEqual(before);
  }, 600_000);
  for (const list of changes) expect(await list()).toEqual([]);
}

test(`${DAMAGES} damages are mended or named, and nothing else is touched`, async ({ annotate }) => {
  const cluster = await startCluster(lan, kubernetes);
  const { members, victims, alerts, traffic } = cluster;
  const describeAll = () => victims.map((member) => member.describe());
  const sound = describeAll();
  const random = new Random(SEED);
  const weights = Object.fromEntries(Object.entries(FAMILIES).map(([name, { weight }]) => [name, weight])) as Record<
    Family,
    number
  >;
  const times = { mended: [] as number[], fallback: [] as number[] };
  const slow: string[] = [];
  let named = 0;

  for (let count = 0; count < DAMAGES; count++) {
    // Even a short run has each family.
    const family = (Object.keys(FAMILIES)[count] as Family) ?? random.weighted(weights);
    const [kind, damage] = random.pick(Object.entries(FAMILIES[family].kinds));
    const victim = random.pick(victims);
    const other = random.pick(members.filter((member) => member !== victim));
    const story = `damage ${count} of FLANNELETTE_SEED=${SEED}: ${kind}, on ${victim.node.name}`;
    try {
      const outcome = await damage({ cluster, victim, other, random });
      if (outcome === "named") named++;
      else (family === "fallback" ? times.fallback : times.mended).push(outcome);
      if (family !== "fallback" && Number(outcome) > 1000) slow.push(`${kind}: ${outcome} ms`);
      await eventually(() => expect(describeAll()).toEqual(sound));
      await Promise.all(traffic.map((stream) => stream.flows(3)));
      if (outcome === "named") await eventually(async () => expect(await alerts()).toEqual([]));
    } catch (error) {
      error.message = `${story}\n${error.message}`;
      throw error;
    }
  }

  for (const { node } of members) expectAnswers(lan.hub, { [`tcp ${node.address} 8080`]: "pod" });
  await expectPeace(cluster);
  await annotate(
    `mended: ${distribution(times.mended)}\nfell back to the tunnel: ${distribution(times.fallback)}\n` +
      `named by an alert: ${named}\n${slow.join("\n")}`,
  );
});
