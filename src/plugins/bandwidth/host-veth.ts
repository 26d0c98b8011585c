// Finds the host veth of the pod's interface, which is where traffic is shaped.
import { hostEndOf, openPodNamespace, routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { Call } from "../../cni/call.ts";
import { CniError } from "../../cni/errors.ts";
import type { Result } from "../../cni/result.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";

/** Returns the host veth, which an earlier plugin must have reported. */
export function shapedVeth(host: Netlink, call: Call, previous: Result, failureCode: number): Link {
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
