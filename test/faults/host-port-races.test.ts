// No lock guards host ports. So one call stands still at each of its changes in turn, while a rival runs from start to end.
import { expect } from "vitest";
import { releasedPlugins, RELEASES } from "../differential/support/released.ts";
import { IS_SOAK, sampled } from "../support/effort.ts";
import {
  firewallLines,
  FIREWALLS,
  flannelConfig,
  flushFirewall,
  HOST_PORT_RECORDS,
  hostPortRules,
  hostPortState,
  portChainOf,
  portmapConfig,
  publish,
  tcp,
  test,
  withEachFirewall,
  type CallOptions,
  type Pod,
  type Reply,
  type TestNode,
} from "../support/index.ts";
import { changesState, recordedSteps, RECORDING, type Step } from "./support/injection.ts";
import { pausing } from "./support/pause.ts";

const CONFIG = flannelConfig();
/** An ADD that restores other pods' ports, and does nothing else. Its result is not our bridge's, which would have done that. */
const PORTLESS = portmapConfig([], { ips: [] });
const STRANGER = { id: "stranger", netns: "/run/netns/none" };
const GC = portmapConfig(undefined, undefined, { cniVersion: "1.1.0" });

/** Our own table is written by the same code as those of iptables-nft, so only a soak races on it too. */
const RACED = FIREWALLS.filter((firewall) => IS_SOAK || firewall !== "nftables");

/** A change to the firewall or to a file. Other calls can see it. */
const isSharedChange = (step: Step) =>
  step.isFirewalls ? changesState(step) : ["pwrite64", "rename", "unlink"].includes(step.call);

interface Race {
  /** Brings the node into the same state each time. */
  prepare: () => void;
  slow: (options: CallOptions) => Promise<Reply>;
  rival: () => void;
  judge: () => void;
}

/** The slow call pauses just before every other change, when all that it has read may go stale. In a soak it pauses everywhere. */
async function race(node: TestNode, { prepare, slow, rival, judge }: Race) {
  prepare();
  await slow(RECORDING);
  const steps = recordedSteps(node);
  const points = steps.filter((_, n) => n + 1 < steps.length && (IS_SOAK || isSharedChange(steps[n + 1])));
  let overlaps = 0;
  for (const step of sampled(points, 2)) {
    try {
      prepare();
      const { reply, overlapped } = await pausing(node, step, slow, rival);
      expect(reply.error?.text).toBeUndefined();
      judge();
      if (overlapped) overlaps++;
    } catch (error) {
      throw new Error(`paused after ${step.call} #${step.ordinal}, ${step.line}: ${error.message}`, { cause: error });
    }
  }
  expect(overlaps, "races in which the rival came in between").toBeGreaterThan(0);
}

/** Attaches the pod, and returns portmap's config for it. */
const attach = (node: TestNode, pod: Pod, ...ports: number[]) =>
  portmapConfig(
    ports.map((port) => tcp(port)),
    node.add(pod, CONFIG),
  );

/** Makes the node one that has never had a host port. */
function forgetPorts(node: TestNode) {
  flushFirewall(node);
  node.remove(HOST_PORT_RECORDS);
}

const rulesOf = (node: TestNode, pod: Pod) => hostPortRules(node).filter((line) => line.includes(portChainOf(pod)));

withEachFirewall(() => {
  test.for(["deleted", "given other ports"])(
    "a restore does not bring back the old ports of a pod that is %s meanwhile",
    async (fate, { node }) => {
      const pod = node.pod();
      const config = attach(node, pod, 8080);
      const changed = portmapConfig([tcp(9090)], config.prevResult);
      await race(node, {
        prepare() {
          node.add(pod, config);
          flushFirewall(node);
        },
        slow: (options) => node.cniAsync("ADD", STRANGER, PORTLESS, options),
        rival() {
          node.del(pod, config);
          if (fate !== "deleted") node.add(pod, changed);
        },
        judge() {
          if (fate === "deleted") return expect(hostPortState(node)).toEqual([]);
          node.succeeds("CHECK", pod, changed);
          expect(hostPortRules(node).join("\n")).not.toMatch(/dports? 8080/);
        },
      });
    },
  );

  test("a DEL leaves nothing of ports that are restored meanwhile", async ({ node }) => {
    const pod = node.pod();
    const config = attach(node, pod, 8080);
    await race(node, {
      prepare() {
        node.add(pod, config);
        flushFirewall(node);
      },
      slow: (options) => node.cniAsync("DEL", pod, config, options),
      rival: () => node.add(STRANGER, PORTLESS),
      judge: () => expect(hostPortState(node)).toEqual([]),
    });
  });

  test.for([
    ["has a port", [8080]],
    ["has none", []],
  ] as const)("beside a first ADD that %s, another's ports work and are restored", async ([, ports], { node }) => {
    const [first, second] = node.pods(2);
    const configs = [ports.length > 0 ? attach(node, first, ...ports) : PORTLESS, attach(node, second, 9090)];
    const checkBoth = () => [first, second].forEach((pod, n) => node.succeeds("CHECK", pod, configs[n]));
    await race(node, {
      prepare: () => forgetPorts(node),
      slow: (options) => node.cniAsync("ADD", first, configs[0], options),
      rival: () => node.add(second, configs[1]),
      judge() {
        checkBoth();
        const jumps = firewallLines(node).filter((line) => /(jump|-j) CNI-(HOSTPORT|DN)-/.test(line));
        expect(jumps, "no jump is made twice").toEqual([...new Set(jumps)]);
        flushFirewall(node);
        node.add(STRANGER, PORTLESS);
        checkBoth();
      },
    });
  });

  test.for(["warm", "restoring"])(
    "a flush in the middle of a %s ADD fails nothing, and the next ADD mends it",
    async (kind, { node }) => {
      const [older, pod] = node.pods(2);
      const configs = [attach(node, older, 8080), attach(node, pod, 9090)];
      node.add(older, configs[0]);
      await race(node, {
        prepare() {
          node.del(pod, configs[1]);
          node.add(STRANGER, PORTLESS);
          if (kind === "restoring") flushFirewall(node);
        },
        slow: (options) => node.cniAsync("ADD", pod, configs[1], options),
        rival: () => flushFirewall(node),
        judge() {
          node.add(STRANGER, PORTLESS);
          [older, pod].forEach((each, n) => node.succeeds("CHECK", each, configs[n]));
        },
      });
    },
  );

  test.for(["portmap's GC", "a rival's ADD", "flannel's DEL"])(
    "%s, which removes a dead pod's ports, spares the pod that comes back with the same id and address",
    async (call, { node }) => {
      const rival = node.pod();
      const rivalConfig = attach(node, rival, 8080);
      const args = "IP=10.244.1.99";
      let pod = node.pod();
      let config = portmapConfig([tcp(8080)]);
      let lives = 0;
      const addAgain = () => {
        pod = node.pod(`life${++lives}`, pod.id);
        config = portmapConfig([tcp(8080)], node.add(pod, CONFIG, { args }));
        node.add(pod, config);
      };
      const calls = {
        "portmap's GC": (options) => node.cniAsync("GC", undefined, GC, options),
        "a rival's ADD": (options) => node.cniAsync("ADD", rival, rivalConfig, options),
        "flannel's DEL": (options) => node.cniAsync("DEL", pod, CONFIG, options),
      };
      await race(node, {
        prepare() {
          node.del(rival, rivalConfig);
          node.del(pod, CONFIG);
          addAgain();
          node.add(STRANGER, PORTLESS);
          node.vanish(pod);
        },
        slow: calls[call],
        rival: addAgain,
        judge() {
          node.succeeds("CHECK", pod, config);
          expect(node.list(HOST_PORT_RECORDS).map((name) => node.read(`${HOST_PORT_RECORDS}/${name}`))).toContainEqual(
            expect.stringMatching(`"container":"${pod.id}".*"closing":false`),
          );
        },
      });
    },
  );

  test("the move of 0.2.0's ports does not bring back those of a pod that is deleted meanwhile", async ({ node }) => {
    node.sh('mkdir /run/old; ln -s "$1/flannel" /run/old/portmap', releasedPlugins(RELEASES["0.2.0"]));
    const [leaving, staying] = node.pods(2);
    const old = { from: "/run/old" };
    const configs = [publish(node, leaving, [tcp(8080)], {}, old), publish(node, staying, [tcp(9090)], {}, old)];
    await race(node, {
      prepare() {
        forgetPorts(node);
        [leaving, staying].forEach((pod, n) => node.add(pod, configs[n], old));
      },
      slow: (options) => node.cniAsync("ADD", STRANGER, PORTLESS, options),
      rival: () => node.del(leaving, configs[0]),
      judge() {
        expect(rulesOf(node, leaving)).toEqual([]);
        node.succeeds("CHECK", staying, configs[1]);
      },
    });
  });
}, RACED);
