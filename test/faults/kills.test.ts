import { describe, test } from "vitest";
import { SEED } from "../support/effort.ts";
import { keeping } from "../support/index.ts";
import { changesState, killedBefore } from "./support/injection.ts";
import { HOST_LOCAL, IN_PID_NAMESPACE, STOCK, WITH_IPTABLES, WITH_RULES, type Setup } from "./support/setups.ts";
import { sweep, type Situation, type Trial } from "./support/sweep.ts";

/** Ways in which the DEL after a kill may come. */
const SEQUELS: ((trial: Trial, setup: Setup) => void)[] = [
  ({ node, pod }, { config }) => node.del(pod, config),
  ({ node, pod }, { config }) => node.del(pod, config, { netns: "" }),
  ({ node, pod }, { config }) => {
    const next = node.pod();
    const result = node.add(next, config);
    node.del(pod, config);
    node.check(next, config, result);
    node.del(next, config);
  },
];

const ALL_SITUATIONS: Situation[] = [
  "first ADD on a node",
  "ADD",
  "ADD that takes a dead pod's address",
  "DEL",
  "DEL of a vanished pod",
];

const CASES: [Setup, Situation[]][] = [
  [STOCK, ["first ADD on a node", "ADD", "DEL"]],
  [WITH_RULES, ALL_SITUATIONS],
  [IN_PID_NAMESPACE, ["DEL"]],
  ...WITH_IPTABLES.map((setup): [Setup, Situation[]] => [setup, ALL_SITUATIONS]),
  [HOST_LOCAL, ["first ADD on a node", "ADD", "DEL"]],
];

describe.for(CASES.map(([setup, situations]) => ({ ...setup, situations })))("$name", (setup) => {
  test.for(setup.situations)("%s, killed before any change, leaves nothing once DEL has run", (situation) =>
    sweep(setup, situation, {
      applies: changesState,
      inject: killedBefore,
      judge(trial) {
        SEQUELS[(SEED + trial.number) % SEQUELS.length](trial, setup);
        trial.expectNoTrace("after DEL");
      },
    }),
  );
});

test.for<Situation>(["ADD", "DEL"])(
  "%s, killed before any change, leaves nothing once GC has left it out",
  (situation) =>
    sweep(WITH_RULES, situation, {
      applies: changesState,
      inject: killedBefore,
      judge({ node, bystanders, expectNoTrace }) {
        node.succeeds("GC", undefined, keeping(WITH_RULES.config, bystanders));
        expectNoTrace("after GC");
      },
    }),
);
