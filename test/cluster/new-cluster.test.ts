// Our own manifest and chart, on nodes with an empty plugin directory.
import { describe, expect, test } from "vitest";
import { V4, V6 } from "../../testbed/flanneld.ts";
import { STAND_IN_NETPOL_IMAGE } from "../release/stand-in-images.ts";
import { CHECKOUT, CNI_PATH, expectReachable } from "../support/index.ts";
import { CLIENT, FLANNEL_NAMESPACE, useCluster } from "./support/cluster.ts";
import { KUBECONFIG } from "./support/control-plane.ts";
import { eventually } from "./support/eventually.ts";
import * as flannel from "./support/flannel.ts";
import {
  expectAnswer,
  expectConnected,
  podOnEachNode,
  type RunningPod,
  startPods,
  whenRunning,
} from "./support/pods.ts";
import { onNode, scrape } from "./support/tool.ts";

const CONF_DIR = "/etc/cni/net.d";
const TOOL = `${CHECKOUT}/dist/flannelette`;
const HEALTH_PORT = 8081;

describe("the manifest", () => {
  const cluster = useCluster({ bare: true, legacyNodes: [2] });
  let pods: RunningPod[];

  test("one apply gives a working network with iptables-nft and iptables-legacy, also after a reboot", async () => {
    const [nft, legacy] = cluster.nodes;
    for (const { host } of cluster.nodes) expect([...host.list(CNI_PATH), ...host.list(CONF_DIR)]).toEqual([]);
    // The daemon writes to the variant that has kube-proxy's chains.
    await eventually(() => legacy.host.sh("iptables-legacy-save -t nat | grep -q KUBE-SERVICES"));

    flannel.applyOwnManifest(cluster);

    pods = await startPods(cluster, podOnEachNode(cluster, "web"));
    expectConnected(cluster, pods);
    for (const { node, sandbox } of pods) {
      expectReachable(sandbox, V4.nodeAddress(CLIENT));
      expect(onNode(node, ["doctor"]).findings).toEqual([]);
    }
    expect(nft.host.sh("iptables-nft-save")).toContain("FLANNEL-POSTRTG");
    expect(legacy.host.sh("iptables-legacy-save")).toContain("FLANNEL-POSTRTG");
    expect(legacy.host.sh("iptables-nft-save")).not.toContain("FLANNEL");

    await flannel.rebootNode(cluster, nft);
    pods = [await whenRunning(cluster, pods[0]), pods[1]];
    expectConnected(cluster, pods);
  });

  test("the daemon's pod routes directly, mends the node, serves the metrics, and tells `status`", async () => {
    for (const node of cluster.nodes) {
      const iptables = node === cluster.nodes[1] ? "iptables-legacy" : "iptables-nft";
      const metrics = () => scrape(cluster, node, HEALTH_PORT);
      await eventually(() =>
        expect(metrics()).toMatchObject({ flannelette_direct_subnets: 1, flannelette_problems: 0 }),
      );
      node.host.sh(`ip link del cni0; ip link del flannel.1; ${iptables} -t nat -F CNI-HOSTPORT-DNAT
        echo 0 >/proc/sys/net/ipv4/ip_forward`);
      await eventually(() => expect(flannel.daemonLog(cluster, node)).toMatch(/set bridge cni0[^]*set host port/));
      await eventually(() => expect(metrics()['flannelette_host_ports{network="cbr0"}']).toBeGreaterThan(0));
    }
    await eventually(() => expectConnected(cluster, pods));
    for (const node of cluster.nodes) {
      await eventually(() => expect(onNode(node, ["doctor"]).findings).toEqual([]));
      expect(Object.keys(scrape(cluster, node, HEALTH_PORT)).filter((series) => series.includes("_findings"))).toEqual(
        [],
      );
    }
    await eventually(() => {
      const { nodes } = JSON.parse(cluster.api.host.must([TOOL, "status", "--json", `--kubeconfig=${KUBECONFIG}`]));
      expect(nodes.map(({ state, mended }) => [state, mended.length > 0])).toEqual([
        ["fine", true],
        ["fine", true],
      ]);
    });
  });
});

describe("the chart", () => {
  const cluster = useCluster({ bare: true, dualStack: true });
  const DUAL_STACK = `--set=podCidrv6=${V6.network}`;
  const mayWatchPolicies = () => {
    const account = `--as=system:serviceaccount:${FLANNEL_NAMESPACE}:flannel`;
    return cluster.api.tryKubectl("auth", "can-i", "watch", "networkpolicies", "--all-namespaces", account).stdout;
  };

  test("a node gets no CNI config, and is not Ready, while its daemon has no subnet", async () => {
    flannel.installOwnChart(cluster, "--set=podCidr=10.42.0.0/16");

    await eventually(() => {
      expect(cluster.api.kubectl("events", flannel.IN_NAMESPACE)).toContain("only once /run/flannel/subnet.env exists");
    });
    for (const node of cluster.nodes) {
      await eventually(() => expect(flannel.daemonLog(cluster, node)).toContain("10.42.0.0/16"));
      expect(node.host.list(CONF_DIR)).toEqual([]);
      const { conditions } = cluster.api.get("node", node.name).status;
      expect(conditions).toContainEqual(expect.objectContaining({ type: "Ready", status: "False" }));
    }
    expect(mayWatchPolicies()).toBe("no\n");
  });

  test("the right networks give pods both families, and the network-policy sidecar starts with its rights", async () => {
    flannel.installOwnChart(cluster, DUAL_STACK, `--set=netpol.enabled=true,netpol.image=${STAND_IN_NETPOL_IMAGE}`);
    flannel.finishRollout(cluster);

    const [pod, other] = await startPods(cluster, podOnEachNode(cluster, "web"));
    expect(pod.addresses).toHaveLength(2);
    for (const address of pod.addresses) expectAnswer(pod, other.sandbox, address);
    for (const { nodeAddress } of [V4, V6]) expectReachable(pod.sandbox, nodeAddress(CLIENT));
    expect(flannel.daemonLog(cluster, pod.node, "kube-network-policies")).toContain("--hostname-override=node1");
    expect(mayWatchPolicies()).toBe("yes\n");
  });
});
