// What is packaged, and the tests that need native compiles of their own.
import { globSync, readFileSync } from "node:fs";
import { defineConfig } from "vitest/config";
import { RELEASE_ONLY, SETTINGS } from "../suites.ts";

/** `npm test` runs these with Node's build of an earlier release or of the fuzzers' probe. Here they get the binaries. */
const WITH_BINARIES = globSync("test/**/*.test.ts", { exclude: ["test/cluster/**"] }).filter((file) =>
  /\b(releasedPlugins|buildProbes)\b/.test(readFileSync(file, "utf8")),
);

export default defineConfig({
  test: {
    ...SETTINGS,
    include: [...RELEASE_ONLY, ...WITH_BINARIES],
    env: { FLANNELETTE_COMPILE: "1" },
    testTimeout: 900_000,
    hookTimeout: 900_000,
  },
});
