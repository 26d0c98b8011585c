import { describe, expect } from "vitest";
import {
  addressesOf,
  DUAL_STACK,
  expectNoConnection,
  expectReachable,
  expectUnreachable,
  flannelConfig,
  IPV4,
  IPV6,
  layer2Config,
  needsKernel,
  serve,
  sourceSeen,
  STOCK_CONFIG,
  test,
} from "../../support/index.ts";

test.for([
  ["IPv4", IPV4],
  ["IPv6", IPV6],
  ["dual-stack", DUAL_STACK],
] as const)("%s pods and their node all reach each other", ([, subnet], { node }) => {
  node.writeSubnetEnv(subnet);
  const [first, second] = node.pods(2);
  node.add(first, STOCK_CONFIG);
  const result = node.add(second, STOCK_CONFIG);
  for (const address of addressesOf(result)) {
    expectReachable(first, address);
    expectReachable(node, address);
  }
  for (const { gateway } of result.ips) expectReachable(first, gateway);

  node.del(second, STOCK_CONFIG);
  expectUnreachable(first, addressesOf(result)[0]);
});

test("a pod reaches itself through a service address only with hairpinMode", async ({ node, skip }) => {
  needsKernel(node, skip, "br_netfilter");
  const [hairpin, plain] = node.pods(2);
  node.add(hairpin, flannelConfig({ hairpinMode: true }));
  node.add(plain, flannelConfig({ hairpinMode: false }));
  await Promise.all([serve(hairpin), serve(plain)]);
  // What kube-proxy installs for two services with one pod each.
  node.sh("echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables");
  node.must(["nft", "-f-"], {
    input: `table ip services {
      chain pre { type nat hook prerouting priority -100
        ip daddr 10.96.0.2 dnat to 10.244.1.2; ip daddr 10.96.0.3 dnat to 10.244.1.3; }
      chain post { type nat hook postrouting priority 100; ct status dnat masquerade; }
    }`,
  });

  expect(sourceSeen(hairpin, "10.96.0.2")).toBe("10.244.1.1");
  expect(sourceSeen(hairpin, "10.96.0.3")).toBe("10.244.1.1");
  expectNoConnection(plain, "10.96.0.3");
});

test("isolated pods reach the node and ordinary pods, but not each other", ({ node }) => {
  const pods = node.pods(3);
  for (const [index, pod] of pods.entries()) node.add(pod, flannelConfig({ portIsolation: index < 2 }));
  for (const pod of pods.slice(0, 2)) {
    expectReachable(pod, "10.244.1.1");
    expectReachable(pod, "10.244.1.4");
  }
  expectUnreachable(pods[0], "10.244.1.3");
});

describe("macspoofchk", () => {
  test("cuts off a pod that changes its MAC, and only that pod", ({ node, skip }) => {
    needsKernel(node, skip, "nftables for bridges");
    const [checked, free] = node.pods(2);
    const { mac } = node.add(checked, flannelConfig({ macspoofchk: true })).interfaces[2];
    node.add(free, flannelConfig());
    expectReachable(checked, "10.244.1.1");

    checked.ip("link set eth0 address 02:00:00:00:00:01");
    free.ip("link set eth0 address 02:00:00:00:00:02");
    expectReachable(free, "10.244.1.1");
    expectUnreachable(checked, "10.244.1.1");

    checked.ip(`link set eth0 address ${mac}`);
    expectReachable(checked, "10.244.1.1");
  });

  test("installs upstream's exact chains, so that upstream can remove them", ({ node, skip }) => {
    needsKernel(node, skip, "nftables for bridges");
    const [, veth, { mac }] = node.add(node.pod("pod", "abc"), layer2Config({ macspoofchk: true })).interfaces;
    const comment = 'comment "macspoofchk-abc-eth0"';
    const chain = (name) => node.must(["nft", "-y", "list", "chain", "bridge", "nat", name]).match(/(?<=^\t\t).*/gm);
    expect(chain("PREROUTING")).toEqual([
      "type filter hook prerouting priority -300; policy accept;",
      `iifname "${veth.name}" jump cni-br-iface-abc-eth0 ${comment}`,
    ]);
    expect(chain("cni-br-iface-abc-eth0")).toEqual([`jump cni-br-iface-abc-eth0-mac ${comment}`]);
    expect(chain("cni-br-iface-abc-eth0-mac")).toEqual([`ether saddr ${mac} return ${comment}`, `drop ${comment}`]);
  });
});
