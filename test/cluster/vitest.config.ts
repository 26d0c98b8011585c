import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/cluster/*.test.ts"],
    // One cluster at a time is all that a small machine can run.
    fileParallelism: false,
    // No test measures time, so these only end a run that hangs.
    testTimeout: 900_000,
    hookTimeout: 900_000,
    reporters: ["verbose"],
  },
});
