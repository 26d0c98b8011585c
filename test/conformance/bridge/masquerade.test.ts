import { describe, expect } from "vitest";
import {
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectNothingLeft,
  flannelConfig,
  flushFirewall,
  iptablesNat,
  needsKernel,
  nftObjects,
  nftRuleset,
  OUTSIDE,
  outside,
  rangeSets,
  serve,
  sourceSeen,
  test,
  UPLINK,
  waitUntil,
  withEachFirewall,
} from "../../support/index.ts";

const FAMILIES = ["v4", "v6"] as const;
const seenOutside = (pod) => FAMILIES.map((family) => sourceSeen(pod, OUTSIDE[family]));
const MASQUERADED = [UPLINK.v4, UPLINK.v6];

/** A dual-stack node whose flanneld does not masquerade, with a server outside it. */
async function connect(node) {
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  const world = outside(node);
  await serve(world);
  return world;
}

test("without ipMasq the outside sees the pod's own addresses, and there are no rules", async ({ node, pod }) => {
  await connect(node);
  const result = node.add(pod, flannelConfig({ ipMasq: false }));
  expect(seenOutside(pod)).toEqual(addressesOf(result));
  expect(nftRuleset(node)).toBe("");
});

withEachFirewall(() => {
  const config = flannelConfig();

  test("the outside sees the node's addresses, and a neighbour the pod's", async ({ node }) => {
    await connect(node);
    const [pod, neighbour] = node.pods(2);
    const [own, theirs] = [pod, neighbour].map((each) => addressesOf(node.add(each, config)));
    await serve(neighbour);
    expect(seenOutside(pod)).toEqual(MASQUERADED);
    expect(theirs.map((address) => sourceSeen(pod, address))).toEqual(own);
  });

  test("DEL without the namespace removes one interface's rules and no others", async ({ node, pod }) => {
    await connect(node);
    node.add(pod, config);
    node.add(pod, flannelConfig({ isDefaultGateway: false }), { ifname: "eth1" });
    node.del(pod, config, { ifname: "eth1", netns: "" });
    expect(seenOutside(pod)).toEqual(MASQUERADED);
    node.del(pod, config, { netns: "" });
    expectNothingLeft(node, pod);
  });

  test("the next ADD after a flush restores every pod's masquerade", async ({ node }) => {
    await connect(node);
    const [earlier, later] = node.pods(2);
    const result = node.add(earlier, config);
    flushFirewall(node);
    expect(seenOutside(earlier)).toEqual(addressesOf(result));
    node.add(later, config);
    expect([seenOutside(earlier), seenOutside(later)]).toEqual([MASQUERADED, MASQUERADED]);
  });
});

describe.for(["nftables", "iptables"])("%s leaves alone", (ipMasqBackend) => {
  const config = flannelConfig({ ipMasqBackend });

  test("an address in the subnet that no pod was given", async ({ node, pod }) => {
    await connect(node);
    node.add(pod, config, { tools: true });
    pod.ip("address add 10.244.1.200/24 dev eth0", `route add ${OUTSIDE.v4} via 10.244.1.1 src 10.244.1.200`);
    expect(sourceSeen(pod, OUTSIDE.v4)).toBe("10.244.1.200");
  });

  test("multicast, which br_netfilter shows to NAT", async ({ node, skip }) => {
    needsKernel(node, skip, "br_netfilter");
    node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
    const [sender, listener] = node.pods(2);
    for (const pod of [sender, listener]) node.add(pod, config, { tools: true });
    node.sh("cd /proc/sys/net/bridge; echo 1 >bridge-nf-call-iptables; echo 1 >bridge-nf-call-ip6tables");
    listener.must(["nft", "-f-"], {
      input: `table inet seen { chain c { type filter hook prerouting priority 0
        ip daddr 224.0.0.1 ip saddr 10.244.1.2 icmp type echo-request counter
        ip6 daddr ff02::1 ip6 saddr fd00:10:244:1::2 icmpv6 type echo-request counter; }; }`,
    });
    waitUntil("multicast from the sender's own addresses arrives", () => {
      sender.run(["ping", "-c1", "-W0.1", "224.0.0.1"]);
      sender.run(["ping", "-c1", "-W0.1", "-I", "fd00:10:244:1::2", "ff02::1%eth0"]);
      return !nftRuleset(listener).includes("packets 0 ");
    });
  });
});

describe("our nftables tables", () => {
  const config = flannelConfig();
  const members = (node) =>
    nftObjects(node, "set")
      .flatMap((set) => set.elem ?? [])
      .map((member) => member.elem.val)
      .sort();

  test("hold one rule for each family, however many pods there are", ({ node }) => {
    node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
    const pods = node.pods(4);
    const given = pods.flatMap((pod) => addressesOf(node.add(pod, config)));
    expect(
      nftObjects(node, "rule")
        .map((rule) => `${rule.family} ${rule.table}`)
        .sort(),
    ).toEqual(["ip flannelette", "ip6 flannelette"]);
    expect(members(node)).toEqual(given.sort());
    for (const pod of pods) node.del(pod, config);
    expect(members(node)).toEqual([]);
  });

  test("are restored for every pod by the next ADD after their rules were flushed", async ({ node }) => {
    await connect(node);
    const [earlier, later] = node.pods(2);
    const result = node.add(earlier, config);
    node.must(["nft", "flush table ip flannelette; flush table ip6 flannelette"]);
    expect(seenOutside(earlier)).toEqual(addressesOf(result));
    node.add(later, config);
    expect(seenOutside(earlier)).toEqual(MASQUERADED);
    expect(seenOutside(later)).toEqual(MASQUERADED);
  });

  test("are restored for each subnet and network by an ADD to any of them", async ({ node }) => {
    await connect(node);
    const [other, later] = node.pods(2);
    node.add(other, bridgeConfig({ bridge: "other0", ipMasq: true, isDefaultGateway: true }));
    node.must(["nft", "flush ruleset"]);
    node.add(later, config);
    expect(sourceSeen(other, OUTSIDE.v4)).toBe(UPLINK.v4);
  });

  test("need not exist for DEL", ({ node, pod }) => {
    node.add(pod, flannelConfig({ ipMasq: true }));
    node.must(["nft", "flush ruleset"]);
    node.del(pod, flannelConfig({ ipMasq: true }));
    expectNothingLeft(node, pod);
  });

  test("survive being saved and loaded by nft, as a firewall service does", async ({ node, pod }) => {
    await connect(node);
    node.add(pod, config);
    node.must(["nft", "-f-"], { input: `flush ruleset\n${nftRuleset(node)}` });
    expect(seenOutside(pod)).toEqual(MASQUERADED);
    node.del(pod, config);
    expectNothingLeft(node, pod);
  });

  test.for(["before", "after"])("yield to an SNAT rule that iptables got %s the ADD", async (when, { node, pod }) => {
    await connect(node);
    node.ip(`address add 192.0.2.9/24 dev ${UPLINK.ifname}`);
    const addRule = () => node.sh("iptables -t nat -A POSTROUTING -s 10.244.1.0/24 -j SNAT --to-source 192.0.2.9");
    if (when === "before") addRule();
    node.add(pod, flannelConfig({ ipMasqBackend: "nftables" }));
    if (when === "after") addRule();
    expect(seenOutside(pod)).toEqual(["192.0.2.9", UPLINK.v6]);
  });
});

describe("the iptables backend", () => {
  const config = flannelConfig({ ipMasq: true, ipMasqBackend: "iptables" });

  test("installs upstream's exact rules", ({ node }) => {
    node.writeSubnetEnv(DUAL_STACK);
    node.add(node.pod("pod", "abc123"), config, { tools: true });
    const chain = "CNI-3e9a3d0f9583cdc0e7133af3";
    const comment = String.raw`-m comment --comment "name: \"cbr0\" id: \"abc123\""`;
    const rules = (source, subnet, multicast) => [
      `:${chain} - [0:0]`,
      `-A POSTROUTING -s ${source} ${comment} -j ${chain}`,
      `-A ${chain} -d ${subnet} ${comment} -j ACCEPT`,
      `-A ${chain} ! -d ${multicast} ${comment} -j MASQUERADE`,
    ];
    expect(iptablesNat(node, 4)).toEqual(rules("10.244.1.2/32", "10.244.1.0/24", "224.0.0.0/4"));
    expect(iptablesNat(node, 6)).toEqual(rules("fd00:10:244:1::2/128", "fd00:10:244:1::/64", "ff00::/8"));
    expect(nftObjects(node, "table").map((table) => table.name)).not.toContain("flannelette");
  });

  test("honours an exemption in POSTROUTING", async ({ node, pod }) => {
    await connect(node);
    node.sh(`iptables -t nat -A POSTROUTING -d ${OUTSIDE.v4} -j ACCEPT`);
    node.add(pod, config, { tools: true });
    expect(seenOutside(pod)).toEqual(["10.244.1.2", UPLINK.v6]);
  });

  test("exempts both subnets of a pod with two IPv4 addresses, and removes them", ({ node, pod }) => {
    const twoSets = bridgeConfig(
      { ipMasq: true, ipMasqBackend: "iptables" },
      { ranges: rangeSets("10.1.0.0/24", "10.2.0.0/24") },
    );
    node.add(pod, twoSets, { tools: true });
    const targets = iptablesNat(node)
      .filter((rule) => rule.startsWith("-A CNI-"))
      .map((rule) => rule.split(" ").at(-1));
    expect(targets).toEqual(["ACCEPT", "ACCEPT", "MASQUERADE"]);
    node.del(pod, twoSets, { tools: true });
    expect(iptablesNat(node)).toEqual([]);
  });

  test("needs no program", ({ node, pod }) => {
    node.add(pod, config);
    expect(iptablesNat(node)).toHaveLength(4);
    node.del(pod, config);
    expect(iptablesNat(node)).toEqual([]);
  });
});
