// The stated limits: input up to them is served, and input past them is refused without being held.
import { describe, expect } from "vitest";
import {
  bridgeConfig,
  expectError,
  expectNothingLeft,
  flannelConfig,
  hostLocalConfig,
  newNode,
  rangeSets,
  SUBNET_FILE,
  subnetEnv,
  test,
} from "../support/index.ts";
import { BUILDS, untouchedNode, withValue } from "./support.ts";

const KiB = 1024;
const MiB = 1024 * KiB;
const CONFIG = flannelConfig();
const RESOLV_CONF = "/run/flannel/resolv.conf";
const WITH_RESOLV_CONF = flannelConfig({}, { ipam: { resolvConf: RESOLV_CONF } });

const ofSize = (size: number) => JSON.stringify(CONFIG).padEnd(size);
const ofDepth = (depth: number) => withValue(CONFIG, "extra", "[".repeat(depth - 1) + "]".repeat(depth - 1));
const ofValues = (count: number) => ({ ...CONFIG, extra: Array(count).fill(0) });
const members = (count: number, member: (n: number) => string) => Array.from({ length: count }, (_, n) => member(n));
const ofRanges = (count: number) =>
  hostLocalConfig({ ranges: [rangeSets(...members(count, (n) => `10.${n >> 8}.${n & 255}.0/24`)).flat()] });

describe.for(BUILDS)("$build build", ({ build, binary }) => {
  // The kernel enforces the bounds, and going past one is a crash. The sanitizer reserves terabytes of addresses.
  const bounded = (memory: number) => ["prlimit", "--cpu=20", ...(build === "release" ? [`--as=${memory}`] : [])];
  const FRUGAL = { wrapper: bounded(64 * MiB) };
  const AMPLE = { wrapper: bounded(128 * MiB) };
  // Enough for quadratic work to break the bound on CPU time. The sanitizer is too slow to be asked that.
  const MANY = build === "release" ? 249_000 : 5000;

  describe("serves", () => {
    const annotations = Object.fromEntries(
      members(2000, (n) => `example.com/${n}`).map((key) => [key, "é".repeat(64)]),
    );

    test.for([
      ["8 MiB on stdin", ofSize(8 * MiB)],
      ["the 256 KiB of annotations that Kubernetes allows", { ...CONFIG, runtimeConfig: { annotations } }],
      ["a saved config of 7 MiB", { ...CONFIG, runtimeConfig: { note: "x".repeat(7 * MiB) } }],
      ["64 levels of nesting", ofDepth(64)],
      ["64 levels of nesting in a saved config", withValue(CONFIG, "delegate.x", "[".repeat(62) + "]".repeat(62))],
      ["nearly 250,000 values", ofValues(249_900)],
      ["nearly 250,000 objects", { ...CONFIG, extra: Array(249_900).fill({}) }],
      ["a great many keys in the delegate", withValue(CONFIG, "delegate", `{${members(MANY, (n) => `"k${n}":0`)}}`)],
      ["one object in a great many pieces", `{${members(MANY / 2, (n) => `"ipam":{"k${n}":0}`)},${ofSize(0).slice(1)}`],
      ["1024 ranges", ofRanges(1024)],
    ] as const)("%s", async ([, config]) => {
      const node = await newNode({ binary });
      const pod = node.pod();
      expect(node.add(pod, config, AMPLE).ips).toHaveLength(1);
      // What was saved has to be read back: this DEL could not find the lease without it.
      const moved = config["type"] === "host-local" ? config : flannelConfig({}, { ipam: { dataDir: "/run/moved" } });
      node.del(pod, moved, AMPLE);
      expectNothingLeft(node, pod);
    });

    test("a subnet.env and a resolvConf of 64 KiB, and not a byte more", async () => {
      const node = await newNode({ binary });
      const texts = { [SUBNET_FILE]: subnetEnv(), [RESOLV_CONF]: "nameserver 10.96.0.10\n" };
      const write = (file: string, size: number) => node.write(file, texts[file].padEnd(size, "#"));
      for (const file in texts) write(file, 64 * KiB);
      expect(node.add(node.pod(), WITH_RESOLV_CONF, FRUGAL).dns).toEqual({ nameservers: ["10.96.0.10"] });
      for (const file of [RESOLV_CONF, SUBNET_FILE]) {
        write(file, 64 * KiB + 1);
        expectError(node.fails("ADD", node.pod(), WITH_RESOLV_CONF, FRUGAL), 7, file, "limit");
      }
    });
  });

  describe("refuses", () => {
    const shared = untouchedNode(binary);

    test.for([
      ["a byte more than 8 MiB", ofSize(8 * MiB + 1), 6, "limit"],
      ["65 levels of nesting", ofDepth(65), 6, "limit of 64"],
      ["a million levels of nesting", ofDepth(1_000_000), 6, "limit of 64"],
      ["two million values", ofValues(2_000_000), 6, "limit of 250000"],
      ["250,000 objects in a list", { ...CONFIG, extra: Array(250_000).fill({}) }, 6, "limit of 250000"],
      ["1025 ranges", ofRanges(1025), 7, "limit is 1024"],
      ["a number of a million digits", withValue(CONFIG, "delegate.mtu", "9".repeat(MiB)), 7, "delegate.mtu"],
      ["a bridge name of a megabyte", bridgeConfig({ bridge: "x".repeat(MiB) }), 7, "bridge"],
      ["a plugin name of a megabyte", flannelConfig({ type: "x/".repeat(MiB / 2) }), 7, "type"],
      ["a path of a megabyte", { ...CONFIG, subnetFile: "x".repeat(MiB) }, 7, "subnetFile"],
      ["a version of a megabyte", { ...CONFIG, cniVersion: "1".repeat(MiB) }, 1, "incompatible"],
    ] as const)("%s, in a message of readable length", ([, config, code, phrase]) => {
      const error = shared.node.fails("ADD", shared.pod, config, { wrapper: bounded(128 * MiB) });
      expect(error.text.length).toBeLessThan(8 * KiB);
      expectError(error, code, phrase);
    });

    test("a stdin that never ends", () => {
      const wrapper = [...FRUGAL.wrapper, "/bin/sh", "-c", 'exec "$0" </dev/zero'];
      expectError(shared.node.fails("ADD", shared.pod, "", { wrapper }), 6, "limit");
    });

    test.for([
      ["never ends", "ln -s /dev/zero"],
      ["is a terabyte long", "truncate -s 1T"],
      ["is a FIFO that nobody writes to", "mkfifo"],
    ])("a subnet.env, resolvConf or CNI_NETNS that %s", ([, make]) => {
      const { node, pod } = shared;
      const file = "/run/flannel/odd";
      node.sh(`rm -f ${file}; ${make} ${file}`);
      expectError(node.fails("ADD", pod, { ...CONFIG, subnetFile: file }, FRUGAL), 7, file);
      expectError(node.fails("ADD", pod, hostLocalConfig({ resolvConf: file }), FRUGAL), 7, file);
      expectError(node.fails("ADD", pod, CONFIG, { ...FRUGAL, netns: file }), 8, file);
    });
  });
});
