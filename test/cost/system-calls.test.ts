// Speed, guarded without a clock: a warm call makes few system calls, and no more on a busy node than on a quiet one.
import { mkdirSync, writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import {
  DUAL_STACK,
  flannelConfig,
  hostLocalConfig,
  IPV4,
  LEASES,
  newNode,
  rangeSets,
  test,
  type TestNode,
} from "../support/index.ts";
import { type Cost, traced } from "./system-calls.ts";

const VERBS = ["ADD", "CHECK", "DEL"] as const;
type Verb = (typeof VERBS)[number];
type Costs = Record<Verb, Cost>;
type Config = Record<string, unknown>;

const MANY_PODS = 100;
const MANY_LEASES = 5000;

/** For each address, a few bitmap nodes and owner keys are read, and some written. Then there is the header. */
const INDEX_ACCESSES = (addresses: number) => 9 * addresses + 3;
/** ADD may wait for the carrier of the pod's end and of the host's; DEL waits for the link to go. */
const WATCHES = { ADD: 2, CHECK: 0, DEL: 1 };
/** Addresses and names get a digit or two longer. One more link in a reply would be a kilobyte. */
const BYTES_SLACK = 500;

/** The costs of one pod's life, after another pod has come and gone to warm the node. */
function costsOfOnePod(node: TestNode, config: Config): Costs {
  const [earlier, pod] = node.pods(2);
  node.add(earlier, config);
  node.del(earlier, config);
  const { result, cost: ADD } = traced(node, "ADD", pod, config);
  const CHECK = traced(node, "CHECK", pod, { ...config, prevResult: result }).cost;
  return { ADD, CHECK, DEL: traced(node, "DEL", pod, config).cost };
}

/** The limits are about a tenth above what the calls take. */
function expectBoundedAndFlat(quiet: Costs, busy: Costs, limits: Record<Verb, number>, addresses: number) {
  for (const verb of VERBS) {
    for (const { total, steady, indexAccesses, watches } of [quiet[verb], busy[verb]]) {
      expect(steady.execve, `${verb} was traced from its start`).toBe(1);
      expect.soft(total, `${verb} made ${JSON.stringify(steady)}`).toBeLessThanOrEqual(limits[verb]);
      expect.soft(steady.getdents64, `${verb} lists no directory`).toBeUndefined();
      expect.soft(indexAccesses, `${verb}'s use of the index`).toBeLessThanOrEqual(INDEX_ACCESSES(addresses));
      expect.soft(watches, `${verb}'s waits`).toBeLessThanOrEqual(WATCHES[verb]);
    }
    expect.soft(busy[verb].steady, `${verb} on the busy node`).toEqual(quiet[verb].steady);
    expect.soft(busy[verb].bytesRead, `bytes that ${verb} reads`).toBeLessThan(quiet[verb].bytesRead + BYTES_SLACK);
  }
}

describe("through flannel, the cost is bounded and does not grow with pods", () => {
  test.for([
    { name: "stock", subnet: IPV4, addresses: 1, limits: { ADD: 125, CHECK: 61, DEL: 84 } },
    { name: "dual stack", subnet: DUAL_STACK, addresses: 2, limits: { ADD: 167, CHECK: 69, DEL: 89 } },
    {
      name: "masquerading",
      subnet: { ...IPV4, FLANNEL_IPMASQ: false },
      addresses: 1,
      limits: { ADD: 168, CHECK: 69, DEL: 94 },
    },
  ])("$name", async ({ subnet, addresses, limits }) => {
    const node = await newNode({ subnet });
    const config = flannelConfig();
    node.add(node.pod(), config);
    const quiet = costsOfOnePod(node, config);
    for (const pod of node.pods(MANY_PODS)) node.add(pod, config);
    expectBoundedAndFlat(quiet, costsOfOnePod(node, config), limits, addresses);
  });
});

describe("as host-local, the cost is bounded and does not grow with leases", () => {
  test.for([
    { subnet: "10.1.0.0/16", address: (n: number) => `10.1.${n >> 8}.${n & 255}` },
    { subnet: "fd00:1::/64", address: (n: number) => `fd00:1::${n.toString(16)}` },
  ])("$subnet", ({ subnet, address }, { node }) => {
    const config = hostLocalConfig({ ranges: rangeSets(subnet) });
    const quiet = costsOfOnePod(node, config);
    // They begin just past the next address, which the warming pod takes, so the search has to cross them all.
    for (let n = 5; n < MANY_LEASES; n++) writeFileSync(node.path(`${LEASES}/net/${address(n)}`), `other${n}\r\neth0`);
    const busy = costsOfOnePod(node, config);
    expect(node.read(`${LEASES}/net/last_reserved_ip.0`)).toBe(address(MANY_LEASES));
    expectBoundedAndFlat(quiet, busy, { ADD: 60, CHECK: 32, DEL: 42 }, 1);
  });
});

describe("as host-local, beside leases that upstream wrote", () => {
  const config = (name: string) => hostLocalConfig({ ranges: rangeSets("10.1.0.0/16") }, { name });
  const writeLeases = (node: TestNode) => {
    mkdirSync(node.path(`${LEASES}/net`), { recursive: true });
    for (let n = 2; n < MANY_LEASES; n++) {
      writeFileSync(node.path(`${LEASES}/net/10.1.${n >> 8}.${n & 255}`), `other${n}\r\neth0`);
    }
  };

  test("the first call opens, reads and closes each lease once", ({ node, pod }) => {
    writeLeases(node);
    expect(traced(node, "ADD", pod, config("net")).cost.total).toBeLessThan(3 * MANY_LEASES + 150);
  });

  test("a network that takes turns with another on one subnet asks the kernel, and reads no lease", ({ node }) => {
    writeLeases(node);
    for (const name of ["net", "other"]) node.add(node.pod(), config(name));
    const { steady, total } = traced(node, "ADD", node.pod(), config("net")).cost;
    expect(steady.socket).toBeGreaterThan(0);
    expect(steady.getdents64).toBeUndefined();
    expect(total).toBeLessThan(100);
  });
});
