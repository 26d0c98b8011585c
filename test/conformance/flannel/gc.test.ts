import { describe, expect } from "vitest";
import {
  addressesOf,
  bridgeConfig,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostLocalConfig,
  iptablesNat,
  keeping,
  layer2Config,
  leases,
  linkNames,
  nftRuleset,
  OUTSIDE,
  outside,
  SAVED_CONFIGS,
  scriptedPlugin,
  SUBNET_FILE,
  test,
} from "../../support/index.ts";

const RULES = { ipMasq: true, macspoofchk: true };
const FLANNEL = flannelConfig(RULES, { cniVersion: "1.1.0" });

/** CRI-O sends null under both keys. */
const NO_LIST = [
  {},
  { "cni.dev/valid-attachments": null, "cni.dev/attachments": null },
  { "CNI.dev/attachments": null },
];

describe.for([FLANNEL, bridgeConfig({ ...RULES, cniVersion: "1.1.0" })])("GC as $type", (config) => {
  const gc = (node, input) => node.succeeds("GC", undefined, input);

  test("removes whatever is not listed, running or not", ({ node }) => {
    const [listed, running, vanished] = node.pods(3);
    const [result] = [listed, running, vanished].map((pod) => node.add(pod, config));
    node.vanish(vanished);

    gc(node, keeping(config, [listed]));
    expectNothingLeft(node, running);
    expectNothingLeft(node, vanished);
    node.check(listed, config, result);
    expectReachable(listed, result.ips[0].gateway);
  });

  test("keeps a listed attachment even if its namespace has gone", ({ node, pod }) => {
    const result = node.add(pod, config);
    node.vanish(pod);
    gc(node, keeping(config, [pod]));
    expect(Object.keys(leases(node, config.name))).toEqual(addressesOf(result));
  });

  test("tells the interfaces of one container apart", ({ node, pod }) => {
    node.add(pod, config);
    const result = node.add(pod, config, { ifname: "eth1" });
    gc(node, keeping(config, [{ id: pod.id, ifname: "eth1" }]));
    expect(linkNames(pod)).toEqual(["lo", "eth1"]);
    node.check(pod, config, result, { ifname: "eth1" });
  });

  test("takes [] to mean that nothing is valid", ({ node, pod }) => {
    node.add(pod, config);
    gc(node, { ...config, "cni.dev/valid-attachments": [] });
    expectNothingLeft(node, pod);
  });

  test("reads the list under its older name", ({ node }) => {
    const [listed, other] = node.pods(2);
    const [result] = [listed, other].map((pod) => node.add(pod, config));
    gc(node, { ...config, "cni.dev/attachments": [{ containerID: listed.id, ifname: "eth0" }] });
    expectNothingLeft(node, other);
    node.check(listed, config, result);
  });

  test.for(NO_LIST)("with %j for a list takes only what is proven dead", (keys, { node }) => {
    const [running, vanished] = node.pods(2);
    const [result] = [running, vanished].map((pod) => node.add(pod, config));
    node.vanish(vanished);
    gc(node, { ...config, ...keys });
    expectNothingLeft(node, vanished);
    node.check(running, config, result);
  });

  test("on a node with no pods makes no link or rule", ({ node }) => {
    gc(node, keeping(config, []));
    expect(linkNames(node)).toEqual(["lo"]);
    expect(nftRuleset(node)).toBe("");
  });
});

test("GC touches nothing of another network, even in the same container", ({ node }) => {
  const other = { ...flannelConfig({ ...RULES, bridge: "other0" }), name: "other", subnetFile: "/run/other.env" };
  node.writeSubnetEnv({ FLANNEL_NETWORK: "10.50.0.0/16", FLANNEL_SUBNET: "10.50.1.1/24" }, other.subnetFile);
  const pods = node.pods(2);
  node.add(pods[0], FLANNEL);
  const results = pods.map((pod) => node.add(pod, other, { ifname: "net1" }));
  const world = outside(node);
  world.ip("route del default");

  node.succeeds("GC", undefined, keeping(FLANNEL, []));
  expect(leases(node)).toEqual({});
  for (const [index, pod] of pods.entries()) {
    expect(linkNames(pod)).toEqual(["lo", "net1"]);
    expect(JSON.parse(node.read(`${SAVED_CONFIGS}/${pod.id}`)).name).toBe("other");
    node.check(pod, other, results[index], { ifname: "net1" });
    // With no route back, only a masqueraded ping is answered.
    expectReachable(pod, OUTSIDE.v4);
  }
});

test("GC spares another network's ports on the same bridge", ({ node }) => {
  const [ours, theirs] = node.pods(2);
  node.add(ours, layer2Config());
  node.add(theirs, layer2Config({ name: "other" }));
  node.succeeds("GC", undefined, keeping(layer2Config(), []));
  expectNothingLeft(node, ours);
  expect(linkNames(theirs)).toEqual(["lo", "eth0"]);
});

test("GC works without subnet.env", ({ node, pod }) => {
  node.add(pod, FLANNEL);
  node.remove(SUBNET_FILE);
  node.succeeds("GC", undefined, keeping(FLANNEL, []));
  expectNothingLeft(node, pod);
});

test("GC removes iptables rules", ({ node, pod }) => {
  const config = flannelConfig({ ipMasq: true, ipMasqBackend: "iptables" });
  node.add(pod, config, { tools: true });
  node.succeeds("GC", undefined, keeping(config, []), { tools: true });
  expect(iptablesNat(node)).toEqual([]);
});

test("GC removes the saved configs of another delegate's pods", ({ node }) => {
  scriptedPlugin(node, "other").answers({ cniVersion: "1.1.0", ips: [{ address: "10.7.0.5/24" }] });
  const config = { ...FLANNEL, delegate: { type: "other" } };
  const [listed, other] = node.pods(2);
  for (const pod of [listed, other]) node.add(pod, config);
  node.succeeds("GC", undefined, keeping(config, [listed]));
  expectNothingLeft(node, other);
  expect(node.list(SAVED_CONFIGS)).toContain(listed.id);
});

test("GC as host-local goes by the list alone, since it cannot see who uses a lease", ({ node }) => {
  const config = hostLocalConfig({}, { cniVersion: "1.1.0" });
  const [listed, other] = node.pods(2);
  for (const pod of [listed, other]) node.add(pod, config);
  node.vanish(listed, other);
  node.succeeds("GC", undefined, config);
  expect(Object.keys(leases(node, "net"))).toEqual(["10.1.0.2", "10.1.0.3"]);
  node.succeeds("GC", undefined, keeping(config, [listed]));
  expect(Object.keys(leases(node, "net"))).toEqual(["10.1.0.2"]);
});

test.for(NO_LIST)(
  "with %j for a list, GC frees nothing as host-local, and asks no other plugin to",
  (keys, { node }) => {
    const [leased, delegated] = node.pods(2);
    const hostLocal = hostLocalConfig({}, { cniVersion: "1.1.0" });
    node.add(leased, hostLocal);
    node.succeeds("GC", undefined, { ...hostLocal, ...keys });
    expect(Object.keys(leases(node, "net"))).toEqual(["10.1.0.2"]);

    const other = scriptedPlugin(node, "other");
    other.answers({ cniVersion: "1.1.0", ips: [{ address: "10.7.0.5/24" }] });
    node.add(delegated, { ...FLANNEL, delegate: { type: "other" } });
    for (const rest of [{ delegate: { type: "other" } }, { ipam: { type: "other" } }]) {
      node.succeeds("GC", undefined, { ...FLANNEL, ...rest, ...keys });
    }
    expect(other.calls().map((call) => call.verb)).toEqual(["ADD"]);
    expect(node.list(SAVED_CONFIGS)).toContain(delegated.id);
  },
);
