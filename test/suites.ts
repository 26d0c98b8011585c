// Which tests each suite runs. vitest.config.ts, release/vitest.config.ts and soak/vitest.config.ts build on this.
import { availableParallelism } from "node:os";

const RELEASE = process.env["FLANNELETTE_BINARY"] ?? "dist/flannel";
const MINUTE = 60_000;

export const SETTINGS = {
  // The tests spend much of their time waiting for the kernel, and for packets that must not come.
  maxWorkers: 2 * availableParallelism(),
  setupFiles: ["test/support/processor-time.ts"],
  reporters: ["default", "./test/support/times-reporter.ts"],
};

/** Only `npm run test:release` runs these. */
export const RELEASE_ONLY = [
  "test/release/**/*.test.ts",
  "test/cost/benchmark.test.ts",
  "test/toolchain/build-guards.test.ts",
];

/** The Node build differs in how it calls libc and runs programs. These files reach both through every plugin. */
const ON_NODE = [
  "flannel/{stock-conflist,status}",
  "protocol/descriptors",
  "portmap/conditions",
  "bandwidth/traffic",
  "loopback/loopback",
  "firewall/firewalld",
  "tuning/tuning",
];

/** An ordinary user's node differs in what it may read and enter. These files make every kind of link, rule and file. */
const ROOTLESS = [
  "flannel/{stock-conflist,lifecycle,gc}",
  "bridge/traffic",
  "portmap/conditions",
  "bandwidth/bandwidth",
  "firewall/rules",
  "tuning/tuning",
];

export function projects({ isSoak }: { isSoak: boolean }) {
  // No test measures time, so this only ends a run that hangs.
  const timeout = isSoak ? 120 * MINUTE : 5 * MINUTE;
  const project = (name: string, include: string[], env = {}, exclude: string[] = []) => ({
    test: {
      name,
      include,
      exclude: [...RELEASE_ONLY, ...exclude],
      env: isSoak ? { ...env, FLANNELETTE_SOAK: "1" } : env,
      // Each test has a node of its own, so files can share a worker's loaded modules.
      isolate: false,
      setupFiles: SETTINGS.setupFiles,
      testTimeout: timeout,
      hookTimeout: timeout,
    },
  });
  const conformance = (name: string, env: Record<string, string>, subset = ["**/*"]) =>
    project(
      name,
      (isSoak ? ["**/*"] : subset).map((files) => `test/conformance/${files}.test.ts`),
      env,
    );

  return [
    project("unit", ["test/unit/**/*.test.ts"]),
    project("toolchain", ["test/toolchain/**/*.test.ts"]),
    conformance("release", { FLANNELETTE_BINARY: RELEASE }),
    conformance("sanitize", { FLANNELETTE_BINARY: "dist/flannel-sanitize" }),
    // Of the two kinds of iptables, only iptables-legacy needs a program on every call.
    conformance(
      "node",
      { FLANNELETTE_BINARY: "dist/flannel-node", FLANNELETTE_FIREWALLS: "iptables-legacy,nftables" },
      ON_NODE,
    ),
    conformance("rootless", { FLANNELETTE_BINARY: RELEASE, FLANNELETTE_ROOTLESS: "1" }, ROOTLESS),
    project("system", ["test/**/*.test.ts"], { FLANNELETTE_BINARY: RELEASE }, [
      "test/{unit,toolchain,conformance,cluster}/**",
      ...(isSoak ? [] : ["test/soak/**"]),
    ]),
  ];
}
