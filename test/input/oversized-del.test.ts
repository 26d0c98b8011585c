// A runtime repeats the config of a refused ADD in its DEL, and keeps the pod until that DEL succeeds.
import { describe, expect } from "vitest";
import { IS_SOAK } from "../support/effort.ts";
import {
  bandwidthConfig,
  bridgeConfig,
  expectError,
  expectNothingLeft,
  flannelConfig,
  hostLocalConfig,
  ifbNames,
  newNode,
  podToShape,
  portmapConfig,
  publish,
  rangeSets,
  tcp,
  test,
} from "../support/index.ts";
import { BUILDS, withValue } from "./support.ts";

const MiB = 1024 * 1024;
const MOVED = { dataDir: "/run/moved/leases" };

const times = (count: number, item: (n: number) => string) => Array.from({ length: count }, (_, n) => item(n)).join();
const mappings = (count: number) => Array.from({ length: count }, (_, n) => tcp(1 + (n % 65_535)));

/** Each makes members that take a config past a limit. */
const EXCESSES = {
  values: () => `"a":[${times(300_000, () => "0")}]`,
  containers: () => `"a":[${times(300_000, () => '{"]":"\\"}"}')}]`,
  keys: () => times(300_000, (n) => `"k${n}":0`),
  "repeats of one key": () => times(300_000, () => '"dns":{}'),
  depth: () => `"a":${'[{"a":'.repeat(100_000)}0${"}]".repeat(100_000)}`,
  "bytes in a string": () => `"a":"${"\\\\".repeat(5 * MiB)}"`,
  "bytes in a key": () => `"${"k".repeat(9 * MiB)}":0`,
  "bytes that are not UTF-8": () => `"a":"${"\xff".repeat(3 * MiB)}"`,
  "white space": () => `"a":${" ".repeat(9 * MiB)}0`,
};

/** Puts the members in front of all that DEL needs, at the top or inside `ipam`. */
function swollen(config: object, members: string, inside = "") {
  const text = JSON.stringify(config);
  const at = inside === "" ? 1 : text.indexOf(`"${inside}":{`) + inside.length + 4;
  return Buffer.from(`${text.slice(0, at)}${members},${text.slice(at)}`, "latin1");
}

describe.for(BUILDS)("$build build", ({ build, binary }) => {
  const wrapper = build === "release" ? ["prlimit", `--as=${64 * MiB}`] : [];
  // The sanitizer takes seconds over each of these inputs, so only the soak gives it more than the first.
  const takesAll = IS_SOAK || build === "release";
  const excesses = Object.entries(EXCESSES).slice(0, takesAll ? undefined : 1);

  test.for(excesses)("DEL removes a pod, although its config has too many %s", async ([, make]) => {
    const node = await newNode({ binary });
    const members = make();
    for (const inside of ["", "ipam"]) {
      const pod = node.pod();
      const config = bridgeConfig({}, MOVED);
      const options = { as: "bridge", wrapper };
      expectError(node.fails("ADD", pod, swollen(config, members, inside), options), 6, "limit");
      node.add(pod, config);
      node.del(pod, swollen(config, members, inside), options);
      expectNothingLeft(node, pod, "/run/moved");
    }
  });

  test.runIf(takesAll)("DEL of every plugin does its work with 100,000 mappings", async () => {
    const node = await newNode({ binary });
    const runtimeConfig = { portMappings: mappings(100_000) };
    const [published, leased] = node.pods(2);
    const portmap = publish(node, published, [tcp(8080)]);
    const shaped = podToShape(node);
    node.add(shaped.pod, shaped.config);
    node.add(leased, hostLocalConfig());
    for (const [pod, config] of [
      [published, portmap],
      [published, flannelConfig()],
      [published, { cniVersion: "1.0.0", name: "lo", type: "loopback" }],
      [shaped.pod, shaped.config],
      [leased, hostLocalConfig()],
    ] as const) {
      expectError(node.fails("ADD", pod, { ...config, runtimeConfig }, { wrapper }), 6, "limit");
      node.del(pod, { ...config, runtimeConfig }, { wrapper });
    }
    for (const pod of [published, leased]) expectNothingLeft(node, pod);
    expect(ifbNames(node)).toEqual([]);
  });

  test("a DEL that is too large and also cut short is refused", async () => {
    const node = await newNode({ binary });
    const input = swollen(flannelConfig(), EXCESSES.values());
    expectError(node.fails("DEL", node.pod(), input.subarray(0, -40)), 6, "unmarshall");
  });
});

test("DEL reads 80 MiB in 64", ({ node, pod }) => {
  node.add(pod, flannelConfig());
  const script = `{ printf '{"a":"'; /bin/head -c ${80 * MiB} /dev/zero | /bin/tr '\\0' x; printf '",'; /bin/tail -c +2; } | "$@"`;
  node.del(pod, flannelConfig(), { wrapper: ["/bin/sh", "-c", script, "sh", "/bin/prlimit", `--as=${64 * MiB}`] });
  expectNothingLeft(node, pod);
});

test("an external IPAM plugin gets its own options from a DEL that is too large", ({ node, pod }) => {
  node.installUpstream("host-local");
  node.sh("ln -s host-local /opt/cni/bin/other-ipam");
  const config = bridgeConfig({}, { type: "other-ipam", ...MOVED });
  node.add(pod, config);
  node.del(pod, swollen(config, EXCESSES.containers(), "ipam"), { as: "bridge" });
  expectNothingLeft(node, pod, "/run/moved");
});

test.for([
  ["a network name", { ...flannelConfig(), name: "n".repeat(256) }],
  ["a bridge name", bridgeConfig({ bridge: "b".repeat(MiB) })],
  ["flannel's dataDir", { ...flannelConfig(), dataDir: `/run/${"d".repeat(5000)}` }],
  ["a subnetFile", { ...flannelConfig(), subnetFile: `/run/${"d".repeat(5000)}` }],
  ["host-local's dataDir", hostLocalConfig({ dataDir: `/run/${"d".repeat(300)}` })],
  ["bridge's dataDir", bridgeConfig({}, { dataDir: `/run/${"d".repeat(5000)}` })],
  [
    "a list of ranges",
    hostLocalConfig({ ranges: rangeSets(...times(1025, (n) => `10.${n >> 8}.${n & 255}.0/24`).split(",")) }),
  ],
  ["a number", withValue(flannelConfig(), "delegate.mtu", "9".repeat(MiB))],
  ["a burst", bandwidthConfig({ egressRate: 8000, egressBurst: 2 ** 40 })],
] as const)("DEL succeeds after ADD has refused %s that is too long", ([, config], { node, pod }) => {
  node.fails("ADD", pod, config);
  node.del(pod, config);
  expectNothingLeft(node, pod);
});

test("DEL succeeds with 20,000 mappings that were never published", ({ node, pod }) => {
  node.add(pod, flannelConfig());
  node.del(pod, portmapConfig(mappings(20_000)));
  node.del(pod, { ...flannelConfig(), runtimeConfig: { portMappings: mappings(20_000) } });
  expectNothingLeft(node, pod);
});
