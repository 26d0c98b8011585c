// What a sync changes, and what it leaves alone. The peers are only lines in the file store.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import {
  configOf,
  entriesOf,
  fileStore,
  type Flanneld,
  type LanNode,
  type Launch,
  lineOf,
  linkOf,
  listNodes,
  recordChanges,
  startFlanneld,
  useLan,
  vxlanEntries,
} from "./support/index.ts";

const lan = useLan();
const VXLAN = { config: configOf("vxlan") };
const HOST_GW = { config: configOf("host-gw") };

/** A peer that has no machine. Its address is on the LAN unless it is given another. */
function peer(number: number, address = `172.30.0.${number}`, mac = `02:00:00:00:00:${number.toString(16)}`) {
  const subnet = `10.244.${number}.0/24`;
  return {
    line: `peer-${number} ${address} ${subnet} mac=${mac}\n`,
    vxlan: vxlanEntries(subnet, address, mac),
    direct: `route ${subnet} via ${address} eth0 proto 102`,
  };
}

type Peer = ReturnType<typeof peer>;
const [A, B, C] = [peer(201), peer(202), peer(203)];
const textOf = (node: LanNode, peers: Peer[]) => lineOf(node) + peers.map(({ line }) => line).join("");

function start(node: LanNode, peers: Peer[], ...launches: Launch[]) {
  return startFlanneld(node, fileStore(node, textOf(node, peers)), ...launches);
}

function expectEntries(daemon: Flanneld, entries: string[]) {
  return daemon.until(() => expect(entriesOf(daemon.node)).toEqual(entries.toSorted()));
}

test("peers come, change and go, and only their own entries are touched", async () => {
  const node = await lan.addNode();
  const daemon = start(node, [A, B], VXLAN);
  await expectEntries(daemon, [...A.vxlan, ...B.vxlan]);
  const changes = await recordChanges(node);
  for (const peers of [[B, C], [peer(202, "172.30.0.99")], [peer(202, "172.30.0.99", "02:00:00:00:01:01")], []]) {
    listNodes(node, textOf(node, [A, ...peers]));
    await expectEntries(daemon, [...A.vxlan, ...peers.flatMap(({ vxlan }) => vxlan)]);
  }
  const events = await changes();
  expect(events).not.toEqual([]);
  expect(events.filter((line) => /\.201\b/.test(line))).toEqual([]);
});

test.for([VXLAN, HOST_GW])("a restart changes nothing: $config.Backend.Type", async (launch) => {
  const node = await lan.addNode();
  const first = start(node, [A, B], launch);
  await first.ready();
  const changes = await recordChanges(node);
  await first.stop("SIGKILL");
  const second = start(node, [A, B], launch);
  await second.ready();
  expect(await second.stop()).toBe(0);
  expect(await changes()).toEqual([]);
  expect(second.lines(/ info: (set|removed) /)).toEqual([]);
  expect(first.lines(/ info: set 2 routes/)).toHaveLength(1);
});

test("a peer that left while the daemon was down is removed, but not from a list that is not whole", async () => {
  const node = await lan.addNode();
  const first = start(node, [A, B], VXLAN);
  await first.ready();
  await first.stop();
  const daemon = startFlanneld(node, fileStore(node, `${textOf(node, [A, C])}peer-202 what?\n`), VXLAN);
  await daemon.ready();
  expect(entriesOf(node)).toEqual([...A.vxlan, ...B.vxlan, ...C.vxlan].sort());
  listNodes(node, textOf(node, [A, C]));
  await expectEntries(daemon, [...A.vxlan, ...C.vxlan]);
});

test("an administrator's routes and entries stay, and upstream's route to a peer is adopted", async () => {
  const node = await lan.addNode();
  const first = start(node, [], VXLAN);
  await first.ready();
  await first.stop();
  node.sh(`ip route add 10.244.250.0/24 via 172.30.0.250
    ip route add 10.244.251.0/24 dev flannel.1 proto static
    ip route add 10.244.201.0/24 via 172.30.0.250 metric 50
    ip route add 10.96.0.0/16 dev flannel.1
    ip neighbour add 10.96.0.1 lladdr 02:00:00:00:02:01 dev flannel.1
    ip address add 10.96.0.2/32 dev flannel.1
    bridge fdb append 00:00:00:00:00:00 dev flannel.1 dst 172.30.0.250`);
  const theirs = entriesOf(node);
  expect(theirs).toHaveLength(6);
  node.ip("route add 10.244.201.0/24 via 172.30.0.201");
  const daemon = start(node, [A], { config: configOf("vxlan", { DirectRouting: true }) });
  await daemon.ready();
  expect(daemon.lines("set 1 route")).toHaveLength(1);
  // No machine answers for the peer, so nothing proves the direct way.
  await daemon.logs("goes through the tunnel");
  await expectEntries(daemon, [...theirs, ...A.vxlan]);
  listNodes(node, textOf(node, []));
  await expectEntries(daemon, theirs);
  expect(linkOf(node, "flannel.1").addr_info.map(({ local }) => local)).toContain("10.96.0.2");
});

test("peers that fail hold up no other, and keep the daemon unready until they succeed", async () => {
  const node = await lan.addNode();
  const far = peer(204, "172.29.0.4");
  node.ip("route add 10.244.202.0/24 via 172.30.0.250 proto bird");
  const daemon = start(node, [A, far, B, C], HOST_GW);
  await daemon.logs("add the route to 10.244.204.0/24 via 172.29.0.4, which must be on this node's link");
  await daemon.logs("the route to 10.244.202.0/24 has the protocol 12");
  await daemon.unready();
  expect(entriesOf(node)).toEqual([A.direct, "route 10.244.202.0/24 via 172.30.0.250 eth0 proto 12", C.direct]);
  node.ip("route add 172.29.0.0/24 dev eth0", "route del 10.244.202.0/24");
  await daemon.ready();
  expect(entriesOf(node)).toEqual([A, B, C, far].map(({ direct }) => direct));
});

test("a port that is taken keeps the node unannounced until it is free", async () => {
  const node = await lan.addNode();
  node.ip("link add other up type vxlan id 2 dstport 8472 gbp");
  const daemon = start(node, [A], VXLAN);
  await daemon.logs("bring flannel.1 up, which needs its UDP port to be free");
  await daemon.unready();
  expect(() => daemon.subnetFile()).toThrow("ENOENT");
  node.ip("link del other");
  await daemon.ready();
  expect(entriesOf(node)).toEqual(A.vxlan);
});

test("a thousand peers are programmed in batches, without a look at the pods", async () => {
  const node = await lan.addNode();
  const pod = node.pod();
  node.ip(`link add veth0 up type veth peer name eth0 netns ${pod.name}`);
  const crowd = Array.from(
    { length: 1000 },
    (_, n) => `crowd-${n} 172.20.${n >> 8}.${n & 255} 10.${128 + (n >> 8)}.${n & 255}.0/24\n`,
  );
  const daemon = startFlanneld(node, fileStore(node, lineOf(node) + crowd.join("")), {
    config: { ...VXLAN.config, Network: "10.128.0.0/9" },
    env: { FLANNELETTE_PROBES: "false" },
    wrapper: ["strace", "-Df", "--seccomp-bpf", "-etrace=sendto,setns", "-s1", "-o/run/calls"],
  });
  await daemon.ready();
  await daemon.stop();
  expect(entriesOf(node)).toHaveLength(3000);
  const calls = readFileSync(node.path("/run/calls"), "utf8");
  expect(calls.match(/sendto\(/g)!.length).toBeLessThan(500);
  expect(calls).not.toMatch(/setns\(|IFA_TARGET_NETNSID|RTM_GETNSID/);
});
