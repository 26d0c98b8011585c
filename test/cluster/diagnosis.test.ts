// The tool on a real cluster: silent while that is sound, and right about a break, from wherever it is run.
import { expect, test } from "vitest";
import { V4 } from "../../testbed/flanneld.ts";
import { expectUnreachable, link } from "../support/index.ts";
import { useCluster, type Cluster } from "./support/cluster.ts";
import { eventually } from "./support/eventually.ts";
import { applyComponent, applyMetrics, deleteDaemonSet } from "./support/flannel.ts";
import { expectConnected, podOnEachNode, startPods, type RunningPod } from "./support/pods.ts";
import { doctorInDebugPod, doctorInMetricsPod, doctorWithNodes, onNode, scrape } from "./support/tool.ts";
import type { Worker } from "./support/worker.ts";

let pods: RunningPod[];

const cluster = useCluster({}, async () => {
  applyComponent(cluster);
  applyMetrics(cluster);
  pods = await startPods(cluster, podOnEachNode(cluster, "web"));
});

const DOCTORS = [
  { place: "on the node", doctor: (_: Cluster, node: Worker) => onNode(node, ["doctor"]) },
  { place: "with the list of Nodes", doctor: doctorWithNodes },
  { place: "in the metrics DaemonSet", doctor: doctorInMetricsPod },
  { place: "under kubectl debug node", doctor: doctorInDebugPod },
];

/** The server reuses an answer for a while, so a change takes time to show. */
function expectProblemsInMetrics(node: Worker, ids: string[]) {
  return eventually(() => {
    const findings = Object.entries(scrape(cluster, node)).filter(([name]) => name.startsWith("flannelette_findings"));
    expect(findings).toEqual(ids.map((id) => [`flannelette_findings{id="${id}",severity="problem"}`, 1]));
  });
}

function expectProbeMisses(node: Worker, peer: Worker) {
  const failures = onNode(node, ["probe"]).results.filter(({ result }) => result !== "ok");
  expect(failures).toMatchObject([{ kind: "peer", node: peer.address, result: "unreachable" }]);
}

test.for(DOCTORS)("doctor $place finds nothing on a sound node, and sees its pod", async ({ doctor }) => {
  for (const { name, node, hostPorts } of pods) {
    const report = await doctor(cluster, node);

    expect(report).toMatchObject({ host: node.name, findings: [] });
    const open = { pod: `default/${name}`, verdict: "open" };
    expect(report.paths).toContainEqual(expect.objectContaining({ ...open, kind: "to-peer" }));
    expect(report.paths).toContainEqual(expect.objectContaining({ ...open, service: "default/kubernetes" }));
    expect(report.paths).toContainEqual(
      expect.objectContaining({ ...open, kind: "host-port", port: `${hostPorts.http}/tcp` }),
    );
  }
});

test("the metrics DaemonSet counts a sound node's pod, host ports and peer", async () => {
  for (const node of cluster.nodes) {
    await expectProblemsInMetrics(node, []);
    const samples = Object.entries(scrape(cluster, node));
    const valuesOf = (series: RegExp) => samples.filter(([name]) => series.test(name)).map(([, value]) => value);
    expect([/_leases\{.*state="live"/, /_host_ports/, /_peers/].map(valuesOf)).toEqual([[1], [2], [1]]);
  }
});

test("a firewall rule against VXLAN is found by doctor, probe and the metrics, and doctor's fix mends it", async () => {
  const [node, peer] = cluster.nodes;

  node.host.sh("iptables -A INPUT -p udp --dport 8472 -j DROP");

  expectUnreachable(pods[0].sandbox, pods[1].address);
  for (const { place, doctor } of DOCTORS) {
    expect((await doctor(cluster, node)).findings, place).toMatchObject([{ id: "tunnel-blocked" }]);
  }
  expectProbeMisses(node, peer);
  await expectProblemsInMetrics(node, ["tunnel-blocked"]);
  await expectProblemsInMetrics(peer, []);

  node.host.sh(onNode(node, ["doctor"]).findings[0].fix);

  expectConnected(cluster, pods);
  expect(onNode(node, ["probe"]).ok).toBe(true);
  await expectProblemsInMetrics(node, []);
});

test("a peer's new MAC that flanneld has missed is found by probe and by doctor, and flanneld's start mends it", () => {
  const [node, peer] = cluster.nodes;
  const mac = "02:00:00:00:99:99";
  const annotation = `flannel.alpha.coreos.com/backend-data=${JSON.stringify({ VNI: 1, VtepMAC: mac })}`;
  deleteDaemonSet(cluster);

  peer.host.ip(
    `link set ${V4.tunnel} address ${mac}`,
    // That has flushed its neighbours.
    `neighbour replace ${V4.podAddress(node.number, 0)} lladdr ${link(node.host, V4.tunnel).address} dev ${V4.tunnel}`,
  );
  cluster.api.kubectl("annotate", "--overwrite", "node", peer.name, annotation);

  expectUnreachable(pods[0].sandbox, pods[1].address);
  expect(onNode(node, ["doctor"]).findings).toMatchObject([{ id: "no-daemon" }]);
  expect(doctorWithNodes(cluster, node).findings).toMatchObject([
    { id: "peer-changed", evidence: expect.stringContaining(peer.name) },
    { id: "no-daemon" },
  ]);
  expectProbeMisses(node, peer);

  applyComponent(cluster);

  expectConnected(cluster, pods);
  expect(doctorWithNodes(cluster, node).findings).toEqual([]);
});

test("when a node's address changes, flanneld moves the tunnel, and the metrics follow", async () => {
  const [node] = cluster.nodes;

  await node.moveTo(V4.nodeAddress(50));

  await eventually(() => expectConnected(cluster, pods));
  await expectProblemsInMetrics(node, []);
  expect(link(node.host, V4.tunnel).linkinfo.info_data.local).toBe(V4.nodeAddress(50));
});
