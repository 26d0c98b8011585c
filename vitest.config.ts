// One build:      npx vitest run --project sanitize test/conformance/bridge/check.test.ts
// Another binary: FLANNELETTE_BINARY=/path/to/flannel npx vitest run --project release
import { defineConfig } from "vitest/config";

const RELEASE = process.env["FLANNELETTE_BINARY"] ?? "dist/flannel";
// No test measures time, so these only end a run that hangs; under emulation everything is many times slower.
const TIMEOUTS = { testTimeout: 300_000, hookTimeout: 300_000 };

function conformance(name: string, env: Record<string, string>) {
  // Each test has a node of its own, so files can share a worker's loaded modules.
  return { test: { name, include: ["test/conformance/**/*.test.ts"], env, isolate: false, ...TIMEOUTS } };
}

export default defineConfig({
  test: {
    // The default keeps a core idle, but these tests spend much of their time waiting for the kernel.
    maxWorkers: "100%",
    projects: [
      { test: { name: "unit", include: ["test/unit/**/*.test.ts"], ...TIMEOUTS } },
      { test: { name: "toolchain", include: ["test/toolchain/**/*.test.ts"], ...TIMEOUTS } },
      conformance("release", { FLANNELETTE_BINARY: RELEASE }),
      conformance("sanitize", { FLANNELETTE_BINARY: "dist/flannel-sanitize" }),
      // The Node build differs in how it runs programs, which only iptables-legacy needs on every call.
      conformance("node", {
        FLANNELETTE_BINARY: "dist/flannel-node",
        FLANNELETTE_FIREWALLS: "iptables-legacy,nftables",
      }),
      conformance("rootless", { FLANNELETTE_BINARY: RELEASE, FLANNELETTE_ROOTLESS: "1" }),
      {
        test: {
          name: "system",
          include: ["test/**/*.test.ts"],
          exclude: ["test/{unit,toolchain,conformance,cluster,soak}/**"],
          env: { FLANNELETTE_BINARY: RELEASE },
          ...TIMEOUTS,
        },
      },
    ],
  },
});
