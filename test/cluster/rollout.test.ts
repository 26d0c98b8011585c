// Each way of switching a running cluster from upstream's plugins to ours, and back.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { BINARY, CNI_PATH, UPSTREAM_PLUGINS } from "../support/index.ts";
import { useCluster, type Cluster } from "./support/cluster.ts";
import * as flannel from "./support/flannel.ts";
import { UPSTREAM_FLANNEL } from "./support/images.ts";
import { deletePods, expectConnected, makersOf, podOnEachNode, startPods } from "./support/pods.ts";
import { onNode } from "./support/tool.ts";
import { startTraffic } from "./support/traffic.ts";
import { DEBIAN_PLUGINS } from "./support/worker.ts";

const NONE: string[] = [];
const FLANNEL_ONLY = ["flannel"];
const WHOLE_CHAIN = ["flannel", "portmap", "loopback", "bandwidth"];

const WAYS = [
  {
    name: "the kustomize component",
    replaces: WHOLE_CHAIN,
    install: flannel.applyStockManifest,
    rollOut: flannel.applyComponent,
    rollBack: flannel.applyStockManifest,
  },
  {
    name: "kubectl set image",
    replaces: FLANNEL_ONLY,
    install: flannel.applyStockManifest,
    rollOut: flannel.setImage,
    rollBack: flannel.undoRollout,
  },
  {
    name: "two Helm values",
    replaces: FLANNEL_ONLY,
    install: flannel.installStockChart,
    rollOut: flannel.setChartValues,
    rollBack: flannel.rollBackChart,
  },
  {
    name: "the Helm post-renderer",
    replaces: WHOLE_CHAIN,
    install: flannel.installStockChart,
    rollOut: flannel.postRenderChart,
    rollBack: flannel.rollBackChart,
  },
];

/** On each of the nodes, these plugins are our file, and all others are upstream's. */
function expectOurs(cluster: Pick<Cluster, "nodes">, names: string[]) {
  const upstream = (name: string) => (name === "flannel" ? UPSTREAM_FLANNEL : join(UPSTREAM_PLUGINS, name));
  for (const { host } of cluster.nodes) {
    for (const name of ["flannel", ...DEBIAN_PLUGINS]) {
      host.must(["cmp", `${CNI_PATH}/${name}`, names.includes(name) ? BINARY : upstream(name)]);
    }
  }
}

/** Starts a pod on each node, and checks that they work, and that just these plugins of ours took part. */
async function addPods(cluster: Cluster, prefix: string, ours: string[]) {
  const whose = (name: string) => (ours.includes(name) ? "ours" : "upstream");
  const pods = await startPods(cluster, podOnEachNode(cluster, prefix));
  for (const pod of pods) expect(makersOf(pod)).toEqual({ interface: whose("flannel"), hostPorts: whose("portmap") });
  expectConnected(cluster, pods);
  return pods;
}

function uninstall(cluster: Cluster) {
  for (const { host } of cluster.nodes) host.must([`${CNI_PATH}/flannelette`, "uninstall"]);
}

/** Upstream's DEL does not know of the records that we keep beside its files and in /run. `uninstall` lists them. */
const exceptOurRecords = (leftovers: string[]) => leftovers.filter((line) => !/^file .*\/\.?flannelette\//.test(line));

describe.for(WAYS)("$name", ({ replaces, install, rollOut, rollBack }) => {
  const cluster = useCluster({}, install);

  test("switches to our plugins and back, and no connection is lost", async () => {
    expectOurs(cluster, NONE);
    const residents = await addPods(cluster, "resident", NONE);
    const earlier = await addPods(cluster, "earlier", NONE);
    const trafficToResidents = await startTraffic(cluster, residents);

    rollOut(cluster);

    expectOurs(cluster, replaces);
    const ours = await addPods(cluster, "ours", replaces);
    const trafficToOurs = await startTraffic(cluster, ours);
    for (const node of cluster.nodes) expect(onNode(node, ["doctor"]).findings).toEqual([]);
    expect(deletePods(cluster, earlier)).toEqual([]);

    // The stock init container puts back only `flannel`. The other plugins, and live host ports, need `uninstall`.
    rollBack(cluster);
    const stillOurs = replaces.filter((name) => name !== "flannel");
    expectOurs(cluster, stillOurs);
    if (stillOurs.length > 0) uninstall(cluster);

    expectOurs(cluster, NONE);
    await addPods(cluster, "later", NONE);
    await trafficToOurs.expectNothingLost();
    expect(exceptOurRecords(deletePods(cluster, ours))).toEqual([]);
    await trafficToResidents.expectNothingLost();
  });
});

describe("a canary", () => {
  const cluster = useCluster({}, flannel.applyStockManifest);

  test("switches one node, whose pods reach those of the other, and then the rest", async () => {
    const [canary, other] = cluster.nodes;
    await flannel.startCanary(cluster, canary);
    expectOurs({ nodes: [canary] }, FLANNEL_ONLY);
    expectOurs({ nodes: [other] }, NONE);
    const pods = await startPods(cluster, podOnEachNode(cluster, "mixed"));
    expect(pods.map((pod) => makersOf(pod).interface)).toEqual(["ours", "upstream"]);
    expectConnected(cluster, pods);

    flannel.finishCanary(cluster);
    expectOurs(cluster, FLANNEL_ONLY);
  });
});
