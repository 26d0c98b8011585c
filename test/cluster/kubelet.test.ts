// A kubelet on a node whose only plugin is our file, which finds no program on its PATH.
import { expect, test } from "vitest";
import { V6 } from "../../testbed/flanneld.ts";
import { expectNoPods, installStockNetwork } from "../clients/support/network.ts";
import { hostVeths, ifbNames, SUBNET_FILE, tokenBucket } from "../support/index.ts";
import { useCluster } from "./support/cluster.ts";
import { eventually } from "./support/eventually.ts";
import { applyStockManifest, deleteDaemonSet, imageValues } from "./support/flannel.ts";
import { OUR_IMAGE } from "./support/images.ts";
import { deletePods, expectAnswer, manifestOf, podOn, startPods, whenRunning } from "./support/pods.ts";

const cluster = useCluster({ size: 1, bare: true, dualStack: true }, ({ nodes }) =>
  installStockNetwork(nodes[0].host, { bandwidth: true }),
);

/** Without --ip-masq, the plugin has to masquerade. */
function startFlanneld() {
  applyStockManifest(
    cluster,
    ...imageValues("flannel.flannel_cni.image", OUR_IMAGE),
    `--set=podCidrv6=${V6.network},flannel.skipCNIConfigInstallation=true,flannel.args={--kube-subnet-mgr}`,
  );
}

test("a dual-stack pod with bandwidth limits answers on its host port, and leaves nothing when deleted", async () => {
  const [node] = cluster.nodes;
  const annotations = { "kubernetes.io/ingress-bandwidth": "10M", "kubernetes.io/egress-bandwidth": "20M" };
  startFlanneld();

  const [pod] = await startPods(cluster, [{ ...podOn(node, "shaped"), annotations }]);

  expect(pod.addresses).toEqual(["10.244.1.2", "fd00:10:244:1::2"]);
  for (const address of pod.addresses) expectAnswer(pod, node.host, address);
  for (const address of [node.address, V6.nodeAddress(node.number)]) {
    expectAnswer(pod, cluster.client, address, pod.hostPorts.http);
  }
  const shaped = [hostVeths(node.host)[0].ifname, ...ifbNames(node.host)];
  expect(shaped.map((ifname) => tokenBucket(node.host, ifname)?.rate)).toEqual([10e6 / 8, 20e6 / 8]);

  expect(deletePods(cluster, [pod])).toEqual([]);
  expectNoPods(node.host, pod.addresses);
});

test("a pod's events say that subnet.env is missing, and the pod starts once flanneld has written it", async () => {
  const [node] = cluster.nodes;
  const spec = podOn(node, "early");
  deleteDaemonSet(cluster);
  node.host.remove(SUBNET_FILE);

  cluster.api.apply(manifestOf(spec));

  await eventually(() => {
    const events = cluster.api.kubectl("events", `--for=pod/${spec.name}`);
    expect(events).toMatch(/FailedCreatePodSandBox.*open \/run\/flannel\/subnet.env: no such file or directory/);
  });
  startFlanneld();
  const pod = await whenRunning(cluster, spec);
  expectAnswer(pod, cluster.client, node.address, pod.hostPorts.http);
});
