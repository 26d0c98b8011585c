import { once } from "node:events";
import { describe, expect } from "vitest";
import {
  addresses,
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectError,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostVeths,
  IPV4,
  leases,
  link,
  linkNames,
  newNode,
  nftRuleset,
  OUR_PLUGINS,
  rangeSets,
  STOCK_CONFIG,
  SUBNET_FILE,
  test,
} from "../../support/index.ts";

const EVERYTHING = { ipMasq: true, macspoofchk: true };

describe.for([flannelConfig(EVERYTHING), bridgeConfig(EVERYTHING)])("$type", (config) => {
  test.for([
    ["with the namespace", () => ({})],
    ["with CNI_NETNS empty", () => ({ netns: "" })],
    ["after the namespace has gone", (node, pod) => node.vanish(pod)],
    ["after the interface has gone", (_, pod) => void pod.ip("link del eth0")],
    ["after the interface was renamed", (_, pod) => void pod.ip("link set eth0 down", "link set eth0 name wan0")],
    ["when CNI_NETNS is a plain file", () => ({ netns: SUBNET_FILE })],
    ["with unknown CNI_ARGS", () => ({ args: "A=1" })],
  ] as const)("DEL %s removes the pod and spares its neighbour", ([, prepare], { node }) => {
    const [leaving, staying] = node.pods(2);
    node.add(leaving, config);
    const result = node.add(staying, config);

    node.del(leaving, config, prepare(node, leaving));
    expectNothingLeft(node, leaving);
    expect(hostVeths(node)).toHaveLength(1);
    node.check(staying, config, result);
    expectReachable(staying, result.ips[0].gateway);
  });

  test("DEL may come before any ADD, and may be repeated", ({ node, pod }) => {
    node.del(pod, config);
    const prevResult = node.add(pod, config);
    node.del(pod, { ...config, prevResult });
    node.del(pod, config);
    expectNothingLeft(node, pod);
  });

  test("the bridge and its address outlast the last pod", ({ node, pod }) => {
    const [{ gateway }] = node.add(pod, config).ips;
    node.del(pod, config);
    expect(addresses(node, "cni0")).toEqual([`${gateway}/24`]);
  });

  test("a repeated ADD fails and leaves the first attachment whole", ({ node, pod }) => {
    const result = node.add(pod, config);
    expectError(node.fails("ADD", pod, config), 100, "already exists");
    node.check(pod, config, result);
    expect(Object.keys(leases(node, config.name))).toEqual(addressesOf(result));
    expectReachable(pod, result.ips[0].gateway);
  });

  test("an interface that is not ours survives a clashing ADD and the DEL after it", ({ node, pod }) => {
    pod.ip("link add eth0 type bridge");
    expectError(node.fails("ADD", pod, config), 100, "already exists");
    node.del(pod, config);
    expect(link(pod, "eth0").linkinfo.info_kind).toBe("bridge");
    expectNothingLeft(node, pod);
  });

  test("two interfaces of one pod are deleted one at a time", ({ node, pod }) => {
    const first = node.add(pod, config);
    node.add(pod, config, { ifname: "eth1" });
    node.del(pod, config, { ifname: "eth1" });
    expect(linkNames(pod)).toEqual(["lo", "eth0"]);
    node.check(pod, config, first);
    node.del(pod, config);
    expectNothingLeft(node, pod);
  });

  test("an ADD that fails late undoes itself, and can be tried again", ({ node, pod }) => {
    const unreachableNextHop = { dst: "10.9.0.0/16", gw: "203.0.113.1" };
    const broken = { ...config, ipam: { ...config.ipam, routes: [unreachableNextHop] } };
    expectError(node.fails("ADD", pod, broken), 5, "failed to add route", "10.9.0.0/16");
    expectNothingLeft(node, pod);
    expect(hostVeths(node)).toEqual([]);
    expect(node.add(pod, config).ips).toHaveLength(1);
  });
});

test("an ADD that finds the range full undoes itself", ({ node }) => {
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.1.1/30" });
  const [first, second] = node.pods(2);
  node.add(first, flannelConfig(EVERYTHING));
  const error = node.fails("ADD", second, flannelConfig(EVERYTHING));
  expectError(error, 11, "failed to allocate for range 0: no IP addresses available in range set:");
  expectNothingLeft(node, second);
  expect(hostVeths(node)).toHaveLength(1);
});

test("DEL succeeds with options that ADD would refuse", ({ node, pod }) => {
  node.add(pod, bridgeConfig());
  node.del(pod, bridgeConfig({ hairpinMode: true, promiscMode: true }, { ranges: rangeSets("10.1.0.7/24") }));
  expectNothingLeft(node, pod);
});

test("a container id may be longer than a link alias or a rule comment can hold", ({ node }) => {
  const pod = node.pod("long", "x".repeat(200));
  const config = flannelConfig({ ipMasq: true });
  node.check(pod, config, node.add(pod, config));
  node.del(pod, config);
  expectNothingLeft(node, pod);
});

test("a pod's whole life runs no other program, masquerade and spoof check included", ({ node, pod }) => {
  node.writeSubnetEnv(DUAL_STACK);
  node.installUpstream("bridge", "host-local");
  const config = flannelConfig(EVERYTHING);
  const traced = { tools: true, wrapper: ["strace", "-f", "-e", "trace=execve,execveat", "-o", "/run/trace"] };
  const programsRun = () => node.read("/run/trace").match(/execve(at)?\("[^"]*"/g);
  const onlyItself = [`execve("${OUR_PLUGINS}/flannel"`];

  const result = node.add(pod, config, traced);
  expect(programsRun()).toEqual(onlyItself);
  expect(nftRuleset(node)).toContain("masquerade");
  node.check(pod, config, result, traced);
  expect(programsRun()).toEqual(onlyItself);
  node.del(pod, config, traced);
  expect(programsRun()).toEqual(onlyItself);
});

test("a pod comes and goes when the runtime lives in a PID namespace", async () => {
  const node = await newNode({ pidNamespace: true });
  const pod = node.pod();
  node.add(pod, flannelConfig(EVERYTHING));
  expectReachable(pod, "10.244.1.1");
  node.del(pod, flannelConfig(EVERYTHING));
  expectNothingLeft(node, pod);
});

test("CNI_NETNS may be a process's namespace, as ctr passes it", async ({ node, pod }) => {
  const process = pod.start(["sh", "-c", "echo started; exec cat"]);
  await once(process.stdout, "data");
  node.add(pod, STOCK_CONFIG, { netns: `/proc/${process.pid}/ns/net` });
  expectReachable(pod, "10.244.1.1");
  node.del(pod, STOCK_CONFIG, { netns: "" });
  expectNothingLeft(node, pod);
});
