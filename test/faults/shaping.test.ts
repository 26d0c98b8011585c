// bandwidth with a kill or a failure at each of its steps. loopback has one step.
import { expect } from "vitest";
import { sampled } from "../support/effort.ts";
import {
  expectReachable,
  flannelConfig,
  ifbNames,
  podToShape,
  redirects,
  test,
  type TestNode,
  tokenBucket,
} from "../support/index.ts";
import {
  canFail,
  changesState,
  failingAt,
  faultStruck,
  killedBefore,
  recordedSteps,
  RECORDING,
} from "./support/injection.ts";

function stepsOf(node: TestNode, verb: "ADD" | "DEL") {
  const { pod, config } = podToShape(node);
  if (verb === "DEL") node.add(pod, config);
  node.succeeds(verb, pod, config, RECORDING);
  const steps = recordedSteps(node);
  node.del(pod, config);
  return steps;
}

test.for(["ADD", "DEL"] as const)(
  "%s, killed before any change, leaves no ifb once either plugin's DEL has run",
  (verb, { node }) => {
    const steps = stepsOf(node, verb).filter(changesState);
    expect(steps.length).toBeGreaterThan(verb === "ADD" ? 5 : 0);
    for (const step of steps) {
      for (const cleaner of ["bandwidth", "flannel"]) {
        const { pod, config } = podToShape(node);
        if (verb === "DEL") node.add(pod, config);
        node.cni(verb, pod, config, killedBefore(step));
        expect(faultStruck(node), step.line).toBe(true);
        node.del(pod, cleaner === "bandwidth" ? config : flannelConfig(), { netns: "" });
        expect(ifbNames(node), step.line).toEqual([]);
      }
    }
  },
);

test("an ADD that was killed can be repeated", ({ node }) => {
  for (const step of stepsOf(node, "ADD").filter(changesState)) {
    const { pod, config, veth } = podToShape(node);
    node.cni("ADD", pod, config, killedBefore(step));
    expect(faultStruck(node), step.line).toBe(true);
    node.check(pod, config, node.add(pod, config));
    expect(redirects(node, veth), step.line).toHaveLength(1);
  }
});

test("with any one system call failing, ADD succeeds whole or leaves the pod unshaped and connected", ({ node }) => {
  const steps = sampled(stepsOf(node, "ADD").filter(canFail));
  let failures = 0;
  for (const step of steps) {
    const { pod, config, veth } = podToShape(node);
    const reply = node.cni("ADD", pod, config, failingAt(step));
    expect(faultStruck(node) || step.mayNotCome, step.line).toBe(true);
    if (reply.error) {
      failures++;
      expect([5, 8], reply.error.text).toContain(reply.error.code);
      expect([ifbNames(node), tokenBucket(node, veth), redirects(node, veth)], step.line).toEqual([[], undefined, []]);
      expectReachable(pod, "10.244.1.1");
    } else {
      node.check(pod, config, reply.json);
      node.del(pod, config);
    }
  }
  expect(failures).toBeGreaterThan(steps.length / 2);
});
