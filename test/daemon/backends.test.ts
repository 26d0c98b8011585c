// Packets between pods under vxlan and host-gw, with each option. test/vm/daemon-tunnels.test.ts has wireguard and ipip.
import { expect, onTestFinished, test } from "vitest";
import { SUBNET_FILE } from "../../testbed/network.ts";
import {
  addPod,
  configOf,
  connectPods,
  entriesOf,
  expectReach,
  fileStore,
  type LanNode,
  lineOf,
  linkOf,
  moveBehindNat,
  moveBehindRouter,
  startAll,
  startEtcd,
  startFlanneld,
  useLan,
  vxlanEntries,
} from "./support/index.ts";

const lan = useLan();
const twoNodes = async () => [await lan.addNode(), await lan.addNode()];
const directRoutes = (peer: LanNode) => [
  `route ${peer.subnet} via ${peer.address} eth0 proto 102`,
  `route ${peer.subnetV6} via ${peer.addressV6} eth0 proto 102`,
];
const tunnelEntries = (peer: LanNode, device: string) =>
  device.includes("v6")
    ? vxlanEntries(peer.subnetV6, peer.addressV6, linkOf(peer, device).address, device)
    : vxlanEntries(peer.subnet, peer.address, linkOf(peer, device).address, device);

test.for([
  ["IPv4", ["flannel.1"], 1450],
  ["IPv6", ["flannel-v6.1"], 1430],
  ["dual", ["flannel.1", "flannel-v6.1"], 1430],
] as const)("vxlan carries packets: %s", async ([stack, devices, podMtu]) => {
  const [one, other] = await twoNodes();
  await startAll([one, other], { config: configOf("vxlan", {}, stack) });
  const [pod] = await connectPods(one, other);
  expect(pod.mtu).toBe(podMtu);
  expect(entriesOf(one)).toEqual(devices.flatMap((device) => tunnelEntries(other, device)).sort());
  for (const device of devices) {
    const link = linkOf(one, device);
    const settings = { id: 1, link: "eth0", port: 8472, learning: false };
    const [mtu, local, address] =
      device === "flannel.1"
        ? [1450, { local: one.address }, one.subnet.replace("/24", "/32")]
        : [1430, { local6: one.addressV6 }, one.subnetV6.replace("/64", "/128")];
    expect(link).toMatchObject({ mtu, linkinfo: { info_data: { ...settings, ...local } } });
    expect(link.addr_info.map(({ local, prefixlen }) => `${local}/${prefixlen}`)).toContain(address);
    expect(one.must(["cat", `/proc/sys/net/ipv6/conf/${device}/accept_ra`])).toBe("0\n");
  }
});

test("vxlan follows each change of its options, and keeps the device where the kernel can", async () => {
  const nodes = await twoNodes();
  let daemons = await startAll(nodes, { config: configOf("vxlan", { MTU: 1400 }, "dual") });
  const pods = await connectPods(nodes[0], nodes[1]);
  expect(pods[0].mtu).toBe(1330);
  const first = linkOf(nodes[0], "flannel.1");
  let options = {};
  const restartWith = async (more: object, device = "flannel.1") => {
    options = { ...options, ...more };
    for (const daemon of daemons) await daemon.stop();
    daemons = await startAll(nodes, { config: configOf("vxlan", options, "dual") });
    await expectReach(pods[0], pods[1]);
    const { ifindex, address, mtu, linkinfo } = linkOf(nodes[0], device);
    expect(address).toBe(first.address);
    return { isKept: ifindex === first.ifindex, mtu, ...linkinfo.info_data };
  };
  expect(await restartWith({ MTU: 9000, Learning: true })).toMatchObject({ isKept: true, mtu: 1450, learning: true });
  expect(await restartWith({ Port: 4789 })).toMatchObject({ isKept: false, port: 4789, learning: true });
  expect(await restartWith({ GBP: true, Learning: false })).toMatchObject({ gbp: true, learning: false });
  expect(await restartWith({ VNI: 4096, Port: 4790 }, "flannel.4096")).toMatchObject({ id: 4096, port: 4790 });
  expect(entriesOf(nodes[0]).filter((line) => line.startsWith("route"))).toEqual([
    expect.stringContaining(" flannel.4096 "),
    expect.stringContaining(" flannel-v6.4096 "),
  ]);
});

test("DirectRouting tunnels only to a peer behind a gateway, and can be switched off", async () => {
  const nodes = [...(await twoNodes()), await lan.addNode()];
  const [one, near, far] = nodes;
  moveBehindRouter(lan, far);
  const daemons = await startAll(nodes, { config: configOf("vxlan", { DirectRouting: true }, "dual") });
  const [pod, nearPod] = await connectPods(one, near);
  await expectReach(pod, addPod(far));
  const tunnelled = (peer: LanNode) => [...tunnelEntries(peer, "flannel.1"), ...tunnelEntries(peer, "flannel-v6.1")];
  const standingBy = tunnelled(near).filter((line) => !line.startsWith("route"));
  await daemons[0].until(() =>
    expect(entriesOf(one)).toEqual([...directRoutes(near), ...standingBy, ...tunnelled(far)].sort()),
  );
  await expectReach(pod, nearPod);

  for (const daemon of daemons) await daemon.stop();
  const [restarted] = await startAll(nodes, { config: configOf("vxlan", {}, "dual") });
  expect(entriesOf(one)).toEqual([...tunnelled(near), ...tunnelled(far)].sort());
  expect(restarted.lines("the sync failed")).toEqual([]);
  await expectReach(pod, nearPod);
});

test("vxlan with --public-ip, behind a NAT that forwards its port, sends from the local address", async () => {
  const [hidden, other] = await twoNodes();
  const publicAddress = moveBehindNat(lan, hidden, 8472);
  const etcd = await startEtcd(lan);
  onTestFinished(() => etcd.server.kill());
  const { store } = await etcd.network(configOf("vxlan"));
  await startFlanneld(hidden, store, { args: [`--public-ip=${publicAddress}`] }).ready();
  await startFlanneld(other, store).ready();
  await connectPods(other, hidden);
  expect(linkOf(hidden, "flannel.1").linkinfo.info_data.local).toBe(hidden.address);
  expect(entriesOf(other)).toContainEqual(expect.stringContaining(` ${publicAddress} flannel.1`));
});

test.for(["IPv4", "IPv6", "dual"] as const)("host-gw carries packets: %s", async (stack) => {
  const [one, other] = await twoNodes();
  await startAll([one, other], { config: configOf("host-gw", {}, stack) });
  const [pod] = await connectPods(one, other);
  expect(pod.mtu).toBe(1500);
  const [v4, v6] = directRoutes(other);
  expect(entriesOf(one)).toEqual({ IPv4: [v4], IPv6: [v6], dual: [v4, v6] }[stack]);
});

test("alloc leaves the routes to another program", async () => {
  const [one, other] = await twoNodes();
  await startAll([one, other], { config: configOf("alloc") });
  expect(entriesOf(one)).toEqual([]);
  one.ip(`route add ${other.subnet} via ${other.address}`);
  other.ip(`route add ${one.subnet} via ${one.address}`);
  await connectPods(one, other);
});

test("the blackhole route does not hide a bridge that comes later, and goes with its flag", async () => {
  const [one, other] = await twoNodes();
  const config = configOf("host-gw", {}, "dual");
  const [daemon] = await startAll([one, other], { config, args: ["--ip-blackhole-route"] });
  expect(entriesOf(one)).toEqual([`blackhole ${one.subnet}`, `blackhole ${one.subnetV6}`, ...directRoutes(other)]);
  await connectPods(one, other);
  await daemon.stop();
  await startAll([one], { config }, lineOf(one) + lineOf(other));
  expect(entriesOf(one)).toEqual(directRoutes(other));
});

test("a subnet.env with upstream's MTU for IPv6 stays, so that old and new pods agree", async () => {
  const node = await lan.addNode();
  const launch = { ...fileStore(node, lineOf(node)), config: configOf("vxlan", {}, "dual") };
  const first = startFlanneld(node, launch);
  await first.ready();
  await first.stop();
  const upstreams = first.subnetFile().replace("MTU=1430", "MTU=1450");
  node.write(SUBNET_FILE, upstreams);
  await startFlanneld(node, launch).ready();
  expect(node.read(SUBNET_FILE)).toBe(upstreams);
  expect(upstreams).toContain("MTU=1450");
});
