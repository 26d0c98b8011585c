// portmap under kills, failing system calls and rivals.
import { expect } from "vitest";
import { effort, sampled } from "../support/effort.ts";
import {
  answer,
  DUAL_STACK,
  expectAnswers,
  FIREWALLS,
  flannelConfig,
  FLUSH_EVERYTHING,
  flushFirewall,
  hostPortRules,
  hostPortState,
  portChainOf,
  portmapConfig,
  publish,
  saveFirewall,
  tcp,
  test,
  udp,
  withEachFirewall,
  type CallOptions,
  type Firewall,
  type Pod,
  type Reply,
  type TestNode,
} from "../support/index.ts";
import {
  canFail,
  changesState,
  expectEveryFaultStrikes,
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
function openStage(node: TestNode, firewall: Firewall, isReloaded = false) {
  node.writeSubnetEnv(DUAL_STACK);
  const [bystander, pod, rival] = node.pods(3);
  const lasting = publish(node, bystander, [tcp(1), udp(1, HOST)]);
  const [config, rivalConfig] = [pod, rival].map((one) =>
    portmapConfig([tcp(80), tcp(81, HOST)], node.add(one, flannelConfig())),
  );
  const withUdp = portmapConfig([tcp(82), udp(53)], config.prevResult);
  // iptables spells rules otherwise when it loads them.
  const loadSaved = saveFirewall(node, firewall);
  if (isReloaded) loadSaved();
  return {
    node,
    firewall,
    bystander,
    lasting,
    pod,
    config,
    withUdp,
    rival,
    rivalConfig,
    state: hostPortState(node).sort(),
    loadSaved,
  };
}

type Stage = ReturnType<typeof openStage>;

const traces = (node: TestNode, pod: Pod) => hostPortRules(node).filter((line) => line.includes(portChainOf(pod)));

/** Most steps are the same with each of the three kinds of firewall, so each takes fewer of those. */
function shareOf(steps: Step[]) {
  const isOwn = (step: Step) => step.isFirewalls && changesState(step);
  const common = steps.filter((step) => !isOwn(step));
  return [...sampled(steps.filter(isOwn)), ...sampled(common, 3 * FIREWALLS.length)];
}

/** The verb under test, and what comes before it. */
const SITUATIONS: Record<string, [string, (stage: Stage) => void]> = {
  ADD: ["ADD", () => {}],
  "ADD after a flush": ["ADD", ({ node }) => flushFirewall(node)],
  "ADD that waits for another pod's ports": ["ADD", ({ node, rival, rivalConfig }) => node.add(rival, rivalConfig)],
  "ADD that takes a dead pod's ports": [
    "ADD",
    ({ node }) => {
      const dead = node.pod();
      publish(node, dead, [tcp(80)]);
      node.vanish(dead);
    },
  ],
  "ADD that replaces its own ports": ["ADD", ({ node, pod, withUdp }) => node.add(pod, withUdp)],
  DEL: ["DEL", ({ node, pod, withUdp }) => node.add(pod, withUdp)],
  "DEL after a reload": [
    "DEL",
    ({ node, pod, config, loadSaved }) => {
      node.add(pod, config);
      loadSaved();
    },
  ],
};

/** Runs the call once for each of its steps, with a fault there. After `judge`, DELs must leave only the bystander. */
function sweep(
  stage: Stage,
  situation: string,
  applies: (step: Step) => boolean,
  inject: (step: Step) => CallOptions,
  judge: (stage: Stage, reply: Reply, verb: string) => void = () => {},
) {
  const { node, pod, rival, config } = stage;
  const [verb, prepare] = SITUATIONS[situation];
  const trial = (options: CallOptions) => {
    prepare(stage);
    const reply = node.cni(verb, pod, config, options);
    judge(stage, reply, verb);
    // DEL gets no mappings, unless they are the only sign that iptables-legacy has ports. The rival's DEL and a plain ADD
    // finish a restore that was cut short.
    const isUnrecorded = stage.firewall === "iptables-legacy" && reply.stderr.includes("could not record");
    node.del(pod, isUnrecorded ? config : portmapConfig([]));
    expect(traces(node, pod)).toEqual([]);
    node.del(rival, stage.rivalConfig);
    node.add(rival, portmapConfig([], { ips: [] }));
    if (situation.includes("dead")) node.succeeds("GC", undefined, flannelConfig({}, { cniVersion: "1.1.0" }));
    expect(hostPortState(node).sort()).toEqual(stage.state);
    node.succeeds("CHECK", stage.bystander, stage.lasting);
  };
  return expectEveryFaultStrikes(() => {
    trial(RECORDING);
    const steps = shareOf(recordedSteps(node).filter(applies));
    const missed: Step[] = [];
    for (const step of steps) {
      try {
        trial(inject(step));
      } catch (error) {
        throw new Error(`at ${step.call} #${step.ordinal}, ${step.line}: ${error.message}`, { cause: error });
      }
      if (!faultStruck(node)) missed.push(step);
    }
    return missed;
  });
}

withEachFirewall((firewall) => {
  test.for(Object.keys(SITUATIONS))(
    "%s, killed before any change, leaves nothing once DEL has run",
    (situation, { node }) =>
      sweep(openStage(node, firewall, situation.includes("reload")), situation, changesState, killedBefore),
  );

  // `npm run soak` adds the slow paths, which have the most steps.
  test.for(["ADD", "DEL", "ADD that takes a dead pod's ports", "ADD after a flush"].slice(0, effort(2, 4)))(
    "%s succeeds whole or says so, whatever call fails",
    (situation, { node }) =>
      sweep(openStage(node, firewall), situation, canFail, failingAt, ({ pod, config }, { error }, verb) => {
        if (error) expect(error.code, error.text).toBe(5);
        if (verb === "ADD" && !error) node.succeeds("CHECK", pod, config);
        else if (verb === "ADD" || !error) expect(traces(node, pod), error?.text).toEqual([]);
      }),
  );

  test("a DEL that is killed at any step, and repeated, ends the UDP flows", async ({ node }) => {
    const { pod, withUdp } = openStage(node, firewall);
    await answer(pod, "a");
    const flow = `udp ${HOST} 53 from 4000`;
    node.add(pod, withUdp);
    node.del(pod, withUdp, RECORDING);
    for (const step of shareOf(recordedSteps(node).filter(changesState))) {
      node.add(pod, withUdp);
      expectAnswers(node, { [flow]: "a" });
      node.cni("DEL", pod, withUdp, killedBefore(step));
      expect(faultStruck(node), step.line).toBe(true);
      node.del(pod, portmapConfig([]));
      expectAnswers(node, { [flow]: "refused" });
    }
  });

  test("simultaneous ADDs and DELs, through flushes, give each pod its ports and leave nothing", async ({ node }) => {
    const pods = node.pods(24).map((pod, n) => {
      const config = portmapConfig(
        [tcp(1000 + n), tcp(80), tcp(81, n % 2 ? HOST : undefined)],
        node.add(pod, flannelConfig()),
      );
      return { pod, config };
    });
    const all = (verb: string, some: typeof pods) =>
      inParallel(some, 12, async ({ pod, config }) =>
        expect((await node.cniAsync(verb, pod, config)).error).toBeUndefined(),
      );
    const flushes = () => node.runAsync(["sh", "-c", `for n in 1 2 3; do ${FLUSH_EVERYTHING}; sleep 0.1; done`]);
    const [early, late] = [pods.slice(0, 12), pods.slice(12)];

    await all("ADD", early);
    await Promise.all([all("ADD", late), all("DEL", early), flushes()]);
    node.add(node.pod(), flannelConfig());
    for (const { pod, config } of late) node.succeeds("CHECK", pod, config);
    for (const { pod } of early) expect(traces(node, pod)).toEqual([]);
    await all("DEL", late);
    expect(hostPortState(node)).toEqual([]);
  });
});
