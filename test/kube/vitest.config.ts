import { defineConfig } from "vitest/config";

export default defineConfig({
  test: { include: ["test/kube/*.test.ts"], testTimeout: 600_000, hookTimeout: 120_000, reporters: ["verbose"] },
});
