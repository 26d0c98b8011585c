// Every option of upstream's bridge gives the same result, leases and kernel state with us.
import { expect, test } from "vitest";
import {
  bridgeConfig,
  layer2Config,
  outside,
  OUTSIDE,
  rangeSets,
  serve,
  sourceSeen,
  UPLINK,
} from "../support/index.ts";
import { openTwins } from "./support/twins.ts";
import { needsCurrentUpstream, OLD_VERSIONS, rendered } from "./support/upstream.ts";

const DUAL = { ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") };
const MAC = "02:00:00:00:00:01";
const DNS = { nameservers: ["10.96.0.10"], domain: "cluster.local", search: ["svc"], options: ["ndots:5"] };
const withRoutes = (...routes: object[]) => bridgeConfig({}, { ...DUAL, routes });
const staticIpam = (...addresses: object[]) => ({ ipam: { type: "static", addresses } });

/** A name, a config, and CNI_ARGS. */
type Case = [string, Record<string, unknown>, string?];

const atVersion = (cniVersion: string): Case => [
  `version ${cniVersion}`,
  bridgeConfig({ cniVersion, isDefaultGateway: true, dns: DNS }, DUAL),
];

const KNOWN_TO_ALL: Case[] = [
  ["what flannel renders", rendered()],
  [
    "what flannel renders for dual stack with masquerade",
    rendered({ ipMasq: true }, ["10.244.1.0/24", "fd00:10:244:1::/64"]),
  ],
  ...OLD_VERSIONS.map(atVersion),
  ["no version", bridgeConfig({ cniVersion: undefined }, DUAL)],
  ["no ipam", layer2Config()],
  ["an empty ipam", layer2Config({ ipam: {} })],
  ["no ipam, with gateway and masquerade asked for", layer2Config({ isDefaultGateway: true, ipMasq: true })],
  ["bridge", bridgeConfig({ bridge: "br-fifteen-long" })],
  ["isGateway off", bridgeConfig({ isGateway: false }, DUAL)],
  ["isGateway for IPv6 alone", bridgeConfig({}, { ranges: rangeSets("fd00:1::/64") })],
  ["isDefaultGateway without isGateway", bridgeConfig({ isGateway: false, isDefaultGateway: true }, DUAL)],
  [
    "isDefaultGateway beside a default route",
    bridgeConfig({ isDefaultGateway: true }, { routes: [{ dst: "0.0.0.0/0", gw: "10.1.0.9" }] }),
  ],
  [
    "a gateway of its own",
    bridgeConfig({ isDefaultGateway: true }, { ranges: [[{ subnet: "10.1.0.0/24", gateway: "10.1.0.254" }]] }),
  ],
  [
    "two IPv6 range sets",
    bridgeConfig({ isDefaultGateway: true }, { ranges: rangeSets("fd00:1::/64", "fd00:2::/64") }),
  ],
  ["forceAddress", bridgeConfig({ forceAddress: true }, DUAL)],
  ["mtu 1280", bridgeConfig({ mtu: 1280 }, DUAL)],
  ["mtu 9000", bridgeConfig({ mtu: 9000 }, DUAL)],
  ["mtu 0", bridgeConfig({ mtu: 0 })],
  ["hairpinMode", bridgeConfig({ hairpinMode: true })],
  ["promiscMode", bridgeConfig({ promiscMode: true })],
  ["vlan 0", bridgeConfig({ vlan: 0 })],
  ["enabledad", bridgeConfig({ enabledad: true }, DUAL)],
  ["macspoofchk", bridgeConfig({ macspoofchk: true })],
  ["macspoofchk with no ipam", layer2Config({ macspoofchk: true })],
  ["ipMasq", bridgeConfig({ ipMasq: true }, DUAL)],
  ["ipMasq without isGateway", bridgeConfig({ ipMasq: true, isGateway: false })],
  ["ipMasq through iptables", bridgeConfig({ ipMasq: true, ipMasqBackend: "iptables" }, DUAL)],
  ["dns", bridgeConfig({ dns: DNS })],
  ["a MAC in CNI_ARGS", bridgeConfig(), `IgnoreUnknown=1;MAC=${MAC}`],
  [
    "a MAC in args, over CNI_ARGS",
    bridgeConfig({ args: { cni: { mac: "02-00-00-00-00-0A" } } }),
    `IgnoreUnknown=1;MAC=${MAC}`,
  ],
  [
    "a MAC in runtimeConfig, over args",
    bridgeConfig({ args: { cni: { mac: MAC } }, runtimeConfig: { mac: "0200.0000.0002" } }),
  ],
  ["a top-level mac, which is ignored", bridgeConfig({ mac: MAC })],
  ["an address in CNI_ARGS", bridgeConfig(), "K8S_POD_NAME=web;IP=10.1.0.77;IgnoreUnknown=true"],
  [
    "routes with and without a next hop",
    withRoutes(
      { dst: "10.8.0.0/16" },
      { dst: "10.9.0.0/16", gw: "10.1.0.9" },
      { dst: "fd00:8::/48" },
      { dst: "fd00:9::/48", gw: "fd00:1::9" },
    ),
  ],
  ["default routes from ipam", withRoutes({ dst: "0.0.0.0/0" }, { dst: "::/0" })],
  [
    "one destination through two next hops",
    withRoutes(
      { dst: "10.8.0.0/16" },
      { dst: "10.8.0.0/16", gw: "10.1.0.9" },
      { dst: "fd00:8::/48" },
      { dst: "fd00:8::/48", gw: "fd00:1::9" },
    ),
  ],
  ["static ipam with a gateway", bridgeConfig(staticIpam({ address: "10.1.0.5/24", gateway: "10.1.0.254" }))],
  [
    "static ipam with none",
    bridgeConfig({ isDefaultGateway: true, ...staticIpam({ address: "10.1.0.5/24" }, { address: "fd00:1::5/64" }) }),
  ],
  [
    "names in another case",
    layer2Config({
      ISGATEWAY: true,
      HairpinMode: true,
      MTU: 1400,
      IPAM: { Type: "host-local", SUBNET: "10.1.0.0/24" },
    }),
  ],
  [
    "nulls and unknown keys",
    bridgeConfig({ mtu: null, dns: null, bridge: null, runtimeConfig: null, colour: ["red"] }),
  ],
];

const NEWER: Case[] = [
  atVersion("1.1.0"),
  ["portIsolation", bridgeConfig({ portIsolation: true })],
  ["disableContainerInterface", layer2Config({ disableContainerInterface: true })],
  [
    "route priority and table",
    withRoutes(
      { dst: "10.8.0.0/16", priority: 7 },
      { dst: "10.9.0.0/16", table: 1000 },
      { dst: "fd00:8::/48", priority: 7, table: 5 },
    ),
  ],
  ["route scope", withRoutes({ dst: "10.8.0.0/16", gw: "0.0.0.0", scope: 253 })],
  ["resolvConf", bridgeConfig({}, { resolvConf: "/run/resolv.conf" })],
  ["dns over resolvConf", bridgeConfig({ dns: { search: ["svc"] } }, { resolvConf: "/run/resolv.conf" })],
];

test.for([...KNOWN_TO_ALL, ...NEWER])("%s", async ([, config, args], { skip }) => {
  if (NEWER.some(([, newer]) => newer === config)) needsCurrentUpstream(skip);
  using twins = await openTwins();
  twins.each((node) => node.write("/run/resolv.conf", "nameserver 10.0.0.53\nsearch example\n"));

  // The first pod makes the bridge, and the second finds it.
  for (const pod of ["a", "b"]) {
    twins.succeed("ADD", config, { pod, args });
    twins.succeed("DEL", config, { pod, args });
  }
  twins.succeed("DEL", config, { args });
});

test.for<Case>([
  [
    "cannot set hairpin mode and promiscuous mode at the same time",
    bridgeConfig({ hairpinMode: true, promiscMode: true }),
  ],
  ["invalid VLAN ID 4095 (must be between 0 and 4094)", bridgeConfig({ vlan: 4095 })],
  ['"lo" already exists but is not a bridge', bridgeConfig({ bridge: "lo" })],
  ['failed to find plugin "absent" in path', bridgeConfig({ ipam: { type: "absent" } })],
  ["failed to add route", withRoutes({ dst: "10.8.0.0/16", gw: "192.0.2.9" })],
  ["incompatible CNI versions", bridgeConfig({ cniVersion: "1.0" })],
  ["missing network name", bridgeConfig({ name: "" })],
  ["invalid characters found in network name", bridgeConfig({ name: "a/b" })],
  ['ARGS: unknown args ["A=1"]', bridgeConfig(), "A=1"],
  ['ARGS: invalid pair "A"', bridgeConfig(), "IgnoreUnknown=1;A"],
])("both refuse: %s", async ([phrase, config, args]) => {
  using twins = await openTwins();
  twins.refuse(phrase, "ADD", config, { args });
});

// Only ADD: upstream's DEL trips over the iptables chain that it never made. 1.1.1 ignores the option and uses iptables.
test("ipMasq through nftables", async () => {
  using twins = await openTwins();
  twins.succeed("ADD", bridgeConfig({ ipMasq: true, ipMasqBackend: "nftables" }, DUAL));
});

test("a second ADD is refused and harms nothing", async () => {
  using twins = await openTwins();
  twins.succeed("ADD", bridgeConfig());
  twins.refuse("already exists", "ADD", bridgeConfig());
  twins.succeed("CHECK", bridgeConfig());
});

test("only forceAddress replaces the bridge's addresses", async () => {
  using twins = await openTwins();
  const moved = { ranges: rangeSets("10.2.0.0/24", "fd00:1::/80") };
  twins.succeed("ADD", bridgeConfig({}, DUAL));
  twins.succeed("DEL", bridgeConfig({}, DUAL));

  twins.refuse(
    '"cni0" already has an IP address different from 10.2.0.1/24',
    "ADD",
    bridgeConfig({ name: "moved" }, moved),
  );
  twins.succeed("DEL", bridgeConfig({ name: "moved" }, moved));

  twins.succeed("ADD", bridgeConfig({ name: "forced", forceAddress: true }, moved));
});

test("a bridge that someone else made keeps its MTU and promiscuous mode, and is brought up", async () => {
  using twins = await openTwins();
  twins.each((node) => node.ip("link add cni0 type bridge", "link set cni0 mtu 1300 promisc on"));
  twins.succeed("ADD", bridgeConfig({ mtu: 1400 }));
});

test("masquerade changes the source of the same packets", async () => {
  using twins = await openTwins();
  const config = bridgeConfig({ isDefaultGateway: true, ipMasq: true }, DUAL);
  for (const pod of ["a", "b"]) twins.succeed("ADD", config, { pod });
  const servers: Promise<unknown>[] = [];
  twins.each((node, pod) => servers.push(serve(outside(node)), serve(pod("b"))));
  await Promise.all(servers);

  twins.each((_node, pod) => {
    const seen = [OUTSIDE.v4, OUTSIDE.v6, "10.1.0.3", "fd00:1::3"].map((address) => sourceSeen(pod("a"), address));
    expect(seen).toEqual([UPLINK.v4, UPLINK.v6, "10.1.0.2", "fd00:1::2"]);
  });
});
