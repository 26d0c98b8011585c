// Upstream replaces us on a node whose pods we added, and later we come back.
import { expect } from "vitest";
import {
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostVeths,
  IPV4,
  leases,
  OUR_PLUGINS,
  outside,
  OUTSIDE,
  rangeSets,
  SAVED_CONFIGS,
  serve,
  sourceSeen,
  test,
  UPLINK,
  type Pod,
} from "../support/index.ts";
import { firewall } from "./support/snapshot.ts";
import { chooseIptables, rendered, UPSTREAM, UpstreamFlannel } from "./support/upstream.ts";

test.for([
  ["the stock config", {}, "nft"],
  ["masquerade in iptables-nft", { ipMasq: true, ipMasqBackend: "iptables" }, "nft"],
  ["masquerade in iptables-legacy", { ipMasq: true, ipMasqBackend: "iptables" }, "legacy"],
  ["the spoof check", { macspoofchk: true }, "nft"],
] as const)("upstream deletes our pod whole from the config we saved: %s", ([, delegate, iptables], { node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const path = chooseIptables(node, iptables);
  const holdings = () => [leases(node), hostVeths(node).map(({ ifname }) => ifname), firewall(node, path)];
  const [bystander, pod] = node.pods(2);
  node.add(bystander, flannelConfig(delegate), { env: { PATH: path } });
  const before = holdings();
  node.add(pod, flannelConfig(delegate), { env: { PATH: path } });
  const expected = rendered(delegate, ["10.244.1.0/24", "fd00:10:244:1::/64"]);
  expect(node.read(`${SAVED_CONFIGS}/${pod.id}`)).toBe(JSON.stringify(expected));

  new UpstreamFlannel(node, path).del(pod);

  expect(holdings()).toEqual(before);
  expectReachable(bystander, "10.244.1.1");
});

test("our masquerade outlasts a rollback, and upstream deletes the pod all the same", async ({ node, pod }) => {
  const upstream = new UpstreamFlannel(node);
  await serve(outside(node));
  node.add(pod, flannelConfig({ ipMasq: true }));
  const younger = node.pod();

  upstream.add(younger, rendered({ ipMasq: true }));

  for (const each of [pod, younger]) expect(sourceSeen(each, OUTSIDE.v4)).toBe(UPLINK.v4);
  upstream.delMissingItsChain(pod);
  upstream.del(younger);
  expect([leases(node), hostVeths(node)]).toEqual([{}, []]);
});

test("upstream's CHECK accepts our pod and our result", ({ node, pod }) => {
  const config = bridgeConfig({ isDefaultGateway: true }, { ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") });

  node.check(pod, config, node.add(pod, config), UPSTREAM);
});

test("upstream's bridge takes its addresses from us as host-local", ({ node, pod }) => {
  const mixed = { ...UPSTREAM, env: { ...UPSTREAM.env, CNI_PATH: OUR_PLUGINS } };

  const result = node.add(pod, bridgeConfig(), mixed);

  expect(leases(node, "net")).toEqual({ "10.1.0.2": `${pod.id}\r\neth0` });
  expectReachable(pod, "10.1.0.1");
  node.check(pod, bridgeConfig(), result, mixed);
  node.del(pod, bridgeConfig(), mixed);
  expectNothingLeft(node, pod);
});

test("our stale record does not condemn a pod that upstream added again with the same id and address", ({ node }) => {
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.1.1/30" });
  const upstream = new UpstreamFlannel(node);
  const [pod, rival] = node.pods(2);
  node.add(pod, flannelConfig());
  upstream.del(pod);
  const result = upstream.add(pod, rendered({}, ["10.244.1.0/30"]));

  expect(node.fails("ADD", rival, flannelConfig()).text).toContain("no IP addresses available");

  node.check(pod, flannelConfig(), result);
  node.del(pod, flannelConfig());
  expectNothingLeft(node, pod);
  expect(hostVeths(node)).toEqual([]);
});

test("a late DEL of a pod that upstream deleted spares the next owner of its address", async ({ node }) => {
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.1.1/30", FLANNEL_IPMASQ: false });
  await serve(outside(node));
  const [gone, heir] = node.pods(2);
  node.add(gone, flannelConfig());
  new UpstreamFlannel(node).delMissingItsChain(gone);
  const result = node.add(heir, flannelConfig());

  node.del(gone, flannelConfig());

  expectNothingLeft(node, gone);
  node.check(heir, flannelConfig(), result);
  expect(sourceSeen(heir, OUTSIDE.v4)).toBe(UPLINK.v4);
});

test("going back and forth, with pods coming and going, loses nothing", ({ node }) => {
  // Thirteen addresses for 25 pods, so each side reuses what the other freed.
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_SUBNET: "10.244.1.1/28", FLANNEL_IPMASQ: false });
  const upstream = new UpstreamFlannel(node);
  const config = flannelConfig({ macspoofchk: true });
  const theirConfig = rendered({ ipMasq: true, macspoofchk: true }, ["10.244.1.0/28", "fd00:10:244:1::/64"]);
  const us = {
    add: (pod: Pod) => node.add(pod, config, { tools: true }),
    del: (pod: Pod) => node.del(pod, config, { tools: true }),
  };
  const them = {
    add: (pod: Pod) => upstream.add(pod, theirConfig),
    del: (pod: Pod) => upstream.delMissingItsChain(pod),
  };
  const everyPod: Pod[] = [];
  const live = new Map<Pod, unknown>();

  for (const plugin of [us, them, us, them, us]) {
    // Every other pod goes, so some outlive several swaps.
    for (const pod of [...live.keys()].filter((_, i) => i % 2 === 1)) {
      plugin.del(pod);
      live.delete(pod);
    }
    for (const pod of node.pods(5)) {
      live.set(pod, plugin.add(pod));
      everyPod.push(pod);
    }
    const held = [...live].flatMap(([pod, result]) =>
      addressesOf(result).map((address) => [address, `${pod.id}\r\neth0`]),
    );
    expect(Object.entries(leases(node)).sort()).toEqual(held.sort());
  }

  for (const [pod, result] of live) {
    node.check(pod, config, result, { tools: true });
    for (const address of addressesOf(result)) expectReachable(node, address);
    us.del(pod);
  }
  // Upstream knows nothing of our records and set elements, so those of the pods that it deleted wait for GC.
  node.succeeds("GC", undefined, { ...config, cniVersion: "1.1.0", "cni.dev/valid-attachments": [] }, { tools: true });
  for (const pod of everyPod) expectNothingLeft(node, pod);
  expect(hostVeths(node)).toEqual([]);
});
