import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { produce } from "../../../scripts/build/produce.ts";
import { compile } from "../../../scripts/build/scriptc.ts";
import { CHECKOUT } from "../../../scripts/lib/paths.ts";
import { toolsEnv } from "../../../scripts/tools/index.ts";
import { scratchDirectory } from "../../unit/support/scratch.ts";

const ENTRY = "test/fuzz/probe/main.ts";
const SANITIZED = join(CHECKOUT, ".cache/fuzz/probe-sanitize");
const OPTIMIZED = join(CHECKOUT, ".cache/fuzz/probe");

export const PROBES = {
  Node: [process.execPath, "--disable-warning=ExperimentalWarning", join(CHECKOUT, ENTRY)],
  sanitized: [SANITIZED],
  optimized: [OPTIMIZED],
};

export async function buildProbes() {
  await Promise.all([
    produce(SANITIZED, ENTRY, (output) => compile({ entry: ENTRY, output, sanitize: true, env: toolsEnv() })),
    produce(OPTIMIZED, ENTRY, (output) => compile({ entry: ENTRY, output })),
  ]);
}

/** One outcome for each case. A crash or a sanitizer's report is thrown, with the case that caused it. */
export function runProbe([program, ...args]: string[], target: string, cases: Buffer[]): string[] {
  using scratch = scratchDirectory();
  const { status, signal, stdout, stderr } = spawnSync(program, [...args, target, scratch.path], {
    input: cases.map((input) => input.toString("hex")).join("\n"),
    env: { ASAN_OPTIONS: "detect_leaks=0" },
    encoding: "utf8",
    maxBuffer: 1 << 29,
    timeout: 280_000,
  });
  const lines = stdout.split("\n").slice(0, -1);
  if (status === 0 && stderr === "" && lines.length === cases.length) return lines.map((line) => JSON.parse(line));
  throw new Error(`${program} ended with ${signal ?? status} on ${cases[lines.length]?.toString("hex")}\n${stderr}`);
}
