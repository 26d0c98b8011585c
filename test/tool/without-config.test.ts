// doctor, leases, gc and repair on a node whose network is in no config file, as under Nomad or after an uninstall.
import { expect, test } from "vitest";
import { UPSTREAM_PLUGINS } from "../../scripts/lib/paths.ts";
import { cnitool, expectReachable, expectUnreachable, hostVeth, links, type TestNode } from "../support/index.ts";
import { INTERNET, newCluster } from "./cluster.ts";
import { clusterWithPods } from "./fixes.ts";
import { startIdleKubelet } from "./kube-proxy.ts";
import { CONFLIST, expectHealthy, expectProblem, expectWarning, idsOf, stockNode, toolJson } from "./support.ts";

/** What Nomad builds into its own program. */
const NOMAD_BRIDGE = {
  type: "bridge",
  bridge: "nomad",
  ipMasq: true,
  isGateway: true,
  forceAddress: true,
  ipam: { type: "host-local", ranges: [[{ subnet: "172.26.64.0/20" }]], routes: [{ dst: "0.0.0.0/0" }] },
};

const statesOf = (node: TestNode) => toolJson(node, "leases").leases.map(({ address, state }) => `${address} ${state}`);

test.for([
  { plugins: "ours", hasCache: true },
  { plugins: "ours", hasCache: false },
  { plugins: "upstream's", hasCache: true },
  { plugins: "upstream's", hasCache: false },
])("Nomad's bridge, with %j", async ({ plugins, hasCache }) => {
  const { one } = await newCluster({ backend: "host-gw" });
  one.sh("rm /run/flannel/subnet.env; ip route del 10.244.2.0/24; iptables -F; iptables -t nat -F");
  one.useFirewall("iptables-nft");
  one[plugins === "ours" ? "installOurs" : "installUpstream"]("bridge", "host-local");
  one.write(CONFLIST, JSON.stringify({ cniVersion: "0.4.0", name: "nomad", plugins: [NOMAD_BRIDGE] }));
  const [live, dead] = one.pods(2);
  for (const pod of [live, dead]) cnitool(one, "add", "nomad", pod);
  one.remove(CONFLIST, ...(hasCache ? [] : ["/var/lib/cni/results"]));
  expectReachable(live, INTERNET.v4);
  expectHealthy(one);
  expect(toolJson(one, "doctor").areas[0].status).toBe(hasCache ? "ok" : "not checked");
  expect(toolJson(one, "probe").status).toBe(hasCache ? 0 : 1);

  one.vanish(dead);
  expect(statesOf(one)).toEqual(["172.26.64.2 live", "172.26.64.3 dead"]);
  expect(toolJson(one, "gc").reclaimed).toMatchObject([{ network: "nomad", address: "172.26.64.3" }]);
  expect(statesOf(one)).toEqual(["172.26.64.2 live"]);

  one.sh(`ip address flush dev nomad; ip link set ${hostVeth(one, live).ifname} down`);
  expectUnreachable(live, INTERNET.v4);
  expect(toolJson(one, "doctor").status).toBe(1);
  expect(toolJson(one, "repair")).toMatchObject({ status: 0, findings: [] });
  expectReachable(live, INTERNET.v4);
});

test.for([
  ["the config", []],
  ["the config and the saved ones", ["/var/lib/cni/flannel"]],
] as const)("flannel's network, without %s", async ([, lost]) => {
  const { one, pods } = await clusterWithPods();
  one.remove(CONFLIST, ...lost);
  expectWarning(one, "no-config");
  one.vanish(pods[1]);
  expect(toolJson(one, "gc").reclaimed).toMatchObject([{ network: "cbr0", pod: "pod2" }]);
  one.ip("link set cni0 down");
  expect(idsOf(toolJson(one, "doctor"))).toEqual(expect.arrayContaining(["bridge-down"]));
  expect(toolJson(one, "repair").status).toBe(0);
  expectReachable(pods[0], "10.244.2.2");

  // A kubelet can start no pod without a config.
  startIdleKubelet(one);
  expect(toolJson(one, "doctor").findings).toContainEqual(
    expect.objectContaining({ id: "no-config", severity: "problem" }),
  );
});

test("a deleted bridge comes back if its config is known, and is not guessed at otherwise", async () => {
  const { one, pods } = await clusterWithPods();
  one.remove(CONFLIST);
  one.ip("link del cni0");
  expect(toolJson(one, "repair").status).toBe(0);
  expectReachable(pods[0], "10.244.2.2");

  one.remove("/var/lib/cni/flannel");
  one.ip("link del cni0");
  expect(toolJson(one, "repair")).toMatchObject({ status: 1, changes: [] });
  expect(links(one).filter((link) => link.linkinfo?.info_kind === "bridge")).toEqual([]);
  expect(statesOf(one)).toEqual(["10.244.1.2 live", "10.244.1.3 live"]);
});

test("the leases of pods that have no veth are left alone", async () => {
  const node = await stockNode();
  node.remove(CONFLIST);
  node.installUpstream("host-local");
  node.ip("link add lan up type bridge", "link add eth0 up master lan type veth", "address add 192.0.2.1/24 dev lan");
  const ipam = { type: "host-local", subnet: "192.0.2.0/24" };
  node.add(
    node.pod(),
    { cniVersion: "1.0.0", name: "lan", type: "macvlan", master: "lan", ipam },
    { from: UPSTREAM_PLUGINS },
  );
  expect(toolJson(node, "gc")).toMatchObject({ status: 1, error: expect.stringContaining("no flannel config") });
  expect(node.list("/var/lib/cni/networks/lan")).toContain("192.0.2.2");
  expectProblem(node, "no-config");
});
