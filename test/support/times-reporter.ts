// Writes each test file's seconds, on the processor and on the clock, to .cache/test-times.txt. The costliest comes first.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Reporter, TestModule } from "vitest/node";
import { CHECKOUT } from "../../scripts/lib/paths.ts";

const column = (seconds: number) => seconds.toFixed(1).padStart(9);

export default class TimesReporter implements Reporter {
  onTestRunEnd(modules: readonly TestModule[]) {
    const rows = modules.map((module) => ({
      processor: module.meta()["processorSeconds"] ?? 0,
      clock: module.diagnostic().duration / 1000,
      name: `${module.project.name.padEnd(9)}  ${module.relativeModuleId}`,
    }));
    const lines = rows
      .sort((a, b) => b.processor - a.processor)
      .map(({ processor, clock, name }) => `${column(processor)}${column(clock)}  ${name}\n`);
    mkdirSync(join(CHECKOUT, ".cache"), { recursive: true });
    writeFileSync(join(CHECKOUT, ".cache/test-times.txt"), `processor    clock  project    file\n${lines.join("")}`);
  }
}
