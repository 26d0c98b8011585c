// One run of random steps on a fresh pair of twins, with the probes after each step.
import { openNode } from "../../support/index.ts";
import { within } from "../../support/deadline.ts";
import type { Random } from "../../support/random.ts";
import { ADMINISTRATOR } from "./administrator.ts";
import type { Fate } from "./agent.ts";
import { NETWORKS, type LastingFlow } from "./model.ts";
import { listProbes, type Probe } from "./probes.ts";
import { PROGRAMS } from "./programs.ts";
import { RULES } from "./rules.ts";
import { RUNTIME } from "./runtime.ts";
import { Scene } from "./scene.ts";
import { Twin, type Backend } from "./twin.ts";
import { howWorse } from "./verdict.ts";

const ACTS = { ...RUNTIME, ...RULES, ...PROGRAMS, ...ADMINISTRATOR };
const SUBNET = { FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: NETWORKS.cbr0.subnet.replace(".0/", ".1/") };

/**
 * How long silence has to last, in each round. A packet that fares worse is sent again on both twins, and counts only if
 * it does so in every round. So a busy machine can hide a difference for a step, but cannot make one up.
 */
const QUIET_MS = [15, 300, 1500, 5000];

/** A step takes seconds. This is longer than the limit on one command, so that a command that hangs is named. */
const STEP_LIMIT_MS = 180_000;

/** How often each act has happened, and each kind of fate. */
export type Tally = Record<string, number>;

function count(tally: Tally, event: string) {
  tally[event] = (tally[event] ?? 0) + 1;
}

function describeFate({ receiver, source, isAnswered }: Fate) {
  return receiver ? `${receiver} sees ${source}${isAnswered ? "" : ", and its answer is lost"}` : "nobody gets it";
}

function describeProbe({ packet: { protocol, from, sourcePort, address, port }, claims }: Probe) {
  const meant = claims.map(({ receiver }) => receiver).join(" or ") || "nobody";
  return `${protocol} from ${from}${sourcePort ? `:${sourcePort}` : ""} to ${address}:${port}, meant for ${meant}`;
}

/** A flow on which the twins have come to differ has no common past to be judged by, so a new one replaces it. */
function follow(flow: LastingFlow, isSameOnBoth: boolean, fate: Fate) {
  flow.receiver = isSameOnBoth ? fate.receiver : undefined;
  if (!isSameOnBoth) flow.sourcePort++;
}

async function compare(scene: Scene, tally: Tally) {
  let suspects = listProbes(scene.model);
  let findings: string[] = [];
  for (const quietMs of QUIET_MS) {
    const packets = suspects.map(({ packet }) => packet);
    const [theirs, ours] = await scene.both((twin) => twin.send(packets, quietMs));
    findings = [];
    suspects = suspects.filter((probe, i) => {
      const [theirFate, ourFate] = [describeFate(theirs[i]), describeFate(ours[i])];
      const how = howWorse(probe, theirs[i], ours[i]);
      if (how) findings.push(`${describeProbe(probe)}: ${how}\n  upstream: ${theirFate}\n  ours: ${ourFate}`);
      else if (theirFate !== ourFate) count(tally, "packets that fare otherwise, but no worse");
      else count(tally, ours[i].isAnswered ? "packets that both answer" : "packets that neither answers");
      if (probe.flow && !how) follow(probe.flow, theirFate === ourFate, ours[i]);
      return how !== undefined;
    });
    if (suspects.length === 0) return;
  }
  throw new Error(`${findings.length} packets fare worse with us:\n${findings.slice(0, 6).join("\n")}`);
}

async function describeFailure(scene: Scene, title: string, error: Error) {
  const dump =
    "iptables-save; nft list table ip flannelette; grep . /proc/sys/net/ipv4/conf/*/route_localnet | grep :1";
  const [theirs, ours] = await scene.both((twin) =>
    within(STEP_LIMIT_MS, "listing the rules", twin.attempt(`set +e; ${dump}`)).then(({ stdout }) => stdout, String),
  );
  const sections = [
    `${title}: ${error.message}`,
    `The steps:\n${scene.steps.join("\n")}`,
    `Upstream's twin:\n${theirs}`,
    `Our twin:\n${ours}`,
  ];
  return sections.join("\n\n");
}

/** Throws at the first step that hangs, or after which a packet fares worse. The error starts with `title`, and lists the steps. */
export async function runEpisode(title: string, backend: Backend, random: Random, steps: number, tally: Tally) {
  using theirNode = await openNode({ subnet: SUBNET });
  using ourNode = await openNode({ subnet: SUBNET });
  const scene = new Scene(
    backend,
    random,
    new Twin(theirNode, backend, "upstream"),
    new Twin(ourNode, backend, "ours"),
  );
  try {
    await within(
      STEP_LIMIT_MS,
      "the boot",
      scene.both((twin) => twin.boot()),
    );
    for (let step = 0; step < steps; step++) {
      const weights = Object.entries(ACTS).map(([name, act]) => [name, act.weight(scene)]);
      const name = random.weighted(Object.fromEntries(weights));
      await within(STEP_LIMIT_MS, `the act "${name}"`, ACTS[name].run(scene));
      count(tally, name);
      await within(STEP_LIMIT_MS, `probing after "${name}"`, compare(scene, tally));
    }
  } catch (error) {
    throw new Error(await describeFailure(scene, title, error), { cause: error });
  }
}
