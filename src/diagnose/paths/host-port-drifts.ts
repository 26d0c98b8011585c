// Explains a host port that does not lead to its pod.
import { Drift } from "../../node/findings/drift.ts";
import { byAdvice, byRecreating, type Remedy } from "../../node/findings/remedies.ts";
import { describeDeadOwner, describePort, lostPortDrift } from "../../node/parts/host-ports.ts";
import { isPortOf, type WantedPort } from "../../node/spec/host-ports.ts";
import { describePod, podName } from "../../node/spec/pods.ts";
import { Claims, describeForward } from "../../rules/host-ports/mapping.ts";
import type { Packet } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import { quoteRule } from "./firewall-fixes.ts";
import type { NetworkView } from "./network-view.ts";

/** Explains a packet for a host port that no rule has translated. */
export function untranslatedPortDrift({ drifts }: NetworkView, { forward, pod }: WantedPort): Drift {
  const remedy = byAdvice(
    "an earlier rule lets the packet pass untranslated: `iptables -t nat -S PREROUTING` shows it",
  );
  const evidence = `no rule forwards ${describePort(forward, describePod(pod))}`;
  return drifts.findProblem(describeForward(forward), ["host-port-lost"]) ?? lostPortDrift(evidence, remedy).in(pod);
}

/** Explains a packet for a host port that `rule` has sent elsewhere. `packet` is what the rule has made of it. */
export function hiddenPortDrift({ spec, drifts }: NetworkView, port: WantedPort, packet: Packet, rule: RuleRef): Drift {
  const rival = spec.hostPorts?.published.find(
    ({ forward }) =>
      forward.target.equals(packet.destination) &&
      forward.containerPort - forward.hostPort === packet.destinationPort - port.forward.hostPort &&
      new Claims([forward]).overlap(port.forward),
  );
  const hidden = (summary: string, found: string, remedy: Remedy | undefined): Drift => {
    const evidence = `${describePort(port.forward, describePod(port.pod))} goes to ${packet.destination.text}, ${found}`;
    return new Drift("host ports", "host-port-hidden", summary, evidence, remedy).in(port.pod);
  };
  if (rival === undefined) {
    const advice = "give the pod another port, or remove that rule, such as a NodePort's, where it is configured";
    return hidden("another program's rule takes a pod's host port", `since ${quoteRule(rule)}`, byAdvice(advice));
  }
  const mend = drifts.find(describeForward(rival.forward), ["stale-host-ports"])?.mend;
  const holder = spec.pods.find((pod) => isPortOf(pod, rival));
  const name = holder === undefined ? describeDeadOwner(spec, rival.containerId ?? "") : podName(holder);
  if (mend === undefined)
    return hidden("two pods have asked for one host port", `which is ${name}`, byRecreating(port.pod)).because("live");
  return hidden("a dead pod's rule hides a live pod's host port", `by the rule of ${name}, which is gone`, undefined)
    .because("dead")
    .mendedBy(mend);
}
