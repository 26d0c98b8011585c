// Bad input is tried on the release build and under AddressSanitizer, which sees the overruns that the first survives.
import { join } from "node:path";
import { afterAll, afterEach, beforeEach, expect } from "vitest";
import { BINARY, CHECKOUT, openNode, type Pod, type TestNode } from "../support/index.ts";

export const BUILDS = [
  { build: "release", binary: BINARY },
  { build: "sanitize", binary: join(CHECKOUT, "dist/flannel-sanitize") },
];

const STATE = `
  ip -brief link; ip -n pod -brief link; cat /proc/sys/net/ipv4/ip_forward
  find /var/lib /opt /etc/cni; ls /run`;

/**
 * One node for all the tests of a suite, none of which may change it. Every ADD makes a file and a bridge before it
 * touches anything else, so those are what is watched.
 */
export function untouchedNode(binary: string) {
  const shared = {} as { node: TestNode; pod: Pod };
  let pristine: string | undefined;
  beforeEach(async () => {
    if (pristine !== undefined) return;
    shared.node = await openNode({ binary });
    shared.pod = shared.node.pod("pod");
    pristine = shared.node.sh(STATE);
  });
  afterEach(() => {
    const [before, after] = [pristine, shared.node.sh(STATE)];
    if (after !== before) {
      shared.node.close();
      pristine = undefined;
    }
    expect(after, "the node after refused calls").toBe(before);
  });
  afterAll(() => shared.node?.close());
  return shared;
}

const HOLE = "<hole>";

/** The config with `json` at a path such as `ipam.routes[0].dst`. Each character of `json` stands for one byte. */
export function withValue(config: object, path: string, json: string): Buffer {
  const copy = structuredClone(config);
  const steps = path.match(/cni\.dev\/[\w-]+|\w+/g)!;
  const parent = steps
    .slice(0, -1)
    .reduce((at, step, depth) => (at[step] ??= /^\d+$/.test(steps[depth + 1]) ? [] : {}), copy);
  parent[steps.at(-1)!] = HOLE;
  return Buffer.from(
    JSON.stringify(copy).replace(`"${HOLE}"`, () => json),
    "latin1",
  );
}
