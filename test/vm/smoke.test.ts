// What leans hardest on the kernel, in few calls: `npm run test:vm` runs this on an older one, under slow emulation.
import { expect } from "vitest";
import {
  addressesOf,
  DUAL_STACK,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  ipJson,
  leases,
  LEASES,
  link,
  outside,
  OUTSIDE,
  serve,
  sourceSeen,
  test,
  UPLINK,
  waitUntil,
} from "../support/index.ts";

const config = flannelConfig();
const FIVE_ADDRESSES = { FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: "10.244.1.1/29" };

test("dual-stack pods reach each other and their gateways, pass CHECK and leave nothing", ({ node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const pods = node.pods(2);

  const results = pods.map((pod) => node.add(pod, config));

  expect(addressesOf(results[1])).toEqual(["10.244.1.3", "fd00:10:244:1::3"]);
  for (const { address, gateway } of results[1].ips) {
    expectReachable(pods[0], address.split("/")[0]);
    expectReachable(pods[0], gateway);
  }
  for (const [i, pod] of pods.entries()) {
    node.check(pod, config, results[i]);
    node.del(pod, config);
    expectNothingLeft(node, pod);
  }
});

test("masquerade and the spoof check work with nothing on PATH, and go with no namespace given", async ({
  node,
  pod,
}) => {
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_IPMASQ: false });
  await serve(outside(node));
  const guarded = flannelConfig({ macspoofchk: true });

  const result = node.add(pod, guarded);

  expect(sourceSeen(pod, OUTSIDE.v4)).toBe(UPLINK.v4);
  expect(sourceSeen(pod, OUTSIDE.v6)).toBe(UPLINK.v6);
  node.check(pod, guarded, result);
  node.del(pod, guarded, { netns: "" });
  expectNothingLeft(node, pod);
});

test("the node learns the new owner of a reused address without asking", ({ node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const [anchor, first, second] = node.pods(3);
  // The kernel forgets a bridge's neighbours when its last port goes.
  node.add(anchor, config);
  const reused = addressesOf(node.add(first, config));
  for (const address of reused) expectReachable(node, address);
  node.del(first, config);

  node.add(second, { ...config, runtimeConfig: { ips: reused } });

  const stale = ({ dst, lladdr }) => reused.includes(dst) && lladdr && lladdr !== link(second, "eth0").address;
  waitUntil("no neighbour entry has the old MAC", () => !ipJson(node, "neighbour show").some(stale));
  for (const address of reused) expectReachable(node, address);
});

test("a full range takes back the addresses of vanished pods, and only those", ({ node }) => {
  node.writeSubnetEnv(FIVE_ADDRESSES);
  const [extra, heir, ...pods] = node.pods(7);
  const given = pods.map((pod) => addressesOf(node.add(pod, config)));
  expect(node.fails("ADD", extra, config).text).toContain("no IP addresses available");

  node.vanish(pods[2]);

  expect(addressesOf(node.add(heir, config))).toEqual(given[2]);
  expect(node.fails("ADD", extra, config).text).toContain("no IP addresses available");
  node.del(pods[2], config);
  expect(leases(node)[given[2][0]]).toBe(`${heir.id}\r\neth0`);
});

test("a live pod's address is not given out again after the leases were wiped", ({ node }) => {
  const [first, second] = node.pods(2);
  node.add(first, config);

  node.remove(LEASES);

  expect(addressesOf(node.add(second, config))).toEqual(["10.244.1.3"]);
});
