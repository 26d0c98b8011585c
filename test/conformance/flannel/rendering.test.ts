import { describe, expect } from "vitest";
import {
  addresses,
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectError,
  expectNothingLeft,
  filesUnder,
  flannelConfig,
  IPV4,
  IPV6,
  leases,
  link,
  nftRuleset,
  rangeSets,
  routeDetails,
  routes,
  SAVED_CONFIGS,
  STOCK_CONFIG,
  SUBNET_FILE,
  subnetEnv,
  test,
} from "../../support/index.ts";

const BARE = { cniVersion: "1.0.0", name: "cbr0", type: "flannel" };

/** Adds the pod and returns the delegate's config as it was saved. */
function render(node, pod, config) {
  node.add(pod, config);
  return JSON.parse(node.read(`${SAVED_CONFIGS}/${pod.id}`));
}

describe("the saved config, which upstream reads after a rollback", () => {
  test("has upstream's bytes and modes for the stock config", ({ node, pod }) => {
    node.add(pod, STOCK_CONFIG);
    expect(node.read(`${SAVED_CONFIGS}/${pod.id}`)).toBe(
      '{"cniVersion":"0.3.1","hairpinMode":true,"ipMasq":false,' +
        '"ipam":{"ranges":[[{"subnet":"10.244.1.0/24"}]],"routes":[{"dst":"10.244.0.0/16"}],"type":"host-local"},' +
        '"isDefaultGateway":true,"isGateway":true,"mtu":1450,"name":"cbr0","type":"bridge"}',
    );
    expect(node.must(["stat", "-c%a", SAVED_CONFIGS, `${SAVED_CONFIGS}/${pod.id}`])).toBe("700\n600\n");
  });

  test("sorts keys, orders route fields, escapes text and prints numbers as Go does", ({ node, pod }) => {
    const config = `{"cniVersion": "1.1.0", "name": "cbr0", "type": "flannel",
      "delegate": {"note": {"b": "<a&b>\u2028é", "a": [1.0, 1e3, 0.5, null], "Z": true}},
      "ipam": {"routes": [{"table": 7, "priority": 5, "x": 1, "gw": "10.244.1.9", "mtu": 1300, "dst": "10.96.0.0/12"}]}}`;
    node.add(pod, config);
    expect(node.read(`${SAVED_CONFIGS}/${pod.id}`)).toBe(
      '{"cniVersion":"1.1.0","ipMasq":false,"ipam":{"ranges":[[{"subnet":"10.244.1.0/24"}]],"routes":[' +
        '{"dst":"10.96.0.0/12","gw":"10.244.1.9","mtu":1300,"priority":5,"table":7},{"dst":"10.244.0.0/16"}],' +
        '"type":"host-local"},"isGateway":true,"mtu":1450,"name":"cbr0",' +
        '"note":{"Z":true,"a":[1,1000,0.5,null],"b":"\\u003ca\\u0026b\\u003e\\u2028é"},"type":"bridge"}',
    );
  });

  test("is what DEL goes by when the config has changed since", ({ node, pod }) => {
    node.add(pod, flannelConfig({ bridge: "old0", ipMasq: true }, { ipam: { dataDir: "/var/lib/cni/old" } }));
    node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.7.1/24" });
    node.del(pod, flannelConfig());
    expectNothingLeft(node, pod);
  });

  test("may be from an old release, with ipam.subnet", ({ node, pod }) => {
    const old = {
      ...bridgeConfig({ name: "cbr0", cniVersion: "0.3.1" }),
      ipam: { type: "host-local", subnet: "10.244.1.0/24" },
    };
    node.add(pod, old);
    node.write(`${SAVED_CONFIGS}/${pod.id}`, JSON.stringify(old));
    node.del(pod, STOCK_CONFIG);
    expectNothingLeft(node, pod);
  });
});

describe("subnet.env", () => {
  const v4 = { subnet: "10.244.1.0/24", network: "10.244.0.0/16", pod: "10.244.1.2/24", via: "10.244.1.1" };
  const v6 = {
    subnet: "fd00:10:244:1::/64",
    network: "fd00:10:244::/56",
    pod: "fd00:10:244:1::2/64",
    via: "fd00:10:244:1::1",
  };

  test.for([
    ["IPv4", IPV4, [v4]],
    ["IPv6", IPV6, [v6]],
    ["dual stack", DUAL_STACK, [v4, v6]],
  ] as const)("for %s gives each family a range and a route", ([, values, families], { node, pod }) => {
    node.writeSubnetEnv(values);
    expect(render(node, pod, BARE).ipam).toEqual({
      type: "host-local",
      ranges: rangeSets(...families.map((family) => family.subnet)),
      routes: families.map((family) => ({ dst: family.network })),
    });
    expect(addresses(pod)).toEqual(families.map((family) => family.pod));
    expect(routes(pod)).toEqual(families.map((family) => `${family.network} via ${family.via}`));
  });

  test("may list several networks, which are masked and listed once each", ({ node, pod }) => {
    node.writeSubnetEnv({
      ...DUAL_STACK,
      FLANNEL_NETWORK: "10.244.0.0/16,10.1.2.3/16,10.244.9.9/16",
      FLANNEL_IPV6_NETWORK: "fd00:10:244::/56,FD00:0:0:1::5/64",
    });
    const networks = ["10.244.0.0/16", "10.1.0.0/16", "fd00:10:244::/56", "fd00:0:0:1::/64"];
    expect(render(node, pod, BARE).ipam.routes).toEqual(networks.map((dst) => ({ dst })));
    expect(
      routeDetails(pod)
        .map((route) => route.dst)
        .sort(),
    ).toEqual(networks.toSorted());
  });

  test("may hold unknown keys and repeats, of which the last wins", ({ node, pod }) => {
    node.write(SUBNET_FILE, `FLANNEL_BACKEND=vxlan\n${subnetEnv()}FLANNEL_MTU=1400\n`);
    expect(render(node, pod, BARE).mtu).toBe(1400);
  });

  test.for([true, false])("with FLANNEL_IPMASQ=%s leaves masquerading to one party", (flanneld, { node, pod }) => {
    node.writeSubnetEnv({ ...IPV4, FLANNEL_IPMASQ: flanneld });
    expect(render(node, pod, BARE).ipMasq).toBe(!flanneld);
    expect(nftRuleset(node).includes("masquerade")).toBe(!flanneld);
  });

  test("is an error, in upstream's words, when it is missing", ({ node, pod }) => {
    node.remove(SUBNET_FILE);
    expectError(
      node.fails("ADD", pod, BARE),
      11,
      "failed to load flannel 'subnet.env' file",
      "open /run/flannel/subnet.env: no such file or directory",
    );
  });

  test.for([
    ["lacks keys", "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_IPMASQ=true\n", /FLANNEL_SUBNET.*FLANNEL_MTU/],
    ["has a subnet with no length", subnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.1.1" }), /FLANNEL_SUBNET/],
    ["has a negative MTU", subnetEnv({ ...IPV4, FLANNEL_MTU: -1 }), /FLANNEL_MTU/],
  ] as const)("is refused when it %s", ([, text, phrase], { node, pod }) => {
    node.write(SUBNET_FILE, text);
    expectError(node.fails("ADD", pod, BARE), 7, "failed to load flannel 'subnet.env' file", SUBNET_FILE, phrase);
  });
});

test("subnetFile and dataDir move flannel's files", ({ node, pod }) => {
  const config = { ...BARE, subnetFile: "/run/other/net.env", dataDir: "/run/other/saved/configs" };
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.9.1/24" }, config.subnetFile);
  expect(addressesOf(node.add(pod, config))).toEqual(["10.244.9.2"]);
  expect(node.list(config.dataDir)).toContain(pod.id);
  expect(node.exists(SAVED_CONFIGS)).toBe(false);
  node.del(pod, config);
  expect(filesUnder(node, config.dataDir)).toEqual([]);
});

describe("delegate", () => {
  test("overrides flannel's defaults", ({ node, pod }) => {
    const delegate = { bridge: "pods0", mtu: 1300, isGateway: false, ipMasq: true };
    expect(render(node, pod, { ...BARE, delegate })).toMatchObject(delegate);
    expect(link(pod, "eth0").mtu).toBe(1300);
    expect(addresses(node, "pods0")).toEqual([]);
  });

  test("suppresses a default with null", ({ node, pod }) => {
    expect(render(node, pod, { ...BARE, delegate: { mtu: null } }).mtu).toBeNull();
    expect(link(pod, "eth0").mtu).toBe(1500);
  });

  test("gets the default beside another spelling, and the key that sorts later wins", ({ node, pod }) => {
    const saved = render(node, pod, { ...BARE, delegate: { MTU: 1300, ipmasq: true } });
    expect(saved).toMatchObject({ MTU: 1300, mtu: 1450, ipMasq: false, ipmasq: true });
    expect(link(pod, "eth0").mtu).toBe(1450);
    expect(nftRuleset(node)).toContain("masquerade");
  });

  test("decides the version only when the top level has none", ({ node }) => {
    const delegate = { cniVersion: "0.4.0" };
    expect(node.add(node.pod(), { ...BARE, delegate }).cniVersion).toBe("1.0.0");
    expect(node.add(node.pod(), { ...BARE, delegate, cniVersion: undefined }).cniVersion).toBe("0.4.0");
  });

  test.for([
    [{ name: "x" }, "'delegate' dictionary must not have 'name' field"],
    [{ ipam: {} }, "'delegate' dictionary must not have 'ipam' field"],
    [{ type: 1 }, "must have (string) 'type' field"],
    [{ type: null }, "must have (string) 'type' field"],
  ] as const)("may not be %j", ([delegate, phrase], { node, pod }) => {
    expectError(node.fails("ADD", pod, { ...BARE, delegate }), 7, phrase);
  });

  test("is where dns and args go: top-level options are not forwarded", ({ node }) => {
    const options = { dns: { domain: "cluster.local" }, args: { cni: { ips: ["10.244.1.77"] } }, mtu: 1300 };
    const saved = render(node, node.pod(), { ...BARE, ...options, capabilities: { ips: true } });
    expect(Object.keys(saved)).toEqual(["cniVersion", "ipMasq", "ipam", "isGateway", "mtu", "name", "type"]);
    expect(saved.mtu).toBe(1450);
    const result = node.add(node.pod(), { ...BARE, delegate: options });
    expect(result).toMatchObject({ dns: options.dns, ips: [{ address: "10.244.1.77/24" }] });
  });
});

describe("ipam", () => {
  test("keeps the user's keys, puts the user's routes first and overwrites ranges", ({ node, pod }) => {
    const ipam = { dataDir: "/run/leases", ranges: rangeSets("10.9.0.0/24"), routes: [{ dst: "10.96.0.0/12" }] };
    expect(render(node, pod, { ...BARE, ipam }).ipam).toEqual({
      type: "host-local",
      dataDir: "/run/leases",
      ranges: rangeSets("10.244.1.0/24"),
      routes: [{ dst: "10.96.0.0/12" }, { dst: "10.244.0.0/16" }],
    });
    expect(Object.keys(leases(node, "cbr0", "/run/leases"))).toEqual(["10.244.1.2"]);
  });

  test("makes an extra range set of the user's subnet", ({ node, pod }) => {
    const result = node.add(pod, { ...BARE, ipam: { subnet: "10.9.0.0/24" } });
    expect(addressesOf(result)).toEqual(["10.9.0.2", "10.244.1.2"]);
  });

  test("is refused with a malformed route", ({ node, pod }) => {
    expectError(node.fails("ADD", pod, { ...BARE, ipam: { routes: [{ dst: "10.96.0.0" }] } }), 7, "10.96.0.0");
  });
});

test("the runtime's runtimeConfig replaces the delegate's whole", ({ node, pod }) => {
  const runtimeConfig = { ips: ["10.244.1.50/24"], portMappings: [{ HostPort: 8080, ContainerPort: 80 }] };
  const delegate = { runtimeConfig: { mac: "02:00:00:00:00:01" } };
  expect(render(node, pod, { ...BARE, delegate, runtimeConfig }).runtimeConfig).toEqual(runtimeConfig);
  expect(addresses(pod)).toEqual(["10.244.1.50/24"]);
  expect(link(pod, "eth0").address).not.toBe(delegate.runtimeConfig.mac);
});
