// A host port that does not lead to its pod.
import { protocolName } from "../../ip/protocol.ts";
import { Claims } from "../../rules/host-ports/mapping.ts";
import type { Packet } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import { isPortOf, type PublishedPort, type WantedPort } from "../../node/snapshot/host-ports.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describeContainer, describePod, podName } from "../../node/snapshot/pods.ts";
import { byAdvice, byRecreating, byRepair, type Remedy } from "../../node/findings/remedies.ts";
import { Fault } from "./fault.ts";
import { quoteRule } from "./firewall-faults.ts";

function describePort({ forward, pod }: WantedPort): string {
  return `${protocolName(forward.protocol)} port ${forward.hostPort} of ${describePod(pod)}`;
}

export function lostPortFault(snapshot: NetworkSnapshot, port: WantedPort): Fault {
  const isMendable = port.isOurs || snapshot.network.usesBridge();
  const remedy = isMendable ? byRepair(snapshot.directories) : byRecreating(port.pod);
  const summary = "host ports lead nowhere, as after a firewall reload";
  return new Fault("host ports", "host-port-lost", summary, `no rule forwards ${describePort(port)}`, remedy).in(
    port.pod,
  );
}

export function describeDeadOwner(snapshot: NetworkSnapshot, { containerId }: PublishedPort): string {
  const name = containerId === undefined ? undefined : snapshot.cache.podOf(containerId);
  return name ?? (containerId === undefined ? "a container" : describeContainer(containerId));
}

/** `packet` is what `rule` has made of a packet for the port. */
export function hiddenPortFault(snapshot: NetworkSnapshot, port: WantedPort, packet: Packet, rule: RuleRef): Fault {
  const rival = snapshot.hostPorts.published.find(
    ({ forward }) =>
      forward.target.equals(packet.destination) &&
      forward.containerPort - forward.hostPort === packet.destinationPort - port.forward.hostPort &&
      new Claims([forward]).overlap(port.forward),
  );
  const hidden = (summary: string, cause: string, remedy: Remedy): Fault =>
    new Fault(
      "host ports",
      "host-port-hidden",
      summary,
      `${describePort(port)} goes to ${packet.destination.text}, ${cause}`,
      remedy,
    ).in(port.pod);
  if (rival === undefined) {
    const remedy = byAdvice(
      "give the pod another port, or remove that rule, such as a NodePort's, where it is configured",
    );
    return hidden("another program's rule takes a pod's host port", `since ${quoteRule(rule)}`, remedy);
  }
  const holder = snapshot.pods.find((pod) => isPortOf(pod, rival));
  if (holder !== undefined)
    return hidden("two pods have asked for one host port", `which is ${podName(holder)}`, byRecreating(port.pod));
  const cause = `by the rule of ${describeDeadOwner(snapshot, rival)}, which is gone`;
  return hidden("a dead pod's rule hides a live pod's host port", cause, byRepair(snapshot.directories));
}
