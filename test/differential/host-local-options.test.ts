// Every option of upstream's host-local gives the same addresses, in the same order, in the same files with us.
import { test } from "vitest";
import { hostLocalConfig, LEASES, rangeSets } from "../support/index.ts";
import { openTwins } from "./support/twins.ts";
import { needsCurrentUpstream, OLD_VERSIONS } from "./support/upstream.ts";

const V4 = "10.1.0.0/29";
const V6 = "fd00:1::/125";
const DUAL = { ranges: rangeSets(V4, V6) };
const oneSet = (...ranges: object[]) => hostLocalConfig({ ranges: [ranges] });
const FULL = "no IP addresses available in range set";

/** A name or phrase, a config, and CNI_ARGS. */
type Case = [string, Record<string, unknown>, string?];

/** A name, a config, and how many pods fit. */
const POOLS: [string, Record<string, unknown>, number][] = [
  ["an IPv4 subnet", oneSet({ subnet: V4 }), 5],
  ["an IPv6 subnet, up to its last address", oneSet({ subnet: V6 }), 6],
  ["the smallest IPv4 subnet", oneSet({ subnet: "10.1.0.0/30" }), 1],
  ["the smallest IPv6 subnet", oneSet({ subnet: "fd00:1::/126" }), 2],
  ["bounds across an octet", oneSet({ subnet: "10.1.0.0/16", rangeStart: "10.1.0.254", rangeEnd: "10.1.1.1" }), 4],
  [
    "bounds across 64 bits",
    oneSet({ subnet: "fd00::/48", rangeStart: "fd00::ffff:ffff:ffff:fffe", rangeEnd: "fd00:0:0:1::1" }),
    4,
  ],
  [
    "bounds that take in network and broadcast",
    oneSet({ subnet: "10.1.0.0/30", rangeStart: "10.1.0.0", rangeEnd: "10.1.0.3" }),
    3,
  ],
  ["empty strings for bounds and gateway", oneSet({ subnet: V4, rangeStart: "", rangeEnd: "", gateway: "" }), 5],
  ["a gateway in the middle", oneSet({ subnet: V4, gateway: "10.1.0.4" }), 5],
  ["a gateway outside the subnet", oneSet({ subnet: V4, gateway: "192.0.2.1" }), 6],
  ["two ranges in one set", oneSet({ subnet: "10.2.0.0/30" }, { subnet: V4 }), 6],
  ["two ranges of one subnet", oneSet({ subnet: V4, rangeStart: "10.1.0.5" }, { subnet: V4, rangeEnd: "10.1.0.3" }), 4],
  ["two sets, of which the second fills first", hostLocalConfig({ ranges: rangeSets(V6, V4) }), 5],
  [
    "the older form",
    hostLocalConfig({
      ranges: undefined,
      subnet: V4,
      rangeStart: "10.1.0.3",
      rangeEnd: "10.1.0.5",
      gateway: "10.1.0.4",
    }),
    2,
  ],
  [
    "ipRanges, then the older form, then ranges",
    hostLocalConfig({ subnet: "10.2.0.0/29", ranges: rangeSets(V4) }, { runtimeConfig: { ipRanges: rangeSets(V6) } }),
    5,
  ],
];

test.for(POOLS)("%s fills, refuses and wraps around alike", async ([, config, capacity]) => {
  using twins = await openTwins();
  for (let i = 0; i < capacity; i++) twins.succeed("ADD", config, { pod: `p${i}` });
  twins.refuse(FULL, "ADD", config, { pod: "late" });

  twins.succeed("DEL", config, { pod: "p0" });
  twins.succeed("ADD", config, { pod: "late" });
  twins.succeed("CHECK", config, { pod: "late" });
  twins.refuse("Failed to find address added by container p0", "CHECK", config, { pod: "p0" });
});

const ROUTES = [
  { dst: "0.0.0.0/0" },
  { dst: "10.8.0.0/16", gw: "10.1.0.6" },
  { dst: "FD00:8:0::/48", gw: "fd00:1::0006" },
];
const RESOLV_CONF = `# comment\n; another\nnameserver 10.0.0.53 ignored\nnameserver fd00::53\ndomain one\ndomain two
  search a b\nsearch c # kept\noptions ndots:5 rotate\nlonely\nsortlist 10.0.0.0\n`;

const atVersion = (cniVersion: string): Case => [
  `routes at version ${cniVersion}`,
  hostLocalConfig({ ...DUAL, routes: ROUTES }, { cniVersion }),
];

const KNOWN_TO_ALL: Case[] = [
  ...OLD_VERSIONS.map(atVersion),
  ["routes of a family with no address, at 0.2.0", hostLocalConfig({ routes: ROUTES }, { cniVersion: "0.2.0" })],
  ["resolvConf", hostLocalConfig({ resolvConf: "/run/resolv.conf" })],
  ["dns, which is ignored", hostLocalConfig({ dns: { domain: "a" } }, { dns: { domain: "b" } })],
  ["dataDir", hostLocalConfig({ dataDir: `${LEASES}/../networks/` })],
  ["an empty dataDir", hostLocalConfig({ dataDir: "" })],
  ["an address in CNI_ARGS", hostLocalConfig(DUAL), "IP=10.1.0.5"],
  ["an address with a length, which is ignored", hostLocalConfig(DUAL), "IP=fd00:1::5/64"],
  ["an empty address in CNI_ARGS", hostLocalConfig(DUAL), "IP="],
  ["addresses in args", hostLocalConfig(DUAL, { args: { cni: { ips: ["FD00:1:0::6", "10.1.0.4"] } } })],
  ["addresses in runtimeConfig", hostLocalConfig(DUAL, { runtimeConfig: { ips: ["10.1.0.4/29"] } })],
  ["one address asked for twice", hostLocalConfig(DUAL, { runtimeConfig: { ips: ["10.1.0.4"] } }), "IP=10.1.0.4"],
  [
    "each family asked for in another way",
    hostLocalConfig(DUAL, { args: { cni: { ips: ["fd00:1::6"] } } }),
    "IP=10.1.0.4",
  ],
  ["names in another case", hostLocalConfig({ ranges: undefined, RANGES: [[{ Subnet: V4, RANGESTART: "10.1.0.4" }]] })],
];

const NEWER: Case[] = [
  atVersion("1.1.0"),
  [
    "route attributes",
    hostLocalConfig({ routes: [{ dst: "10.8.0.0/16", mtu: 1300, advmss: 1260, priority: 7, table: 9, scope: 253 }] }),
  ],
  [
    "route attributes of zero",
    hostLocalConfig({ routes: [{ dst: "10.8.0.0/16", mtu: 0, advmss: 0, priority: 0, table: 0, scope: 0 }] }),
  ],
];

test.for([...KNOWN_TO_ALL, ...NEWER])("%s", async ([, config, args], { skip }) => {
  if (NEWER.some(([, newer]) => newer === config)) needsCurrentUpstream(skip);
  using twins = await openTwins();
  twins.each((node) => node.write("/run/resolv.conf", RESOLV_CONF));

  for (const verb of ["ADD", "DEL", "ADD"]) twins.succeed(verb, config, { args });
});

test.for<Case>([
  ["IPAM config missing 'ipam' key", hostLocalConfig({}, { ipam: undefined })],
  ["no IP ranges specified", hostLocalConfig({ ranges: [] })],
  ["invalid range set 0: empty range set", hostLocalConfig({ ranges: [[]] })],
  ["invalid CIDR address: 10.1.0.0", oneSet({ subnet: "10.1.0.0" })],
  ["invalid CIDR address: 10.01.0.0/24", oneSet({ subnet: "10.01.0.0/24" })],
  ["invalid IP address: nowhere", oneSet({ subnet: V4, gateway: "nowhere" })],
  ["Network 10.1.0.0/31 too small to allocate from", oneSet({ subnet: "10.1.0.0/31" })],
  [
    "Network has host bits set. For a subnet mask of length 24 the network address is 10.1.0.0",
    oneSet({ subnet: "10.1.0.1/24" }),
  ],
  ["RangeStart 10.2.0.1 not in network 10.1.0.0/29", oneSet({ subnet: V4, rangeStart: "10.2.0.1" })],
  [
    "RangeStart 10.1.0.5 not in network 10.1.0.0/29",
    oneSet({ subnet: V4, rangeStart: "10.1.0.5", rangeEnd: "10.1.0.3" }),
  ],
  ["RangeEnd 10.2.0.1 not in network 10.1.0.0/29", oneSet({ subnet: V4, rangeEnd: "10.2.0.1" })],
  ["mixed address families", oneSet({ subnet: V4 }, { subnet: V6 })],
  ["subnets 10.1.0.1-10.1.0.6 and 10.1.0.1-10.1.0.254 overlap", oneSet({ subnet: V4 }, { subnet: "10.1.0.0/24" })],
  ["range set 0 overlaps with 1", hostLocalConfig({ ranges: rangeSets(V4, "10.1.0.0/24") })],
  [
    "CNI version 0.2.0 does not support more than 1 address per family",
    hostLocalConfig({ ranges: rangeSets(V4, "10.2.0.0/24") }, { cniVersion: "0.2.0" }),
  ],
  ["failed to allocate all requested IPs: 10.9.0.1", hostLocalConfig(), "IP=10.9.0.1"],
  ["requested ip 10.1.0.1 is subnet's gateway", hostLocalConfig(), "IP=10.1.0.1"],
  ["no such file or directory", hostLocalConfig({ resolvConf: "/run/absent" })],
])("both refuse: %s", async ([phrase, config, args]) => {
  using twins = await openTwins();
  twins.refuse(phrase, "ADD", config, { args });
});

test("an owner is a container and an interface", async () => {
  using twins = await openTwins();
  const config = hostLocalConfig();
  twins.succeed("ADD", config);

  twins.refuse("10.1.0.2 has been allocated to a, duplicate allocation is not allowed", "ADD", config);
  twins.refuse("requested IP address 10.1.0.2 is not available in range set", "ADD", config, { args: "IP=10.1.0.2" });
  twins.succeed("ADD", config, { ifname: "eth1" });
  twins.succeed("ADD", config, { args: "IP=10.1.0.9" });
  twins.succeed("DEL", config);
});

test("files from older releases and from other hands mean the same", async () => {
  using twins = await openTwins();
  const config = hostLocalConfig();
  const files = {
    "10.1.0.2": "bare",
    "10.1.0.3": " padded\r\neth0\n",
    "10.1.0.4": "unix\neth0",
    "10.1.0.5": "",
    "10.9.0.1": "strayed\r\neth0",
    "last_reserved_ip.0": "10.1.0.100\n",
    last_reserved_ip: "10.1.0.200",
  };
  twins.each((node) =>
    Object.entries(files).forEach(([name, text]) => node.write(`${LEASES}/net/${name}`, text, 0o600)),
  );

  twins.succeed("ADD", config);
  for (const pod of ["bare", "padded", "unix", "strayed"]) {
    twins.call("CHECK", config, { pod });
    twins.succeed("DEL", config, { pod });
  }
});
