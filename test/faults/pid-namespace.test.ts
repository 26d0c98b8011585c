import { expect, test } from "vitest";
import { newNode, type TestNode } from "../support/index.ts";
import { footprint } from "./support/footprint.ts";
import { failingAt, recordedSteps, RECORDING } from "./support/injection.ts";
import { IN_PID_NAMESPACE } from "./support/setups.ts";

const { config } = IN_PID_NAMESPACE;

/** "<name> <state>" of every process but the shell that looks. The node's PID 1 is `cat`, which reaps nothing. */
function processes(node: TestNode) {
  const script = `for stat in /proc/[0-9]*/stat; do
    read -r pid name state rest <$stat
    [ $pid = $$ ] || echo $name $state
  done`;
  return node.sh(script).trim().split("\n");
}

test("an orphan would show as a zombie", async () => {
  const node = await newNode(IN_PID_NAMESPACE.node);
  node.sh("(exec sleep 0.1) &");
  await expect.poll(() => processes(node), { timeout: 30_000 }).toContain("(sleep) Z");
});

test("DEL and an undone ADD leave no zombie and no child where PID 1 does not reap", async () => {
  const node = await newNode(IN_PID_NAMESPACE.node);
  const pods = node.pods(4);
  for (const pod of pods) node.add(pod, config, RECORDING);
  const lastRequest = recordedSteps(node).findLast((step) => step.call === "sendto")!;
  for (const pod of pods) node.del(pod, config);
  node.fails("ADD", pods[0], config, failingAt({ ...lastRequest, ordinal: lastRequest.ordinal - 3 }));

  expect(processes(node)).toEqual([expect.stringMatching(/^\(cat\)/)]);
  expect(footprint(node)).toEqual([]);
});
