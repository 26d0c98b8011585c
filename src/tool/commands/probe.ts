// `flannelette probe` sends packets from a throwaway pod, and reports which targets answer.
import { announcingAdvice, privateRangeOf } from "../../diagnose/checks/cluster.ts";
import type { Address } from "../../ip/address.ts";
import { endpoint } from "../../ip/protocol.ts";
import { Snapshot } from "../../node/snapshot/snapshot.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { requireNetworks } from "../../node/spec/leases.ts";
import type { Network } from "../../node/spec/network.ts";
import { STOCK_ANNOTATION_PREFIX } from "../../node/spec/node-list.ts";
import { counted, distinct } from "../../node/wording.ts";
import { openNamespace } from "../../sys/namespace.ts";
import { type Endpoint, parseTarget, splitAtCommas } from "../options.ts";
import { tryCalls } from "../probe/connections.ts";
import { findNeeds, type Needs } from "../probe/needs.ts";
import { isFailure, plainTarget, type PortCall, type ProbeOutcome, type TargetKind } from "../probe/outcome.ts";
import { measurePaths, pingTargets } from "../probe/paths.ts";
import { Pinger } from "../probe/pinger.ts";
import { Progress } from "../probe/progress.ts";
import { outcomeJson, sayOutcomes } from "../probe/table.ts";
import { findTargets, type ProbeTargets, reviewLocalFailures, targetsOfNode } from "../probe/targets.ts";
import { deleteKilledProbes, type ThrowawayPod, withThrowawayPod } from "../probe/throwaway-pod.ts";
import type { Report } from "../report.ts";

/** The time limit is at least this. The fixed steps take up to 11.5 s, and the path MTU search gets the rest. */
const BASE_SECONDS = 15;
/** The node's own packets are sent last, and take up to this long. */
const NODE_STEP_MS = 2000;
const TARGETS_PER_SECOND = 500;
/** Peers fail for few reasons, and finding each one's takes a look at the routes. */
const MAX_ADVISED_PEERS = 10;

/** Whether only a default route leads to a private address. */
function isOnOtherPrivateNetwork(address: Address): boolean {
  using host = new Snapshot();
  return privateRangeOf(address) !== "" && !host.hasRouteOfItsOwn(address);
}

function adviceFor(outcome: ProbeOutcome, doctor: string): string {
  const { kind } = outcome.target;
  if (kind === "tcp") {
    return outcome.result === "refused"
      ? "a refusal means that nothing listens there, that the Service has no endpoints, or that a firewall rejects it"
      : `for a --target that is unreachable, \`${doctor}\` checks this node's part; a Service also needs kube-proxy`;
  }
  if (kind === "service")
    return `for a Service that fails, \`${doctor}\` traces its endpoints; run it on their nodes too`;
  if (outcome.sent === 0) return `the overlay is lost, and \`${doctor}\` tells how to get it back`;
  if (kind !== "peer") return `for a failure inside this node, \`${doctor}\` tells why`;
  if (outcome.result === "large-packets-lost") {
    return `large packets are lost between the nodes, unless \`${doctor}\` finds a wrong MTU here. Raise the MTU of that network; or lower that of the nodes' uplinks and tunnels by the missing bytes, restart flanneld and recreate the pods`;
  }
  if (outcome.target.node !== undefined && isOnOtherPrivateNetwork(outcome.target.node)) {
    const how = announcingAdvice("NODE", STOCK_ANNOTATION_PREFIX, "ADDRESS");
    return `a peer that is unreachable announces a private address of another network. If it is behind NAT, have it announce its public one: with ${how}. Otherwise run \`${doctor}\` on both nodes`;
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
  const advised = [
    ...failures.filter(({ target }) => target.kind !== "peer"),
    ...failures.filter(({ target }) => target.kind === "peer").slice(0, MAX_ADVISED_PEERS),
  ];
  for (const advice of distinct(advised.map((outcome) => adviceFor(outcome, doctor)))) report.say(advice);
}

/** Lists what was not tried, so that a table without failures is not taken to prove more than it does. */
function sayUntried(report: Report, network: Network, found: ProbeTargets, needs: Needs): void {
  const lacks = (kind: TargetKind): boolean => !found.targets.some((target) => target.kind === kind);
  const untried = found.wholeNetworkRoutes.map(
    (route) => `the nodes behind the route to ${route.text}, which names none: pass a pod on one as --target`,
  );
  if (lacks("peer") && untried.length + needs.losses.length === 0 && network.isFlannel)
    untried.push("other nodes: this one knows of none");
  if (lacks("pod")) untried.push("a local pod: there is none that pods may reach");
  untried.push(...needs.untried);
  report.set("untried", untried);
  for (const what of untried) report.say(`not tried: ${what}`, "warning");
}

function sendFrom(
  report: Report,
  network: Network,
  pod: ThrowawayPod,
  endpoints: Endpoint[],
  directories: Directories,
): void {
  const needs = findNeeds(directories, network);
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
  using hostNamespace = openNamespace("/proc/self/ns/net");
  using nodePinger = new Pinger(hostNamespace, progress);
  const asked = endpoints.map(({ address, port }): PortCall => {
    const target = plainTarget("tcp", endpoint(address, port), address);
    return { target, port, isUdp: false, tries: 1, mayBeClosed: false };
  });
  const calls = tryCalls(pod.namespace, [...needs.calls, ...asked], progress);
  const echoes = reviewLocalFailures(measurePaths(pinger, found.targets, pod.mtu, deadline - NODE_STEP_MS));
  const fromNode = pingTargets(nodePinger, targetsOfNode(network, pod.ips, echoes));
  const outcomes = [...echoes, ...needs.losses, ...fromNode, ...calls];
  report.gap();
  sayOutcomes(report, outcomes);
  sayUntried(report, network, found, needs);
  sayVerdict(report, outcomes, toolCommand(directories, "doctor"));
}

export function probe(report: Report, directories: Directories, targets: readonly string[]): void {
  const endpoints = splitAtCommas(targets).map((typed) => parseTarget(typed));
  // Only the first network is probed. The others give pods additional interfaces.
  for (const network of requireNetworks(directories).slice(0, 1)) {
    if (network.file.origin === "guessed")
      throw new Error(
        `the config of ${network.conf.name} is lost, so no pod can be added to it: pass its directory as --conf-dir`,
      );
    report.set("config", network.file.path);
    deleteKilledProbes(network, directories);
    withThrowawayPod(network, directories, (pod) => sendFrom(report, network, pod, endpoints, directories));
  }
}
