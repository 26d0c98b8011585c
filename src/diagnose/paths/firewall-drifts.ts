// Explains what the firewall did to a packet: a drop, a missing masquerade, or a host port that leads elsewhere.
import { IPTABLES_MASQUERADE, NFT_MASQUERADE } from "../../attachments/veths/alias.ts";
import type { Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { Drift } from "../../node/findings/drift.ts";
import type { FindingId } from "../../node/findings/ids.ts";
import { byAdvice, byRecreating, byRestartingFlanneld, type Remedy } from "../../node/findings/remedies.ts";
import { describeDeadOwner, describePort, lostPortDrift } from "../../node/parts/host-ports.ts";
import { lostMasqueradeDrift, UNMASQUERADED } from "../../node/parts/masquerade.ts";
import { isPortOf, type WantedPort } from "../../node/spec/host-ports.ts";
import type { Tunnel } from "../../node/spec/overlay.ts";
import { describePod, type Pod, podName } from "../../node/spec/pods.ts";
import { Claims, describeForward } from "../../rules/host-ports/mapping.ts";
import type { HookName, Packet } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import type { Fixer } from "../fixes/fixer.ts";
import { Opening } from "../fixes/opening.ts";
import { quoteRule } from "../fixes/raw-rules.ts";
import type { NetworkView } from "./network-view.ts";
import { discoveryOpening } from "./openings.ts";
import type { Port } from "./ports.ts";

export function podDropDrift(rule: RuleRef, hook: HookName, remedy: Remedy): Drift {
  const summary = `the host's firewall drops pod traffic in chain ${rule.chain}`;
  const id: FindingId = hook === "forward" ? "forward-drop" : "firewall-drop";
  return new Drift("firewall", id, summary, quoteRule(rule), remedy).because(rule.chain);
}

/** Blames the rule that closes one of the node's own ports. */
export function portDropDrift(rule: RuleRef, { purpose, protocol, number }: Port, remedy: Remedy): Drift {
  const summary = `the host's firewall closes ${protocol.toUpperCase()} port ${number}, which is for ${purpose}`;
  return new Drift("firewall", "port-blocked", summary, quoteRule(rule), remedy).because(`${protocol} ${number}`);
}

export function tunnelDropDrift(rule: RuleRef, tunnel: Tunnel, remedy: Remedy): Drift {
  const port = tunnel.settings.port;
  const what = port === undefined ? "IP protocol 4" : `UDP port ${port}`;
  const summary = `the host's firewall drops ${what}, which carries ${tunnel.link.name}`;
  return new Drift("firewall", "tunnel-blocked", summary, quoteRule(rule), remedy).because(tunnel.link.name);
}

export function discoveryDropDrift(rule: RuleRef, packet: Packet, fixer: Fixer): Drift {
  const opening = discoveryOpening(rule.hook === "forward" && packet.destination.text.startsWith("ff02:"));
  const summary = "the host's firewall drops IPv6 neighbour discovery";
  return new Drift("firewall", "firewall-drop", summary, quoteRule(rule), fixer.open(rule, opening, false));
}

function byExempting({ spec }: NetworkView, rule: RuleRef, pods: Prefix, fixer: Fixer): Remedy {
  if (rule.chain === "FLANNEL-POSTRTG" || rule.table.startsWith("flannel-")) return byRestartingFlanneld(spec.setup);
  if (rule.table === "firewalld" || rule.chain.startsWith("POST_"))
    return byAdvice("have firewalld masquerade only in a zone that holds just the uplink, or leave that to flanneld");
  const opening = new Opening(pods.address.family);
  opening.source = pods.text;
  opening.destination = pods.text;
  // A pod that calls its own Service or host port needs the masquerade.
  opening.connection = "direct";
  return fixer.open(rule, opening, false);
}

/** Warns of a rule that gives packets between pods another source. They arrive, but not as their sender's. */
export function hiddenSourceDrift(view: NetworkView, rule: RuleRef, pods: Prefix, fixer: Fixer): Drift {
  const summary = "traffic between pods is masqueraded, so network policies and logs see the node in place of the pod";
  const remedy = byExempting(view, rule, pods.network(), fixer);
  return new Drift("firewall", "pods-masqueraded", summary, quoteRule(rule), remedy).asWarning();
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
export function noMasqueradeDrift(
  { spec, network, drifts }: NetworkView,
  pod: Pod | undefined,
  family: Family,
): Drift | undefined {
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
  const evidence = `FLANNEL_IPMASQ=true leaves that to flanneld, and no rule of flanneld's translates the pods' IPv${family} addresses`;
  if (family === 4 || !spec.setup.isK3s()) return unmasqueraded(evidence, byRestartingFlanneld(spec.setup));
  const summary =
    "k3s does not masquerade IPv6 unless told to, so the outside cannot answer pods' private IPv6 addresses";
  const remedy = byAdvice("if they need that, start the k3s servers with --flannel-ipv6-masq, and restart k3s here");
  const drift = new Drift("firewall", "no-masquerade", summary, evidence, remedy).because("k3s");
  return spec.families().includes(4) ? drift.asWarning() : drift;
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
