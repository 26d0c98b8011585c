import { describe, expect } from "vitest";
import {
  addresses,
  addressesOf,
  expectError,
  hostLocalConfig,
  leases,
  LEASES,
  link,
  rangeSets,
  STOCK_CONFIG,
  test,
} from "../../support/index.ts";

const DIRECTORY = `${LEASES}/net`;

/** host-local never opens the namespace, so it need not exist. */
const owner = (id) => ({ id, netns: "/run/netns/absent" });
const take = (node, config, ...ids) => ids.flatMap((id) => addressesOf(node.add(owner(id), config)));
const oneSet = (...ranges) => hostLocalConfig({ ranges: [ranges] });

describe("allocation", () => {
  test("goes round: a freed address comes back only after the others", ({ node }) => {
    const config = oneSet({ subnet: "10.1.0.0/29" });
    expect(take(node, config, "a", "b")).toEqual(["10.1.0.2", "10.1.0.3"]);
    node.del(owner("a"), config);
    expect(take(node, config, "c", "d", "e", "f")).toEqual(["10.1.0.4", "10.1.0.5", "10.1.0.6", "10.1.0.2"]);
    expectError(
      node.fails("ADD", owner("g"), config),
      11,
      "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.6",
    );
  });

  test.for([
    ["an IPv6 subnet up to its very last address", [{ subnet: "fd00::/126" }], ["fd00::2", "fd00::3"]],
    [
      "bounds, inclusive",
      [{ subnet: "10.1.0.0/16", rangeStart: "10.1.0.255", rangeEnd: "10.1.1.0" }],
      ["10.1.0.255", "10.1.1.0"],
    ],
    ["the first address when the gateway is elsewhere", [{ subnet: "10.1.0.0/30", gateway: "10.1.0.2" }], ["10.1.0.1"]],
    [
      "defaults for empty strings",
      [{ subnet: "10.1.0.0/30", gateway: "", rangeStart: "", rangeEnd: "" }],
      ["10.1.0.2"],
    ],
    [
      "the ranges of a set in their order",
      [{ subnet: "10.2.0.0/30" }, { subnet: "10.1.0.0/30" }],
      ["10.2.0.2", "10.1.0.2"],
    ],
    [
      "the far end of a /64",
      [{ subnet: "FD00:0::/64", rangeStart: "fd00::ffff:ffff:ffff:fffe" }],
      ["fd00::ffff:ffff:ffff:fffe", "fd00::ffff:ffff:ffff:ffff"],
    ],
  ] as const)("uses %s, and no more", ([, ranges, expected], { node }) => {
    const config = oneSet(...ranges);
    expect(take(node, config, ...expected.map((_, index) => `c${index}`))).toEqual(expected);
    expectError(node.fails("ADD", owner("extra"), config), 11, "no IP addresses available");
  });

  test("reports the length and gateway of the range that served", ({ node }) => {
    const config = oneSet({ subnet: "10.1.0.0/30" }, { subnet: "10.2.0.0/16", gateway: "10.2.9.9" });
    take(node, config, "a");
    expect(node.add(owner("b"), config).ips).toEqual([{ address: "10.2.0.1/16", gateway: "10.2.9.9" }]);
  });

  test("takes one address from each set: ipRanges, then the older form, then ranges", ({ node }) => {
    const ipam = { subnet: "10.2.0.0/24", rangeStart: "10.2.0.50", ranges: rangeSets("fd00:1::/64", "10.1.0.0/24") };
    const config = hostLocalConfig(ipam, { runtimeConfig: { ipRanges: rangeSets("10.3.0.0/24") } });
    const expected = ["10.3.0.2", "10.2.0.50", "fd00:1::2", "10.1.0.2"];
    expect(take(node, config, "a")).toEqual(expected);
    expect(expected.map((_, set) => node.read(`${DIRECTORY}/last_reserved_ip.${set}`))).toEqual(expected);
    node.del(owner("a"), config);
    expect(leases(node, "net")).toEqual({});
  });

  test("gives back the first set's address when the second is full", ({ node }) => {
    const config = hostLocalConfig({ ranges: rangeSets("10.1.0.0/24", "10.2.0.0/30") });
    const first = take(node, config, "a");
    expectError(node.fails("ADD", owner("b"), config), 11, "failed to allocate for range 1");
    expect(Object.keys(leases(node, "net"))).toEqual(first);
  });

  test("refuses the same container and interface twice, but not another interface", ({ node }) => {
    const config = hostLocalConfig();
    take(node, config, "a");
    expectError(
      node.fails("ADD", owner("a"), config),
      100,
      "10.1.0.2 has been allocated to a, duplicate allocation is not allowed",
    );
    node.add(owner("a"), config, { ifname: "eth1" });
    expect(leases(node, "net")).toEqual({ "10.1.0.2": "a\r\neth0", "10.1.0.3": "a\r\neth1" });
    node.del(owner("a"), config);
    expect(leases(node, "net")).toEqual({ "10.1.0.3": "a\r\neth1" });
  });
});

describe("a requested address", () => {
  const DUAL = { ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") };
  const inArgs = { args: { cni: { ips: ["10.1.0.20"] } } };

  test.for([
    ["CNI_ARGS", {}, ["10.1.0.10/24", "fd00:1::2/64"]],
    ["args, which beats CNI_ARGS", inArgs, ["10.1.0.20/24", "fd00:1::2/64"]],
    [
      "runtimeConfig, which beats both",
      { ...inArgs, runtimeConfig: { ips: ["10.1.0.30/8"] } },
      ["10.1.0.30/24", "fd00:1::2/64"],
    ],
    ["a different place for each set", { runtimeConfig: { ips: ["FD00:1:0::40"] } }, ["10.1.0.10/24", "fd00:1::40/64"]],
  ] as const)("comes from %s", ([, request, expected], { node }) => {
    const result = node.add(owner("a"), hostLocalConfig(DUAL, request), { args: "IP=10.1.0.10" });
    expect(result.ips.map((ip) => ip.address)).toEqual(expected);
  });

  test("moves the cursor, and an empty request is none", ({ node }) => {
    node.add(owner("a"), hostLocalConfig(), { args: "IP=10.1.0.10/24" });
    expect(addressesOf(node.add(owner("b"), hostLocalConfig(), { args: "IP=" }))).toEqual(["10.1.0.11"]);
  });

  test.for([
    ["taken", "10.1.0.2", 11, "requested IP address 10.1.0.2 is not available in range set"],
    ["the gateway", "10.1.0.1", 7, "requested ip 10.1.0.1 is subnet's gateway"],
    ["outside every range", "10.9.0.1", 7, "failed to allocate all requested IPs: 10.9.0.1"],
    ["malformed", "10.1.0.07", 7, "10.1.0.07"],
  ] as const)("is refused when it is %s", ([, ip, code, phrase], { node }) => {
    const first = take(node, hostLocalConfig(DUAL), "a");
    expectError(node.fails("ADD", owner("b"), hostLocalConfig(DUAL, { runtimeConfig: { ips: [ip] } })), code, phrase);
    expect(Object.keys(leases(node, "net"))).toEqual(first);
  });

  test("reaches the pod through flannel, beside a requested MAC", ({ node, pod }) => {
    node.add(pod, STOCK_CONFIG, { args: "MAC=02:00:00:00:00:01;IP=10.244.1.99" });
    expect(addresses(pod)).toEqual(["10.244.1.99/24"]);
    expect(link(pod, "eth0").address).toBe("02:00:00:00:00:01");
  });
});

describe("the lease directory", () => {
  test("holds upstream's files, with upstream's bytes and modes, and nothing else", ({ node }) => {
    take(node, hostLocalConfig({ ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") }), "p1");
    const files = node.sh(`cd ${DIRECTORY}; stat -c '%n %a' . $(ls -A)`).trim().split("\n");
    expect(files).toEqual([
      ". 755",
      "10.1.0.2 600",
      "fd00:1::2 600",
      "last_reserved_ip.0 600",
      "last_reserved_ip.1 600",
      "lock 750",
    ]);
    expect(leases(node, "net")).toEqual({ "10.1.0.2": "p1\r\neth0", "fd00:1::2": "p1\r\neth0" });
  });

  test("is placed by dataDir, of which an empty one means the default", ({ node }) => {
    take(node, hostLocalConfig({ dataDir: "/run/deep/leases" }), "a");
    take(node, hostLocalConfig({ dataDir: "" }), "b");
    expect(leases(node, "net", "/run/deep/leases")).toEqual({ "10.1.0.2": "a\r\neth0" });
    expect(leases(node, "net")).toEqual({ "10.1.0.2": "b\r\neth0" });
  });

  test("may be changed by others between calls", ({ node }) => {
    take(node, hostLocalConfig(), "a");
    node.write(`${DIRECTORY}/last_reserved_ip.0`, "10.1.0.253");
    node.write(`${DIRECTORY}/10.1.0.254`, "theirs\r\neth0");
    node.remove(`${DIRECTORY}/10.1.0.2`);
    expect(take(node, hostLocalConfig(), "b")).toEqual(["10.1.0.2"]);
    node.del(owner("theirs"), hostLocalConfig());
    expect(leases(node, "net")).toEqual({ "10.1.0.2": "b\r\neth0" });
  });

  test.for(["garbage", "10.9.0.7", "10.1.0.7\n"])("may hold the useless cursor %j", (cursor, { node }) => {
    node.write(`${DIRECTORY}/last_reserved_ip.0`, cursor);
    expect(take(node, hostLocalConfig(), "a")).toEqual(["10.1.0.2"]);
  });

  test("may hold leases with a bare id, which go only when no exact one matches", ({ node }) => {
    node.write(`${DIRECTORY}/10.1.0.7`, "a\n");
    node.write(`${DIRECTORY}/10.9.0.8`, "a\r\neth0\n");
    node.del(owner("a"), hostLocalConfig());
    expect(Object.keys(leases(node, "net"))).toEqual(["10.1.0.7"]);
    node.check(owner("a"), hostLocalConfig(), { ips: [{ address: "10.1.0.7/24" }] });
    node.del(owner("a"), hostLocalConfig());
    expect(leases(node, "net")).toEqual({});
  });
});

test("CHECK passes for as long as the lease is held", ({ node }) => {
  const prevResult = node.add(owner("a"), hostLocalConfig());
  node.check(owner("a"), hostLocalConfig(), prevResult);
  node.del(owner("a"), hostLocalConfig());
  expectError(
    node.fails("CHECK", owner("a"), hostLocalConfig({}, { prevResult })),
    101,
    "Failed to find address added by container a",
  );
});

test("routes are copied, with zeros dropped except for table and scope", ({ node }) => {
  const full = { dst: "10.9.0.0/16", gw: "10.1.0.9", mtu: 1300, advmss: 1200, priority: 5, table: 7, scope: 200 };
  const zeros = { dst: "::/0", mtu: 0, advmss: 0, priority: 0, table: 0, scope: 0 };
  const result = node.add(owner("a"), hostLocalConfig({ routes: [full, zeros] }, { cniVersion: "1.1.0" }));
  expect(result.routes).toEqual([full, { dst: "::/0", table: 0, scope: 0 }]);
});

describe("resolvConf", () => {
  const config = hostLocalConfig({ resolvConf: "/run/resolv.conf" }, { dns: { domain: "ignored.example" } });

  test("becomes the result's dns", ({ node }) => {
    const lines = [
      "# nameserver 10.0.0.9",
      "; domain no",
      "nameserver 10.0.0.1 extra",
      "\tnameserver  fd00::53",
      "nameserver",
      "domain old.example",
      "domain new.example",
      "search a b",
      "search c",
      "options ndots:5 rotate",
    ];
    node.write("/run/resolv.conf", lines.join("\n"));
    expect(node.add(owner("a"), config).dns).toEqual({
      nameservers: ["10.0.0.1", "fd00::53"],
      domain: "new.example",
      search: ["a", "b", "c"],
      options: ["ndots:5", "rotate"],
    });
  });

  test("has to be readable", ({ node }) => {
    expect(node.fails("ADD", owner("a"), config).text).toContain("/run/resolv.conf");
    expect(leases(node, "net")).toEqual({});
  });
});

test.for(
  [
    [{ ...hostLocalConfig(), ipam: undefined }, "IPAM config missing 'ipam' key"],
    [hostLocalConfig({ ranges: [] }), "no IP ranges specified"],
    [oneSet(), "empty range set"],
    [oneSet({}), "subnet"],
    [oneSet({ subnet: "10.1.0.0" }), "invalid CIDR address: 10.1.0.0"],
    [oneSet({ subnet: "10.1.0.0/31" }), "Network 10.1.0.0/31 too small to allocate from"],
    [oneSet({ subnet: "10.1.0.5/24" }), "Network has host bits set"],
    [oneSet({ subnet: "10.1.0.0/24", gateway: "router" }), "invalid IP address: router"],
    [oneSet({ subnet: "10.1.0.0/24", rangeStart: "10.2.0.1" }), "RangeStart 10.2.0.1 not in network"],
    [oneSet({ subnet: "10.1.0.0/24", rangeEnd: "10.2.0.1" }), "RangeEnd 10.2.0.1 not in network"],
    [oneSet({ subnet: "10.1.0.0/24", rangeStart: "10.1.0.9", rangeEnd: "10.1.0.8" }), "10.1.0.9"],
    [oneSet({ subnet: "10.1.0.0/30", rangeStart: "10.1.0.3" }), "10.1.0.3"],
    [oneSet({ subnet: "10.1.0.0/24" }, { subnet: "fd00::/64" }), "mixed address families"],
    [oneSet({ subnet: "10.1.0.0/24" }, { subnet: "10.1.0.0/16" }), "overlap"],
    [hostLocalConfig({ ranges: rangeSets("10.1.0.0/24", "10.1.0.0/16") }), "range set 0 overlaps with 1"],
    [
      hostLocalConfig({ ranges: rangeSets("10.1.0.0/24", "10.2.0.0/24") }, { cniVersion: "0.2.0" }),
      "does not support more than 1 address per family",
    ],
  ].map(([config, phrase]) => ({ config, phrase })),
)("bad ranges are refused: $phrase", ({ config, phrase }, { node }) => {
  expectError(node.fails("ADD", owner("a"), config), 7, phrase);
});
