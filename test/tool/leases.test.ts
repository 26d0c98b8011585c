import { expect, test } from "vitest";
import { addressesOf, bridgeConfig, DUAL_STACK, expectNothingLeft, expectReachable } from "../support/index.ts";
import { hostVeth, IPV4, leases, LEASES, STOCK_CONFIG, SUBNET_FILE, UPSTREAM_PLUGINS } from "../support/index.ts";
import { flannelConfig, rangeSets, type Pod, type TestNode } from "../support/index.ts";
import { addPods, CONF_DIR, CONFLIST, conflist, stockNode, TOOL, tool, toolJson } from "./support.ts";

function addAsUpstream(node: TestNode, pod: Pod) {
  node.installUpstream("host-local");
  const config = bridgeConfig({ name: "cbr0" }, { ranges: rangeSets("10.244.1.0/24") });
  node.add(pod, config, { from: UPSTREAM_PLUGINS });
}

function states(node: TestNode) {
  return toolJson(node, "leases").leases.map((lease) => lease.state);
}

test("leases lists who holds what, with a bar for each range", async () => {
  const node = await stockNode({ subnet: { ...DUAL_STACK, FLANNEL_SUBNET: "10.244.1.1/29" } });
  const [live, dead] = addPods(node, 2);
  const veth = hostVeth(node, live).ifname;
  node.vanish(dead);

  const owner = { network: "cbr0", namespace: "shop", interface: "eth0", hostPorts: [] };
  const first = { ...owner, pod: live.name, container: live.id, veth, state: "live" };
  const second = { ...owner, pod: dead.name, container: dead.id, veth: null, state: "dead" };
  const report = toolJson(node, "leases");
  expect(report.leases).toEqual([
    { ...first, address: "10.244.1.2" },
    { ...second, address: "10.244.1.3" },
    { ...first, address: "fd00:10:244:1::2" },
    { ...second, address: "fd00:10:244:1::3" },
  ]);
  expect(report.ranges).toMatchObject([
    { range: "10.244.1.1-10.244.1.6", capacity: 5, used: 2, dead: 1 },
    { capacity: 2 ** 64, used: 2, dead: 1 },
  ]);
  const text = node.must([TOOL, "leases"]);
  expect(text).toContain("[########------------] 2 of 5 used, 1 dead");
  expect(text).toContain("2 of about 2^64 used");
  expect(text).toMatch(new RegExp(`10.244.1.2 +shop +${live.name} +${live.id.slice(0, 13)} +eth0 +${veth} +live\n`));
});

test("addresses are in numeric order, and leases that name nobody are listed", async () => {
  const node = await stockNode();
  for (const last of [10, 9, 100]) node.write(`${LEASES}/cbr0/10.244.1.${last}`, "");
  expect(toolJson(node, "leases").leases).toMatchObject(
    [9, 10, 100].map((last) => ({ address: `10.244.1.${last}`, container: null, pod: null, state: "dead" })),
  );
});

test("both commands follow the config's directories and networks, and need no subnet.env", async () => {
  const node = await stockNode();
  const entry = { dataDir: "/opt/saved", ipam: { dataDir: "/opt/leases" } };
  node.write("/opt/conf/10-a.conflist", `\ufeff${conflist({}, entry)}`);
  node.write("/opt/conf/20-b.conf", JSON.stringify(flannelConfig({}, { name: "second" })));
  node.vanish(
    ...addPods(node, 1, flannelConfig({}, entry)),
    ...addPods(node, 1, flannelConfig({}, { name: "second" })),
  );
  node.remove(SUBNET_FILE);
  const both = [{ network: "cbr0" }, { network: "second" }];
  expect(toolJson(node, "leases", "--conf-dir", "/opt/conf")).toMatchObject({ status: 0, ranges: [], leases: both });
  expect(toolJson(node, "gc", "--conf-dir", "/opt/conf").reclaimed).toMatchObject(both);
  expect([leases(node, "cbr0", "/opt/leases"), leases(node, "second")]).toEqual([{}, {}]);
});

test.for(["leases", "gc"])("%s fails without a usable config", async (command) => {
  const node = await stockNode();
  node.write(CONFLIST, "{");
  expect(toolJson(node, command)).toMatchObject({ status: 1, error: expect.stringContaining("line 1") });
  node.remove(CONFLIST);
  expect(tool(node, command)).toMatchObject({ status: 1, stdout: "", stderr: expect.stringContaining(CONF_DIR) });
});

test("gc takes all that dead pods left, ours and upstream's, and nothing of the live ones", async () => {
  const node = await stockNode({ subnet: { ...IPV4, FLANNEL_IPMASQ: false } });
  const [live, dead] = addPods(node, 2);
  const [liveUpstream, deadUpstream] = node.pods(2);
  for (const pod of [liveUpstream, deadUpstream]) addAsUpstream(node, pod);
  node.vanish(dead, deadUpstream);

  const reclaimed = [{ address: "10.244.1.3", pod: dead.name }, { address: "10.244.1.5" }];
  expect(toolJson(node, "gc", "--dry-run")).toMatchObject({ status: 0, dryRun: true, reclaimed });
  expect(toolJson(node, "gc")).toMatchObject({ status: 0, dryRun: false, reclaimed, unknown: 0 });
  expect(Object.keys(leases(node))).toEqual(["10.244.1.2", "10.244.1.4"]);
  for (const pod of [dead, deadUpstream]) expectNothingLeft(node, pod);
  expectReachable(live, "10.244.1.4");
  expect(node.must([TOOL, "gc"])).toContain("no lease is proven dead");
});

test("gc keeps the lease of a pod whose address has moved into its guest", async () => {
  const node = await stockNode();
  const pod = node.pod();
  addAsUpstream(node, pod);
  pod.ip("address flush dev eth0");
  expect(states(node)).toEqual(["unknown"]);
  expect(toolJson(node, "gc")).toMatchObject({ status: 0, reclaimed: [], unknown: 1 });
});

test("gc keeps the leases of another delegate, and all leases when run in another namespace", async () => {
  const node = await stockNode();
  addPods(node, 1);
  addAsUpstream(node, node.pod());
  expect(JSON.parse(node.pod().must([TOOL, "gc", "--json"]))).toMatchObject({ reclaimed: [], unknown: 2 });
  node.write(`${LEASES}/cbr0/10.244.1.77`, "macvlan-pod\r\neth0");
  node.write(CONFLIST, conflist({ type: "macvlan" }));
  expect(toolJson(node, "gc")).toMatchObject({ reclaimed: [], unknown: 1 });
  expect(Object.keys(leases(node))).toHaveLength(3);
});

test("beside running ADDs, gc takes only the dead", async () => {
  const node = await stockNode();
  const dead = addPods(node, 8);
  node.vanish(...dead);
  const pods = node.pods(24);
  const adding = pods.map((pod) => node.cniAsync("ADD", pod, STOCK_CONFIG));
  const collecting = Array.from({ length: 6 }, () => node.runAsync([TOOL, "gc", "--json"]));
  const [replies, runs] = await Promise.all([Promise.all(adding), Promise.all(collecting)]);

  const taken = runs.flatMap((run) => JSON.parse(run.stdout).reclaimed.map((lease) => lease.container));
  expect(taken.sort()).toEqual(dead.map((pod) => pod.id).sort());
  const expected = replies.map((reply, position) => [addressesOf(reply.json)[0], `${pods[position].id}\r\neth0`]);
  expect(leases(node)).toEqual(Object.fromEntries(expected));
  expect(Object.keys(leases(node))).toHaveLength(pods.length);
});
