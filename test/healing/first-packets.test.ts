// A pod is reachable as soon as ADD returns. No clock is read: the kernel's own ways of recovering are put off for
// longer than a test lasts, so a packet gets through only if the plugin has cleared the way.
import { expect } from "vitest";
import {
  addressDetails,
  addressesOf,
  DUAL_STACK,
  expectReachable,
  link,
  OUTSIDE,
  outside,
  test,
  type Namespace,
} from "../support/index.ts";
import { CONFIG } from "./support.ts";

function neverDoubtNeighbours(ns: Namespace, ifname: string) {
  ns.sh(`for neigh in /proc/sys/net/ipv[46]/neigh/${ifname}; do
    echo 3600000 >$neigh/base_reachable_time_ms; echo 3600 >$neigh/delay_first_probe_time; done`);
}

function neverFinishDuplicateDetection(ns: Namespace) {
  ns.sh("echo 3600 >/proc/sys/net/ipv6/conf/default/dad_transmits");
}

test.for(["is deleted", "vanishes"])("when a pod %s, the host and neighbours find its heir", (ending, { node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const [neighbour, old, heir] = node.pods(3);
  node.add(neighbour, CONFIG);
  neverDoubtNeighbours(node, "cni0");
  neverDoubtNeighbours(neighbour, "eth0");
  const ips = addressesOf(node.add(old, CONFIG));
  const expectReachedByAll = () => [node, neighbour].forEach((ns) => ips.forEach((ip) => expectReachable(ns, ip)));
  expectReachedByAll();

  const oldMac = link(old, "eth0").address;
  if (ending === "vanishes") node.vanish(old);
  else node.del(old, CONFIG);
  node.add(heir, { ...CONFIG, runtimeConfig: { ips } });
  expect(link(heir, "eth0").address).not.toBe(oldMac);
  expectReachedByAll();
});

test.for(["new", "made by someone else"])(
  "the IPv6 gateway answers at once on a bridge that is %s",
  (kind, { node }) => {
    node.writeSubnetEnv(DUAL_STACK);
    neverFinishDuplicateDetection(node);
    if (kind !== "new") node.ip("link add cni0 type bridge");
    const pod = node.pod();
    node.add(pod, CONFIG);
    expect(addressDetails(node, "cni0").filter((address) => address.tentative)).toEqual([]);
    expectReachable(pod, "fd00:10:244:1::1");
  },
);

test("the first pod can be reached over IPv6 from beyond the node", ({ node, pod }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const world = outside(node);
  neverFinishDuplicateDetection(node);
  node.add(pod, CONFIG);
  expectReachable(world, "fd00:10:244:1::2");
  expectReachable(pod, OUTSIDE.v6);
});
