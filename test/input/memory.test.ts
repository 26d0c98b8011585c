// Whatever is within the limits on input is served in 128 MiB. The kernel enforces that, and going past it is a crash.
import { effort } from "../support/effort.ts";
import { expectError, expectNothingLeft, flannelConfig, keeping, test } from "../support/index.ts";
import { withValue } from "./support.ts";

const MiB = 1024 * 1024;
const CAPPED = { wrapper: ["prlimit", `--as=${128 * MiB}`] };
const CONFIG = flannelConfig({}, { cniVersion: "1.1.0" });
const ROOM = 8 * MiB - 2000;
const VALUES = 99_900;
const OBJECTS = 24_950;

const text = (piece: string, size = ROOM) => `"${piece.repeat(Math.floor(size / piece.length))}"`;
const times = (count: number, item: (n: number) => string) => Array.from({ length: count }, (_, n) => item(n)).join();
const list = (count: number, item: string) => `[${times(count, () => item)}]`;
const key = (n: number) => `"${`${n}`.padEnd(36, "K")}"`;
const nested = (depth: number, open: string, core: string, close: string) =>
  open.repeat(depth) + core + close.repeat(depth);

// Each character stands for one byte. All of these go where flannel copies them into the config that it saves.
const HEAVY = {
  "what Go escapes": () => text("<>&"),
  "many objects": () => list(OBJECTS, `{${times(3, (n) => `${key(n)}:${text("<", 68)}`)}}`),
  "as much as Go's escapes are kept for": () => text("<", 512 * 1024 - 1000),
  "line separators": () => text("\xe2\x80\xa8"),
  "escaped control characters": () => text("\\n\\u0001"),
  "bytes that are not UTF-8": () => text("\xff", ROOM / 3),
  "one long key": () => `{${text("\xc3\x89")}:0}`,
  "a long text deep down": () => nested(61, '{"a":', text("<"), "}"),
  "numbers that grow": () => `[${times(VALUES - 1, () => "1e20")},${text("<", ROOM - 5 * VALUES)}]`,
  "many keys": () => `{${times(VALUES, (n) => `${key(n)}:${n < OBJECTS ? "{}" : text("<", 48)}`)}}`,
  "many deep objects": () => list(OBJECTS / 59, nested(59, `{${text("k", 320)}:`, "0", "}")),
  "one key many times": () => `{${times(OBJECTS / 2, (n) => `"a":{"a":{${key(n)}:${text("<", 600)}}}`)}}`,
};

/** Each case takes seconds, so `npm test` runs the first few and the soak runs all. */
const some = <T>(cases: readonly T[], brief: number) => cases.slice(0, effort(brief, cases.length));

test.for(some(Object.entries(HEAVY), 2))("ADD, CHECK, GC and DEL with %s", ([, make], { node, pod }) => {
  const json = make();
  const sending = (config: object) => withValue(config, "runtimeConfig", `{"x":${json}}`);
  const prevResult = node.add(pod, sending(CONFIG), CAPPED);
  node.succeeds("CHECK", pod, sending({ ...CONFIG, prevResult }), CAPPED);
  node.succeeds("GC", undefined, sending(keeping(CONFIG, [pod])), CAPPED);
  // What was saved has to be read back: this DEL could not find the lease without it.
  node.del(pod, sending({ ...CONFIG, ipam: { dataDir: "/run/moved" } }), CAPPED);
  expectNothingLeft(node, pod);
});

test.for(
  some(
    [
      ["delegate", HEAVY["many keys"]],
      ["ipam", HEAVY["one key many times"]],
      ["delegate.dns.search", () => list(VALUES, text("<", 80))],
      ["ipam.routes", () => list(OBJECTS, '{"dst":"10.9.0.0/16","mtu":1400,"priority":7}')],
      ["prevResult.dns.domain", () => text("\\n")],
      [
        "prevResult.interfaces",
        () => list(OBJECTS, `{"name":${text("<", 100)},"mac":${text("<", 100)},"pciID":${text("<", 100)}}`),
      ],
      [
        "prevResult.ips",
        () => list(OBJECTS, '{"address":"fd00:1:2:3:4:5:6:7/64","gateway":"fd00:1:2:3::1","interface":0}'),
      ],
    ] as const,
    1,
  ),
)("ADD and DEL with the most that fits in %s", ([path, make], { node, pod }) => {
  const config = withValue(CONFIG, path, make());
  node.add(pod, config, CAPPED);
  node.del(pod, config, CAPPED);
  expectNothingLeft(node, pod);
});

test("GC reads the large configs of many pods one at a time", ({ node }) => {
  const pods = node.pods(effort(3, 10));
  const config = withValue(CONFIG, "runtimeConfig.x", HEAVY["many objects"]());
  for (const pod of pods) node.add(pod, config);
  node.succeeds("GC", undefined, keeping(CONFIG, []), CAPPED);
  for (const pod of pods) expectNothingLeft(node, pod);
});

test("one container's configs have a limit too, and those within it are deleted", ({ node, pod }) => {
  const config = withValue(flannelConfig({ isDefaultGateway: false }), "runtimeConfig.x", HEAVY["many objects"]());
  for (const ifname of ["eth0", "eth1"]) node.add(pod, config, { ...CAPPED, ifname });
  expectError(node.fails("ADD", pod, config, { ...CAPPED, ifname: "eth2" }), 7, "limit");
  for (const ifname of ["eth0", "eth1"]) node.del(pod, config, { ...CAPPED, ifname });
  expectNothingLeft(node, pod);
});

test("a byte that is not UTF-8 counts as three", ({ node, pod }) => {
  expectError(node.fails("ADD", pod, withValue(CONFIG, "runtimeConfig.x", text("\xff")), CAPPED), 6, "counts as three");
});
