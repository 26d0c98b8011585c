// doctor passes over a pod that a plugin is working on. A call that merely waits must not hide the pod's faults.
import { expect, test } from "vitest";
import type { Namespace } from "../../testbed/namespace.ts";
import { hostVeth, type Pod } from "../support/index.ts";
import { addPods, FLANNEL, idsOf, stockNode, TOOL, toolJson } from "./support.ts";

async function nodeWithBrokenPod() {
  const node = await stockNode();
  const [pod] = addPods(node, 1);
  node.ip(`link set ${hostVeth(node, pod).ifname} down`);
  return { node, pod };
}

const callFor = (verb: string, pod: Pod) => [
  "env",
  `CNI_COMMAND=${verb}`,
  `CNI_CONTAINERID=${pod.id}`,
  `CNI_NETNS=${pod.netns}`,
  "CNI_IFNAME=eth0",
  "CNI_PATH=/opt/cni/bin",
  FLANNEL,
];

/** Starts a call that waits for its config, which never comes. */
function startWaitingCall(node: Namespace, command: string[]) {
  const child = node.start(command);
  node.sh(`until grep -qx flannel /proc/[0-9]*/comm 2>/dev/null; do sleep 0.05; done`);
  return child;
}

test.for([
  ["CHECK", []],
  ["DEL", ["unshare", "--net"]],
  ["DEL", []],
])("a %s that waits, under %j, hides nothing", async ([verb, wrapper]) => {
  const { node, pod } = await nodeWithBrokenPod();
  startWaitingCall(node, [...wrapper, ...callFor(verb, pod)]);
  const report = toolJson(node, "doctor");
  expect(idsOf(report)).toContain("port-down");
  expect(report.skipped).toEqual([]);
});

test("a pod that one call after another is working on is skipped, and named", async () => {
  const { node, pod } = await nodeWithBrokenPod();
  // Each call gets an empty config after three seconds, and fails. The next has started by then.
  startWaitingCall(node, [
    "sh",
    "-c",
    `while :; do sleep 3 | ${callFor("ADD", pod).join(" ")} >/dev/null & sleep 1; done`,
  ]);
  const { stdout } = await node.runAsync([TOOL, "doctor"]);
  expect(stdout).toContain("skipped shop/pod1 (10.244.1.2), which a plugin is still adding or deleting");
  expect(stdout).not.toContain("port-down");
});
