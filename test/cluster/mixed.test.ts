// A running cluster goes from upstream's flanneld to ours and back. It needs FLANNELETTE_UPSTREAM_FLANNELD.
import { describe, expect, test } from "vitest";
import { V4 } from "../../testbed/flanneld.ts";
import { expectReachable, link, SUBNET_FILE } from "../support/index.ts";
import { CLIENT, useCluster } from "./support/cluster.ts";
import { eventually } from "./support/eventually.ts";
import { applyStockManifest, daemonLog, imageValues, setAllImages, undoRollout } from "./support/flannel.ts";
import { expectConnected, makersOf, podOnEachNode, startPods } from "./support/pods.ts";
import { onNode } from "./support/tool.ts";
import { startTraffic } from "./support/traffic.ts";
import { importUpstreamImage, UPSTREAM_DAEMON, UPSTREAM_IMAGE } from "./support/upstream-image.ts";

/** What each daemon logs once it has started. */
const STARTED = { upstream: "Running backend", ours: "flanneld is ready" };

function fromUpstream() {
  // The older manifest runs with every version of upstream's daemon, and asks the most of our image's cp.
  const cluster = useCluster({}, () => {
    for (const node of cluster.nodes) importUpstreamImage(node);
    applyStockManifest(cluster, "--set=isOlder=true", ...imageValues("flannel.image", UPSTREAM_IMAGE));
  });

  /** Checks that both daemons and the plugins of new pods are that maker's, and that those pods have a network. */
  async function expectRunBy(maker: keyof typeof STARTED, prefix: string) {
    for (const node of cluster.nodes)
      await eventually(() => expect(daemonLog(cluster, node)).toContain(STARTED[maker]));
    const pods = await startPods(cluster, podOnEachNode(cluster, prefix));
    expect(pods.map((pod) => makersOf(pod).interface)).toEqual([maker, maker]);
    expectConnected(cluster, pods);
    for (const { sandbox } of pods) expectReachable(sandbox, V4.nodeAddress(CLIENT));
    return pods;
  }

  function identities() {
    return cluster.nodes.map(({ name, host }) => {
      const { ifindex, address, mtu } = link(host, V4.tunnel);
      const { annotations } = cluster.api.get("node", name).metadata;
      return { ifindex, address, mtu, annotations, subnetEnv: host.read(SUBNET_FILE) };
    });
  }

  test("changing the images is the switch and rollout undo the way back, and no connection is lost", async () => {
    const residents = await expectRunBy("upstream", "resident");
    const before = identities();
    const traffic = await startTraffic(cluster, residents);

    setAllImages(cluster);

    await expectRunBy("ours", "ours");
    expect(identities()).toEqual(before);
    for (const node of cluster.nodes) expect(onNode(node, ["doctor"]).findings).toEqual([]);

    undoRollout(cluster);

    await expectRunBy("upstream", "later");
    expect(identities()).toEqual(before);
    await traffic.expectNothingLost();
  });
}

if (UPSTREAM_DAEMON) describe("from upstream's flanneld", fromUpstream);
else {
  test("from upstream's flanneld", ({ skip }) =>
    skip("set FLANNELETTE_UPSTREAM_FLANNELD to the path of upstream's flanneld to switch from it"));
}
