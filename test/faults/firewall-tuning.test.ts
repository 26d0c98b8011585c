// firewall and tuning with a kill before each change, or a failure at each step.
import { describe, expect } from "vitest";
import { sampled } from "../support/effort.ts";
import {
  admitted,
  attach,
  type CallOptions,
  chainedFiles,
  CHECKOUT,
  type Container,
  dropForwarded,
  expectNotAdmitted,
  flushFirewall,
  hostVeth,
  link,
  numberedNetwork,
  removeContainer,
  rulesNaming,
  test,
  type TestNode,
  withEachFirewall,
} from "../support/index.ts";
import { startFirewalld } from "../tool/firewall-managers.ts";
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
import { pausing } from "./support/pause.ts";

type Verb = "ADD" | "DEL";

interface Sweep {
  /** Makes a container that is ready for the call. */
  prepare: () => Container;
  verb: Verb;
  applies: (step: Step) => boolean;
  inject: (step: Step) => CallOptions;
  /** Throws if the outcome is wrong. It has to end with the container deleted. */
  judge: (container: Container, when: string, hasFailed: boolean, number: number) => void;
}

function sweep(node: TestNode, { prepare, verb, applies, inject, judge }: Sweep) {
  return expectEveryFaultStrikes(() => {
    const rehearsed = prepare();
    node.succeeds(verb, rehearsed.pod, rehearsed.config, RECORDING);
    const steps = recordedSteps(node).filter(applies);
    expect(steps.length).toBeGreaterThan(2);
    removeContainer(node, rehearsed);
    return (applies === canFail ? sampled(steps, 10) : steps).filter((step, number) => {
      const container = prepare();
      const reply = node.cni(verb, container.pod, container.config, inject(step));
      const isMissed = !faultStruck(node);
      judge(container, step.line, reply.status !== 0, number);
      return isMissed;
    });
  });
}

/** Deletes the container with no prevResult and no namespace, in turn with its own plugin first and with bridge alone. */
function deleteBlindly(node: TestNode, { pod, config, network }: Container, number: number) {
  if (number % 2 === 0) node.del(pod, { ...config, prevResult: undefined }, { netns: "" });
  node.del(pod, network, { netns: "" });
}

const POLICY = { ingressPolicy: "same-bridge" };

withEachFirewall((firewall) => {
  const stage = (node: TestNode, verb: Verb) => {
    if (firewall !== "nftables") dropForwarded(node, firewall);
    const bystander = admitted(node, POLICY, numberedNetwork(2, true));
    const prepare = () =>
      verb === "DEL"
        ? admitted(node, POLICY, numberedNetwork(1, true))
        : attach(node, "firewall", POLICY, numberedNetwork(1, true));
    const expectGone = (container: Container, when: string) => {
      expectNotAdmitted(node, container, when);
      expect(
        [rulesNaming(node, "br1"), rulesNaming(node, container.address6), chainedFiles(node).length],
        when,
      ).toEqual([[], [], 1]);
      node.succeeds("CHECK", bystander.pod, bystander.config);
    };
    return { prepare, expectGone };
  };

  test.for(["ADD", "DEL"] as const)(
    "firewall's %s, killed before any change, leaves nothing after a DEL",
    async (verb, { node }) => {
      const { prepare, expectGone } = stage(node, verb);
      await sweep(node, {
        prepare,
        verb,
        applies: changesState,
        inject: killedBefore,
        judge(container, when, _hasFailed, number) {
          deleteBlindly(node, container, number);
          expectGone(container, when);
        },
      });
    },
  );

  // These two differ little from one kind of firewall to another.
  if (firewall !== "iptables-nft") return;

  test("with any one system call failing, firewall's ADD is whole or is undone", async ({ node }) => {
    const { prepare, expectGone } = stage(node, "ADD");
    await sweep(node, {
      prepare,
      verb: "ADD",
      applies: canFail,
      inject: failingAt,
      judge(container, when, hasFailed) {
        if (hasFailed) expectNotAdmitted(node, container, when);
        else node.succeeds("CHECK", container.pod, container.config);
        removeContainer(node, container);
        expectGone(container, when);
      },
    });
  });

  test("an ADD that is killed while it heals leaves the healing to the next", async ({ node }) => {
    const bystander = admitted(node, POLICY, numberedNetwork(2, true));
    await sweep(node, {
      prepare() {
        flushFirewall(node);
        return attach(node, "firewall", {}, numberedNetwork(1, true));
      },
      verb: "ADD",
      applies: changesState,
      inject: killedBefore,
      judge(container) {
        node.add(container.pod, container.config);
        for (const { pod, config } of [bystander, container]) node.succeeds("CHECK", pod, config);
        removeContainer(node, container);
      },
    });
  });
});

test("under firewalld, an ADD or DEL that is killed before any change or message leaves no source after a DEL", async ({
  node,
}) => {
  startFirewalld(node);
  const ask = [
    "--dest=org.fedoraproject.FirewallD1",
    "/org/fedoraproject/FirewallD1",
    "org.fedoraproject.FirewallD1.zone.getSources",
  ];
  for (const verb of ["ADD", "DEL"] as const) {
    await sweep(node, {
      prepare: () => (verb === "DEL" ? admitted(node) : attach(node, "firewall")),
      verb,
      applies: (step) => changesState(step) || step.line.includes("MSG_NOSIGNAL"),
      inject: killedBefore,
      judge(container, when, _hasFailed, number) {
        deleteBlindly(node, container, number);
        expect(node.must(["dbus-send", "--system", "--print-reply", ...ask, "string:trusted"]), when).not.toContain(
          "/32",
        );
        expect(chainedFiles(node), when).toEqual([]);
      },
    });
  }
});

describe("tuning", () => {
  const OPTIONS = { mac: "02:00:00:00:00:aa", mtu: 1400, promisc: true, sysctl: { "net.core.somaxconn": "500" } };
  const prepareFor = (node: TestNode, verb: Verb) => () => {
    const container = attach(node, "tuning", OPTIONS);
    if (verb === "DEL") node.add(container.pod, container.config);
    return container;
  };
  const expectUntuned = (node: TestNode, { pod, result }: Container, when: string) => {
    const { address, mtu, flags } = link(pod, "eth0");
    expect([address, mtu, flags.includes("PROMISC"), hostVeth(node, pod).mtu, chainedFiles(node)], when).toEqual([
      result.interfaces[2].mac,
      1500,
      false,
      1500,
      [],
    ]);
  };

  test.for(["ADD", "DEL"] as const)(
    "%s, killed before any change, can be repeated and undone",
    async (verb, { node }) => {
      await sweep(node, {
        prepare: prepareFor(node, verb),
        verb,
        applies: changesState,
        inject: killedBefore,
        judge(container, when, _hasFailed, number) {
          if (verb === "ADD" && number % 2 === 1)
            node.check(container.pod, container.config, node.add(container.pod, container.config));
          node.del(container.pod, container.config);
          expectUntuned(node, container, when);
          node.del(container.pod, container.network);
        },
      });
    },
  );

  test("with any one system call failing, ADD is whole or is undone", async ({ node }) => {
    await sweep(node, {
      prepare: prepareFor(node, "ADD"),
      verb: "ADD",
      applies: canFail,
      inject: failingAt,
      judge(container, when, hasFailed) {
        if (!hasFailed) {
          node.succeeds("CHECK", container.pod, container.config);
          node.del(container.pod, container.config);
        }
        expectUntuned(node, container, when);
        node.del(container.pod, container.network);
      },
    });
  });
});

describe("a call of firewall that another overtakes", () => {
  /** Pauses a call at each step in turn. `arrange` returns its container, what happens meanwhile, and a judge. */
  async function overtake(
    node: TestNode,
    verb: Verb,
    arrange: () => { own: Container; meanwhile: () => void; judge: (when: string) => void },
  ) {
    node.useFirewall("iptables-nft");
    const rehearsal = arrange();
    node.succeeds(verb, rehearsal.own.pod, rehearsal.own.config, RECORDING);
    const steps = recordedSteps(node).filter((step) =>
      step.isFirewalls ? step.call === "sendto" : ["rename", "unlink", "getdents64"].includes(step.call),
    );
    expect(steps.length).toBeGreaterThan(5);
    rehearsal.meanwhile();
    rehearsal.judge("with no pause");
    for (const step of sampled(steps, 2)) {
      const { own, meanwhile, judge } = arrange();
      const { reply } = await pausing(
        node,
        step,
        (options) => node.cniAsync(verb, own.pod, own.config, options),
        meanwhile,
      );
      expect(reply.error, step.line).toBeUndefined();
      judge(`paused after ${step.call} #${step.ordinal}`);
    }
  }

  test("does not admit a container again that is deleted meanwhile", ({ node }) =>
    overtake(node, "ADD", () => {
      const leaving = admitted(node, {}, numberedNetwork(2));
      flushFirewall(node);
      const own = attach(node, "firewall");
      return {
        own,
        meanwhile: () => removeContainer(node, leaving),
        judge(when) {
          expectNotAdmitted(node, leaving, when);
          node.succeeds("CHECK", own.pod, own.config);
          removeContainer(node, own);
        },
      };
    }));

  test("takes nothing from a new container that gets the address and the policy meanwhile", ({ node }) =>
    overtake(node, "DEL", () => {
      const own = admitted(node, POLICY);
      node.vanish(own.pod);
      let next: Container;
      return {
        own,
        meanwhile() {
          next = attach(node, "firewall", POLICY, own.network, { args: `IP=${own.address}` });
          node.add(next.pod, next.config);
        },
        judge(when) {
          expect(node.cni("CHECK", next.pod, next.config).error, when).toBeUndefined();
          removeContainer(node, next);
          expectNotAdmitted(node, next, when);
        },
      };
    }));
});

test("on a kernel without nftables, firewall works through iptables-legacy", ({ node }) => {
  node.useFirewall("iptables-legacy");
  node.must(["gcc", "-pipe", "-o", "/run/launcher", `${CHECKOUT}/test/healing/without-nftables.c`], {
    env: { TMPDIR: "/run" },
  });
  const call = { wrapper: ["/run/launcher"] };
  const container = admitted(node, POLICY, numberedNetwork(1, true), call);
  node.succeeds("CHECK", container.pod, container.config, call);
  expect(rulesNaming(node, container.address)).toHaveLength(2);
  node.del(container.pod, container.config, call);
  expectNotAdmitted(node, container);
});
