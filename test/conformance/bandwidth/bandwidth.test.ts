import { expect } from "vitest";
import {
  bandwidthConfig,
  BOTH_LIMITS,
  EGRESS_LIMIT,
  expectError,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  ifbName,
  ifbNames,
  INGRESS_LIMIT,
  keeping,
  link,
  podToShape,
  qdiscs,
  redirects,
  test,
  tokenBucket,
} from "../../support/index.ts";

const GATEWAY = "10.244.1.1";
const FULL_SIZE = ["-s", "1422"];
const UINT32_MAX = 2 ** 32 - 1;

const bytesThrough = (node, ifname) =>
  JSON.parse(node.must(["tc", "-j", "-s", "qdisc", "show", "dev", ifname, "root"]))[0].bytes;

test("ADD sends each direction through its token bucket, and DEL removes the ifb", ({ node }) => {
  const { pod, config, veth } = podToShape(node);
  const result = node.add(pod, config);
  const ifb = link(node, ifbName(pod));
  const previous: any = config.prevResult;
  expect(result).toEqual({ ...previous, interfaces: [...previous.interfaces, { name: ifb.ifname, mac: ifb.address }] });
  expect(ifb).toMatchObject({ mtu: 1450, flags: expect.arrayContaining(["UP"]), linkinfo: { info_kind: "ifb" } });
  const format1 = `^flannelette-ifb/1 ${link(node, veth).ifindex} 54f8385aba [0-9a-f]{10} cbr0 ${pod.id} eth0$`;
  expect(ifb.ifalias).toMatch(new RegExp(format1));
  expect(tokenBucket(node, veth)).toEqual({ rate: 1_000_000, buffer: 781_250, limit: 75_000 });
  expect(tokenBucket(node, ifb.ifname)).toEqual({ rate: 2_000_000, buffer: 781_250, limit: 150_000 });
  expectReachable(pod, GATEWAY, ...FULL_SIZE);
  for (const ifname of [veth, ifb.ifname]) expect(bytesThrough(node, ifname)).toBeGreaterThan(1450);

  node.check(pod, config, result);
  node.del(pod, config);
  expect(ifbNames(node)).toEqual([]);
  node.del(pod, config);
  node.del(pod, flannelConfig());
  expectNothingLeft(node, pod);
});

test("with no limit, every verb succeeds without a namespace", ({ node }) => {
  const prevResult = { cniVersion: "1.0.0", ips: [{ address: "10.1.0.2/24" }] };
  const gone = { id: "gone", netns: "/run/netns/gone" };
  expect(node.add(gone, bandwidthConfig({}, prevResult))).toEqual(prevResult);
  node.check(gone, bandwidthConfig(), prevResult);
  node.succeeds("STATUS", undefined, { ...bandwidthConfig(), cniVersion: "1.1.0" });
  expectError(node.fails("ADD", gone, bandwidthConfig()), 7, "must be called as chained plugin");
  expectError(node.fails("CHECK", gone, bandwidthConfig()), 7, "must be called as a chained plugin");
});

test("limits come in any letter case, and one at the top level hides the runtime's", ({ node }) => {
  const { pod, config, veth } = podToShape(node, { EgressRate: 8000, EgressBurst: 80_000, IngressRate: 0 });
  node.add(pod, { ...config, ingressRate: 0 });
  expect([qdiscs(node, veth), ifbNames(node)]).toEqual([[], []]);
  node.add(pod, { ...config, ...INGRESS_LIMIT });
  expect([tokenBucket(node, veth)?.rate, ifbNames(node)]).toEqual([1_000_000, []]);
  node.add(pod, config);
  expect(tokenBucket(node, ifbName(pod))?.rate).toBe(1000);
});

test("a repeated ADD replaces the limits, and leaves other programs' filters alone", ({ node }) => {
  const { pod, config, veth } = podToShape(node);
  node.sh(
    `tc qdisc add dev $1 root handle 1: pfifo; tc qdisc add dev $1 clsact
    tc filter add dev $1 ingress prio 7 protocol ip u32 match ip dst 192.0.2.9 action mirred egress redirect dev lo`,
    veth,
  );
  node.add(pod, config);
  const faster = bandwidthConfig(
    { ...BOTH_LIMITS, ingressRate: 80_000_000, egressRate: 40_000_000 },
    config.prevResult,
  );
  node.check(pod, faster, node.add(pod, faster));
  expect([veth, ifbName(pod)].map((ifname) => tokenBucket(node, ifname)?.rate)).toEqual([10_000_000, 5_000_000]);
  expect(redirects(node, veth)).toEqual([ifbName(pod), "lo"]);
  expectReachable(pod, GATEWAY);
});

test("no rate and no burst overflows, or makes a bucket that a packet does not fit in", ({ node }) => {
  const { pod, config, veth } = podToShape(node);
  const cases: [rate: number, burst: number, expected: object, warns?: boolean][] = [
    [15_624_992, UINT32_MAX - 1, { buffer: UINT32_MAX, limit: 310_972 }],
    [1e12, 34_359_738_358, { limit: UINT32_MAX }],
    [10_000_000, 2 ** 31 - 1, { buffer: 1_562_500, limit: 156_250 }], // cri-dockerd's burst
    [10_000_000, UINT32_MAX, { buffer: 1_562_500, limit: 156_250 }], // containerd's
    [1_000_000_000, 34_359_738_359, { buffer: 1_562_500, limit: 3_387_144 }], // CRI-O's
    [1e15, UINT32_MAX, { rate: 1.25e14 }], // the most that Kubernetes allows
    [1000, UINT32_MAX, { rate: 125 }], // the least
    [1_000_000_000, 11_712, { buffer: 183 }], // one frame, which rounding would cut
    [8_000_000, 7, { buffer: 22_875, limit: 26_464 }, true],
  ];
  for (const [ingressRate, ingressBurst, expected, warns = false] of cases) {
    const limited = bandwidthConfig({ ingressRate, ingressBurst }, config.prevResult);
    const { json, stderr } = node.cni("ADD", pod, limited);
    expect(tokenBucket(node, veth), `${ingressRate} ${ingressBurst}`).toMatchObject(expected);
    expect(stderr.includes("ingressBurst is less than one packet")).toBe(warns);
    expectReachable(pod, GATEWAY, ...FULL_SIZE);
    node.check(pod, limited, json);
  }
});

test("CHECK names what is missing or has changed", ({ node }) => {
  const { pod, config, veth } = podToShape(node);
  const damages = {
    "tc qdisc del dev $1 root": `${veth} has no tbf`,
    "tc qdisc del dev $2 root": `${ifbName(pod)} has no tbf`,
    "tc qdisc change dev $1 root tbf rate 9mbit burst 50000 limit 75000": "Rate doesn't match",
    "tc qdisc change dev $1 root tbf rate 8mbit burst 50000 limit 75001": "Limit doesn't match",
    "tc qdisc change dev $1 root tbf rate 8mbit burst 60000 limit 75000": "Buffer doesn't match",
    "tc qdisc del dev $1 ingress": "does not redirect",
    "ip link set $2 down": "ifb device is down",
    "ip link del $2": "get ifb device: Link not found",
  };
  for (const [damage, phrase] of Object.entries(damages)) {
    node.add(pod, config);
    node.sh(damage, veth, ifbName(pod));
    expectError(node.fails("CHECK", pod, config), 101, phrase);
  }
});

test("ADD needs a veth whose host end an earlier plugin has reported", ({ node }) => {
  const { pod, config, veth } = podToShape(node);
  const listing = (...interfaces: object[]) => ({ ...config, prevResult: { interfaces } });
  expectError(node.fails("ADD", pod, listing()), 7, "no interfaces provided");
  expectError(node.fails("ADD", pod, listing({ name: veth, sandbox: pod.netns })), 7, "no veth peer of container");
  for (const ifname of ["lo", "eth9"]) {
    expectError(node.fails("ADD", pod, config, { ifname }), 7, `container interface ${ifname} has no veth peer`);
  }
  expect([qdiscs(node, veth), ifbNames(node)]).toEqual([[], []]);
});

test("each interface has an ifb of its own, which only its DEL removes, and DEL reads no option", ({ node }) => {
  const { pod, config } = podToShape(node, EGRESS_LIMIT);
  const eth1 = { ifname: "eth1" };
  const second = podToShape(node, { egressRate: 8_000_000, egressBurst: 80_000 }, pod, eth1);
  const result = node.add(pod, config);
  node.add(pod, second.config, eth1);
  const secondResult = node.add(pod, second.config, eth1);
  const spare = secondResult.interfaces.at(-1).name;
  expect(ifbNames(node)).toEqual([ifbName(pod), spare]);
  expect(ifbNames(node).map((name) => tokenBucket(node, name)?.rate)).toEqual([2_000_000, 1_000_000]);
  pod.run(["ping", "-c1", "-w1", "-I", "eth1", GATEWAY]);
  expect(bytesThrough(node, spare)).toBeGreaterThan(0);
  node.check(pod, second.config, secondResult, eth1);
  node.del(pod, second.config, eth1);
  expect(ifbNames(node)).toEqual([ifbName(pod)]);
  node.add(pod, second.config, eth1);
  node.del(pod, flannelConfig(), eth1);
  node.check(pod, config, result);

  node.del(pod, bandwidthConfig({ egressRate: "fast" }, 7), { netns: "" });
  expect(ifbNames(node)).toEqual([]);
});

test("a second interface's ifb outlives the first's, and goes when its dead pod's lease is taken back", ({ node }) => {
  const { pod, config } = podToShape(node, EGRESS_LIMIT);
  const eth1 = { ifname: "eth1" };
  const second = podToShape(node, EGRESS_LIMIT, pod, eth1);
  node.add(pod, config);
  const result = node.add(pod, second.config, eth1);
  node.del(pod, config);
  node.check(pod, second.config, result, eth1);
  node.vanish(pod);
  node.succeeds("GC", undefined, { ...flannelConfig(), cniVersion: "1.1.0" });
  expect(ifbNames(node)).toEqual([]);
});

test("GC removes the network's ifbs that are not listed, or with no list those whose pod is gone", ({ node }) => {
  const [kept, unlisted, alsoUnlisted, vanished, elsewhere] = node.pods(5);
  for (const pod of [kept, unlisted, alsoUnlisted, vanished, elsewhere]) {
    node.add(pod, { ...podToShape(node, EGRESS_LIMIT, pod).config, name: pod === elsewhere ? "other" : "cbr0" });
  }
  node.vanish(vanished, elsewhere);
  const other = ifbName(elsewhere, "other");
  node.succeeds("GC", undefined, { ...bandwidthConfig(), cniVersion: "1.1.0" });
  expect(ifbNames(node)).toEqual([ifbName(kept), ifbName(unlisted), ifbName(alsoUnlisted), other]);
  node.succeeds("GC", undefined, keeping(bandwidthConfig(), [kept]));
  expect(ifbNames(node)).toEqual([ifbName(kept), other]);
  expectReachable(kept, GATEWAY);
});
