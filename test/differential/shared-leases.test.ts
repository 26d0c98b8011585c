// Upstream and we allocate from one directory at the same moment, as during the swap itself.
import { describe, expect } from "vitest";
import {
  addresses,
  addressesOf,
  flannelConfig,
  hostLocalConfig,
  IPV4,
  leases,
  LEASES,
  OUR_PLUGINS,
  rangeSets,
  test,
  type Reply,
  type TestNode,
} from "../support/index.ts";
import { rendered, UPSTREAM } from "./support/upstream.ts";

const FULL = "no IP addresses available";

function expectOneLeaseEach(node: TestNode, network: string, holders: [id: string, reply: Reply][]) {
  const given = holders.map(([id, reply]) => [addressesOf(reply.json)[0], `${id}\r\neth0`]);
  expect(Object.entries(leases(node, network)).sort()).toEqual(given.sort());
}

// ramfs has timestamps as coarse as those of any file system before Linux 6.13.
describe.for(["tmpfs", "ramfs"])("on %s", (fileSystem) => {
  const mount = (node: TestNode) => node.sh(`mkdir -p ${LEASES}; mount -n -t ${fileSystem} none ${LEASES}`);

  test("host-local never gives an address twice, and never calls a range full that is not", async ({ node, pod }) => {
    mount(node);
    // Exactly as many addresses as the workers hold at most, so one address wrongly thought taken fails an ADD.
    const [workers, heldByEach, rounds] = [8, 2, 20];
    const config = hostLocalConfig({
      ranges: [[{ subnet: "10.1.0.0/24", rangeEnd: `10.1.0.${1 + workers * heldByEach}` }]],
    });
    const holders = new Map<string, Reply>();

    async function call(verb: string, id: string, byUpstream: boolean) {
      const reply = await node.cniAsync(verb, pod, config, { ...(byUpstream && UPSTREAM), id });
      expect(reply.error).toBeUndefined();
      return reply;
    }
    async function work(worker: number) {
      for (let round = 0; round < rounds; round++) {
        if (round >= heldByEach) {
          const oldest = `w${worker}-${round - heldByEach}`;
          holders.delete(oldest);
          await call("DEL", oldest, (worker + round) % 3 === 0);
        }
        const reply = await call("ADD", `w${worker}-${round}`, worker % 2 === 0);
        expect([...holders.values()].flatMap(({ json }) => addressesOf(json))).not.toContain(
          addressesOf(reply.json)[0],
        );
        holders.set(`w${worker}-${round}`, reply);
      }
    }
    await Promise.all(Array.from({ length: workers }, (_, worker) => work(worker)));

    expectOneLeaseEach(node, "net", [...holders]);
  });

  test("a change that upstream makes within the same clock tick is seen", ({ node, pod }) => {
    mount(node);
    node.write("/run/config", JSON.stringify(hostLocalConfig({ ranges: rangeSets("10.1.0.0/30") })));
    // One shell runs them all, since the test's own round trips would let the clock move on.
    const script = `
      export CNI_NETNS="$3" CNI_IFNAME=eth0 CNI_PATH=/none
      call() { CNI_COMMAND=$2 CNI_CONTAINERID=$3 "$1/host-local" </run/config; }
      for round in $(seq 50); do
        call "$1" ADD ours; call "$2" DEL ours; call "$1" ADD next; call "$1" DEL next
        call "$2" ADD theirs; call "$1" DEL theirs
      done`;

    const results = node.sh(script, OUR_PLUGINS, UPSTREAM.from!, pod.netns);

    expect(results.match(/10\.1\.0\.2\/30/g)).toHaveLength(150);
    expect(leases(node, "net")).toEqual({});
  });

  test("when the range runs out, no lease of an upstream ADD under way is taken for dead", async ({ node }) => {
    mount(node);
    node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.1.1/28" });
    const theirConfig = rendered({}, ["10.244.1.0/28"]);
    const [first, ...others] = node.pods(32);
    const add = (pod, i: number) =>
      i % 2 ? node.cniAsync("ADD", pod, flannelConfig()) : node.cniAsync("ADD", pod, theirConfig, UPSTREAM);

    // The bridge comes first: racing for it is not what this is about.
    const replies = [await add(first, 0), ...(await Promise.all(others.map(add)))];

    const outcomes = [first, ...others].map((pod, i) => ({ pod, reply: replies[i] }));
    const served = outcomes.filter(({ reply }) => !reply.error);
    for (const { error } of replies) if (error) expect(error.text).toContain(FULL);
    expect(served).toHaveLength(13);
    expectOneLeaseEach(
      node,
      "cbr0",
      served.map(({ pod, reply }) => [pod.id, reply]),
    );
    for (const { pod, reply } of served) expect(addresses(pod)).toEqual([reply.json.ips[0].address]);
  });
});
