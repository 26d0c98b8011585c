// Networks whose subnets overlap have a lease directory and a lock each, and must still never share an address.
import { describe, expect } from "vitest";
import {
  addressesOf,
  bridgeConfig,
  expectError,
  expectNothingLeft,
  hostVeth,
  leases,
  rangeSets,
  test,
  type TestNode,
} from "../support/index.ts";

const network = (name: string, subnets: string[], options = {}, ipam = {}) =>
  bridgeConfig({ name, isGateway: false, ...options }, { ranges: rangeSets(...subnets), ...ipam });

const ELSEWHERE = { dataDir: "/run/other-leases" };
const FIRST = network("first", ["10.1.0.0/24"]);
const SEPARATE = network("second", ["10.1.0.0/24"], {}, ELSEWHERE);

/** After a pod of each, the networks trust their indexes, and no longer look at all veths. */
function warm(node: TestNode, ...configs: Record<string, unknown>[]) {
  for (const config of configs) {
    const pod = node.pod();
    node.add(pod, config);
    node.del(pod, config);
  }
}

test.for([
  ["one subnet", network("second", ["10.1.0.0/24"])],
  ["another dataDir", SEPARATE],
  ["a subnet that holds the first's", network("second", ["10.1.0.0/16"])],
  ["another bridge", network("second", ["10.1.0.0/24"], { bridge: "cni1" }, ELSEWHERE)],
] as const)(
  "pods that are added at once to two networks with %s get different addresses",
  async ([, second], { node }) => {
    warm(node, FIRST, second);
    const pods = node.pods(40);
    const replies = await Promise.all(pods.map((pod, n) => node.cniAsync("ADD", pod, n % 2 === 0 ? FIRST : second)));
    expect(new Set(replies.flatMap((reply) => addressesOf(reply.json))).size).toBe(pods.length);
    pods.forEach((pod, n) => node.del(pod, n % 2 === 0 ? FIRST : second));
    for (const pod of pods.slice(0, 2)) expectNothingLeft(node, pod);
  },
);

/** Has the kernel refuse alternative names, as it does before Linux 5.5. A trial ADD shows which request asks for one. */
function withoutAlternativeNames(node: TestNode, config: Record<string, unknown>) {
  const strace = ["strace", "-o", "/run/trace", "-e", "trace=sendto"];
  const pod = node.pod();
  node.add(pod, config, { wrapper: strace });
  node.del(pod, config);
  const ordinal =
    node
      .read("/run/trace")
      .split("\n")
      .findIndex((line) => /RTM_NEWLINKPROP|nlmsg_type=0x6c/.test(line)) + 1;
  expect(ordinal).toBeGreaterThan(0);
  return { wrapper: [...strace, `--inject=sendto:error=EOPNOTSUPP:when=${ordinal}`] };
}

describe.for(["with", "without"])("%s alternative names in the kernel,", (kernel) => {
  const optionsFor = (node: TestNode, config: Record<string, unknown>) =>
    kernel === "with" ? {} : withoutAlternativeNames(node, config);

  test("an address that another network has handed out is refused, until its pod is deleted", ({ node }) => {
    warm(node, FIRST, SEPARATE);
    const [holder, rival] = node.pods(2);
    const options = { ...optionsFor(node, SEPARATE), args: "IP=10.1.0.77" };
    node.add(holder, FIRST, options);
    expect(hostVeth(node, holder).altnames).toEqual(kernel === "with" ? ["flannelette-10.1.0.77"] : undefined);
    expectError(node.fails("ADD", rival, SEPARATE, options), 11, "is not available");
    node.del(holder, FIRST);
    expect(addressesOf(node.add(rival, SEPARATE, { args: options.args }))).toEqual(["10.1.0.77"]);
  });

  test("a pod whose second address is taken keeps only what it is given", ({ node }) => {
    const dual = network("dual", ["10.2.0.0/24", "fd00:1::/64"], {}, ELSEWHERE);
    const single = network("single", ["fd00:1::/64"]);
    warm(node, single, dual);
    const options = optionsFor(node, dual);
    const [holder, pod] = node.pods(2);
    const next = kernel === "with" ? 3 : 4;
    node.add(holder, single, { args: `IP=fd00:1::${next}` });
    const given = addressesOf(node.add(pod, dual, options));
    expect(given).toEqual([`10.2.0.${next}`, `fd00:1::${next + 1}`]);
    const names = given.map((address) => `flannelette-${address}`);
    expect(hostVeth(node, pod).altnames).toEqual(kernel === "with" ? names : undefined);
    expect(node.list(`${ELSEWHERE.dataDir}/dual`).filter((name) => !name.startsWith("l"))).toEqual(given);
  });
});

test("a range that another network has filled is full, and opens again when one of its pods vanishes", ({ node }) => {
  const [first, second] = [network("first", ["10.1.0.0/29"]), network("second", ["10.1.0.0/29"], {}, ELSEWHERE)];
  warm(node, first, second);
  const pods = node.pods(5);
  const given = pods.flatMap((pod) => addressesOf(node.add(pod, first)));
  expectError(node.fails("ADD", node.pod(), second), 11, "no IP addresses available");
  node.vanish(pods[2]);
  expect(addressesOf(node.add(node.pod(), second))).toEqual([given[2]]);
  // The first network takes its dead lease back, but not the address.
  expectError(node.fails("ADD", node.pod(), first), 11, "no IP addresses available");
  expect(Object.keys(leases(node, "first"))).toEqual(expect.arrayContaining(given.toSpliced(2, 1)));
});
