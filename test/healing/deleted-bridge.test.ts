// Someone deletes the bridge under running pods. The ADD that makes it again takes them back.
import { expect } from "vitest";
import { changesState, killedBefore, recordedSteps, RECORDING } from "../faults/support/injection.ts";
import {
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectError,
  expectReachable,
  flannelConfig,
  hostVeth,
  ipJson,
  IPV4,
  link,
  test,
  UPSTREAM_PLUGINS,
  waitUntil,
} from "../support/index.ts";
import { AUTHORS, CONFIG, GATEWAY, LONG_ID, RANGE_FULL, useSubnet } from "./support.ts";

const portOf = (node, pod) => {
  const { master, linkinfo } = hostVeth(node, pod);
  return { master, hairpin: linkinfo.info_slave_data?.hairpin, isolated: linkinfo.info_slave_data?.isolated };
};

test.for(AUTHORS)("pods that %s added get their own port settings back", (author, { node }) => {
  const add = useSubnet(node, 24)[author];
  const [hairpinned, plain, next] = node.pods(3);
  const address = add(hairpinned);
  add(plain, { hairpinMode: false });
  node.ip("link del cni0");
  node.add(next, CONFIG);

  expect(portOf(node, hairpinned)).toEqual({ master: "cni0", hairpin: true, isolated: false });
  expect(portOf(node, plain)).toEqual({ master: "cni0", hairpin: false, isolated: false });
  for (const pod of [plain, next]) expectReachable(pod, address);
});

test("an isolated pod stays isolated, and a pod with a long id comes back too", ({ node, pod }) => {
  const long = node.pod("long", LONG_ID);
  node.add(pod, flannelConfig({ portIsolation: true }));
  const result = node.add(long, CONFIG);
  node.ip("link del cni0");
  node.add(node.pod(), CONFIG);
  expect(portOf(node, pod)).toMatchObject({ master: "cni0", isolated: true });
  node.check(long, CONFIG, result);
});

test("the pods are told their gateway's new MAC, in both families", ({ node, pod }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const gateways = node.add(pod, CONFIG).ips.map((ip) => ip.gateway);
  for (const gateway of gateways) expectReachable(pod, gateway);
  node.ip("link del cni0");
  node.add(node.pod(), CONFIG);

  const remembered = () => gateways.map((gateway) => ipJson(pod, `neighbour show ${gateway}`)[0]?.lladdr);
  const { address } = link(node, "cni0");
  // The pod sends nothing meanwhile, so only an announcement can change its entries.
  waitUntil("the pod knows the new MAC", () => remembered().every((mac) => mac === address));
  for (const gateway of gateways) expectReachable(pod, gateway);
});

test("the pods come back even if that ADD is refused", ({ node, pod }) => {
  useSubnet(node, 30);
  const result = node.add(pod, CONFIG);
  node.ip("link del cni0");
  expectError(node.fails("ADD", node.pod(), CONFIG), 11, RANGE_FULL);
  node.check(pod, CONFIG, result);
  expectReachable(pod, GATEWAY);
});

test("if that ADD is killed, the next one finishes the job", ({ node }) => {
  const [pod, killed, next] = node.pods(3);
  const result = node.add(pod, CONFIG);
  node.ip("link del cni0");
  node.add(killed, CONFIG, RECORDING);
  const requests = recordedSteps(node).filter((step) => step.call === "sendto" && changesState(step));
  for (const step of requests.slice(0, 6)) {
    node.del(killed, CONFIG);
    node.ip("link del cni0");
    node.cni("ADD", killed, CONFIG, killedBefore(step));
    node.add(next, CONFIG);
    node.check(pod, CONFIG, result);
    node.del(next, CONFIG);
  }
  expect(requests.length).toBeGreaterThan(6);
});

test("veths that are not this network's, or are of its old subnet, stay where they are", ({ node }) => {
  const [old, foreign, routed, stranger] = node.pods(4);
  node.add(old, CONFIG);
  node.add(foreign, bridgeConfig({ bridge: "cni1" }));
  node.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: "10.244.2.1/24" });
  node.installUpstream("host-local");
  node.add(routed, bridgeConfig({ name: "cbr0", type: "ptp" }, { ranges: [[{ subnet: "10.244.2.0/24" }]] }), {
    from: UPSTREAM_PLUGINS,
  });
  node.ip(`link add veth0 up type veth peer name eth0 netns ${stranger.name}`, "link del cni0", "link del cni1");

  expect(addressesOf(node.add(node.pod(), CONFIG))).toEqual(["10.244.2.3"]);
  expect([old, foreign, routed, stranger].map((pod) => hostVeth(node, pod).master)).toEqual(Array(4).fill(undefined));
});
