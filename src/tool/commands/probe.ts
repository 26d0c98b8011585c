// `flannelette probe` sends packets from a throwaway pod, and reports which targets answer.
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { requireNetworks } from "../../node/spec/leases.ts";
import type { Network } from "../../node/spec/network.ts";
import { counted, distinct } from "../../node/wording.ts";
import { type Endpoint, parseTarget, splitAtCommas } from "../options.ts";
import { isFailure, type ProbeOutcome, type TargetKind } from "../probe/outcome.ts";
import { measurePaths } from "../probe/paths.ts";
import { Pinger } from "../probe/pinger.ts";
import { Progress } from "../probe/progress.ts";
import { outcomeJson, sayOutcomes } from "../probe/table.ts";
import { findTargets, type ProbeTargets, reviewLocalFailures } from "../probe/targets.ts";
import { tryConnections } from "../probe/tcp.ts";
import { deleteKilledProbes, type ThrowawayPod, withThrowawayPod } from "../probe/throwaway-pod.ts";
import type { Report } from "../report.ts";

/** The time limit is at least this. The fixed steps take up to 9.5 s, and the path MTU search gets the rest. */
const BASE_SECONDS = 15;
const TARGETS_PER_SECOND = 500;

function adviceFor(outcome: ProbeOutcome, doctor: string): string {
  const { kind } = outcome.target;
  if (kind === "tcp") {
    return outcome.result === "refused"
      ? "a refusal means that nothing listens there, that the Service has no endpoints, or that a firewall rejects it"
      : `for a --target that is unreachable, \`${doctor}\` checks this node's part; a Service also needs kube-proxy`;
  }
  if (kind !== "peer") return `for a failure inside this node, \`${doctor}\` tells why`;
  if (outcome.result === "large-packets-lost") {
    return `large packets are lost between the nodes, unless \`${doctor}\` finds a wrong MTU here. Raise the MTU of that network; or lower that of the nodes' uplinks by the missing bytes, restart flanneld and recreate the pods`;
  }
  return `for a peer that is unreachable, run \`${doctor}\` on both nodes. If both are sound, the network between them drops the overlay's packets (for VXLAN, UDP to its port), or the peer's tunnel has a new MAC, which restarting flanneld here picks up`;
}

function sayVerdict(report: Report, outcomes: readonly ProbeOutcome[], doctor: string): void {
  const failures = outcomes.filter((outcome) => isFailure(outcome));
  report.isFine = failures.length === 0;
  report.set("failures", failures.length);
  const results = outcomes.map((outcome) => outcomeJson(outcome));
  report.set("results", results);
  report.gap();
  report.say(`${failures.length} of ${counted(outcomes.length, "target")} failed`, report.isFine ? "good" : "bad");
  for (const advice of distinct(failures.map((outcome) => adviceFor(outcome, doctor)))) report.say(advice);
}

/** Lists what was not tried, so that a table without failures is not taken to prove more than it does. */
function sayUntried(report: Report, network: Network, found: ProbeTargets): void {
  const lacks = (kind: TargetKind): boolean => !found.targets.some((target) => target.kind === kind);
  const untried = found.wholeNetworkRoutes.map(
    (route) => `the nodes behind the route to ${route.text}, which names none: pass a pod on one as --target`,
  );
  if (lacks("peer") && untried.length === 0 && network.isFlannel) untried.push("other nodes: this one knows of none");
  if (lacks("pod")) untried.push("a local pod: there is none that pods may reach");
  report.set("untried", untried);
  for (const what of untried) report.say(`not tried: ${what}`, "warning");
}

function sendFrom(report: Report, network: Network, pod: ThrowawayPod, endpoints: Endpoint[], doctor: string): void {
  const found = findTargets(network, pod.ips);
  const seconds = BASE_SECONDS + Math.floor(found.targets.length / TARGETS_PER_SECOND);
  const addresses = pod.ips.map((ip) => ip.address.address.text);
  report.set("addresses", addresses);
  report.set("mtu", pod.mtu);
  report.set("timeLimitSeconds", seconds);
  report.say(
    `from a pod of ${network.file.path} at ${addresses.join(" and ")} with MTU ${pod.mtu}, within ${seconds} s`,
  );

  const deadline = performance.now() + seconds * 1000;
  using progress = new Progress(deadline);
  using pinger = new Pinger(pod.namespace, progress);
  const connections = tryConnections(pod.namespace, endpoints, progress);
  const outcomes = [...reviewLocalFailures(measurePaths(pinger, found.targets, pod.mtu, deadline)), ...connections];
  report.gap();
  sayOutcomes(report, outcomes);
  sayUntried(report, network, found);
  sayVerdict(report, outcomes, doctor);
}

export function probe(report: Report, directories: Directories, targets: readonly string[]): void {
  const endpoints = splitAtCommas(targets).map((typed) => parseTarget(typed));
  const doctor = toolCommand(directories, "doctor");
  // Only the first network is probed. The others give pods additional interfaces.
  for (const network of requireNetworks(directories).slice(0, 1)) {
    report.set("config", network.file.path);
    deleteKilledProbes(network, directories);
    withThrowawayPod(network, directories, (pod) => sendFrom(report, network, pod, endpoints, doctor));
  }
}
