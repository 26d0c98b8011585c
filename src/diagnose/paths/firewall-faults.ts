// Putting the firewall's verdicts into words, with a command that lets the traffic through.
import { isMasqueradeWhole } from "../../attachments/masquerade.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE } from "../../attachments/veths/alias.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { HookName, Packet, Protocol } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import type { Tunnel } from "../../node/snapshot/overlay.ts";
import { describePod, type Pod } from "../../node/snapshot/pods.ts";
import { acceptCommand, type Allowance, deleteCommand, placeOf } from "./firewall-fixes.ts";
import { byAdvice, byCommand, byRecreating, byRepair, byRestartingFlanneld } from "../../node/findings/remedies.ts";
import { Fault } from "./fault.ts";

/** The chains in which kube-router (k3s's network policy), Calico and Cilium refuse what a NetworkPolicy forbids. */
const POLICY_CHAINS: readonly string[] = ["KUBE-POD-FW-", "KUBE-NWPLCY-", "cali-", "CILIUM_"];

export function enforcesNetworkPolicy(rule: RuleRef): boolean {
  return POLICY_CHAINS.some((start) => rule.chain.startsWith(start));
}

export function quoteRule(rule: RuleRef): string {
  return `${placeOf(rule)} has "${rule.text}"`;
}

function allowing(source: Prefix | undefined, destination: Prefix | undefined): Allowance {
  return { source, destination, incoming: undefined, outgoing: undefined, protocol: undefined, port: undefined };
}

function allowingProtocol(protocol: Protocol, port: number | undefined): Allowance {
  return { source: undefined, destination: undefined, incoming: undefined, outgoing: undefined, protocol, port };
}

const KEEP = "and make the same change where the firewall is configured";

export function podDropFault(rule: RuleRef, hook: HookName, packet: Packet, pods: Prefix): Fault {
  const family = pods.address.family;
  const from = acceptCommand(rule, family, allowing(pods, undefined));
  const to = acceptCommand(rule, family, allowing(undefined, pods));
  let command = `${from}; ${to}`;
  if (hook === "input" && rule.family !== "bridge") command = from;
  if (hook === "output" && rule.family !== "bridge") command = to;
  // After NAT the packet may bear no pod's address, and a bridge's rule stops ARP too. No accept of ours would help.
  const isOutOfReach = rule.family === "bridge" || !(pods.contains(packet.source) || pods.contains(packet.destination));
  const remedy = byCommand((isOutOfReach ? deleteCommand(rule) : undefined) ?? command, KEEP);
  const summary = `the host's firewall drops pod traffic in chain ${rule.chain}`;
  if (hook === "forward") return new Fault("firewall", "forward-drop", summary, quoteRule(rule), remedy);
  return new Fault("firewall", "firewall-drop", summary, quoteRule(rule), remedy);
}

export function tunnelDropFault(rule: RuleRef, packet: Packet, tunnel: Tunnel): Fault {
  const port = tunnel.settings.port;
  const allowance = allowingProtocol(packet.protocol, port);
  const what = port === undefined ? "IP protocol 4" : `UDP port ${port}`;
  const remedy = byCommand(
    acceptCommand(rule, packet.source.family, allowance),
    `${KEEP}, for the other nodes' addresses only`,
  );
  const summary = `the host's firewall drops ${what}, which carries ${tunnel.link.name}`;
  return new Fault("firewall", "tunnel-blocked", summary, quoteRule(rule), remedy);
}

export function discoveryDropFault(rule: RuleRef): Fault {
  const remedy = byCommand(acceptCommand(rule, 6, allowingProtocol("icmp", undefined)), KEEP);
  return new Fault(
    "firewall",
    "firewall-drop",
    "the host's firewall drops IPv6 neighbour discovery",
    quoteRule(rule),
    remedy,
  );
}

const UNMASQUERADED = "nothing masquerades pod traffic, so the outside cannot answer it";

/** For a pod that the plugin masqueraded. */
export function lostMasqueradeFault(snapshot: NetworkSnapshot, pod: Pod): Fault {
  const isMendable = pod.owner !== undefined && snapshot.network.usesBridge();
  const remedy = isMendable ? byRepair(snapshot.directories) : byRecreating(pod);
  const evidence = `the plugin should masquerade ${describePod(pod)}, but has no rule for it`;
  return new Fault("firewall", "no-masquerade", UNMASQUERADED, evidence, remedy).in(pod);
}

/** NAT sees only tracked packets, so no masquerade rule would help. */
export function untrackedFault(): Fault {
  const evidence = "a rule with NOTRACK or notrack hides the pods' packets from connection tracking, and so from NAT";
  const advice = "leave the pod network out of that rule: `iptables-save -t raw` or `nft list ruleset` shows it";
  return new Fault("firewall", "no-masquerade", UNMASQUERADED, evidence, byAdvice(advice));
}

function hasRulesInIptables(snapshot: NetworkSnapshot, pod: Pod): boolean {
  const owner = pod.owner;
  const alias = pod.port.alias;
  if (owner === undefined || alias === undefined || !alias.rules.includes(IPTABLES_MASQUERADE)) return false;
  return pod.addresses.every((address) => isMasqueradeWhole(snapshot.host.tables, owner, alias, address));
}

/** The pod has its rules, so repair would change nothing. */
function exemptedFault(pod: Pod): Fault {
  const evidence = `an earlier rule of the nat table keeps ${describePod(pod)} from its masquerade`;
  const advice =
    "narrow that rule, unless the outside has a route to the pods: `iptables -t nat -S POSTROUTING` shows it";
  return new Fault("firewall", "no-masquerade", UNMASQUERADED, evidence, byAdvice(advice)).in(pod);
}

/** Undefined if nobody is meant to masquerade, or the next ADD will. */
export function noMasqueradeFault(snapshot: NetworkSnapshot, pod: Pod | undefined): Fault | undefined {
  const { network } = snapshot;
  if (network.delegate.root.peek("ipMasq").isTrue()) {
    if (pod === undefined) return undefined;
    if (hasRulesInIptables(snapshot, pod)) return exemptedFault(pod);
    const rules = pod.port.alias?.rules;
    if (rules === undefined || rules.includes(NFT_MASQUERADE) || rules.includes(IPTABLES_MASQUERADE)) {
      return lostMasqueradeFault(snapshot, pod);
    }
    const evidence = `${describePod(pod)} was added before the plugin had to masquerade`;
    return new Fault("firewall", "no-masquerade", UNMASQUERADED, evidence, byRecreating(pod)).in(pod);
  }
  if (network.env?.ipMasq !== true) return undefined;
  const evidence =
    "FLANNEL_IPMASQ=true leaves that to flanneld, and no rule of flanneld's translates the pods' addresses";
  return new Fault("firewall", "no-masquerade", UNMASQUERADED, evidence, byRestartingFlanneld());
}
