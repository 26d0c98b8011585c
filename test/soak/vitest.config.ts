// The random tests of `npm test` at length, and its crowded nodes at full size.
// FLANNELETTE_SEED=<number> picks other cases.
import { defineConfig } from "vitest/config";

const HOUR = 3_600_000;

export default defineConfig({
  test: {
    include: [
      "test/daemon/fuzz.test.ts",
      "test/soak/daemon.test.ts",
      "test/faults/churn.test.ts",
      "test/faults/host-ports.test.ts",
      "test/fuzz/*.test.ts",
      "test/healing/{partial-looks,slow-iptables}.test.ts",
      "test/tool/damage/random-damage.test.ts",
    ],
    env: { FLANNELETTE_SOAK: "1" },
    testTimeout: 2 * HOUR,
    hookTimeout: HOUR,
    reporters: ["verbose"],
  },
});
