// flannelette probe
import { jsonList, jsonNumber, jsonString, jsonStrings } from "../../json/value.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { requireNetworks } from "../../node/spec/leases.ts";
import type { Network } from "../../node/spec/network.ts";
import { type Endpoint, parseTarget } from "../options.ts";
import { isFailure, type ProbeOutcome, type TargetKind } from "../probe/outcome.ts";
import { measurePaths } from "../probe/paths.ts";
import { Pinger } from "../probe/pinger.ts";
import { Progress } from "../probe/progress.ts";
import { outcomeJson, sayTable } from "../probe/table.ts";
import { excuseLocalPods, findTargets, type Survey } from "../probe/targets.ts";
import { tryConnections } from "../probe/tcp.ts";
import { deleteKilledProbes, type ThrowawayPod, withThrowawayPod } from "../probe/throwaway-pod.ts";
import type { Report } from "../report.ts";
import { counted } from "../../node/wording.ts";

/** The fixed steps wait for 9.5 s at worst. The search for the size that passes gets what they leave. */
const BASE_SECONDS = 15;
const TARGETS_PER_SECOND = 500;

/** What the operator can do next, once for each kind of failure. */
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

function sayVerdict(report: Report, directories: Directories, outcomes: readonly ProbeOutcome[]): void {
  const failures = outcomes.filter((outcome) => isFailure(outcome));
  report.isFine = failures.length === 0;
  report.set("failures", jsonNumber(failures.length));
  report.set("results", jsonList(outcomes.map((outcome) => outcomeJson(outcome))));
  report.gap();
  report.say(`${failures.length} of ${counted(outcomes.length, "target")} failed`, report.isFine ? "good" : "bad");
  const doctor = toolCommand(directories, "doctor");
  for (const advice of new Set<string>(failures.map((outcome) => adviceFor(outcome, doctor)))) report.say(advice);
}

/** So that a table without failures is not taken for more than it shows. */
function sayUntried(report: Report, network: Network, survey: Survey): void {
  const lacks = (kind: TargetKind): boolean => !survey.targets.some((target) => target.kind === kind);
  const untried = survey.unlisted.map(
    (route) => `the nodes behind the route to ${route.text}, which names none: pass a pod on one as --target`,
  );
  if (lacks("peer") && untried.length === 0 && network.isFlannel) untried.push("other nodes: this one knows of none");
  if (lacks("pod")) untried.push("a local pod: there is none that pods may reach");
  report.set("untried", jsonStrings(untried));
  for (const what of untried) report.say(`not tried: ${what}`, "warning");
}

function sendFrom(
  report: Report,
  directories: Directories,
  network: Network,
  pod: ThrowawayPod,
  endpoints: readonly Endpoint[],
): void {
  const survey = findTargets(network, pod.ips);
  const seconds = BASE_SECONDS + Math.floor(survey.targets.length / TARGETS_PER_SECOND);
  const addresses = pod.ips.map((ip) => ip.address.address.text);
  report.set("addresses", jsonStrings(addresses));
  report.set("mtu", jsonNumber(pod.mtu));
  report.set("timeLimitSeconds", jsonNumber(seconds));
  report.say(
    `from a pod of ${network.file.path} at ${addresses.join(" and ")} with MTU ${pod.mtu}, within ${seconds} s`,
  );

  const deadline = performance.now() + seconds * 1000;
  using progress = new Progress(deadline);
  using pinger = new Pinger(pod.namespace, progress);
  const connections = tryConnections(pod.namespace, endpoints, progress);
  const outcomes = [...excuseLocalPods(measurePaths(pinger, survey.targets, pod.mtu, deadline)), ...connections];
  report.gap();
  sayTable(report, outcomes);
  sayUntried(report, network, survey);
  sayVerdict(report, directories, outcomes);
}

export function probe(report: Report, directories: Directories, targets: readonly string[]): void {
  const endpoints = targets.flatMap((typed) => typed.split(",")).map((typed) => parseTarget(typed));
  // Further networks are for second interfaces.
  for (const network of requireNetworks(directories).slice(0, 1)) {
    report.set("config", jsonString(network.file.path));
    deleteKilledProbes(network, directories);
    withThrowawayPod(network, directories, (pod) => {
      sendFrom(report, directories, network, pod, endpoints);
    });
  }
}
