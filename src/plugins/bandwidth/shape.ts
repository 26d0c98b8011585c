// bandwidth's ADD, which shapes the pod's host veth, and its CHECK.
import { compareShaping } from "../../attachments/shaping/compare.ts";
import { shapeVeth } from "../../attachments/shaping/install.ts";
import { hostEndOf, openPodNamespace, routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { chainedResult, previousResult } from "../../cni/result-parse.ts";
import { mergeResults, noDns, plainInterface, type Result } from "../../cni/result.ts";
import { hasLimit, parseLimits } from "../../config/bandwidth.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";

/** Returns the host's end of the pod's interface, which an earlier plugin must have reported. */
function shapedVeth(host: Netlink, call: Call, previous: Result, failureCode: number): Link {
  const advice = "bandwidth must follow a plugin that makes a veth, at cniVersion 0.3.0 or later";
  const refusal = (problem: string): CniError => new CniError(failureCode, problem, advice);
  if (previous.interfaces.length === 0) throw refusal("no interfaces provided");

  using namespace = openPodNamespace(call.netns);
  using pod = routeSocketIn(namespace);
  const ifName = call.attachment.ifName;
  const podEnd = linkByName(pod, ifName);
  if (podEnd?.kind !== "veth") {
    const cause = podEnd === undefined ? "the pod has no such link" : "it is not a veth";
    throw refusal(`container interface ${ifName} has no veth peer: ${cause}`);
  }
  const veth = hostEndOf(host, namespace, podEnd);
  const isReported = previous.interfaces.some((entry) => entry.sandbox === "" && entry.name === veth?.name);
  if (veth === undefined || !isReported) throw refusal("no veth peer of container interface found in host ns");
  return veth;
}

export function shape(call: Call): Result {
  const limits = parseLimits(call.conf);
  const previous = chainedResult(call.conf);
  if (!hasLimit(limits)) return previous;
  using host = openNetlink(NETLINK_ROUTE);
  const ifb = shapeVeth(host, call.attachment, shapedVeth(host, call, previous, INVALID_CONFIG), limits);
  if (ifb === undefined) return previous;
  const interfaces = [plainInterface(ifb.name, ifb.mac, "")];
  return mergeResults(previous, { version: previous.version, interfaces, ips: [], routes: [], dns: noDns() });
}

export function checkShaping(call: Call): void {
  const limits = parseLimits(call.conf);
  const previous = previousResult(call.conf);
  if (previous === undefined) {
    throw call.conf.root.get("prevResult").invalid("must be called as a chained plugin", "pass the result of ADD");
  }
  if (!hasLimit(limits)) return;
  using host = openNetlink(NETLINK_ROUTE);
  const veth = shapedVeth(host, call, previous, CHECK_FAILED);
  const difference = compareShaping(host, call.attachment, veth, limits);
  if (difference !== undefined)
    throw new CniError(CHECK_FAILED, difference.problem, `${difference.found}: recreate the pod`);
}
