// Explains what the firewall did to a packet: a drop, a missing masquerade, or a host port that leads elsewhere.
import { IPTABLES_MASQUERADE, NFT_MASQUERADE } from "../../attachments/veths/alias.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { Drift } from "../../node/findings/drift.ts";
import type { FindingId } from "../../node/findings/ids.ts";
import { byAdvice, byCommand, byRecreating, byRestartingFlanneld, type Remedy } from "../../node/findings/remedies.ts";
import { describeDeadOwner, describePort, lostPortDrift } from "../../node/parts/host-ports.ts";
import { lostMasqueradeDrift, UNMASQUERADED } from "../../node/parts/masquerade.ts";
import { isPortOf, type WantedPort } from "../../node/spec/host-ports.ts";
import type { Tunnel } from "../../node/spec/overlay.ts";
import { describePod, type Pod, podName } from "../../node/spec/pods.ts";
import { Claims, describeForward } from "../../rules/host-ports/mapping.ts";
import type { HookName, Packet } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import { acceptCommand, deleteCommand, prefixMatch, protocolMatch, quoteRule } from "./firewall-fixes.ts";
import type { NetworkView } from "./network-view.ts";

/** The chains in which kube-router (k3s's network policy), Calico and Cilium refuse what a NetworkPolicy forbids. */
const POLICY_CHAINS: readonly string[] = ["KUBE-POD-FW-", "KUBE-NWPLCY-", "cali-", "CILIUM_"];

export function enforcesNetworkPolicy(rule: RuleRef): boolean {
  return POLICY_CHAINS.some((start) => rule.chain.startsWith(start));
}

const KEEP = "and make the same change where the firewall is configured";

export function podDropDrift(rule: RuleRef, hook: HookName, packet: Packet, pods: Prefix): Drift {
  const from = acceptCommand(rule, prefixMatch("saddr", pods));
  const to = acceptCommand(rule, prefixMatch("daddr", pods));
  let command = `${from}; ${to}`;
  if (hook === "input" && rule.family !== "bridge") command = from;
  if (hook === "output" && rule.family !== "bridge") command = to;
  // After NAT the packet may bear no pod's address, and a bridge's rule stops ARP too. No accept of ours would help.
  const isOutOfReach = rule.family === "bridge" || !(pods.contains(packet.source) || pods.contains(packet.destination));
  const remedy = byCommand((isOutOfReach ? deleteCommand(rule) : undefined) ?? command, KEEP);
  const summary = `the host's firewall drops pod traffic in chain ${rule.chain}`;
  const id: FindingId = hook === "forward" ? "forward-drop" : "firewall-drop";
  return new Drift("firewall", id, summary, quoteRule(rule), remedy).because(rule.chain);
}

export function tunnelDropDrift(rule: RuleRef, packet: Packet, tunnel: Tunnel): Drift {
  const port = tunnel.settings.port;
  const what = port === undefined ? "IP protocol 4" : `UDP port ${port}`;
  const command = acceptCommand(rule, protocolMatch(packet.source.family, packet.protocol, port));
  const remedy = byCommand(command, `${KEEP}, for the other nodes' addresses only`);
  const summary = `the host's firewall drops ${what}, which carries ${tunnel.link.name}`;
  return new Drift("firewall", "tunnel-blocked", summary, quoteRule(rule), remedy).because(tunnel.link.name);
}

export function discoveryDropDrift(rule: RuleRef): Drift {
  const remedy = byCommand(acceptCommand(rule, protocolMatch(6, "icmp")), KEEP);
  const summary = "the host's firewall drops IPv6 neighbour discovery";
  return new Drift("firewall", "firewall-drop", summary, quoteRule(rule), remedy);
}

function unmasqueraded(evidence: string, remedy: Remedy): Drift {
  return new Drift("firewall", "no-masquerade", UNMASQUERADED, evidence, remedy);
}

/** Blames NOTRACK. NAT sees only tracked packets, so no masquerade rule would help. */
export function untrackedDrift(): Drift {
  const evidence = "a rule with NOTRACK or notrack hides the pods' packets from connection tracking, and so from NAT";
  const advice = "leave the pod network out of that rule: `iptables-save -t raw` or `nft list ruleset` shows it";
  return unmasqueraded(evidence, byAdvice(advice));
}

/** Blames an exemption for a pod that has its rules, which repair could not help. */
function exemptedDrift(pod: Pod): Drift {
  const evidence = `an earlier rule of the nat table keeps ${describePod(pod)} from its masquerade`;
  const advice =
    "narrow that rule, unless the outside has a route to the pods: `iptables -t nat -S POSTROUTING` shows it";
  return unmasqueraded(evidence, byAdvice(advice)).in(pod);
}

/** Explains a packet that left with its pod's address, unless nobody is meant to masquerade, or the next ADD will. */
export function noMasqueradeDrift({ spec, network, drifts }: NetworkView, pod: Pod | undefined): Drift | undefined {
  if (network.delegate.root.peek("ipMasq").isTrue()) {
    if (pod === undefined) return undefined;
    const lost = drifts.find(pod.port.link.name, ["no-masquerade"]);
    if (lost !== undefined) return lost;
    const rules = pod.port.alias?.rules;
    const hasRules = rules?.includes(IPTABLES_MASQUERADE) ?? spec.configOf(pod)?.masquerade !== "none";
    if (hasRules || rules?.includes(NFT_MASQUERADE) === true)
      return network.usesBridge() ? exemptedDrift(pod) : lostMasqueradeDrift(pod, byRecreating(pod));
    const evidence = `${describePod(pod)} was added before the plugin had to masquerade`;
    return unmasqueraded(evidence, byRecreating(pod)).in(pod);
  }
  if (network.env?.ipMasq !== true) return undefined;
  const evidence =
    "FLANNEL_IPMASQ=true leaves that to flanneld, and no rule of flanneld's translates the pods' addresses";
  return unmasqueraded(evidence, byRestartingFlanneld());
}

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
