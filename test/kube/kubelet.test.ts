import { expect, test } from "vitest";
import { IMAGE, PAGE } from "../clients/support/image.ts";
import { expectNoPods, fetchPage, installStockNetwork } from "../clients/support/network.ts";
import { newSandbox } from "../clients/support/sandbox.ts";
import { DUAL_STACK, hostVeths, ifbNames, outside, tokenBucket, UPLINK } from "../support/index.ts";
import { NODE_NAME, startCluster } from "./cluster.ts";

// The image's own command would fight the pause container, which runs it too, for port 80.
const POD = {
  apiVersion: "v1",
  kind: "Pod",
  metadata: {
    name: "web",
    annotations: { "kubernetes.io/ingress-bandwidth": "10M", "kubernetes.io/egress-bandwidth": "20M" },
  },
  spec: {
    nodeName: NODE_NAME,
    terminationGracePeriodSeconds: 1,
    containers: [
      {
        name: "web",
        image: IMAGE,
        imagePullPolicy: "Never",
        command: ["/bin/httpd", "-f", "-p", "8000", "-h", "/www"],
        ports: [{ containerPort: 8000, hostPort: 8080 }],
      },
    ],
  },
};

async function clusterWith(subnet) {
  const sandbox = await newSandbox({ subnet });
  const world = outside(sandbox.node);
  installStockNetwork(sandbox.node, { bandwidth: true });
  return { node: sandbox.node, world, cluster: await startCluster(sandbox) };
}

test("a kubelet starts a dual-stack pod, which answers on its host port and leaves nothing when deleted", async () => {
  const { node, world, cluster } = await clusterWith({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  console.log(cluster.kubectl(["get", "node", "--output=wide"]));

  cluster.kubectl(["create", "--filename=-"], POD);

  await cluster.until(["get", "pod", "web"], /Running/);
  const addresses = cluster.kubectl(["get", "pod", "web", "--output=jsonpath={.status.podIPs[*].ip}"]).split(" ");
  expect(addresses).toEqual(["10.244.1.2", "fd00:10:244:1::2"]);
  for (const address of addresses) expect(fetchPage(node, address, 8000)).toBe(PAGE);
  for (const address of [UPLINK.v4, UPLINK.v6]) expect(fetchPage(world, address, 8080)).toBe(PAGE);
  const shaped = [hostVeths(node)[0].ifname, ...ifbNames(node)];
  expect(shaped.map((ifname) => tokenBucket(node, ifname)?.rate)).toEqual([10e6 / 8, 20e6 / 8]);

  cluster.kubectl(["delete", "pod", "web"]);

  expectNoPods(node, addresses);
});

test("a pod's events say that subnet.env is missing, and the pod starts once flanneld has written it", async () => {
  const { node, cluster } = await clusterWith(null);

  cluster.kubectl(["create", "--filename=-"], POD);

  const events = await cluster.until(["get", "events"], /FailedCreatePodSandBox/);
  expect(events).toContain("open /run/flannel/subnet.env: no such file or directory");
  node.writeSubnetEnv(DUAL_STACK);
  await cluster.until(["get", "pod", "web"], /Running/);
  expect(fetchPage(node, "10.244.1.2", 8000)).toBe(PAGE);
});
