// Writes how long each test file took to .cache/test-times.txt, slowest first.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Reporter, TestModule } from "vitest/node";
import { CHECKOUT } from "../../scripts/lib/paths.ts";

export default class TimesReporter implements Reporter {
  onTestRunEnd(modules: readonly TestModule[]) {
    const lines = modules
      .map((module) => ({ module, seconds: module.diagnostic().duration / 1000 }))
      .sort((a, b) => b.seconds - a.seconds)
      .map(
        ({ module, seconds }) =>
          `${seconds.toFixed(1).padStart(7)} s  ${module.project.name.padEnd(9)}  ${module.relativeModuleId}\n`,
      );
    mkdirSync(join(CHECKOUT, ".cache"), { recursive: true });
    writeFileSync(join(CHECKOUT, ".cache/test-times.txt"), lines.join(""));
  }
}
