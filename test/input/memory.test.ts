// Whatever is within the limits on input is served in 128 MiB. The kernel enforces that, and going past it is a crash.
import { expect } from "vitest";
import { effort, IS_SOAK } from "../support/effort.ts";
import {
  expectError,
  expectNothingLeft,
  flannelConfig,
  keeping,
  portmapConfig,
  SAVED_CONFIGS,
  test,
} from "../support/index.ts";
import { withValue } from "./support.ts";

const MiB = 1024 * 1024;
const CAPPED = { wrapper: ["prlimit", `--as=${128 * MiB}`] };
const CONFIG = flannelConfig({}, { cniVersion: "1.1.0" });
const ROOM = 8 * MiB - 2000;
const VALUES = 249_900;

const text = (piece: string, size = ROOM) => `"${piece.repeat(Math.floor(size / piece.length))}"`;
const times = (count: number, item: (n: number) => string) => Array.from({ length: count }, (_, n) => item(n)).join();
const list = (count: number, item: string) => `[${times(count, () => item)}]`;
const key = (n: number) => `"${`${n}`.padEnd(16, "K")}"`;
const nested = (depth: number, open: string, core: string, close: string) =>
  open.repeat(depth) + core + close.repeat(depth);

// Each character stands for one byte. All of these go where flannel copies them into the config that it saves.
const HEAVY = {
  "what Go escapes": () => text("<>&"),
  "many keys": () => `{${times(VALUES, (n) => `${key(n)}:${n % 2 === 0 ? "{}" : text("<", 22)}`)}}`,
  "many objects": () => list(VALUES / 4, `{${times(3, (n) => `${key(n)}:${text("<", 21)}`)}}`),
  "nothing but lists": () => list(VALUES, "[]"),
  "as much as Go's escapes are kept for": () => text("<", 512 * 1024 - 1000),
  "line separators": () => text("\xe2\x80\xa8"),
  "escaped control characters": () => text("\\n\\u0001"),
  "bytes that are not UTF-8": () => text("\xff", ROOM / 3),
  "one long key": () => `{${text("\xc3\x89")}:0}`,
  "a long text deep down": () => nested(61, '{"a":', text("<"), "}"),
  "numbers that grow": () => `[${times(VALUES - 1, () => "1e20")},${text("<", ROOM - 5 * VALUES)}]`,
  "many deep objects": () => list(VALUES / 60, nested(59, `{${text("k", 28)}:`, "0", "}")),
  "one key many times": () => `{${times(VALUES / 3, (n) => `"a":{"a":{${key(n)}:${text("<", 64)}}}`)}}`,
};

/** Each case takes seconds, so `npm test` runs the first of a list and the soak runs all. */
const some = <T>(cases: readonly T[], brief: number) => cases.slice(0, effort(brief, cases.length));

test.for(some(Object.entries(HEAVY), 1))("ADD, CHECK, GC and DEL with %s", ([, make], { node, pod }) => {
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
      ["ipam", HEAVY["many keys"]],
      ["delegate.dns.search", () => list(VALUES, text("<", 30))],
      [
        "ipam.routes",
        () => `[${times(VALUES / 2, (n) => `{"dst":"${100 + (n >> 16)}.${(n >> 8) & 255}.${n & 255}.0/24"}`)}]`,
      ],
      ["prevResult.routes", () => list(VALUES / 2, '{"dst":"fd00:1111:2222:3333:4444:5555:6666:7777/128"}')],
      ["prevResult.dns.domain", () => text("\\n")],
      ["prevResult.interfaces", () => list(VALUES, "{}")],
      ["prevResult.interfaces", () => list(VALUES / 2, `{"name":${text("<", 54)}}`)],
      ["prevResult.ips", () => list(VALUES / 2, '{"address":"fd00:1111:2222:3333:4444:5555:6666:7777/64"}')],
      ["prevResult.ips", () => list(VALUES / 3, '{"address":"fd00:1:2:3:4:5:6:7/64","gateway":"fd00:1:2:3::1"}')],
    ] as const,
    1,
  ),
)("ADD and DEL with the most that fits in %s", ([path, make], { node, pod }) => {
  const config = withValue(CONFIG, path, make());
  node.add(pod, config, CAPPED);
  node.del(pod, config, CAPPED);
  expectNothingLeft(node, pod);
});

/** coturn's relay ports in both protocols, as containerd sends them. */
const RELAY_PORTS = ["tcp", "udp"].flatMap((Protocol) =>
  Array.from({ length: 16_384 }, (_, n) => ({ HostPort: 49_152 + n, ContainerPort: 49_152 + n, Protocol, HostIP: "" })),
);

test("32,768 port mappings pass through flannel, and portmap reads them, in a quarter of that memory", ({
  node,
  pod,
}) => {
  const quarter = { wrapper: ["prlimit", `--as=${32 * MiB}`] };
  const config = { ...CONFIG, runtimeConfig: { portMappings: RELAY_PORTS } };
  const prevResult = node.add(pod, config, quarter);
  expect(JSON.parse(node.read(`${SAVED_CONFIGS}/${pod.id}`)).runtimeConfig.portMappings).toEqual(RELAY_PORTS);
  // The last mapping is refused, so nothing is published, and the error comes from portmap's own parser.
  const mappings = RELAY_PORTS.with(-1, { ...RELAY_PORTS[0], Protocol: "relay" });
  expectError(node.fails("ADD", pod, portmapConfig(mappings, prevResult), quarter), 7, "portMappings");
  node.del(pod, config, quarter);
  expectNothingLeft(node, pod);
});

test("GC with the longest list that fits", ({ node }) => {
  const [kept, unlisted] = node.pods(2);
  const prevResult = node.add(kept, CONFIG);
  node.add(unlisted, CONFIG);
  const others = Array.from({ length: VALUES / 3 }, (_, n) => ({ id: `${n}`.padEnd(64, "f") }));
  node.succeeds("GC", undefined, keeping(CONFIG, [...others, kept]), CAPPED);
  node.check(kept, CONFIG, prevResult);
  expectNothingLeft(node, unlisted);
});

test.runIf(IS_SOAK)("GC reads the large configs of many pods one at a time", ({ node }) => {
  const pods = node.pods(10);
  const config = withValue(CONFIG, "runtimeConfig.x", HEAVY["many objects"]());
  for (const pod of pods) node.add(pod, config);
  node.succeeds("GC", undefined, keeping(CONFIG, []), CAPPED);
  for (const pod of pods) expectNothingLeft(node, pod);
});

test.runIf(IS_SOAK)("one container's configs have a limit too, and those within it are deleted", ({ node, pod }) => {
  const config = withValue(flannelConfig({ isDefaultGateway: false }), "runtimeConfig.x", HEAVY["many objects"]());
  for (const ifname of ["eth0", "eth1"]) node.add(pod, config, { ...CAPPED, ifname });
  expectError(node.fails("ADD", pod, config, { ...CAPPED, ifname: "eth2" }), 7, "limit");
  for (const ifname of ["eth0", "eth1"]) node.del(pod, config, { ...CAPPED, ifname });
  expectNothingLeft(node, pod);
});

test("a byte that is not UTF-8 counts as three", ({ node, pod }) => {
  expectError(node.fails("ADD", pod, withValue(CONFIG, "runtimeConfig.x", text("\xff")), CAPPED), 6, "counts as three");
});
