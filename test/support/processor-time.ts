// Runs with every test file, and tells times-reporter.ts what the file has cost. Unlike the clock, a busy machine hardly moves this.
import { readFileSync } from "node:fs";
import { afterAll } from "vitest";

const TICKS_PER_SECOND = 100;

/** User and system time of this worker, and of the programs that it has waited for. */
function secondsUsed() {
  const fields = readFileSync("/proc/self/stat", "utf8").split(") ")[1].split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

const before = secondsUsed();
// eslint-disable-next-line no-empty-pattern -- vitest reads a hook's fixtures from this pattern
afterAll(({}, file) => void Object.assign(file.meta, { processorSeconds: secondsUsed() - before }));
