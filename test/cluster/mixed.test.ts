// A running cluster goes from upstream's flanneld, or from our 0.2.0 beside it, to today's files and back.
// It needs FLANNELETTE_UPSTREAM_FLANNELD.
import { describe, expect, test } from "vitest";
import { V4 } from "../../testbed/flanneld.ts";
import { RELEASES, releasedPlugins } from "../differential/support/released.ts";
import { BINARY, CHECKOUT, CNI_PATH, expectReachable, link, SUBNET_FILE } from "../support/index.ts";
import { CLIENT, useCluster } from "./support/cluster.ts";
import { eventually } from "./support/eventually.ts";
import { applyStockManifest, daemonLog, imageValues, setAllImages, undoRollout } from "./support/flannel.ts";
import { deletePods, expectConnected, makersOf, podOnEachNode, startPods } from "./support/pods.ts";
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
      delete annotations["flannelette/health"];
      return { ifindex, address, mtu, annotations, subnetEnv: host.read(SUBNET_FILE) };
    });
  }

  test("changing the images is the switch and rollout undo the way back, and no connection is lost", async () => {
    const residents = await expectRunBy("upstream", "resident");
    const before = identities();
    const traffic = await startTraffic(cluster, residents);

    setAllImages(cluster);

    const ours = await expectRunBy("ours", "ours");
    expect(identities()).toEqual(before);
    for (const node of cluster.nodes) expect(onNode(node, ["doctor"]).findings).toEqual([]);

    undoRollout(cluster);

    const later = await expectRunBy("upstream", "later");
    expect(identities()).toEqual(before);
    await traffic.expectNothingLost();
    deletePods(cluster, [...residents, ...ours, ...later]);
  });

  test("0.2.0's pods and host ports live through the upgrade, and through the way back to upstream", async () => {
    const oldPlugin = `${releasedPlugins(RELEASES["0.2.0"])}/flannel`;
    const expectPlugins = (file: string) => {
      for (const { host } of cluster.nodes)
        for (const name of ["flannel", "portmap"]) host.must(["cmp", file, `${CNI_PATH}/${name}`]);
    };
    for (const { host } of cluster.nodes) {
      host.sh('mkdir /run/old; cp "$1" "$2" /run/old', oldPlugin, `${CHECKOUT}/dist/flannelette`);
      host.must(["/run/old/flannelette", "install", "--no-config", "--plugins=portmap,loopback,bandwidth"]);
    }
    expectPlugins(oldPlugin);
    const veterans = await startPods(cluster, podOnEachNode(cluster, "veteran"));
    const traffic = await startTraffic(cluster, veterans);

    setAllImages(cluster);

    expectPlugins(BINARY);
    await expectRunBy("ours", "upgraded");
    for (const node of cluster.nodes) expect(onNode(node, ["doctor"]).findings).toEqual([]);

    undoRollout(cluster);
    for (const { host } of cluster.nodes) host.must([`${CNI_PATH}/flannelette`, "uninstall"]);

    await expectRunBy("upstream", "last");
    await traffic.expectNothingLost();
    expect(deletePods(cluster, veterans).filter((line) => !/flannelette/.test(line))).toEqual([]);
  });
}

if (UPSTREAM_DAEMON) describe("from upstream's flanneld", fromUpstream);
else {
  test("from upstream's flanneld", ({ skip }) =>
    skip("set FLANNELETTE_UPSTREAM_FLANNELD to the path of upstream's flanneld to switch from it"));
}
