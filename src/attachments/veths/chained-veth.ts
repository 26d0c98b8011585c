// Finds the host veth of the pod that a chained plugin is called for. Its absence later proves that the pod is gone.
import { interfaceNameProblem } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import type { Interface } from "../../cni/result.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { openNamespaceIfPresent } from "../../sys/namespace.ts";
import { hostEndOf, routeSocketIn } from "./pod-namespace.ts";

/** Looks among the interfaces of the earlier plugins' result, which mostly list it, and then in the pod. */
export function findChainedVeth(routes: Netlink, call: Call, interfaces: readonly Interface[]): Link | undefined {
  const listed = interfaces.filter((entry) => entry.sandbox === "" && interfaceNameProblem(entry.name) === "");
  for (const { name } of listed.reverse()) {
    const link = linkByName(routes, name);
    // The gateway of a VLAN is a veth too, but both of its ends are on the host.
    if (link !== undefined && link.kind === "veth" && link.peerNamespace !== undefined) return link;
  }
  const opened = openNamespaceIfPresent(call.netns);
  if (opened === undefined) return undefined;
  using namespace = opened;
  using pod = routeSocketIn(namespace);
  const podEnd = linkByName(pod, call.attachment.ifName);
  return podEnd === undefined ? undefined : hostEndOf(routes, namespace, podEnd);
}
