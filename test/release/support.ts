import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect } from "vitest";
import { addresses, CHECKOUT, cnitool, expectNothingLeft, expectReachable, type TestNode } from "../support/index.ts";

/** Long enough to compile the programs, and zig's C library, on a machine that is busy with other tests. */
export const COMPILE_TIMEOUT_MS = 3_600_000;

export const SCRATCH = join(CHECKOUT, ".cache/release");

/** Runs a command on the machine itself. It has to succeed. */
export function succeed([program, ...args]: string[], options: { cwd?: string; env?: object; input?: string } = {}) {
  const outcome = spawnSync(program, args, { encoding: "utf8", timeout: COMPILE_TIMEOUT_MS, ...options });
  const { error, status, stdout, stderr } = outcome;
  if (status !== 0) throw new Error(`${program} ${args.join(" ")} failed: ${error?.message ?? stderr + stdout}`);
  return outcome;
}

/** Makes a release for the tests of one file. Test files take turns, so that only the first has to compile. */
export function useRelease() {
  const release = { directory: "", log: "", path: (...names: string[]) => join(release.directory, ...names) };
  beforeAll(() => {
    mkdirSync(SCRATCH, { recursive: true });
    release.directory = mkdtempSync(join(SCRATCH, "test-"));
    const script = [process.execPath, join(CHECKOUT, "scripts/release.ts"), release.directory];
    release.log = succeed(["flock", join(SCRATCH, "lock"), ...script]).stderr;
  }, COMPILE_TIMEOUT_MS);
  afterAll(() => rmSync(release.directory, { recursive: true, force: true }));
  return release;
}

/** Takes a node's first pod through its life, with whatever has been installed there. */
export function expectPodGetsItsAddress(node: TestNode) {
  const pod = node.pod();
  cnitool(node, "add", "cbr0", pod);
  expect(addresses(pod)).toEqual(["10.244.1.2/24"]);
  expectReachable(pod, "10.244.1.1");
  cnitool(node, "del", "cbr0", pod);
  expectNothingLeft(node, pod);
}
