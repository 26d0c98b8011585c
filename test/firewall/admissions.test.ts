// What doctor says of the firewall and tuning plugins' containers, and what repair does about it.
import { expect, test } from "vitest";
import {
  admitted,
  attach,
  chainedFiles,
  CNI_PATH,
  dropForwarded,
  expectNotAdmitted,
  expectReachable,
  filterRules,
  FIREWALLS,
  flushFirewall,
  link,
  numberedNetwork,
  outside,
  OUTSIDE,
  rulesNaming,
  type Firewall,
  type TestNode,
  UPSTREAM_PLUGINS,
  writeConflist,
} from "../support/index.ts";
import { startFirewalld } from "../tool/firewall-managers.ts";
import { bareNode, TOOL } from "../tool/support.ts";

const OWN_IDS = /admission|isolation|tuning|not-checked/;
const SAME_BRIDGE = { ingressPolicy: "same-bridge" };

/** A node whose only config names neither plugin, so that the parts have only the records to go by. */
async function nodeWithTool(firewall: Firewall) {
  const node = await bareNode({ subnet: null });
  const PATH = node.useFirewall(firewall);
  node.installOurs("bridge", "host-local");
  const { name, cniVersion, ...bridge } = numberedNetwork();
  writeConflist(node, { name, cniVersion, plugins: [bridge] } as { name: string });
  const run = (...args: string[]) => JSON.parse(node.run([TOOL, ...args, "--json"], { env: { PATH } }).stdout);
  const ownIds = (report) => [...new Set(report.findings.map(({ id }) => id).filter((id) => OWN_IDS.test(id)))].sort();
  const expectMended = (...ids: string[]) => {
    expect(ownIds(run("doctor"))).toEqual(ids);
    const report = run("repair");
    expect([report.failures, ownIds(report)]).toEqual([[], []]);
  };
  return { node, run, findings: () => ownIds(run("doctor")), expectMended };
}

function expectChecked(node: TestNode, ...containers: ReturnType<typeof admitted>[]) {
  for (const { pod, config } of containers) node.succeeds("CHECK", pod, config);
}

test.for(FIREWALLS)(
  "with %s, repair restores running containers and removes what is left of others",
  async (firewall) => {
    const { node, findings, expectMended } = await nodeWithTool(firewall);
    const [open, parted, dead] = [
      admitted(node),
      admitted(node, SAME_BRIDGE, numberedNetwork(2, true)),
      admitted(node, SAME_BRIDGE, numberedNetwork(3)),
    ];
    expect(findings()).toEqual([]);

    node.vanish(dead.pod);
    expectMended("stale-admissions", "stale-isolation");
    expectNotAdmitted(node, dead);
    expect(rulesNaming(node, "br3")).toEqual([]);

    flushFirewall(node);
    expectMended("admission-lost", "isolation-lost");
    expectChecked(node, open, parted);
  },
);

test("repair follows FORWARD's policy, and keeps the accept of host ports behind the administrator's rules", async () => {
  const { node, expectMended } = await nodeWithTool("iptables-nft");
  const { address } = admitted(node);
  const targets = () =>
    filterRules(node)
      .filter((rule) => rule.startsWith("-A FORWARD"))
      .map((rule) => rule.split(" ").at(-1));
  dropForwarded(node);
  expectMended("admission-lost");
  expect(filterRules(node)).toContain(`-A CNI-PUBLISHED -d ${address}/32 -j ACCEPT`);
  node.sh("iptables -A FORWARD -s 198.51.100.0/24 -j DROP");
  expectMended("stale-admissions");
  expect(targets()).toEqual(["CNI-FORWARD", "DROP", "CNI-PUBLISHED"]);
});

test("upstream's rules are stale only once their container is gone, and an administrator's never are", async () => {
  const { node, findings, expectMended } = await nodeWithTool("iptables-nft");
  const upstream = { from: UPSTREAM_PLUGINS, tools: true };
  const [live, dead] = [2, 3].map((n) => admitted(node, SAME_BRIDGE, numberedNetwork(n), upstream));
  node.sh("iptables -A CNI-FORWARD -s 198.51.100.7 -j ACCEPT");
  expect(findings()).toEqual([]);
  node.vanish(dead.pod);
  expectMended("stale-admissions", "stale-isolation");
  expect([dead.address, "br3", "br2", "198.51.100.7"].map((word) => rulesNaming(node, word).length)).toEqual([
    0, 0, 2, 1,
  ]);
  expectChecked(node, live);
});

test("after a reload of firewalld, repair admits running containers again", async () => {
  const { node, expectMended } = await nodeWithTool("iptables-nft");
  outside(node);
  startFirewalld(node);
  const container = admitted(node);
  node.must(["firewall-cmd", "--reload"]);
  expectMended("admission-lost");
  expectReachable(container.pod, OUTSIDE.v4);
});

test("doctor reports a link that has lost its tuning, and repair removes only a dead pod's files", async () => {
  const { node, run, findings } = await nodeWithTool("nftables");
  const [live, dead] = [2, 3].map((n) => attach(node, "tuning", { mtu: 1400, allmulti: true }, numberedNetwork(n)));
  for (const { pod, config } of [live, dead]) node.add(pod, config);
  expect(findings()).toEqual([]);
  node.vanish(dead.pod);
  live.pod.ip("link set eth0 mtu 1300");
  expect(findings()).toEqual(["stale-tuning", "tuning-lost"]);

  const report = run("repair");
  expect(report.changes).toMatchObject([
    { action: "remove", kind: "tuning" },
    { action: "remove", kind: "lease" },
  ]);
  expect(report.findings.find(({ id }) => id === "tuning-lost").evidence).toContain("MTU 1300 instead of 1400");
  expect([link(live.pod, "eth0").mtu, chainedFiles(node).length]).toEqual([1300, 2]);
});

test("uninstall names the command that removes what upstream's DEL would leave", async () => {
  const { node, run } = await nodeWithTool("iptables-legacy");
  node.sh(`rm ${CNI_PATH}/*`);
  run("install", "--no-config");
  dropForwarded(node, "iptables-legacy");
  const { pod, config, address } = admitted(node);
  const { cleanUp } = run("uninstall");
  expect(cleanUp).toEqual(["iptables-legacy -F CNI-PUBLISHED"]);
  node.del(pod, config, { from: UPSTREAM_PLUGINS, tools: true });
  node.sh(cleanUp[0]);
  expect(rulesNaming(node, address)).toEqual([]);
});
