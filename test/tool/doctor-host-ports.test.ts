// Host ports and ifb devices, whichever plugin made them.
import { describe, expect, test } from "vitest";
import { TOOLS_PATH } from "../../scripts/lib/paths.ts";
import { answer, expectAnswers, tcp, udp } from "../support/host-ports.ts";
import { cnitool, CNI_PATH, type Pod } from "../support/index.ts";
import { ifbName, ifbNames, podToShape } from "../support/shaping.ts";
import { clusterWithPods, runFix, type Running } from "./fixes.ts";
import { expectHealthy, expectProblem, expectWarning, FLANNEL, idsOf, stockNode, TOOL, toolJson } from "./support.ts";

const PORT = "tcp 172.30.0.1 8080";

async function clusterWith(portmap: string) {
  const running = await clusterWithPods({}, 0);
  if (portmap === "our") running.one.sh(`rm ${CNI_PATH}/portmap; cp ${FLANNEL} ${CNI_PATH}/portmap`);
  return running;
}

/** As a runtime does it, so that its cache knows the pod and its ports. */
function start({ one }: Running, pod: Pod) {
  const env = { CNI_ARGS: `IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=${pod.name}` };
  cnitool(one, "add", "cbr0", pod, {
    env,
    capabilities: { portMappings: [tcp(8080), udp(5353), tcp(81, "127.0.0.1")] },
  });
  return pod;
}

describe.for(["our", "upstream's"])("%s portmap", (portmap) => {
  test("a port is traced, and found lost after a reload", async () => {
    const running = await clusterWith(portmap);
    const { one, world } = running;
    await answer(start(running, one.pod("web")), "web");
    expectAnswers(world, { [PORT]: "web" });
    expectHealthy(one);
    expect(toolJson(one, "doctor").paths.filter((path) => path.kind === "host-port")).toMatchObject([
      { pod: "shop/web", port: "8080/tcp", verdict: "open" },
      { port: "5353/udp", verdict: "open" },
    ]);

    one.sh("nft flush ruleset");
    one.restartFlanneld();
    expectAnswers(world, { [PORT]: "refused" });
    const [lost, ...others] = toolJson(one, "doctor").findings;
    expect(lost).toMatchObject({ id: "host-port-lost", severity: "problem" });
    expect(lost.evidence).toMatch(/tcp port 8080 of shop\/web.*tcp port 81/);
    expect(idsOf({ findings: others })).toEqual(portmap === "our" ? ["localhost-guard-lost"] : []);
    runFix(running, lost.fix);
    expectAnswers(world, { [PORT]: "web" });
    expectHealthy(one);
  });

  test("a firewall that forwards only within the pod network and out of it", async () => {
    const running = await clusterWith(portmap);
    const { one, world } = running;
    await answer(start(running, one.pod("web")), "web");
    one.sh("iptables -I FORWARD -i eth0 -m conntrack --ctstate NEW -j DROP");
    expectAnswers(world, { [PORT]: "silence" });
    runFix(running, expectProblem(one, "forward-drop", ["to host ports"]).fix);
    expectAnswers(world, { [PORT]: "web" });
  });

  test("a dead pod's port", async () => {
    const running = await clusterWith(portmap);
    running.one.vanish(start(running, running.one.pod("job")));
    const { findings, status } = toolJson(running.one, "doctor");
    const stale = findings.find((finding) => finding.id === "stale-host-ports");
    expect([status, stale.repairable]).toEqual([0, true]);
    expect(stale.evidence).toContain("8080 -> 10.244.1.2:80 of shop/job");
    runFix(running, stale.fix);
    expectHealthy(running.one);
  });
});

test("a dead pod's rule hides a live pod's port", async () => {
  const running = await clusterWith("upstream's");
  const { one, world } = running;
  one.vanish(start(running, one.pod("old")));
  await answer(start(running, one.pod("new")), "new");
  expectAnswers(world, { [PORT]: "silence" });
  const [finding] = toolJson(one, "doctor").findings;
  expect(finding).toMatchObject({ severity: "problem", id: "host-port-hidden", repairable: true });
  expect(finding.evidence).toMatch(/port 8080 of shop\/new .* of shop\/old/);
  runFix(running, finding.fix);
  expectAnswers(world, { [PORT]: "new" });
  expect(idsOf(toolJson(one, "doctor"))).not.toContain("host-port-hidden");
});

test("upstream's ports in iptables-legacy are not called lost where there is no program to read them", async () => {
  const running = await clusterWithPods({ firewall: "iptables-legacy" }, 0);
  const { one } = running;
  one.sh(`mkdir /run/legacy; for name in iptables ip6tables; do
    printf '#!/bin/sh\\nexec %s-legacy "$@"\\n' $name >/run/legacy/$name; chmod +x /run/legacy/$name; done`);
  cnitool(one, "add", "cbr0", one.pod("web"), {
    env: { PATH: `/run/legacy:${TOOLS_PATH}` },
    capabilities: { portMappings: [tcp(8080)] },
  });
  expect(one.must(["iptables-legacy-save", "-t", "nat"])).toContain("--dport 8080");
  expectHealthy(one);
  const withoutPrograms = `mount -t tmpfs none /usr/sbin; PATH= exec ${TOOL} doctor --json`;
  const report = JSON.parse(one.must(["unshare", "--mount", "sh", "-ec", withoutPrograms]));
  expect(report.areas).toContainEqual(expect.objectContaining({ name: "host ports", status: "not checked" }));
  expect(report.problems).toBe(0);
});

test("another program's rule takes a port", async () => {
  const running = await clusterWith("our");
  start(running, running.one.pod("web"));
  running.one.sh("iptables -t nat -I PREROUTING -p tcp --dport 8080 -j DNAT --to 10.244.2.2:9");
  expectAnswers(running.world, { [PORT]: "refused" });
  expectProblem(running.one, "host-port-hidden", ["shop/web", "-A PREROUTING", "10.244.2.2"]);
});

test("an ifb that nothing redirects to", async () => {
  const node = await stockNode();
  const { pod, config, veth } = podToShape(node);
  node.add(pod, config);
  expectHealthy(node);
  node.sh(`tc qdisc del dev ${veth} ingress; ip link set ${ifbName(pod)} alias ""`);
  expect(ifbNames(node)).toEqual([ifbName(pod)]);
  expectWarning(node, "stray-ifbs", [ifbName(pod), "flannelette repair"]);
});
