// Valid inputs for mutation to start from.
import { bridgeConfig, DUAL_STACK, flannelConfig, hostLocalConfig, subnetEnv } from "../../support/configs.ts";

const ROUTES = [
  { dst: "0.0.0.0/0" },
  { dst: "192.0.2.0/24", mtu: 1400, advmss: 1360, priority: 10, table: 100, scope: 0 },
];

const RANGES = [
  [
    { subnet: "10.1.0.0/24", rangeStart: "10.1.0.10", rangeEnd: "10.1.0.200", gateway: "10.1.0.1" },
    { subnet: "10.1.1.0/24" },
  ],
  [{ subnet: "fd00::/64" }],
];

const PREVIOUS = {
  cniVersion: "1.0.0",
  interfaces: [{ name: "lo", mac: "00:00:00:00:00:00", sandbox: "pod" }],
  ips: [{ interface: 0, address: "127.0.0.1/8" }],
  routes: [{ dst: "198.51.100.0/24", gw: "127.0.0.1" }],
};

/** None has an option that names a file, since a mutated path could lead out of the throwaway node. */
export const CONFIGS = [
  flannelConfig(),
  flannelConfig(
    { bridge: "br0", mtu: 1400, ipMasq: true, macspoofchk: true, portIsolation: true },
    { ipam: { routes: ROUTES }, runtimeConfig: { mac: "02:00:00:00:00:01" }, prevResult: PREVIOUS },
  ),
  bridgeConfig(
    { forceAddress: true, ipMasq: true, ipMasqBackend: "nftables", dns: { nameservers: ["10.1.0.1"], domain: "test" } },
    { ranges: RANGES, routes: ROUTES },
  ),
  hostLocalConfig(
    { ranges: RANGES },
    { args: { cni: { ips: ["10.1.0.77"] } }, runtimeConfig: { ips: ["fd00::9/64"] } },
  ),
  hostLocalConfig({ ranges: undefined, subnet: "10.2.0.0/16", routes: ROUTES }, { cniVersion: "0.2.0" }),
];

/** These only go to the parsers, since they need more of the kernel or belong to another verb. */
export const MORE_CONFIGS = [
  bridgeConfig({ vlanTrunk: [{ id: 5 }, { minID: 10, maxID: 20 }], preserveDefaultVlan: false, vlan: 0 }),
  bridgeConfig({ cniVersion: "1.1.0", "cni.dev/valid-attachments": [{ containerID: "pod", ifname: "eth0" }] }),
];

export const SUBNET_ENVS = [
  subnetEnv(),
  subnetEnv(DUAL_STACK),
  "\ufeff# typed by hand\r\nexport FLANNEL_NETWORK = '10.244.0.0/16, 10.245.0.0/16' # two\r\n" +
    '  FLANNEL_SUBNET="10.244.1.1/24"\r\nFLANNEL_IPV6_SUBNET=\r\n\r\nFLANNEL_MTU=1450 \r\nFLANNEL_IPMASQ=True',
];

export const ADDRESSES = [
  ...["10.244.1.255", "0.0.0.0/0", "10.244.1.1/24", "fd00:10:244:1::1/64", "1:2:3:4:5:6:7:8", "::ffff:10.0.0.1/120"],
  ...["::", "64:ff9b::192.0.2.33", "02:00:00:AB:cd:01", "0200.0000.0001"],
  "flannelette/1 masquerade,macspoofchk 10.244.1.2/24,fd00::2/64 cbr0 pod eth%c3%a9",
];

export const JSON_TEXTS = [
  String.raw`{"b":[1,-0,1e3,0.10,1E-7,123456789012345678901234567890],"a":{"":null,"é":true,"😀":false},"b":"<&>"}`,
  String.raw`["\"\\\/\b\f\n\r\t","\u0000\u00e9\ud83d\ude00\ud800\u2028\u007f"]`,
  `${"[".repeat(63)}{}${"]".repeat(63)}`,
];
