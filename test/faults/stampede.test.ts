import { expect, test } from "vitest";
import { effort } from "../support/effort.ts";
import { addresses, addressesOf, expectReachable, leases, newNode, nftObjects } from "../support/index.ts";
import { footprint } from "./support/footprint.ts";
import { inParallel } from "./support/pool.ts";
import { STOCK, WITH_IPTABLES, WITH_RULES } from "./support/setups.ts";

const PODS = 250;
const AT_A_TIME = 64;

test.for(effort([WITH_RULES, WITH_IPTABLES[0]], [STOCK, WITH_RULES, WITH_IPTABLES[0]]))(
  "250 ADDs, 64 at a time, on a node with no bridge ($name)",
  async (setup) => {
    const node = await newNode(setup.node);
    const pods = node.pods(PODS);
    const all = async (verb: string, configOf = (_position: number) => setup.config) => {
      const replies = await inParallel([...pods.entries()], AT_A_TIME, ([position, pod]) =>
        node.cniAsync(verb, pod, configOf(position)),
      );
      expect(replies.flatMap((reply) => reply.error?.text ?? (reply.stderr || []))).toEqual([]);
      return replies.map((reply) => reply.json);
    };

    const results = await all("ADD");
    const given = pods.flatMap((pod, position) =>
      addressesOf(results[position]).map((ip) => [ip, `${pod.id}\r\neth0`]),
    );
    const gateways = results[0].ips.map((ip) => `${ip.gateway}/${ip.address.split("/")[1]}`);
    expect(Object.entries(leases(node)).sort()).toEqual(given.sort());
    expect(addresses(node, "cni0")).toEqual(gateways);
    expect(new Set(results.map((result) => result.interfaces[0].mac)).size, "MACs reported for the bridge").toBe(1);
    if (setup === WITH_RULES) {
      expect(nftObjects(node, "rule").filter((rule) => rule.table === "flannelette")).toHaveLength(2);
      expect(nftObjects(node, "set").map((set) => set.elem.length)).toEqual([PODS, PODS]);
    }
    for (const address of addressesOf(results.at(-1))) expectReachable(pods[0], address);
    await all("CHECK", (position) => ({ ...setup.config, prevResult: results[position] }));

    await all("DEL");
    expect(footprint(node)).toEqual([]);
  },
);

test("of simultaneous ADDs for one pod, exactly one succeeds, and the others do it no harm", async () => {
  const node = await newNode(WITH_RULES.node);
  for (const pod of node.pods(10)) {
    const replies = await Promise.all(Array.from({ length: 8 }, () => node.cniAsync("ADD", pod, WITH_RULES.config)));
    expect(replies.map((reply) => reply.error?.code ?? 0).sort()).toEqual([0, ...Array(7).fill(100)]);
    node.check(pod, WITH_RULES.config, replies.find((reply) => !reply.error)!.json);
    const dels = await Promise.all(Array.from({ length: 4 }, () => node.cniAsync("DEL", pod, WITH_RULES.config)));
    expect(dels.flatMap((reply) => reply.error?.text ?? [])).toEqual([]);
    expect(footprint(node)).toEqual([]);
  }
});
