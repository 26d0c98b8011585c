// What the daemon learns by sending packets to its peers.
import { expect, test } from "vitest";
import { serve, sourceSeen } from "../support/packets.ts";
import {
  configOf,
  connectPods,
  dropOnSwitch,
  fileStore,
  type Flanneld,
  forwardInUserSpace,
  icmpCount,
  type LanNode,
  LARGE_PACKETS,
  lineOf,
  moveBehindNat,
  startAll,
  startFlanneld,
  TUNNEL_PORT,
  useLan,
} from "./support/index.ts";

const lan = useLan();
const VXLAN = { config: configOf("vxlan") };
const addNodes = (count: number) => Array.fromAsync({ length: count }, () => lan.addNode());

/** Waits until the daemon names exactly these peers, each with what is lost on the way to it. */
function expectLosses(daemon: Flanneld, ...losses: [LanNode, string][]) {
  const wanted = losses.map(([node, loss]) => `peer_unreachable{peer="${node.name}",loss="${loss}"}`);
  return daemon.until(async () => {
    expect(Object.keys(await daemon.metrics()).filter((series) => series.startsWith("peer_unreachable"))).toEqual(
      wanted,
    );
  });
}

const offloadsChecksums = (node: LanNode) => node.must(["ethtool", "-k", "flannel.1"]).includes("tx-checksumming: on");

test.for([
  ["vxlan", "IPv4", TUNNEL_PORT],
  ["vxlan", "IPv6", TUNNEL_PORT],
  ["host-gw", "IPv4", "ip protocol icmp"],
] as const)(
  "a fault on the switch is named, and only the cut node counts as unwell: %s, %s",
  async ([backend, stack, match]) => {
    const nodes = await addNodes(3);
    const [one, , cut] = nodes;
    const daemons = await startAll(nodes, { config: configOf(backend, {}, stack) });
    await connectPods(one, cut);
    const open = dropOnSwitch(lan, cut, match);
    await expectLosses(daemons[0], [cut, "all"]);
    await daemons[2].until(async () => expect(await daemons[2].findings("problem")).toEqual(["node-isolated"]));
    expect(await daemons[0].findings("problem")).toEqual([]);
    for (const daemon of daemons) expect((await daemon.get("/readyz")).status).toBe(200);

    const widen = dropOnSwitch(lan, cut, LARGE_PACKETS.replace("meta", `${match} meta`));
    open();
    await expectLosses(daemons[0], [cut, "large"]);
    await daemons[0].logs(`node "${cut.name}" answers small packets only`);
    widen();
    for (const daemon of daemons) await expectLosses(daemon);
    await daemons[2].until(async () => expect(await daemons[2].findings("problem")).toEqual([]));
    if (backend === "vxlan" && stack === "IPv4") expect(offloadsChecksums(one)).toBe(true);
  },
);

test("a firewall that drops pings raises no alarm", async () => {
  const nodes = await addNodes(3);
  const drop = (node: LanNode) => node.sh("iptables-nft -A INPUT -p icmp --icmp-type echo-request -j DROP");
  drop(nodes[2]);
  const dead = "dead 172.30.0.201 10.244.201.0/24\n";
  const daemons = await startAll(nodes, VXLAN, nodes.map((node) => lineOf(node)).join("") + dead);
  await expectLosses(daemons[0], [{ name: "dead" } as LanNode, "all"]);
  drop(nodes[0]);
  drop(nodes[1]);
  for (const daemon of daemons) {
    await daemon.logs("the firewall drops pings, so the peers cannot be probed");
    await expectLosses(daemon);
    await daemon.until(async () => expect(await daemon.findings("problem")).toEqual([]));
  }
});

test("a thousand peers are probed no faster than twenty", async () => {
  const node = await lan.addNode();
  const crowd = Array.from(
    { length: 1000 },
    (_, n) => `crowd-${n} 172.20.${n >> 8}.${n & 255} 10.${128 + (n >> 8)}.${n & 255}.0/24\n`,
  );
  const startedAt = performance.now();
  const daemon = startFlanneld(node, fileStore(node, lineOf(node) + crowd.join("")), {
    config: { ...VXLAN.config, Network: "10.128.0.0/9" },
  });
  await daemon.logs("node-isolated");
  const sent = icmpCount(node, "OutEchos");
  // A slow machine only lowers the rate.
  expect(sent).toBeLessThanOrEqual(32 * (1 + (performance.now() - startedAt) / 1000));
  expect(sent).toBeGreaterThan(32);
});

test("with FLANNELETTE_PROBES=false nothing is sent, and nothing is routed directly", async () => {
  const [one, other] = await addNodes(2);
  await startAll([one, other], {
    config: configOf("vxlan", { DirectRouting: true }),
    env: { FLANNELETTE_PROBES: "false" },
  });
  await connectPods(other, one);
  expect(icmpCount(one, "OutEchos")).toBe(0);
  expect(one.ip(`route show ${other.subnet}`)).toContain("flannel.1");
});

test("TCP works through a port forwarder in user space, and only the node that sends into it loses its offload", async () => {
  const [hidden, other] = await addNodes(2);
  const outside = await forwardInUserSpace(lan, hidden);
  const [, daemon] = await startAll(
    [hidden, other],
    VXLAN,
    lineOf(hidden).replace(hidden.address, outside) + lineOf(other),
  );
  const [hiddenPod, pod] = await connectPods(hidden, other);
  await serve(hiddenPod);
  await daemon.logs(`checksum offload goes off on the tunnel, since only pings reach node "${hidden.name}"`);
  await daemon.logs("set flannel.1 (had checksum offload on");
  expect(sourceSeen(pod, hiddenPod.addresses[0])).toBe(pod.addresses[0]);
  expect([offloadsChecksums(hidden), offloadsChecksums(other)]).toEqual([true, false]);
  for (const damage of ["ethtool -K flannel.1 tx on", "ip link del flannel.1"]) {
    other.sh(damage);
    await daemon.until(() => expect(offloadsChecksums(other)).toBe(false));
  }
});

test("behind a NAT in the kernel, offload stays on", async () => {
  const [hidden, other] = await addNodes(2);
  const outside = moveBehindNat(lan, hidden, 8472);
  const daemons = await startAll(
    [hidden, other],
    VXLAN,
    lineOf(hidden).replace(hidden.address, outside) + lineOf(other),
  );
  await connectPods(hidden, other);
  for (const daemon of daemons)
    await daemon.until(() => expect(icmpCount(daemon.node, "InDestUnreachs")).toBeGreaterThan(1));
  expect([offloadsChecksums(hidden), offloadsChecksums(other)]).toEqual([true, true]);
});
