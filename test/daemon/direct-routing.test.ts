// DirectRouting uses the direct way only while packets prove it.
import { expect, test } from "vitest";
import { serve, sourceSeen } from "../support/packets.ts";
import {
  addPod,
  configOf,
  connectPods,
  dropOnSwitch,
  eventually,
  expectReach,
  fileStore,
  FOREIGN_SOURCES,
  icmpCount,
  type LanNode,
  lineOf,
  linkOf,
  recordChanges,
  startAll,
  startFlanneld,
  startTraffic,
  useLan,
} from "./support/index.ts";

const lan = useLan();
const DIRECT = { config: configOf("vxlan", { DirectRouting: true }, "dual"), args: ["--ip-masq"] };
const twoNodes = async () => [await lan.addNode(), await lan.addNode()];
const STRICT =
  "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter; for link in default eth0; do echo 1 >/proc/sys/net/ipv4/conf/$link/rp_filter; done";

function waysFrom(node: LanNode, peer: LanNode) {
  const way = (family: string, subnet: string) =>
    / dev (\S+)/.exec(node.must(["ip", family, "route", "show", subnet]))?.[1] === "eth0" ? "direct" : "tunnel";
  return [way("-4", peer.subnet), way("-6", peer.subnetV6)];
}

/** Waits until both nodes route each other this way, in IPv4 and in IPv6. */
function expectWays([one, other]: LanNode[], v4: string, v6 = v4) {
  return eventually(() =>
    expect([waysFrom(one, other), waysFrom(other, one)]).toEqual([
      [v4, v6],
      [v4, v6],
    ]),
  );
}

/** Waits until the node has sent enough direct probes to have switched, if it was going to. */
async function probesPass(node: LanNode) {
  const sent = () => icmpCount(node, "OutEchos");
  const goal = sent() + 6;
  await eventually(() => expect(sent()).toBeGreaterThan(goal));
}

test("pods go direct without losing a packet, fall back when the network drops them, and return", async () => {
  const nodes = await twoNodes();
  let lift = dropOnSwitch(lan, nodes[0], ...FOREIGN_SOURCES);
  await startAll(nodes, DIRECT);
  const [pod, otherPod] = await connectPods(nodes[0], nodes[1]);
  const traffic = startTraffic(pod, otherPod);
  await probesPass(nodes[0]);
  await expectWays(nodes, "tunnel");
  lift();
  await expectWays(nodes, "direct");
  expect((await traffic.stop()).lost).toEqual([]);
  await serve(otherPod);
  expect(sourceSeen(pod, otherPod.addresses[0])).toBe(pod.addresses[0]);

  // One direction is enough, and each family is judged alone.
  lift = dropOnSwitch(lan, nodes[1], FOREIGN_SOURCES[0]);
  await expectWays(nodes, "tunnel", "direct");
  await expectReach(pod, otherPod);
  lift();
  await expectWays(nodes, "direct");
});

test("a network that lets only pings through is not trusted", async () => {
  const nodes = await twoNodes();
  dropOnSwitch(lan, nodes[0], `${FOREIGN_SOURCES[0]} ip protocol != icmp`);
  await startAll(nodes, DIRECT);
  await expectWays(nodes, "tunnel", "direct");
  await probesPass(nodes[0]);
  expect(waysFrom(nodes[1], nodes[0])).toEqual(["tunnel", "direct"]);
});

test("the direct routes outlast a daemon that is held up, stopped and started again", async () => {
  const nodes = await twoNodes();
  const [first] = await startAll(nodes, DIRECT);
  await expectWays(nodes, "direct");
  const changes = await Promise.all(nodes.map(recordChanges));
  first.process.kill("SIGSTOP");
  await probesPass(nodes[1]);
  first.process.kill("SIGCONT");
  await probesPass(nodes[0]);
  expect(first.lines("goes through the tunnel")).toEqual([]);
  await first.stop();
  await probesPass(nodes[1]);
  await startAll([nodes[0]], DIRECT, nodes.map((node) => lineOf(node)).join(""));
  await probesPass(nodes[0]);
  for (const list of changes) expect(await list()).toEqual([]);
});

test.for([
  ["drops what comes from the uplink", "iptables-nft -I FORWARD -i eth0 -m conntrack --ctstate NEW -j DROP"],
  [
    "drops what leaves by it",
    "nft 'add table inet own; add chain inet own f { type filter hook forward priority 0; }; add rule inet own f oifname eth0 ip protocol tcp drop'",
  ],
  ["masquerades all that leaves by it", "iptables-nft -t nat -A POSTROUTING -o eth0 -j MASQUERADE"],
])("both nodes return to the tunnel when the firewall of one %s", async ([, rule]) => {
  const nodes = await twoNodes();
  const [daemon] = await startAll(nodes, DIRECT);
  const [pod, otherPod] = await connectPods(nodes[0], nodes[1]);
  await expectWays(nodes, "direct");
  nodes[0].sh(rule);
  await expectWays(nodes, "tunnel", "direct");
  await daemon.logs("IPv4 DirectRouting: the firewall would drop or masquerade");
  await serve(otherPod);
  expect(sourceSeen(pod, otherPod.addresses[0])).toBe(pod.addresses[0]);
  await expectReach(otherPod, pod);
});

test("under strict rp_filter, where a switch would lose packets, two of our nodes stay in the tunnel", async () => {
  const nodes = await twoNodes();
  nodes[0].sh(STRICT);
  const [daemon] = await startAll(nodes, DIRECT);
  await connectPods(nodes[0], nodes[1]);
  await daemon.logs("IPv4 DirectRouting: rp_filter is strict");
  await probesPass(nodes[0]);
  await expectWays(nodes, "tunnel", "direct");
  nodes[0].sh("echo 2 >/proc/sys/net/ipv4/conf/all/rp_filter");
  await expectWays(nodes, "direct");
});

/** Leaves in the node's kernel what upstream's daemon would, and no daemon. */
async function imitateUpstream(node: LanNode, peer: LanNode, routesDirectly: boolean) {
  const daemon = startFlanneld(node, fileStore(node, lineOf(node) + lineOf(peer)), {
    config: configOf("vxlan", {}, "dual"),
  });
  await daemon.ready();
  await daemon.stop();
  if (routesDirectly)
    node.ip(`route replace ${peer.subnet} via ${peer.address}`, `route replace ${peer.subnetV6} via ${peer.addressV6}`);
  expect(linkOf(node, "flannel.1").flags).toContain("UP");
}

test.for([
  [true, false, "direct"],
  [true, true, "direct"],
  [false, false, "tunnel"],
  [false, true, "tunnel"],
] as const)(
  "a peer without our daemon gets the way that it takes itself (direct: %s, strict: %s)",
  async ([routesDirectly, isStrict, way]) => {
    const nodes = await twoNodes();
    if (isStrict) for (const node of nodes) node.sh(STRICT);
    await imitateUpstream(nodes[1], nodes[0], routesDirectly);
    await startAll([nodes[0]], DIRECT, nodes.map((node) => lineOf(node)).join(""));
    await probesPass(nodes[0]);
    await expectWays(nodes, way);
    const [pod, otherPod] = nodes.map(addPod);
    await expectReach(pod, otherPod);
    await expectReach(otherPod, pod);
  },
);
