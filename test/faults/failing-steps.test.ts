import { describe, expect, test } from "vitest";
import { linkNames, type Reply } from "../support/index.ts";
import { canFail, failingAt, failingFrom } from "./support/injection.ts";
import { HOST_LOCAL, IN_PID_NAMESPACE, STOCK, WITH_IPTABLES, WITH_RULES, type Setup } from "./support/setups.ts";
import { sweep, type Situation } from "./support/sweep.ts";

/** 5 is a disk or kernel failure. An unreadable subnet.env has 7, and a namespace that cannot be opened has 8. */
function expectIoError({ error }: Reply) {
  const code = /subnet\.env/.test(error!.text) ? 7 : /failed to open netns/.test(error!.text) ? 8 : 5;
  expect(error!.code, error!.text).toBe(code);
}

const ADDS: [Setup, Situation][] = [
  [STOCK, "ADD"],
  [WITH_RULES, "first ADD on a node"],
  ...WITH_IPTABLES.map((setup): [Setup, Situation] => [setup, "ADD"]),
  [HOST_LOCAL, "ADD"],
];

const DELS: [Setup, Situation][] = [
  [WITH_RULES, "DEL"],
  [IN_PID_NAMESPACE, "DEL of a vanished pod"],
  ...WITH_IPTABLES.map((setup): [Setup, Situation] => [setup, "DEL"]),
  [HOST_LOCAL, "DEL"],
];

const named = ([setup, situation]: [Setup, Situation]) => ({ ...setup, situation });

describe("with any one system call failing", () => {
  test.for(ADDS.map(named))("$situation succeeds whole, or undoes itself ($name)", (setup) =>
    sweep(setup, setup.situation, {
      applies: canFail,
      inject: failingAt,
      judge({ node, pod, reply, expectNoTrace }) {
        if (reply.error) {
          expectIoError(reply);
          expect(linkNames(pod)).not.toContain("eth0");
          expectNoTrace(`after "${reply.error.text}" ${reply.stderr}`);
        } else {
          node.check(pod, setup.config, reply.json);
          node.del(pod, setup.config);
          expectNoTrace("after an ADD that succeeded, and DEL");
        }
      },
    }),
  );

  test.for(DELS.map(named))("$situation finishes, or says so and can be repeated ($name)", (setup) =>
    sweep(setup, setup.situation, {
      applies: canFail,
      inject: failingAt,
      judge({ node, pod, reply, expectNoTrace }) {
        if (reply.error) {
          expectIoError(reply);
          node.del(pod, setup.config);
        }
        expectNoTrace(reply.error ? `after "${reply.error.text}" and a second DEL` : "after a DEL that succeeded");
      },
    }),
  );
});

test("an ADD that cannot even undo itself is cleared away by DEL", () =>
  sweep(WITH_RULES, "ADD", {
    applies: (step) => step.call === "sendto" || step.call === "openat",
    inject: failingFrom,
    judge({ node, pod, reply, expectNoTrace }) {
      if (reply.error) expectIoError(reply);
      else node.check(pod, WITH_RULES.config, reply.json);
      node.del(pod, WITH_RULES.config, { netns: "" });
      expectNoTrace("after DEL");
    },
  }));
