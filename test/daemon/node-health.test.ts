// The daemon's findings, from the kernel and the wire to the Node's condition, against a real API server.
import { expect, test } from "vitest";
import {
  configOf,
  connectPods,
  entriesOf,
  installPlugin,
  type LanNode,
  linkOf,
  nodeObject,
  RESYNC,
  runPod,
  startFlanneld,
  useKubernetes,
  useLan,
  VXLAN,
} from "./support/index.ts";

const lan = useLan();
const kubernetes = useKubernetes(lan);

async function healthOf({ name }: LanNode) {
  const { metadata, spec, status } = await kubernetes.node(name);
  const conditions = Object.fromEntries((status.conditions ?? []).map(({ type, status }) => [type, status]));
  return { conditions, taints: spec.taints, report: metadata.annotations["flannelette/health"] ?? "" };
}

const start = async (node: LanNode, ...launches) =>
  startFlanneld(node, await kubernetes.inCluster(node), { config: VXLAN }, ...launches);
const FINE = { conditions: { NetworkUnavailable: "False", FlanneletteUnhealthy: "False" }, taints: undefined };

test("a dead peer is reported, but leaves a sound node fine and ready; another program's drop does not", async () => {
  const nodes = [await kubernetes.addNode(), await kubernetes.addNode(), await kubernetes.addNode()];
  const [one, , dead] = nodes;
  const daemons = [await start(one, installPlugin(one)), await start(nodes[1]), await start(dead)];
  for (const daemon of daemons) await daemon.hasPeers(2);
  await daemons[0].ready();
  runPod(one);
  await connectPods(nodes[1], dead);
  dead.ip("link set eth0 down");
  one.ip("link del cni0");
  await daemons[0].until(async () => {
    const { report } = await healthOf(one);
    expect(report).toContain(dead.name);
    expect(report).toContain("set bridge cni0 (gone)");
  });
  expect(await healthOf(one)).toMatchObject(FINE);
  expect((await daemons[0].get("/readyz")).status).toBe(200);

  one.sh("nft 'add table ip rival; add chain ip rival f { type filter hook forward priority 0; policy drop; }'");
  await daemons[0].until(async () => {
    const { conditions, report } = await healthOf(one);
    expect(conditions).toEqual({ NetworkUnavailable: "False", FlanneletteUnhealthy: "True" });
    expect(report).toContain("forward-drop");
  });
});

test("its report names the boot as the kubelet does, whatever the pod sees", async () => {
  const node = await kubernetes.addNode();
  const daemon = await start(node);
  await daemon.ready();
  await kubernetes.patch(node.name, { status: { nodeInfo: { bootID: "the-kubelets-boot" } } });
  await daemon.until(async () => expect((await healthOf(node)).report).toContain('"bootId":"the-kubelets-boot"'));
});

test("the Node's annotation pauses healing", async () => {
  const node = await kubernetes.addNode();
  const daemon = await start(node, RESYNC);
  await daemon.ready();
  const pause = (value: string | null) =>
    kubernetes.patch(node.name, { metadata: { annotations: { "flannelette/paused": value } } });
  await pause("true");
  await daemon.logs("healing is paused");
  node.ip("link del flannel.1");
  await daemon.logs("tunnel-broken: the tunnel flannel.1 is not as configured: was missing");
  expect(node.ip("link show")).not.toContain("flannel.1");
  expect((await daemon.get("/readyz")).status).toBe(200);
  await pause(null);
  await daemon.until(() => expect(linkOf(node, "flannel.1").mtu).toBe(1450));
});

test("a Node that is registered again with another podCIDR gets the new subnet, and keeps its MAC", async () => {
  const [node, other] = [await kubernetes.addNode(), await kubernetes.addNode()];
  const [daemon] = [await start(node), await start(other)];
  await daemon.ready();
  const mac = linkOf(node, "flannel.1").address;
  await kubernetes.delete(node.name);
  await kubernetes.create(nodeObject(node.name, ["10.244.150.0/24"]));
  await daemon.until(() => expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.150.1/24"));
  await daemon.until(() => expect(entriesOf(other)).toContain(`neighbour 10.244.150.0 ${mac} flannel.1`));
  await connectPods(node, other);
});

/** Adds a node whose kubelet reports its address on the LAN. */
async function nodeWithInternalIp() {
  const node = await kubernetes.addNode();
  await kubernetes.patch(node.name, { status: { addresses: [{ type: "InternalIP", address: node.address }] } });
  return node;
}

test("without a default route, the InternalIP's link is the uplink", async () => {
  const node = await nodeWithInternalIp();
  node.ip("route del default");
  await (await start(node)).ready();
  expect((await kubernetes.annotations(node.name))["public-ip"]).toBe(node.address);
});

test("virtual machines whose default routes share one address move to their InternalIPs, and stay there", async () => {
  const nodes = [await nodeWithInternalIp(), await nodeWithInternalIp()];
  const daemons = [];
  for (const node of nodes) {
    node.ip("link add nat up type bridge", "address add 10.0.2.15/24 dev nat", "route replace default via 10.0.2.2");
    daemons.push(await start(node, { config: configOf("vxlan") }));
    await daemons.at(-1).ready();
  }
  for (const [position, { name, address }] of nodes.entries()) {
    await daemons[position].until(async () => expect((await kubernetes.annotations(name))["public-ip"]).toBe(address));
  }
  await connectPods(nodes[0], nodes[1]);
  await daemons[0].stop();
  const restarted = await start(nodes[0]);
  await restarted.ready();
  expect(restarted.lines("the uplink is")).toEqual([expect.stringContaining("eth0")]);
});
