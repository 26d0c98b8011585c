// The compiled parsers on damaged input: no crash, no sanitizer report, and the same outcome as on Node.
import { hash } from "node:crypto";
import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { effort, MAY_COMPILE, SEED } from "../support/effort.ts";
import { Random } from "../support/random.ts";
import { allocatorScripts, expectedOutcomes } from "../unit/support/allocator-model.ts";
import { datagrams, indexes, resealed, stateFiles } from "./support/binary-corpus.ts";
import { mutateBytes, mutateConfig } from "./support/mutation.ts";
import { buildProbes, PROBES, runProbe } from "./support/probe.ts";
import { hostPortRecords, iptablesLines, nftRules, oddRule, oldElements } from "./support/rule-corpus.ts";
import { ADDRESSES, CONFIGS, JSON_TEXTS, MORE_CONFIGS, SUBNET_ENVS } from "./support/text-corpus.ts";

const BATCH = MAY_COMPILE ? 2500 : 1000;
const BATCHES = effort(1, 40);
/** `npm test` compiles no probe, and holds only Node to the outcomes. `npm run test:release` adds the native builds. */
const NATIVE = MAY_COMPILE ? (["sanitized", "optimized"] as const) : [];

function mutantsOf(corpus: (Buffer | string)[]) {
  return (random: Random) => mutateBytes(random, random.pick(corpus));
}

const CASES: Record<string, (random: Random) => Buffer> = {
  json: mutantsOf(JSON_TEXTS),
  config: (random) => mutateConfig(random, random.pick([...CONFIGS, ...MORE_CONFIGS])),
  "subnet.env": mutantsOf(SUBNET_ENVS),
  address: mutantsOf(ADDRESSES),
  netlink: mutantsOf(datagrams()),
  index: mutantsOf(indexes()),
  "state file": mutantsOf(stateFiles()),
  "nftables rule": mutantsOf(nftRules()),
};

/** Other programs write these, or may have damaged them, and no call may fail for that. Each has a sign of being understood. */
const NEVER_REFUSED: [string, (random: Random) => Buffer, RegExp][] = [
  ["nftables rule", oddRule, / -[sdp] /],
  ["iptables line", mutantsOf(iptablesLines()), / -> /],
  ["host-port record", mutantsOf(hostPortRecords()), / -> /],
  ["element of 0.2.0", mutantsOf(oldElements()), / -> /],
];

/** Returns Node's outcomes, once both native builds have given the same. */
function agreedOutcomes(target: string, cases: Buffer[], comparable = (outcome: string) => outcome) {
  const expected = runProbe(PROBES.Node, target, cases).map(comparable);
  for (const build of NATIVE) {
    const outcomes = runProbe(PROBES[build], target, cases).map(comparable);
    const odd = outcomes.findIndex((outcome, number) => outcome !== expected[number]);
    expect(outcomes[odd], `${build} build, on ${cases[odd]?.toString("hex")}`).toBe(expected[odd]);
  }
  return expected;
}

function* batches(make: (random: Random) => Buffer) {
  const random = new Random(SEED);
  for (let batch = 0; batch < BATCHES; batch++) yield Array.from({ length: BATCH }, () => make(random));
}

if (MAY_COMPILE) beforeAll(buildProbes, 900_000);

describe(`${BATCH * BATCHES} cases each (seed ${SEED})`, () => {
  test.for(Object.keys(CASES))("a damaged %s is read or refused, alike in every build", (target) => {
    for (const cases of batches(CASES[target])) {
      const outcomes = agreedOutcomes(target, cases);
      const odd = outcomes.findIndex((outcome) => !/^(ok|refused(?! 999)) /.test(outcome));
      expect(outcomes[odd], `on ${cases[odd]?.toString("hex")}`).toBeUndefined();
      // Mutation that always breaks the first check, or never any, would prove little.
      expect(outcomes.filter((outcome) => /^ok ./.test(outcome)).length).toBeGreaterThan(BATCH / 50);
      expect(new Set(outcomes).size).toBeGreaterThan(3);
    }
  });

  test.for(NEVER_REFUSED)("an odd %s is read, alike in every build", ([target, make, understood]) => {
    for (const cases of batches(make)) {
      const outcomes = agreedOutcomes(target, cases);
      const odd = outcomes.findIndex((outcome) => !outcome.startsWith("ok "));
      expect(outcomes[odd], `on ${cases[odd]?.toString("hex")}`).toBeUndefined();
      expect(outcomes.filter((outcome) => understood.test(outcome)).length).toBeGreaterThan(BATCH / 50);
    }
  });

  test("an index that is damaged behind valid checksums never takes a build out of bounds", () => {
    // Only we can write such a file, so any error will do. Its wording is each runtime's own.
    const withoutWording = (outcome: string) => outcome.replace(/^threw .*/s, "threw");
    for (const cases of batches((random) => resealed(CASES.index(random)))) {
      expect(new Set(agreedOutcomes("index", cases, withoutWording)).size).toBeGreaterThan(20);
    }
  });
});

describe.for(NATIVE)("in the %s build", (build) => {
  test("the allocator hands out what a linear search would", () => {
    const scripts = fc.sample(allocatorScripts, { seed: SEED, numRuns: effort(100, 2000) });
    const cases = scripts.map((script) => Buffer.from(JSON.stringify(script)));
    const expected = scripts.map((script) => `ok ${expectedOutcomes(script).join("\n")}`);
    expect(runProbe(PROBES[build], "allocator", cases)).toEqual(expected);
  });

  test("SHA-512 agrees with node:crypto", () => {
    const cases = Array.from({ length: 260 }, (_, length) => Buffer.alloc(length, "flannel"));
    expect(runProbe(PROBES[build], "sha512", cases)).toEqual(cases.map((input) => `ok ${hash("sha512", input)}`));
  });
});
