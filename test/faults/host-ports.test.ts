// portmap under kills, failing system calls and rivals.
import { expect } from "vitest";
import { effort } from "../support/effort.ts";
import {
  answer,
  DUAL_STACK,
  expectAnswers,
  flannelConfig,
  hostPortState,
  newNode,
  nftRuleset,
  portmapConfig,
  publish,
  tcp,
  test,
  udp,
  type CallOptions,
  type Pod,
  type Reply,
  type TestNode,
} from "../support/index.ts";
import {
  canFail,
  changesState,
  failingAt,
  faultStruck,
  killedBefore,
  recordedSteps,
  RECORDING,
  type Step,
} from "./support/injection.ts";
import { inParallel } from "./support/pool.ts";

const HOST = "10.244.1.1";

/** A node with a bystander, whose ports no trial may harm, and two more pods whose ports come and go. */
async function openStage() {
  const node = await newNode({ subnet: DUAL_STACK });
  const [bystander, pod, rival] = node.pods(3);
  const lasting = publish(node, bystander, [tcp(1), udp(1, HOST)]);
  const [config, rivalConfig] = [pod, rival].map((one) =>
    portmapConfig([tcp(80), tcp(81, HOST)], node.add(one, flannelConfig())),
  );
  const withUdp = portmapConfig([tcp(82), udp(53)], config.prevResult);
  return {
    node,
    bystander,
    lasting,
    pod,
    config,
    withUdp,
    rival,
    rivalConfig,
    state: hostPortState(node),
    saved: nftRuleset(node),
  };
}

type Stage = Awaited<ReturnType<typeof openStage>>;

const load = (node: TestNode, input: string) => node.must(["nft", "-f", "-"], { input });

const traces = (node: TestNode, pod: Pod) =>
  nftRuleset(node)
    .split("\n")
    .filter((line) => line.includes(pod.id));

/** The verb under test, and what comes before it. */
const SITUATIONS: Record<string, [string, (stage: Stage) => void]> = {
  ADD: ["ADD", () => {}],
  "ADD after a flush": ["ADD", ({ node }) => load(node, "flush ruleset")],
  "ADD that takes another pod's ports": ["ADD", ({ node, rival, rivalConfig }) => node.add(rival, rivalConfig)],
  "ADD that replaces its own ports": ["ADD", ({ node, pod, withUdp }) => node.add(pod, withUdp)],
  DEL: ["DEL", ({ node, pod, withUdp }) => node.add(pod, withUdp)],
  "DEL after a reload": [
    "DEL",
    ({ node, pod, config, saved }) => {
      node.add(pod, config);
      load(node, `flush ruleset\n${saved}`);
    },
  ],
};

/** Runs the call once for each of its steps, with a fault there. After `judge`, DELs must leave only the bystander. */
async function sweep(
  situation: string,
  applies: (step: Step) => boolean,
  inject: (step: Step) => CallOptions,
  judge: (stage: Stage, reply: Reply, verb: string) => void = () => {},
) {
  const stage = await openStage();
  const { node, pod, rival, config } = stage;
  const [verb, prepare] = SITUATIONS[situation];
  const trial = (options: CallOptions) => {
    prepare(stage);
    const reply = node.cni(verb, pod, config, options);
    judge(stage, reply, verb);
    // With no mappings to go by. The rival's DEL and a plain ADD finish a restore that was cut short.
    node.del(pod, portmapConfig([]));
    expect(traces(node, pod)).toEqual([]);
    node.del(rival, stage.rivalConfig);
    node.add(rival, portmapConfig([], config.prevResult));
    expect(hostPortState(node)).toEqual(stage.state);
    node.succeeds("CHECK", stage.bystander, stage.lasting);
  };
  trial(RECORDING);
  const steps = recordedSteps(node).filter(applies);
  let struck = 0;
  for (const step of steps) {
    try {
      trial(inject(step));
    } catch (error) {
      throw new Error(`at ${step.call} #${step.ordinal}, ${step.line}`, { cause: error });
    }
    if (faultStruck(node)) struck++;
  }
  expect(struck, "faults that struck").toBeGreaterThan(steps.length * 0.7);
}

test.for(Object.keys(SITUATIONS))("%s, killed before any change, leaves nothing once DEL has run", (situation) =>
  sweep(situation, changesState, killedBefore),
);

// `npm run soak` adds the slow path, which has the most steps.
test.for(["ADD", "DEL", "ADD that takes another pod's ports"].slice(0, effort(2, 3)))(
  "%s succeeds whole or says so, whatever call fails",
  (situation) =>
    sweep(situation, canFail, failingAt, ({ node, pod, config }, { error }, verb) => {
      if (error) expect(error.code, error.text).toBe(5);
      if (verb === "ADD" && !error) node.succeeds("CHECK", pod, config);
      else if (verb === "ADD" || !error) expect(traces(node, pod), error?.text).toEqual([]);
    }),
);

test("a DEL that is killed at any step, and repeated, ends the UDP flows", async () => {
  const { node, pod, withUdp } = await openStage();
  await answer(pod, "a");
  const flow = `udp ${HOST} 53 from 4000`;
  node.add(pod, withUdp);
  node.del(pod, withUdp, RECORDING);
  for (const step of recordedSteps(node).filter(changesState)) {
    node.add(pod, withUdp);
    expectAnswers(node, { [flow]: "a" });
    node.cni("DEL", pod, withUdp, killedBefore(step));
    node.del(pod, portmapConfig([]));
    expectAnswers(node, { [flow]: "refused" });
  }
});

test("simultaneous ADDs and DELs, through flushes, give each port one holder and leave nothing", async ({ node }) => {
  const pods = node.pods(24).map((pod, n) => {
    const config = portmapConfig(
      [tcp(1000 + n), tcp(80), tcp(81, n % 2 ? HOST : undefined)],
      node.add(pod, flannelConfig()),
    );
    return { pod, config, own: portmapConfig([tcp(1000 + n)], config.prevResult) };
  });
  const all = (verb: string, some: typeof pods) =>
    inParallel(some, 12, async ({ pod, config }) =>
      expect((await node.cniAsync(verb, pod, config)).error).toBeUndefined(),
    );
  const flushes = () => node.runAsync(["sh", "-c", "for n in 1 2 3; do nft flush ruleset; sleep 0.1; done"]);
  const [early, late] = [pods.slice(0, 12), pods.slice(12)];

  await all("ADD", early);
  await Promise.all([all("ADD", late), all("DEL", early), flushes()]);
  node.add(early[0].pod, portmapConfig([], early[0].config.prevResult));
  for (const { pod, own } of late) node.succeeds("CHECK", pod, own);
  const holders = late.filter(
    ({ pod, own }) => !node.cni("CHECK", pod, portmapConfig([tcp(80)], own.prevResult)).error,
  );
  expect(holders).toHaveLength(1);
  for (const { pod } of early) expect(traces(node, pod)).toEqual([]);
  await all("DEL", late);
  expect(hostPortState(node)).toEqual([]);
});
