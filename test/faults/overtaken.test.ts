// A DEL stands still after each of its steps in turn, while the same container id is added again.
import { expect, test } from "vitest";
import { UpstreamFlannel, rendered } from "../differential/support/upstream.ts";
import { sampled } from "../support/effort.ts";
import {
  addressesOf,
  flannelConfig,
  hostVeths,
  iptablesNat,
  IPV4,
  leases,
  newNode,
  type Pod,
  type TestNode,
} from "../support/index.ts";
import { expectFootprint, footprint } from "./support/footprint.ts";
import { recordedSteps, RECORDING, startsProcess, type Step } from "./support/injection.ts";
import { pausing } from "./support/pause.ts";

/** With one address, the new pod's rules and lease look just like the old pod's. */
const subnet = { ...IPV4, FLANNEL_SUBNET: "10.244.1.1/30" };
const isPausePoint = (step: Step) => ["sendto", "flock", "unlink"].includes(step.call) || startsProcess(step);

/** The DEL has found its pod by its first request, or found that the pod is gone. */
function pausePoints(node: TestNode, config: Record<string, unknown>, vanishes: boolean) {
  const pod = node.pod();
  node.add(pod, config);
  if (vanishes) node.vanish(pod);
  node.del(pod, config, RECORDING);
  const steps = recordedSteps(node).filter(isPausePoint);
  const first = steps.findIndex((step) => step.call === "sendto");
  return steps.slice(first);
}

function endNamespace(node: TestNode, pod: Pod) {
  if (node.exists(pod.netns)) node.vanish(pod);
}

test.for([
  { name: "nftables", firewall: "nftables", vanishes: false },
  { name: "nftables, of a vanished pod", firewall: "nftables", vanishes: true },
  { name: "iptables-nft", firewall: "iptables-nft", vanishes: false },
  { name: "iptables-legacy", firewall: "iptables-legacy", vanishes: false },
] as const)("a DEL that is overtaken takes nothing from the new pod ($name)", async ({ firewall, vanishes }) => {
  const node = await newNode({ subnet, firewall });
  const config = flannelConfig({ ipMasq: true, macspoofchk: firewall === "nftables" });
  let overlaps = 0;
  for (const step of sampled(pausePoints(node, config, vanishes), 2)) {
    const when = `paused after ${step.call} #${step.ordinal}`;
    const pod = node.pod();
    const again = node.pod(`${pod.name}-again`, pod.id);
    node.add(pod, config);
    if (vanishes) node.vanish(pod);
    const { reply, rival, overlapped } = await pausing(
      node,
      step,
      (options) => node.cniAsync("DEL", pod, config, options),
      () => {
        endNamespace(node, pod);
        const result = node.add(again, config);
        return {
          result,
          holdings: footprint(node).filter((line) => !line.startsWith("rule POSTROUTING")),
          nat: iptablesNat(node),
        };
      },
    );
    expect(reply.error, when).toBeUndefined();
    expect(footprint(node), when).toEqual(expect.arrayContaining(rival.holdings));
    expect(iptablesNat(node), when).toEqual(expect.arrayContaining(rival.nat));
    node.check(again, config, rival.result);
    node.del(again, config);
    expectFootprint(node, [], when);
    if (overlapped) overlaps++;
  }
  expect(overlaps).toBeGreaterThan(3);
});

test("a DEL that is overtaken by upstream's DEL and ADD leaves the new lease", async () => {
  const node = await newNode({ subnet });
  const config = flannelConfig();
  const upstream = new UpstreamFlannel(node);
  const [pod, rehearsal] = node.pods(2);
  node.add(rehearsal, config);
  node.del(rehearsal, config, RECORDING);
  const steps = recordedSteps(node);
  const beforeLock = steps[steps.findIndex((step) => step.call === "flock") - 1];

  node.add(pod, config);
  const again = node.pod("again", pod.id);
  const { rival, overlapped } = await pausing(
    node,
    beforeLock,
    (options) => node.cniAsync("DEL", pod, config, options),
    () => {
      upstream.del(pod);
      return addressesOf(upstream.add(again, rendered({}, ["10.244.1.0/30"])));
    },
  );
  expect(overlapped).toBe(true);
  expect(Object.keys(leases(node))).toEqual(rival);
  expect(hostVeths(node)).toHaveLength(1);
});
