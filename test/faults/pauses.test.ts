// Races, made certain: one call stands still after each of its requests in turn, while a rival runs from start to end.
import { expect, test } from "vitest";
import { sampled } from "../support/effort.ts";
import { expectError, flushFirewall, iptablesNat, IPV4, LEASES, newNode, type TestNode } from "../support/index.ts";
import { expectFootprint, footprint } from "./support/footprint.ts";
import { changesState, killedBefore, recordedSteps, RECORDING } from "./support/injection.ts";
import { pausing } from "./support/pause.ts";
import { WITH_IPTABLES, WITH_RULES } from "./support/setups.ts";

const config = { ...WITH_RULES.config, cniVersion: "1.1.0" };
const args = "IP=10.244.1.99";

async function warmNode() {
  const node = await newNode(WITH_RULES.node);
  node.add(node.pod(), config);
  return { node, before: footprint(node) };
}

function requests(node: TestNode) {
  return recordedSteps(node).filter((step) => step.call === "sendto");
}

test("an ADD under way keeps its address from GC and from a rival, or loses it cleanly", async () => {
  const { node, before } = await warmNode();
  const [pod, other] = node.pods(2);
  node.add(pod, config, { ...RECORDING, args });
  node.del(pod, config);

  const winners = new Set<string>();
  for (const step of requests(node)) {
    const { reply, rival, overlapped } = await pausing(
      node,
      step,
      (options) => node.cniAsync("ADD", pod, config, { ...options, args }),
      () => {
        node.remove(`${LEASES}/.flannelette/cbr0/index`);
        node.succeeds("GC", undefined, config);
        return node.cni("ADD", other, config, { args });
      },
    );
    const [winner, won, lost] = reply.error ? [other, rival, reply] : [pod, reply, rival];
    expectError(lost.error, 11, "is not available");
    node.del(winner === pod ? other : pod, config);
    node.check(winner, config, won.json);
    node.del(winner, config);
    expectFootprint(node, before, `paused after request ${step.ordinal}`);
    if (overlapped) winners.add(winner.name);
  }
  expect(winners.size, "each side wins some races").toBe(2);
});

test("a slow DEL does no harm to the pod that has taken its vanished pod's address", async () => {
  const { node, before } = await warmNode();
  const heir = node.pod();
  node.add(heir, config, { args });
  node.del(heir, config, RECORDING);

  let overlaps = 0;
  for (const step of requests(node)) {
    const pod = node.pod();
    node.add(pod, config, { args });
    const { reply, rival, overlapped } = await pausing(
      node,
      step,
      (options) => node.cniAsync("DEL", pod, config, options),
      () => {
        node.vanish(pod);
        return node.add(heir, config, { args });
      },
    );
    const when = `paused after request ${step.ordinal}`;
    expect(reply.error, when).toBeUndefined();
    expect.soft(node.cni("CHECK", heir, { ...config, prevResult: rival }).error?.text, when).toBeUndefined();
    node.del(heir, config);
    expectFootprint(node, before, when);
    if (overlapped) overlaps++;
  }
  expect(overlaps).toBeGreaterThan(3);
});

test.for([WITH_RULES, ...WITH_IPTABLES])(
  "an ADD that restores a flushed ruleset does not bring back a pod that is deleted meanwhile ($name)",
  async (setup) => {
    const { config } = setup;
    const node = await newNode(setup.node);
    const [pod, leaving] = node.pods(2);
    const prepare = () => {
      node.add(leaving, config);
      flushFirewall(node);
    };
    prepare();
    node.add(pod, config, RECORDING);
    for (const each of [pod, leaving]) node.del(each, config);

    const steps =
      setup === WITH_RULES
        ? requests(node)
        : recordedSteps(node).filter((step, n, all) => all[n + 1]?.isFirewalls && changesState(all[n + 1]));
    expect(steps.length).toBeGreaterThan(1);
    for (const step of sampled(steps)) {
      prepare();
      const { reply } = await pausing(
        node,
        step,
        (options) => node.cniAsync("ADD", pod, config, options),
        () => node.cni("DEL", leaving, config).status,
      );
      node.check(pod, config, reply.json);
      node.del(pod, config);
      expectFootprint(node, [], `paused after request ${step.ordinal}`);
    }
  },
);

test("an ADD that is killed while it restores the masquerade of very many pods leaves the rest to the next", async () => {
  const { config, node: options } = WITH_IPTABLES[0];
  const node = await newNode({ ...options, subnet: IPV4 });
  const pods = node.pods(120);
  const last = pods.map((pod) => node.add(pod, config)).at(-1);
  const [pod, next] = node.pods(2);
  flushFirewall(node);
  node.add(pod, config, RECORDING);
  const batches = recordedSteps(node).filter((step) => step.isFirewalls && changesState(step));
  expect(batches.length).toBeGreaterThan(1);
  node.del(pod, config);

  flushFirewall(node);
  expect(node.cni("ADD", pod, config, killedBefore(batches[1])).status).not.toBe(0);
  node.add(next, config);
  node.check(pods.at(-1), config, last);
  expect(iptablesNat(node).filter((rule) => rule.startsWith("-A POSTROUTING"))).toHaveLength(pods.length + 2);
});
