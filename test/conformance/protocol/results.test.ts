import { describe, expect } from "vitest";
import {
  addresses,
  bridgeConfig,
  DUAL_STACK,
  expectNothingLeft,
  flannelConfig,
  hostLocalConfig,
  hostVeth,
  layer2Config,
  link,
  routes,
  STOCK_CONFIG,
  test,
} from "../../support/index.ts";

const V4 = { address: "10.244.1.2/24", gateway: "10.244.1.1" };
const V6 = { address: "fd00:10:244:1::2/64", gateway: "fd00:10:244:1::1" };
const [NETWORK_V4, DEFAULT_V4] = [{ dst: "10.244.0.0/16" }, { dst: "0.0.0.0/0", gw: V4.gateway }];
const [NETWORK_V6, DEFAULT_V6] = [{ dst: "fd00:10:244::/56" }, { dst: "::/0", gw: V6.gateway }];
const ROUTES = [NETWORK_V4, NETWORK_V6, DEFAULT_V4, DEFAULT_V6];

function addDualStack(node, pod, cniVersion) {
  node.writeSubnetEnv(DUAL_STACK);
  return node.add(pod, { ...STOCK_CONFIG, cniVersion });
}

/** The three interfaces of a result, as the kernel has them. */
function interfaces(node, pod) {
  const veth = hostVeth(node, pod);
  return [
    { name: "cni0", mac: link(node, "cni0").address },
    { name: veth.ifname, mac: veth.address },
    { name: "eth0", mac: link(pod, "eth0").address, sandbox: pod.netns },
  ];
}

describe("a result has the shape of the config's version", () => {
  test.for([undefined, "", "0.1.0", "0.2.0"])("%j: one entry for each family", (version, { node, pod }) => {
    expect(addDualStack(node, pod, version)).toEqual({
      cniVersion: version || "0.1.0",
      ip4: { ip: V4.address, gateway: V4.gateway, routes: [NETWORK_V4, DEFAULT_V4] },
      ip6: { ip: V6.address, gateway: V6.gateway, routes: [NETWORK_V6, DEFAULT_V6] },
      dns: {},
    });
    node.del(pod, { ...STOCK_CONFIG, cniVersion: version });
    expectNothingLeft(node, pod);
  });

  test.for(["0.3.0", "0.3.1", "0.4.0"])("%s: interfaces, and a version on each address", (version, { node, pod }) => {
    expect(addDualStack(node, pod, version)).toEqual({
      cniVersion: version,
      interfaces: interfaces(node, pod),
      ips: [
        { version: "4", interface: 2, ...V4 },
        { version: "6", interface: 2, ...V6 },
      ],
      routes: ROUTES,
      dns: {},
    });
  });

  test.for(["1.0.0", "1.1.0"])("%s: no address version and no empty dns", (version, { node, pod }) => {
    expect(addDualStack(node, pod, version)).toEqual({
      cniVersion: version,
      interfaces: interfaces(node, pod),
      ips: [
        { interface: 2, ...V4 },
        { interface: 2, ...V6 },
      ],
      routes: ROUTES,
    });
  });

  const address = { address: "10.1.0.2/24", gateway: "10.1.0.1" };
  test.for([
    { cniVersion: "0.2.0", ip4: { ip: address.address, gateway: address.gateway }, dns: {} },
    { cniVersion: "0.4.0", ips: [{ version: "4", ...address }], dns: {} },
    { cniVersion: "1.1.0", ips: [address] },
  ])("$cniVersion: host-local names no interface", (expected, { node, pod }) => {
    expect(node.add(pod, hostLocalConfig({}, { cniVersion: expected.cniVersion }))).toEqual(expected);
  });
});

test("0.2.0 drops route attributes, and the routes of a family with no address", ({ node, pod }) => {
  const config = hostLocalConfig(
    { routes: [{ dst: "10.9.0.0/16", priority: 5 }, { dst: "::/0" }] },
    { cniVersion: "0.2.0" },
  );
  expect(node.add(pod, config)).toEqual({
    cniVersion: "0.2.0",
    ip4: { ip: "10.1.0.2/24", gateway: "10.1.0.1", routes: [{ dst: "10.9.0.0/16" }] },
    dns: {},
  });
});

test("0.2.0 cannot express a result with no address, so the ADD is undone", ({ node, pod }) => {
  expect(node.fails("ADD", pod, layer2Config({ cniVersion: "0.2.0" })).text).toContain("no valid IP addresses");
  expectNothingLeft(node, pod);
});

test("the sandbox is CNI_NETNS as it was given", ({ node, pod }) => {
  const netns = `/var/run/netns/${pod.name}`;
  expect(node.add(pod, STOCK_CONFIG, { netns }).interfaces[2].sandbox).toBe(netns);
});

describe("a prevResult on ADD", () => {
  const earlier = (pod) => ({
    cniVersion: "1.0.0",
    interfaces: [{ name: "net0", mac: "02:00:00:00:00:01", sandbox: pod.netns }],
    ips: [{ interface: 0, address: "192.0.2.7/24" }],
    routes: [{ dst: "198.51.100.0/24" }],
    dns: { nameservers: ["10.96.0.10"] },
  });

  test.for([flannelConfig(), bridgeConfig()])(
    "is kept by $type, which shifts its own indexes",
    (config, { node, pod }) => {
      const prevResult = earlier(pod);
      const result = node.add(pod, { ...config, prevResult });
      expect(result.interfaces).toEqual([...prevResult.interfaces, ...interfaces(node, pod)]);
      expect(result.ips).toMatchObject([prevResult.ips[0], { interface: 3, address: addresses(pod)[0] }]);
      expect(result.routes[0]).toEqual(prevResult.routes[0]);
      expect(result.dns).toEqual(prevResult.dns);
    },
  );

  test.for([flannelConfig(), bridgeConfig()])("loses loopback's part under $type", (config, { node, pod }) => {
    const {
      interfaces: [net0],
      ips: [ip],
    } = earlier(pod);
    const prevResult = {
      interfaces: [{ name: "lo", sandbox: pod.netns }, net0],
      ips: [{ interface: 0, address: "127.0.0.1/8" }, { address: "::1/128" }, { ...ip, interface: 1 }],
    };
    const result = node.add(pod, { ...config, prevResult });
    expect(result.interfaces).toEqual([net0, ...interfaces(node, pod)]);
    expect(result.ips).toMatchObject([ip, { interface: 3, address: addresses(pod)[0] }]);
  });

  test("is reported but not configured on our interface", ({ node, pod }) => {
    node.add(pod, bridgeConfig({ prevResult: earlier(pod) }));
    expect(addresses(pod)).toEqual(["10.1.0.2/24"]);
    expect(routes(pod)).toEqual([]);
  });

  test("is not merged by host-local, whose caller would configure it", ({ node, pod }) => {
    const result = node.add(pod, hostLocalConfig({}, { prevResult: earlier(pod) }));
    expect(result).toEqual({ cniVersion: "1.0.0", ips: [{ address: "10.1.0.2/24", gateway: "10.1.0.1" }] });
  });

  test("is refused if it has another version's shape", ({ node, pod }) => {
    const prevResult = { cniVersion: "0.2.0", ip4: { ip: "198.51.100.7/24" } };
    expect(node.fails("ADD", pod, flannelConfig({}, { prevResult })).text).toContain("prevResult");
    expectNothingLeft(node, pod);
  });

  test("takes the config's version if it has none", ({ node, pod }) => {
    const prevResult = { ips: [{ version: "4", address: "198.51.100.7/24" }] };
    const result = node.add(pod, { ...STOCK_CONFIG, prevResult });
    expect(result.ips).toEqual([prevResult.ips[0], { version: "4", interface: 2, ...V4 }]);
  });
});
