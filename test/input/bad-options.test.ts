// Every option of the three plugins, with every kind of value that it cannot take.
import { describe, expect } from "vitest";
import {
  bridgeConfig,
  expectError,
  expectNothingLeft,
  flannelConfig,
  hostLocalConfig,
  keeping,
  newNode,
  scriptedPlugin,
  test,
} from "../support/index.ts";
import { BUILDS, untouchedNode, withValue } from "./support.ts";

// Values are JSON text, since some cannot be written in any other way.
const NOT_UTF8 = '"a\xff\xc3"';
const BOOLEAN = ['"true"', "1"];
const STRING = ["7", "{}", NOT_UTF8, '"a\\u0000b"'];
const OBJECT = ["[]", '"text"'];
const LIST = ["{}", '"text"', "[null]"];
const STRINGS = [...LIST, "[7]", `[${NOT_UTF8}]`];
const ADDRESS = ["7", NOT_UTF8, '"10.1.0.256"', '"10.01.0.1"', '"fe80::1%eth0"'];
const PREFIX = ["7", NOT_UTF8, '""', '"10.1.0.0"', '"10.1.0.0/33"', '"fd00::/129"'];
const MAC = ["7", NOT_UTF8, '"02:00:00:00:00"', '"01:00:5e:00:00:01"', '"00:00:00:00:00:00"'];
const upTo = (max: number) => ['"1"', "1.5", "-1", `${max + 1}`, "1e999"];

type Options = Record<string, string[]>;
const under = (prefix: string, options: Options): Options =>
  Object.fromEntries(Object.entries(options).map(([path, values]) => [`${prefix}.${path}`, values]));

const COMMON: Options = {
  name: ['""', '".."', '"../x"', '".flannelette"', '"a\\nb"', NOT_UTF8, `"${"n".repeat(256)}"`],
  logFile: STRING,
  ipam: OBJECT,
  runtimeConfig: OBJECT,
  "runtimeConfig.ips": [...STRINGS, '[""]', '["192.0.2.1"]'],
  "runtimeConfig.ipRanges": [...LIST, "[[null]]", "[[]]"],
  "runtimeConfig.ipRanges[0][0].subnet": PREFIX,
  ...under("ipam", {
    dataDir: STRING,
    resolvConf: [...STRING, '"/run/missing"', '"/run"'],
    subnet: [...PREFIX, '"10.9.0.1/24"', '"10.9.0.0/31"'],
    routes: [...LIST, "[7]", "[{}]"],
    "routes[0].dst": PREFIX,
    "routes[0].gw": ADDRESS,
    "routes[0].mtu": upTo(65535),
    "routes[0].advmss": upTo(65535),
    "routes[0].priority": upTo(2 ** 32 - 1),
    "routes[0].table": upTo(2 ** 32 - 1),
    "routes[0].scope": upTo(255),
    rangeStart: [...ADDRESS, '"10.8.0.1"', '"fd00::1"'],
    rangeEnd: [...ADDRESS, '"10.8.0.1"'],
    gateway: ADDRESS,
  }),
};

/** flannel overwrites these. */
const RANGES = under("ipam", {
  ranges: [...LIST, "[[null]]", "[[]]", "[[7]]", '[{"subnet":"10.1.0.0/24"}]'],
  "ranges[0][0].subnet": [...PREFIX, "null"],
  "ranges[0][0].rangeStart": ADDRESS,
  "ranges[0][0].rangeEnd": ADDRESS,
  "ranges[0][0].gateway": ADDRESS,
});

const REQUESTS: Options = { args: OBJECT, "args.cni": OBJECT, "args.cni.ips": STRINGS };

const SWITCHES = `isGateway isDefaultGateway forceAddress ipMasq hairpinMode promiscMode portIsolation
  preserveDefaultVlan macspoofchk enabledad disableContainerInterface`.split(/\s+/);

/** Under flannel these go inside `delegate`. */
const BRIDGE: Options = {
  ...Object.fromEntries(SWITCHES.map((name) => [name, BOOLEAN])),
  ...REQUESTS,
  bridge: [...STRING, '"../../all"', '".."', '"a b"', '"br%d"', '"sixteen-bytes-xx"'],
  mtu: [...upTo(65535), "67"],
  ipMasqBackend: [...STRING, '""', '"ipfw"'],
  vlan: upTo(4094),
  vlanTrunk: [...LIST, "[7]", '[{"minID":2}]', '[{"minID":3,"maxID":2}]'],
  "vlanTrunk[0].id": [...upTo(4094), "0"],
  "vlanTrunk[0].minID": upTo(4094),
  "vlanTrunk[0].maxID": upTo(4094),
  dns: OBJECT,
  "dns.domain": STRING,
  "dns.nameservers": STRINGS,
  "dns.search": STRINGS,
  "dns.options": STRINGS,
  "args.cni.mac": MAC,
};

const PLUGIN_NAME = [...STRING, '"../bin/x"', '"uninstalled"'];

const ATTACHING: Options = {
  "ipam.type": PLUGIN_NAME,
  "runtimeConfig.mac": MAC,
  prevResult: OBJECT,
  "prevResult.cniVersion": ["7", '"9.9.9"'],
  "prevResult.interfaces": [...LIST, '[{"name":7}]'],
  "prevResult.ips": [...LIST, "[{}]", '[{"address":"10.1.0.2/24","interface":-2}]'],
  "prevResult.routes": [...LIST, "[{}]"],
};

const FLANNEL: Options = {
  subnetFile: [...STRING, '""', '"/run"'],
  dataDir: [...STRING, '""'],
  delegate: OBJECT,
  "delegate.type": [...PLUGIN_NAME, "null", '""'],
  "delegate.name": ['"other"'],
  "delegate.ipam": ["{}"],
};

// With these, every option in the tables has a say.
const IPAM = { subnet: "10.9.0.0/24", routes: [{ dst: "10.7.0.0/16" }] };

const PLUGINS = [
  {
    config: flannelConfig({ ipMasq: true }, { ipam: IPAM }),
    options: { ...COMMON, ...ATTACHING, ...FLANNEL, ...under("delegate", BRIDGE) },
  },
  { config: bridgeConfig({ ipMasq: true }, IPAM), options: { ...COMMON, ...ATTACHING, ...RANGES, ...BRIDGE } },
  { config: hostLocalConfig(IPAM), options: { ...COMMON, ...RANGES, ...REQUESTS } },
];

describe.for(BUILDS)("$build build", ({ binary }) => {
  describe.for(PLUGINS)("$config.type", ({ config, options }) => {
    const as = config.type;

    test("accepts the config that the bad values are put into", async () => {
      const node = await newNode({ binary });
      expect(node.add(node.pod(), config).ips).toHaveLength(2);
    });

    describe("refuses, by name and before any change,", () => {
      const shared = untouchedNode(binary);

      test.for(Object.entries(options))("a bad %s", ([path, values]) => {
        for (const value of values) {
          const { error } = shared.node.cni("ADD", shared.pod, withValue(config, path, value), { as });
          // Some of a delegate's options are named as the delegate sees them.
          const name = path.replace(/^delegate\.(?=args|type)/, "");
          expect.soft(error, value).toMatchObject({ code: 7, text: expect.stringContaining(name) });
        }
      });

      test.for(["name", "cniVersion"])("a %s that is no string", (path) => {
        expectError(shared.node.fails("ADD", shared.pod, withValue(config, path, "1.0"), { as }), 6, path);
      });

      test.for(["cni.dev/valid-attachments", "cni.dev/attachments"])("a bad %s", (path) => {
        for (const value of [...LIST, "[{}]", '[{"containerID":"a"}]', '[{"containerID":7,"ifname":"eth0"}]']) {
          expectError(shared.node.fails("GC", undefined, withValue(keeping(config, []), path, value), { as }), 7, path);
        }
      });

      test.for([
        ["CNI_CONTAINERID", "../../escape"],
        ["CNI_CONTAINERID", "a\\r\\neth0"],
        ["CNI_CONTAINERID", "a\\377"],
        ["CNI_IFNAME", "../all"],
        ["CNI_IFNAME", "eth%%d"],
        ["CNI_IFNAME", "eth\\302\\240"],
        ["CNI_IFNAME", "eth\\360\\237"],
        ["CNI_NETNS", "/run/netns/\\377"],
        ["CNI_PATH", "/opt/\\377"],
        ["CNI_ARGS", "IP=10.1.0.\\377"],
        ["CNI_ARGS", "IP=10.1.0.5,10.1.0.6"],
        ["CNI_ARGS", "MAC=\\377"],
        ["CNI_ARGS", "IgnoreUnknown=1;"],
      ])("%s=%s", ([name, escaped]) => {
        // Node cannot put arbitrary bytes into an environment, and printf can.
        const wrapper = ["sh", "-c", `export ${name}="$(printf "$0")"; exec "$1"`, escaped];
        expectError(shared.node.fails("ADD", shared.pod, config, { wrapper }), 4, name);
      });
    });

    test("deletes a pod, though all of its options have gone bad", async () => {
      const node = await newNode({ binary });
      const pod = node.pod();
      const keys = new Set(Object.keys(options).map((path) => path.split(".")[0]));
      // These two say where the leases are.
      for (const key of ["name", "ipam"]) keys.delete(key);
      const ipam = { type: "host-local", ranges: [null], routes: 7, subnet: 7, dataDir: 7, resolvConf: 7 };
      node.add(pod, config);
      node.del(pod, { ...config, ...Object.fromEntries([...keys].map((key) => [key, [null]])), ipam });
      expectNothingLeft(node, pod);
    });
  });
});

// It would be handed the same config, and run itself without end. A stand-in shows whether it is run.
test.for(["bridge", "flannel"])("%s is never run as the IPAM plugin", (type, { node, pod }) => {
  const standIn = scriptedPlugin(node, type);
  const config = bridgeConfig({ cniVersion: "1.1.0" }, { type });
  expectError(node.fails("ADD", pod, config), 7, "ipam.type");
  expectError(node.fails("STATUS", undefined, config), 7, "ipam.type");
  node.del(pod, config);
  node.succeeds("GC", undefined, keeping(config, []));
  expect(standIn.verbs()).toEqual([]);
});
