// Runs one call again and again, with a fault at each of its steps in turn.
import { expect } from "vitest";
import { sampled } from "../../support/effort.ts";
import { openNode, type CallOptions, type Pod, type Reply, type TestNode } from "../../support/index.ts";
import { expectFootprint, footprint } from "./footprint.ts";
import { expectEveryFaultStrikes, faultStruck, recordedSteps, RECORDING, type Step } from "./injection.ts";
import type { Setup } from "./setups.ts";

/** What comes before the call under test. */
export type Situation =
  "first ADD on a node" | "ADD" | "ADD that takes a dead pod's address" | "DEL" | "DEL of a vanished pod";

export interface Trial {
  node: TestNode;
  pod: Pod;
  bystanders: Pod[];
  reply: Reply;
  /** Counts the trials of a sweep. */
  number: number;
  /** Throws unless the node holds what it held before this pod, a dead pod's remains aside. */
  expectNoTrace: (when: string) => void;
}

const CONTESTED_ADDRESS = "IP=10.244.1.99";

/** A node that trials share. Unless it has to be new, it has a bystander, which no trial may harm. */
class Stage {
  readonly node: TestNode;
  readonly #config: Setup["config"];
  readonly #situation: Situation;
  readonly #bystander?: { pod: Pod; result: unknown };
  readonly #before: string[];

  constructor(node: TestNode, { config }: Setup, situation: Situation) {
    this.node = node;
    this.#config = config;
    this.#situation = situation;
    if (situation !== "first ADD on a node") {
      const pod = node.pod("bystander");
      this.#bystander = { pod, result: node.add(pod, config) };
    }
    this.#before = footprint(node);
  }

  #deadPod() {
    const dead = this.node.pod();
    this.node.add(dead, this.#config, { args: CONTESTED_ADDRESS });
    this.node.vanish(dead);
    return dead;
  }

  call(options: CallOptions, number: number): Trial {
    const { node } = this;
    const pod = node.pod();
    const verb = this.#situation.startsWith("DEL") ? "DEL" : "ADD";
    const dead = this.#situation === "ADD that takes a dead pod's address" ? this.#deadPod() : undefined;
    if (verb === "DEL") node.add(pod, this.#config);
    if (this.#situation === "DEL of a vanished pod") node.vanish(pod);
    const reply = node.cni(verb, pod, this.#config, { ...options, args: dead && CONTESTED_ADDRESS });
    const expectNoTrace = (when: string) => {
      if (dead) node.del(dead, this.#config);
      expectFootprint(node, this.#before, when);
      if (this.#bystander) node.check(this.#bystander.pod, this.#config, this.#bystander.result);
    };
    return { node, pod, bystanders: this.#bystander ? [this.#bystander.pod] : [], reply, number, expectNoTrace };
  }
}

export interface Fault {
  applies: (step: Step) => boolean;
  inject: (step: Step) => CallOptions;
  /** Throws if the outcome is wrong. It has to end with the pod deleted. */
  judge: (trial: Trial) => void;
}

export function sweep(setup: Setup, situation: Situation, fault: Fault) {
  return expectEveryFaultStrikes(() => sweepOnce(setup, situation, fault));
}

/** Returns the steps whose fault did not strike. */
async function sweepOnce(setup: Setup, situation: Situation, fault: Fault) {
  const openStage = async () => new Stage(await openNode(setup.node), setup, situation);
  let stage = await openStage();
  try {
    const rehearsal = stage.call(RECORDING, 0);
    expect(rehearsal.reply.error).toBeUndefined();
    const applies = (step: Step) => fault.applies(step) && (step.isFirewalls || setup.node?.firewall === undefined);
    const steps = sampled(recordedSteps(stage.node).filter(applies));
    stage.node.del(rehearsal.pod, setup.config);
    rehearsal.expectNoTrace("with no fault");

    const failures: string[] = [];
    const missed: Step[] = [];
    let isSpoilt = false;
    for (const [number, step] of steps.entries()) {
      if (isSpoilt || situation === "first ADD on a node") {
        stage.node.close();
        stage = await openStage();
      }
      try {
        const trial = stage.call(fault.inject(step), number);
        if (!faultStruck(stage.node)) missed.push(step);
        fault.judge(trial);
        isSpoilt = false;
      } catch (error) {
        failures.push(`at ${step.call} #${step.ordinal}, ${step.line}\n${(error as Error).message}`);
        isSpoilt = true;
      }
    }
    if (failures.length > 0) expect.fail(`${failures.length} of ${steps.length} steps:\n${failures.join("\n\n")}`);
    return missed;
  } finally {
    stage.node.close();
  }
}
