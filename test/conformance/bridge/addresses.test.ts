import { describe, expect } from "vitest";
import {
  addressDetails,
  addresses,
  bridgeConfig,
  expectError,
  expectNothingLeft,
  expectReachable,
  rangeSets,
  routeDetails,
  routes,
  STOCK_CONFIG,
  sysctl,
  test,
} from "../../support/index.ts";

const BOTH = { ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") };
const FORWARDING = ["net/ipv4/ip_forward", "net/ipv6/conf/all/forwarding"];

/** A new namespace inherits some sysctls from the machine, which may be a router. */
function stopForwarding(node) {
  node.sh(FORWARDING.map((name) => `echo 0 >/proc/sys/${name}`).join("\n"));
}
const forwarding = (node) => FORWARDING.map((name) => sysctl(node, name));

test("the pod's addresses are usable as soon as ADD returns", ({ node, pod }) => {
  node.add(pod, bridgeConfig({}, BOTH));
  const [v4, v6] = addressDetails(pod);
  expect(v4).toMatchObject({ local: "10.1.0.2", prefixlen: 24, broadcast: "10.1.0.255" });
  expect(v6).toMatchObject({ local: "fd00:1::2", prefixlen: 64 });
  expect(v6.tentative).toBeUndefined();
  expect(sysctl(pod, "net/ipv4/conf/eth0/arp_notify")).toBe("1");
  expect(sysctl(pod, "net/ipv6/conf/eth0/accept_dad")).toBe("0");
  expect(sysctl(pod, "net/ipv6/conf/eth0/keep_addr_on_down")).toBe("1");
});

test("IPv6 is switched on in a pod that starts with it off", ({ node, pod }) => {
  pod.sh("echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
  node.add(pod, bridgeConfig({}, BOTH));
  expect(sysctl(pod, "net/ipv6/conf/lo/disable_ipv6")).toBe("0");
  expectReachable(pod, "fd00:1::1");
});

describe("isGateway", () => {
  test.for([
    { subnets: ["10.1.0.0/24"], gateways: ["10.1.0.1/24"], forwards: ["1", "0"] },
    { subnets: ["fd00:1::/64"], gateways: ["fd00:1::1/64"], forwards: ["0", "1"] },
    { subnets: ["fd00:1::/64", "10.1.0.0/24"], gateways: ["10.1.0.1/24", "fd00:1::1/64"], forwards: ["1", "1"] },
  ])("makes the node the router of $subnets and no other family", ({ subnets, gateways, forwards }, { node, pod }) => {
    stopForwarding(node);
    node.add(pod, bridgeConfig({}, { ranges: rangeSets(...subnets) }));
    expect(addresses(node, "cni0")).toEqual(gateways);
    expect(forwarding(node)).toEqual(forwards);
  });

  test("is off by default, though routes still go through the gateway", ({ node, pod }) => {
    stopForwarding(node);
    node.add(pod, bridgeConfig({ isGateway: undefined }, { ...BOTH, routes: [{ dst: "10.9.0.0/16" }] }));
    expect(addresses(node, "cni0")).toEqual([]);
    expect(forwarding(node)).toEqual(["0", "0"]);
    expect(routes(pod)).toEqual(["10.9.0.0/16 via 10.1.0.1"]);
  });

  test("uses the range's own gateway", ({ node, pod }) => {
    node.add(pod, bridgeConfig({}, { ranges: [[{ subnet: "10.1.0.0/24", gateway: "10.1.0.254" }]] }));
    expect(addresses(node, "cni0")).toEqual(["10.1.0.254/24"]);
    expectReachable(pod, "10.1.0.254");
  });

  test("serves two IPv4 range sets on one bridge", ({ node }) => {
    const config = bridgeConfig({}, { ranges: rangeSets("10.1.0.0/24", "10.2.0.0/24") });
    for (const pod of node.pods(2)) node.add(pod, config);
    expect(addresses(node, "cni0")).toEqual(["10.1.0.1/24", "10.2.0.1/24"]);
  });

  test("leaves an IPv6 address of another subnet on the bridge", ({ node, pod }) => {
    node.ip("link add cni0 type bridge", "address add fd00:9::1/64 dev cni0");
    node.add(pod, bridgeConfig({ forceAddress: true }, BOTH));
    expect(addresses(node, "cni0").sort()).toEqual(["10.1.0.1/24", "fd00:1::1/64", "fd00:9::1/64"]);
  });

  test.for([
    ["10.9.0.1/24", "10.1.0.1/24"],
    ["10.1.0.1/16", "10.1.0.1/24"],
    ["fd00:1::99/48", "fd00:1::1/64"],
  ])("replaces %s on the bridge only with forceAddress", ([old, wanted], { node, pod }) => {
    node.ip("link add cni0 type bridge", `address add ${old} dev cni0`);
    const error = node.fails("ADD", pod, bridgeConfig({}, BOTH));
    expectError(error, 7, `failed to set bridge addr: "cni0" already has an IP address different from ${wanted}`);
    expect(addresses(node, "cni0")).toContain(old);
    expectNothingLeft(node, pod);

    node.add(pod, bridgeConfig({ forceAddress: true }, BOTH));
    expect(addresses(node, "cni0")).toEqual(["10.1.0.1/24", "fd00:1::1/64"]);
  });
});

describe("isDefaultGateway", () => {
  const config = (routes) => bridgeConfig({ isGateway: undefined, isDefaultGateway: true }, { ...BOTH, routes });
  const defaults = ["default via 10.1.0.1", "default via fd00:1::1"];

  test("implies isGateway and adds a default route for each family", ({ node, pod }) => {
    node.add(pod, config([]));
    expect(addresses(node, "cni0")).toEqual(["10.1.0.1/24", "fd00:1::1/64"]);
    expect(routes(pod)).toEqual(defaults);
  });

  test("yields to a default route with a gateway of its own", ({ node, pod }) => {
    node.add(pod, config([{ dst: "0.0.0.0/0", gw: "10.1.0.9" }]));
    expect(routes(pod)).toEqual(["default via 10.1.0.9", "default via fd00:1::1"]);
  });

  test("does not clash with a default route that has none", ({ node, pod }) => {
    expect(node.add(pod, config([{ dst: "0.0.0.0/0" }, { dst: "::/0" }])).routes).toHaveLength(2);
    expect(routes(pod)).toEqual(defaults);
  });

  test("works for a second interface of a pod that has a default route", ({ node, pod }) => {
    node.add(pod, STOCK_CONFIG);
    node.add(pod, bridgeConfig({ bridge: "second0", isDefaultGateway: true }), { ifname: "net1" });
    expect(routes(pod)).toEqual(expect.arrayContaining(["default via 10.1.0.1", "default via 10.244.1.1"]));
  });
});

describe("a route", () => {
  test.for([
    [{ dst: "10.9.0.0/16" }, { gateway: "10.1.0.1", protocol: "boot", table: "main", scope: "global" }],
    [{ dst: "fd00:9::/64" }, { gateway: "fd00:1::1", protocol: "boot", table: "main" }],
    [{ dst: "10.9.0.0/16", gw: "10.1.0.9" }, { gateway: "10.1.0.9" }],
    [{ dst: "10.9.0.0/16", mtu: 1300, advmss: 1200 }, { metrics: [{ mtu: 1300, advmss: 1200 }] }],
    [{ dst: "fd00:9::/64", mtu: 1300, advmss: 1200 }, { metrics: [{ mtu: 1300, advmss: 1200 }] }],
    [{ dst: "10.9.0.0/16", priority: 50 }, { metric: 50 }],
    [
      { dst: "fd00:9::/64", priority: 50, table: 100 },
      { metric: 50, table: "100" },
    ],
    [{ dst: "10.9.0.0/16", table: 5000 }, { table: "5000" }],
    [{ dst: "10.9.0.0/16", table: 0 }, { table: "main" }],
    [{ dst: "10.9.0.0/16", gw: "0.0.0.0", scope: 253 }, { scope: "link" }],
  ] as const)("%j is reported as given, and applied", ([route, applied], { node, pod }) => {
    const config = bridgeConfig({ cniVersion: "1.1.0" }, { ...BOTH, routes: [route] });
    const result = node.add(pod, config);
    expect(result.routes).toEqual([route]);
    expect(routeDetails(pod)).toMatchObject([{ dst: route.dst, dev: "eth0", ...applied }]);
    node.check(pod, config, result);
  });

  test("of a family with no gateway goes straight out of the interface", ({ node, pod }) => {
    node.add(pod, bridgeConfig({}, { routes: [{ dst: "fd00:9::/64" }] }));
    expect(routes(pod)).toEqual(["fd00:9::/64"]);
  });
});

describe("enabledad", () => {
  const config = bridgeConfig({ enabledad: true }, { ranges: rangeSets("fd00:1::/64") });

  test("makes ADD wait until the address is proven unique", ({ node, pod }) => {
    node.add(pod, config);
    const [{ local, tentative, nodad }] = addressDetails(pod);
    expect({ local, tentative, nodad }).toEqual({ local: "fd00:1::2" });
    expect(sysctl(pod, "net/ipv6/conf/eth0/accept_dad")).toBe("1");
  });

  test("fails the ADD when another machine on the bridge has the address", ({ node, pod }) => {
    // The holder is on the node's side of its veth, out of sight of the lease store's look into pods.
    node.ip(
      "link add cni0 type bridge",
      "link add port master cni0 up type veth peer name holder",
      "link set holder up",
      "address add fd00:1::2/128 dev holder nodad",
    );
    expect(node.fails("ADD", pod, config).text).toMatch(/fd00:1::2.*DADFAILED/);
    expectNothingLeft(node, pod);
  });
});

describe("dns", () => {
  test.for([
    ["is IPAM's when the config has none", undefined, { nameservers: ["10.0.0.1"], search: ["a.example"] }],
    ["is IPAM's when the config's is empty", {}, { nameservers: ["10.0.0.1"], search: ["a.example"] }],
    [
      "replaces IPAM's whole",
      { domain: "b.example", options: ["ndots:5"] },
      { domain: "b.example", options: ["ndots:5"] },
    ],
    ["replaces IPAM's even with an empty list", { search: [] }, undefined],
  ] as const)("%s", ([, dns, expected], { node, pod }) => {
    node.write("/run/resolv.conf", "nameserver 10.0.0.1\nsearch a.example\n");
    expect(node.add(pod, bridgeConfig({ dns }, { resolvConf: "/run/resolv.conf" })).dns).toEqual(expected);
  });
});
