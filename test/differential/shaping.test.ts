// bandwidth and loopback against upstream's, and the two sides taking turns on one pod.
import { describe, expect } from "vitest";
import {
  bandwidthConfig,
  BOTH_LIMITS,
  EGRESS_LIMIT,
  expectReachable,
  flannelConfig,
  ifbName,
  ifbNames,
  INGRESS_LIMIT,
  link,
  podToShape,
  qdiscs,
  test,
  tokenBucket,
} from "../support/index.ts";
import { releasedPlugins, RELEASES } from "./support/released.ts";
import { UPSTREAM } from "./support/upstream.ts";

const LIMITS = {
  ingress: INGRESS_LIMIT,
  egress: EGRESS_LIMIT,
  "both, with odd numbers": { ingressRate: 7_777_777, ingressBurst: 123_457, egressRate: 99_991, egressBurst: 54_321 },
  "both, with a second of burst": { IngressRate: 1e8, IngressBurst: 1e8, EgressRate: 2e7, EgressBurst: 2e7 },
  "above 32 bits": { ingressRate: 4e11, ingressBurst: 8e9 },
};

/** Leaves out the names that depend on the pod, our alias, and the second action of upstream's filter, which no packet reaches. */
function shaping(node, { pod, veth }) {
  const ifb = link(node, ifbName(pod));
  const filter = node.must(["tc", "filter", "show", "dev", veth, "ingress"]).split("action order 2")[0];
  return {
    veth: qdiscs(node, veth),
    filter: filter
      .replaceAll(ifbName(pod), "IFB")
      .replace(/index \d+|parent ffff: /g, "")
      .trim(),
    ifb: ifb && { qdiscs: qdiscs(node, ifb.ifname), mtu: ifb.mtu, flags: ifb.flags, queueLength: ifb.txqlen },
  };
}

describe("bandwidth", () => {
  test.for(Object.entries(LIMITS))(
    "makes upstream's objects, and each side checks and deletes the other's: %s",
    ([, limits], { node }) => {
      const [ours, theirs] = [podToShape(node, limits), podToShape(node, limits)];
      const results = [node.add(ours.pod, ours.config), node.add(theirs.pod, theirs.config, UPSTREAM)];
      expect(shaping(node, ours)).toEqual(shaping(node, theirs));
      expect(results[0].interfaces.map(Object.keys)).toEqual(results[1].interfaces.map(Object.keys));

      node.check(ours.pod, ours.config, results[0], UPSTREAM);
      node.check(theirs.pod, theirs.config, results[1]);
      node.del(ours.pod, ours.config, UPSTREAM);
      node.del(theirs.pod, theirs.config);
      expect(ifbNames(node)).toEqual([]);
    },
  );

  test.for([
    { ingressRate: 10_000_000, ingressBurst: 2 ** 32 - 1 },
    { ingressRate: 1_000_000, ingressBurst: 34_359_738_359 },
    { egressRate: 8_000_000, egressBurst: 4000 },
  ])("CHECK passes a pod whose numbers upstream has wrapped or left too small: %j", (limits, { node }) => {
    const { pod, config } = podToShape(node, limits);
    node.check(pod, config, node.add(pod, config, UPSTREAM));
  });

  test("CHECK passes a pod that 0.2.0 gave containerd's burst, and DEL removes its ifb", ({ node }) => {
    const { pod, config } = podToShape(node, { egressRate: 10_000_000, egressBurst: 2 ** 32 - 1 });
    node.sh('mkdir /run/earlier; ln -s "$1/flannel" /run/earlier/bandwidth', releasedPlugins(RELEASES["0.2.0"]));
    node.check(pod, config, node.add(pod, config, { from: "/run/earlier" }));
    expect(tokenBucket(node, ifbName(pod))).toMatchObject({ buffer: 2 ** 32 - 1 });
    node.del(pod, config);
    expect(ifbNames(node)).toEqual([]);
  });

  test("refuses what upstream refuses, in its words", ({ node }) => {
    const { pod, config } = podToShape(node);
    const refusals = {
      "if rate is set, burst must also be set": { ingressRate: 8000 },
      "if burst is set, rate must also be set": { egressBurst: 8000 },
      "burst cannot be more than 4GB": { egressRate: 8000, egressBurst: 34_359_738_360 },
    };
    for (const [phrase, limits] of Object.entries(refusals)) {
      const refused = bandwidthConfig(limits, config.prevResult);
      for (const side of [UPSTREAM, {}]) expect(node.fails("ADD", pod, refused, side).text).toContain(phrase);
    }
  });

  test("ADD takes over a pod that upstream has shaped", ({ node }) => {
    const { pod, config } = podToShape(node);
    node.add(pod, config, UPSTREAM);
    node.check(pod, config, node.add(pod, config));
    expectReachable(pod, "10.244.1.1");
  });

  test("upstream's ifb outlives the DEL of another interface, but not that of its own or of a vanished pod", ({
    node,
  }) => {
    const [{ pod, config }, vanished] = [podToShape(node), podToShape(node)];
    const eth1 = { ifname: "eth1" };
    const second = podToShape(node, BOTH_LIMITS, pod, eth1);
    node.add(pod, config, UPSTREAM);
    node.add(vanished.pod, vanished.config, UPSTREAM);
    node.vanish(vanished.pod);
    node.del(vanished.pod, vanished.config);
    node.check(pod, second.config, node.add(pod, second.config, eth1), eth1);
    node.del(pod, second.config, eth1);
    node.del(pod, flannelConfig(), eth1);
    node.del(pod, flannelConfig(), eth1);
    expect(ifbNames(node)).toEqual([ifbName(pod)]);
    node.del(pod, config);
    expect(ifbNames(node)).toEqual([]);
  });
});

test("loopback gives upstream's result, and each side passes the other's CHECK", ({ node }) => {
  const config = { cniVersion: "1.0.0", name: "cni-loopback", type: "loopback" };
  const [ours, theirs] = node.pods(2);
  const result = node.add(ours, config);
  node.check(ours, config, result, UPSTREAM);
  node.check(theirs, config, node.add(theirs, config, UPSTREAM));
  expect({ dns: {}, ...result }).toEqual({ dns: {}, ...node.add(ours, config, UPSTREAM) });
  expect(link(ours, "lo")).toEqual(link(theirs, "lo"));
});
