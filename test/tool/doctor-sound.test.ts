// Nodes whose pods reach everything, about which doctor must have nothing to say.
import { hostname } from "node:os";
import { expect, test } from "vitest";
import { VERSION } from "../../src/version.ts";
import { V4, V6, type Flanneld } from "../../testbed/flanneld.ts";
import { pausing } from "../faults/support/pause.ts";
import { RECORDING, recordedSteps } from "../faults/support/injection.ts";
import { bridgeConfig, cnitool, CNI_PATH, expectReachable, IPV4, STOCK_CONFIG } from "../support/index.ts";
import { effort } from "../support/effort.ts";
import { INTERNET, newCluster } from "./cluster.ts";
import { clusterWithPods, type Running } from "./fixes.ts";
import { addPods, CONFLIST, expectHealthy, FLANNEL, idsOf, stockNode, tool, TOOL, toolJson } from "./support.ts";

function expectSound({ one, pods, remote }: Running, dualStack = false) {
  for (const family of dualStack ? [V4, V6] : [V4]) {
    expectReachable(remote, family.podAddress(1, 2));
    for (const address of [family.podAddress(1, 3), family.podAddress(2, 2)]) expectReachable(pods[0], address);
    expectReachable(pods[0], family === V4 ? INTERNET.v4 : INTERNET.v6);
  }
  expectHealthy(one);
  expect(toolJson(one, "doctor").paths.filter((path) => path.verdict !== "open")).toEqual([]);
}

test.for<Partial<Flanneld>>([
  { backend: "host-gw", firewall: "iptables-legacy" },
  { dualStack: true, firewall: "nftables" },
  { dualStack: true, backend: "host-gw", masquerades: false },
  { dualStack: true, masquerades: false },
])("flanneld with %j", async (options) => {
  const running = await clusterWithPods(options);
  running.one.sh("sysctl -w net.ipv4.conf.all.rp_filter=1");
  expectSound(running, options.dualStack);
});

test("stale FDB entries, a wide route, a VPN's rule that passes pods by, and a stray tunnel of the last backend", async () => {
  const running = await clusterWithPods();
  running.one.sh(`bridge fdb add 02:00:00:00:01:77 dev flannel.1 dst 172.30.0.77 self permanent
    ip route add 10.0.0.0/8 via 172.30.0.254; ip route add blackhole 10.244.0.0/16
    ip route add 100.64.0.0/10 via 172.30.0.254 table 52; ip rule add priority 5270 lookup 52`);
  expectSound(running);
  running.one.ip("route replace 10.244.2.0/24 via 172.30.0.2");
  running.two.ip("route replace 10.244.1.0/24 via 172.30.0.1");
  expectSound(running);
});

test("the report has a line for each area, and the JSON each path", async () => {
  const { one } = await clusterWithPods({}, 1);
  const lines = tool(one, "doctor").stdout.split("\n");
  expect(lines.slice(0, 9).map((line) => line.split(/ {2,}/)[0])).toEqual([
    "config",
    "plugins",
    "subnet",
    "bridge",
    "routes",
    "overlay",
    "firewall",
    "leases",
    "host ports",
  ]);
  expect(lines[5]).toMatch(/ok +vxlan on flannel.1, 1 peer$/);

  const report = toolJson(one, "doctor");
  expect(report).toMatchObject({ host: hostname(), version: VERSION });
  expect(new Date(report.time).toISOString()).toBe(report.time);
  const open = (kind: string, from: string, to: string) => ({
    kind,
    pod: "shop/pod1",
    from,
    to,
    port: null,
    service: null,
    verdict: "open",
    finding: null,
  });
  expect(report.paths).toEqual([
    open("gateway", "10.244.1.2", "10.244.1.1"),
    open("node", "10.244.1.2", "172.30.0.1"),
    open("from-node", "10.244.1.1", "10.244.1.2"),
    open("outside", "10.244.1.2", INTERNET.v4),
    open("to-peer", "10.244.1.2", "10.244.2.0/24"),
    open("from-peer", "10.244.2.0/24", "10.244.1.2"),
    { ...open("node-to-peer", "10.244.1.0", "10.244.2.0/24"), pod: null },
  ]);
});

test("a node before its first pod, and one with a fixed subnet", async () => {
  const { one } = await newCluster();
  expectHealthy(one);
  one.sh("ip link del flannel.1; iptables -t nat -F");
  one.must([TOOL, "install", "--subnet", "10.244.1.0/24", "--network", "10.244.0.0/16"]);
  expectHealthy(one);
  const pod = one.pod();
  cnitool(one, "add", "cbr0", pod);
  expectReachable(pod, INTERNET.v4);
  expectHealthy(one);
});

test("bridge with the firewall plugin under a DROP policy, once the first pod is gone", async () => {
  const { one } = await newCluster();
  one.sh(`iptables -F; iptables -P FORWARD DROP; cp ${FLANNEL} ${CNI_PATH}/bridge`);
  one.installUpstream("firewall");
  const plugins = [bridgeConfig({ isDefaultGateway: true, ipMasq: true }), { type: "firewall" }];
  one.write(CONFLIST, JSON.stringify({ name: "net", cniVersion: "1.0.0", plugins }));
  expect(idsOf(toolJson(one, "doctor"))).toEqual(["no-flannel-config"]);
  const [first, second] = one.pods(2);
  for (const pod of [first, second]) cnitool(one, "add", "net", pod);
  cnitool(one, "del", "net", first);
  expectReachable(second, INTERNET.v4);
  expect(idsOf(toolJson(one, "doctor"))).toEqual(["no-flannel-config"]);
});

test("a pod whose VPN sidecar has taken its default route", async () => {
  const { one, pods } = await clusterWithPods();
  pods[0].ip("link add vpn type veth", "link set veth0 up", "link set vpn up", "route replace default dev vpn");
  expectHealthy(one);
});

test.for(["ADD", "DEL"])("a pod whose %s is stopped after any of its requests to the kernel", async (verb) => {
  const node = await stockNode({ subnet: { ...IPV4, FLANNEL_IPMASQ: false } });
  addPods(node, 1);
  const prepared = () => (verb === "ADD" ? node.pod() : addPods(node, 1)[0]);
  node.succeeds(verb, prepared(), STOCK_CONFIG, { ...RECORDING, tools: true });
  const steps = recordedSteps(node).filter((step) => step.call === "sendto");
  expect(steps.length).toBeGreaterThan(3);
  for (const step of steps) {
    const pod = prepared();
    await pausing(
      node,
      step,
      (options) => node.cniAsync(verb, pod, STOCK_CONFIG, options),
      () => expectHealthy(node),
    );
  }
});

test("pods that come and go all the time", async () => {
  const { one } = await clusterWithPods({ masquerades: false });
  let isOver = false;
  const workers = one.pods(3).map(async (pod) => {
    while (!isOver) {
      for (const verb of ["ADD", "DEL"]) expect((await one.cniAsync(verb, pod, STOCK_CONFIG)).status).toBe(0);
    }
  });
  try {
    for (let run = 0; run < effort(25, 500); run++) {
      const { stdout } = await one.runAsync([TOOL, "doctor", "--json"]);
      expect(JSON.parse(stdout).findings.filter(({ id }) => id !== "no-br-netfilter")).toEqual([]);
    }
  } finally {
    isOver = true;
    await Promise.all(workers);
  }
});
