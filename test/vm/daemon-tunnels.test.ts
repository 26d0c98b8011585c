// The daemon's wireguard and ipip backends, which a developer's kernel may lack. `npm run test:vm` runs this on Debian's.
import { statSync } from "node:fs";
import { expect, onTestFinished, test, type TestContext } from "vitest";
import { decodeLeaseValue } from "../../src/daemon/stores/etcd/lease-format.ts";
import { identityIn } from "../../src/overlay/announcement.ts";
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
  listNodes,
  moveBehindNat,
  moveBehindRouter,
  startAll,
  startEtcd,
  startFlanneld,
  startUpstream,
  UPSTREAM_DAEMON,
  useLan,
} from "../daemon/support/index.ts";
import { needsKernel } from "../support/kernel.ts";

const lan = useLan();
const KEY_FILE = "/run/flannel/wgkey";

async function twoNodes(skip: TestContext["skip"], feature: "wireguard" | "ipip") {
  needsKernel(lan.hub, skip, feature);
  return [await lan.addNode(), await lan.addNode()];
}

/** Gives the node a private key, and returns the public one. */
const newKey = (node: LanNode) => node.sh(`mkdir -p /run/flannel; wg genkey | tee ${KEY_FILE} | wg pubkey`).trim();

/** What `wg` says of a device's peers. */
function peersOf(node: LanNode, device = "flannel-wg") {
  const rows = node.must(["wg", "show", device, "dump"]).trim().split("\n").slice(1);
  return rows.map((row) => {
    const [key, psk, endpoint, allowed, , , , keepalive] = row.split("\t");
    return { key, psk, endpoint, allowed, keepalive };
  });
}

test("wireguard carries both families in each mode, with its options", async ({ skip }) => {
  const nodes = await twoNodes(skip, "wireguard");
  const [one, other] = nodes;
  const keys = nodes.map(newKey);
  const text = lineOf(one, `key=${keys[0]}`) + lineOf(other, `key=${keys[1]}`);
  const PSK = one.must(["wg", "genpsk"]).trim();
  const options = { PSK, PersistentKeepaliveInterval: 25, ListenPort: 51000, ListenPortV6: 51001, MTU: 1400 };
  let daemons = await startAll(nodes, { config: configOf("wireguard", options, "dual") }, text);
  const pods = await connectPods(one, other);
  expect(pods[0].mtu).toBe(1320);
  const peer = { key: keys[1], psk: PSK, keepalive: "25" };
  expect(peersOf(one)).toEqual([{ ...peer, endpoint: `${other.address}:51000`, allowed: other.subnet }]);
  expect(peersOf(one, "flannel-wg-v6")).toEqual([
    { ...peer, endpoint: `[${other.addressV6}]:51001`, allowed: other.subnetV6 },
  ]);
  expect(entriesOf(one)).toEqual(["route 10.244.0.0/16 flannel-wg", "route fd00:10:244::/48 flannel-wg-v6"]);
  for (const secret of [PSK, one.read(KEY_FILE).trim()]) expect(daemons[0].log).not.toContain(secret);

  for (const [Mode, address] of [
    ["ipv6", `[${other.addressV6}]`],
    ["auto", other.address],
  ]) {
    for (const daemon of daemons) await daemon.stop();
    // A peer keeps the endpoint of a session that is alive.
    for (const node of nodes) node.ip("link del flannel-wg");
    daemons = await startAll(nodes, { config: configOf("wireguard", { Mode }, "dual") }, text);
    await expectReach(pods[0], pods[1]);
    const allowed = `${other.subnet},${other.subnetV6}`;
    expect(peersOf(one)).toEqual([
      { key: keys[1], psk: "(none)", keepalive: "off", endpoint: `${address}:51820`, allowed },
    ]);
    expect(entriesOf(one)).toEqual(["route 10.244.0.0/16 flannel-wg", "route fd00:10:244::/48 flannel-wg"]);
  }
});

test("wireguard makes a key, keeps it and its sessions through a restart, and follows its peers", async ({ skip }) => {
  const [one, other] = await twoNodes(skip, "wireguard");
  const launch = { config: configOf("wireguard", {}, "IPv6") };
  const DEVICE = "flannel-wg-v6";
  const otherLine = lineOf(other, `key=${newKey(other)}`);
  const first = startFlanneld(one, fileStore(one, lineOf(one) + otherLine), launch);
  const key = /key=(\S{43}=)/.exec(await first.logs(/key=\S{43}=/))![1];
  expect(one.sh(`wg pubkey <${KEY_FILE}`).trim()).toBe(key);
  expect(statSync(one.path(KEY_FILE)).mode & 0o777).toBe(0o400);
  const text = lineOf(one, `key=${key}`) + otherLine;
  listNodes(one, text);
  await first.ready();
  await startAll([other], launch, text);
  await connectPods(one, other);

  // The device outlives the daemon, and gives back a key whose file is lost.
  await first.stop();
  const { ifindex } = linkOf(one, DEVICE);
  one.remove(KEY_FILE);
  const admins = newKey(other);
  one.must(["wg", "set", DEVICE, "peer", admins, "allowed-ips", "192.0.2.1/32"]);
  const [second] = await startAll([one], { ...launch, env: { WIREGUARD_KEY_FILE: "/run/keys/wg" } }, text);
  expect(second.lines(/ info: (set|removed) /)).toEqual([]);
  expect(linkOf(one, DEVICE).ifindex).toBe(ifindex);
  expect(one.sh("wg pubkey </run/keys/wg").trim()).toBe(key);

  // A new announcement wins over a session that is alive.
  listNodes(one, text.replace(`${other.addressV6} `, "fd00:30::99 "));
  await second.logs("set 1 WireGuard peer");
  // So many peers take several messages to list.
  const crowd = Array.from({ length: 300 }, (_, n) => {
    const crowdKey = Buffer.from(`${n}`.padStart(32, "k")).toString("base64");
    return `crowd-${n} fd00:31::1:${n} fd00:10:244:${1000 + n}::/64 key=${crowdKey}\n`;
  });
  listNodes(one, lineOf(one, `key=${key}`) + crowd.join(""));
  await second.logs("removed 1 WireGuard peer");
  expect(peersOf(one, DEVICE)).toHaveLength(301);
  listNodes(one, lineOf(one, `key=${key}`) + crowd[0]);
  await second.logs("removed 299 WireGuard peers");
  expect(second.lines(/set \d+ WireGuard peers/)).toEqual([expect.stringContaining("set 300 ")]);
  expect(peersOf(one, DEVICE).map(({ allowed }) => allowed)).toEqual(["192.0.2.1/32", "fd00:10:244:1000::/64"]);
});

test("wireguard works behind NAT, and keeps the endpoint that it has learnt", async ({ skip }) => {
  const [hidden, other] = await twoNodes(skip, "wireguard");
  const publicAddress = moveBehindNat(lan, hidden, 51820);
  const text = `${hidden.name} 203.0.113.1 ${hidden.subnet} key=${newKey(hidden)}\n${lineOf(other, `key=${newKey(other)}`)}`;
  const launch = { config: configOf("wireguard") };
  const [, daemon] = await startAll([hidden, other], launch, text);
  const pods = await connectPods(hidden, other);
  await daemon.stop();
  await startAll([other], launch, text);
  expect(peersOf(other)).toMatchObject([{ endpoint: `${publicAddress}:51820` }]);
  await expectReach(pods[1], pods[0]);
});

test("a damaged WireGuard key is reported without its content, and is not replaced", async () => {
  const node = await lan.addNode();
  node.write(KEY_FILE, "hunter2");
  const daemon = startFlanneld(node, fileStore(node), { config: configOf("wireguard") });
  await daemon.logs(`${KEY_FILE} holds no WireGuard key`);
  await daemon.unready();
  expect(daemon.log).not.toContain("hunter2");
  expect(node.read(KEY_FILE)).toBe("hunter2");
});

test("ipip carries packets, and with DirectRouting only to a peer behind a gateway", async ({ skip }) => {
  const nodes = [...(await twoNodes(skip, "ipip")), await lan.addNode()];
  const [one, near, far] = nodes;
  moveBehindRouter(lan, far);
  const daemons = await startAll(nodes, { config: configOf("ipip") });
  const [pod, nearPod] = await connectPods(one, near);
  const tunnelled = (peer: LanNode) => `route ${peer.subnet} via ${peer.address} flannel.ipip onlink`;
  expect(pod.mtu).toBe(1480);
  expect(entriesOf(one)).toEqual([tunnelled(near), tunnelled(far)].sort());
  const { ifindex } = linkOf(one, "flannel.ipip");

  for (const daemon of daemons) await daemon.stop();
  const [daemon] = await startAll(nodes, { config: configOf("ipip", { DirectRouting: true }) });
  const direct = `route ${near.subnet} via ${near.address} eth0 proto 102`;
  await daemon.until(() => expect(entriesOf(one)).toEqual([direct, tunnelled(far)].sort()));
  expect(linkOf(one, "flannel.ipip")).toMatchObject({ ifindex, mtu: 1480 });
  await expectReach(pod, nearPod);
  await expectReach(pod, addPod(far));
});

// Upstream makes its WireGuard device anew when it starts, so that swap cannot be without loss.
test.for(["wireguard", "ipip"] as const)("%s works beside upstream, and after a swap", async (type, { skip }) => {
  if (!UPSTREAM_DAEMON) skip("set FLANNELETTE_UPSTREAM_FLANNELD to the path of upstream's flanneld");
  const [node, other] = await twoNodes(skip, type);
  const etcd = await startEtcd(lan);
  onTestFinished(() => etcd.server.kill());
  const network = await etcd.network(configOf(type));
  await startUpstream(other, network.store);
  const ours = startFlanneld(node, network.store);
  await ours.ready();
  const [pod, otherPod] = await connectPods(node, other);
  const state = async () => [entriesOf(node), identityIn(decodeLeaseValue(await ownValue())), node.read(SUBNET_FILE)];
  const ownValue = async () =>
    Buffer.from((await network.keys()).find(({ value }) => value.includes(`"${node.address}"`)).value);
  const before = await state();
  await ours.stop();
  await startUpstream(node, network.store);
  await expectReach(pod, otherPod);
  expect(await state()).toEqual(before);
});
