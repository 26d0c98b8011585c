// The node has been given another subnet, and the bridge still has the old gateway.
import { describe, expect } from "vitest";
import {
  addresses,
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectError,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostVeths,
  IPV4,
  rangeSets,
  SUBNET_FILE,
  test,
} from "../support/index.ts";
import { AUTHORS, CONFIG, GATEWAY, useSubnet } from "./support.ts";

const PHRASE = 'failed to set bridge addr: "cni0" already has an IP address different from 10.244.2.1/24';
const MOVED = { ...IPV4, FLANNEL_SUBNET: "10.244.2.1/24" };
const BOTH_MOVED = { ...DUAL_STACK, ...MOVED, FLANNEL_IPV6_SUBNET: "fd00:10:244:2::1/64" };

test.for([
  ["moves", IPV4, MOVED, ["10.244.2.1/24"]],
  ["grows", { ...IPV4, FLANNEL_SUBNET: "10.244.1.1/25" }, IPV4, ["10.244.1.1/24"]],
  ["moves in both families", DUAL_STACK, BOTH_MOVED, ["10.244.2.1/24", "fd00:10:244:2::1/64"]],
] as const)("when the subnet %s, an empty bridge gets the new address", ([, before, after, gateways], { node }) => {
  const [old, pod] = node.pods(2);
  node.writeSubnetEnv(before);
  node.add(old, CONFIG);
  const oldGateways = addresses(node, "cni0");
  node.vanish(old);
  node.writeSubnetEnv(after);

  const { json, stderr } = node.cni("ADD", pod, CONFIG);
  expect(addresses(node, "cni0")).toEqual(gateways);
  for (const gateway of [...oldGateways, ...gateways]) expect(stderr).toContain(gateway);
  for (const { gateway } of json.ips) expectReachable(pod, gateway);
  expect(node.cni("ADD", node.pod(), CONFIG)).toMatchObject({ status: 0, stderr: "" });
});

describe.for(AUTHORS)("with pods from %s still attached", (author) => {
  test("ADD explains, and they stay connected until they are deleted", ({ node, pod }) => {
    const old = node.pods(2);
    const [, neighbour] = old.map((each) => useSubnet(node, 24)[author](each));
    node.writeSubnetEnv(MOVED);

    expectError(node.fails("ADD", pod, CONFIG), 11, PHRASE, "10.244.1.1/24", "2 pods", "drain", "forceAddress");
    expectNothingLeft(node, pod);
    expect(addresses(node, "cni0")).toEqual(["10.244.1.1/24"]);
    expectReachable(old[0], GATEWAY);
    expectReachable(old[0], neighbour);

    node.del(old[0], CONFIG);
    expectError(node.fails("ADD", pod, CONFIG), 11, PHRASE, "1 pod is");
    node.del(old[1], CONFIG);
    node.add(pod, CONFIG);
    expectReachable(pod, "10.244.2.1");
    for (const each of old) expectNothingLeft(node, each);
  });

  test("forceAddress replaces the address all the same", ({ node, pod }) => {
    useSubnet(node, 24)[author](node.pod());
    node.writeSubnetEnv(MOVED);
    node.add(pod, flannelConfig({ forceAddress: true }));
    expect(addresses(node, "cni0")).toEqual(["10.244.2.1/24"]);
  });
});

test("an old IPv6 gateway, which is not in the way, stays for as long as a pod uses it", ({ node, pod }) => {
  node.writeSubnetEnv(DUAL_STACK);
  node.add(pod, CONFIG);
  node.writeSubnetEnv({ ...BOTH_MOVED, ...IPV4 });
  node.add(node.pod(), CONFIG);
  expectReachable(pod, "fd00:10:244:1::1");
});

test("ADDs that find the old address together all succeed", async ({ node, pod }) => {
  node.add(pod, CONFIG);
  node.del(pod, CONFIG);
  node.writeSubnetEnv(MOVED);
  const pods = node.pods(8);
  const replies = await Promise.all(pods.map((each) => node.cniAsync("ADD", each, CONFIG)));
  expect(replies.map((reply) => reply.error)).toEqual(pods.map(() => undefined));
  expect(addresses(node, "cni0")).toEqual(["10.244.2.1/24"]);
  expect(hostVeths(node)).toHaveLength(8);
});

test("under the name bridge, only forceAddress replaces an address, even with no pods", ({ node, pod }) => {
  node.ip("link add cni0 type bridge", "address add 10.244.1.1/24 dev cni0");
  const ipam = { ranges: rangeSets("10.244.2.0/24") };
  expectError(node.fails("ADD", pod, bridgeConfig({}, ipam)), 7, PHRASE, "10.244.1.1/24", "forceAddress");
  expect(addresses(node, "cni0")).toEqual(["10.244.1.1/24"]);
  expectNothingLeft(node, pod);
  node.add(pod, bridgeConfig({ forceAddress: true }, ipam));
  expect(addresses(node, "cni0")).toEqual(["10.244.2.1/24"]);
});

test.for([
  ["missing", `rm ${SUBNET_FILE}`, `open ${SUBNET_FILE}: no such file or directory`],
  ["empty", `: >${SUBNET_FILE}`, `${SUBNET_FILE} is missing FLANNEL_NETWORK`],
])("when subnet.env is %s, ADD waits for flanneld and uses no remembered subnet", ([, script, cause], { node }) => {
  const [first, second] = node.pods(2);
  node.add(first, CONFIG);
  node.sh(script);
  const advice = ["flanneld", "API server or etcd", "pod CIDR"];
  expectError(node.fails("ADD", second, CONFIG), 11, "failed to load flannel 'subnet.env' file", cause, ...advice);
  expectNothingLeft(node, second);
  node.writeSubnetEnv(IPV4);
  expect(addressesOf(node.add(second, CONFIG))).toEqual(["10.244.1.3"]);
});
