import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/cluster/*.test.ts"],
    // An earlier release has to be the binary that it was.
    env: { FLANNELETTE_COMPILE: "1" },
    // One cluster at a time is all that a small machine can run.
    fileParallelism: false,
    // No test measures time, so these only end a run that hangs.
    testTimeout: 900_000,
    hookTimeout: 900_000,
    reporters: ["verbose"],
  },
});
