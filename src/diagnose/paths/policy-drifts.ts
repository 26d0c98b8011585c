// Tells a network policy's verdict from a firewall's, and finds a policy that was meant for another pod.
import { Drift } from "../../node/findings/drift.ts";
import { byCommand, restartK3sCommand, restartPodCommand } from "../../node/findings/remedies.ts";
import { describePod, runtimeOf } from "../../node/spec/pods.ts";
import type { Firewall } from "../firewall/firewall.ts";
import type { Packet } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import type { FirewallRule } from "../firewall/rule.ts";
import { quoteRule } from "../fixes/raw-rules.ts";
import type { NetworkView } from "./network-view.ts";
import type { Path } from "./path.ts";

const POD_CHAIN = "KUBE-POD-FW-";

/** The chains in which kube-router (k3s's network policy), Calico and Cilium refuse what a NetworkPolicy forbids. */
const POLICY_CHAINS: readonly string[] = [POD_CHAIN, "KUBE-NWPLCY-", "cali-", "CILIUM_"];

export function enforcesNetworkPolicy(rule: RuleRef): boolean {
  return POLICY_CHAINS.some((start) => rule.chain.startsWith(start));
}

/** Reads "… POD name:web namespace: shop …" from one of kube-router's comments. Returns "" if that is not there. */
function podNamedIn(text: string): string {
  const wordAfter = (start: string): string => (text.split(start)[1] ?? "").trim().split(" ")[0]?.split('"')[0] ?? "";
  const name = wordAfter("POD name:");
  return name === "" ? "" : `${wordAfter(" namespace:")}/${name}`;
}

/** Returns the rule that has sent the packet into a pod's chain. */
function jumpInto(rule: RuleRef, firewall: Firewall, packet: Packet): FirewallRule | undefined {
  const table = firewall.tableOf(rule, packet.source.family);
  for (const name of [`KUBE-ROUTER-${rule.baseChain}`, rule.baseChain]) {
    const chain = table.chain(name);
    if (chain === undefined) continue;
    for (const position of chain.positionsFor(packet)) {
      const jump = chain.rule(position);
      if (jump.decision?.chain === rule.chain) return jump;
    }
  }
  return undefined;
}

/** Reports a chain that was made for a pod that has gone, and now rejects the next holder of its address. */
export function stalePolicyDrift(
  view: NetworkView,
  firewall: Firewall,
  rule: RuleRef,
  path: Path,
  packet: Packet,
): Drift | undefined {
  const jump = rule.chain.startsWith(POD_CHAIN) ? jumpInto(rule, firewall, packet) : undefined;
  if (jump === undefined) return undefined;
  const named = podNamedIn(jump.text) || podNamedIn(rule.text);
  const end = [path.from, path.to].find(({ address }) =>
    jump.addresses.some(({ prefix }) => prefix.hostBits() === 0 && prefix.contains(address)),
  );
  const holder = end?.pod;
  if (named === "" || holder === undefined || runtimeOf(holder) !== "Kubernetes" || holder.name === named)
    return undefined;
  const { setup } = view.spec;
  const restart = setup.isK3s()
    ? restartK3sCommand(setup)
    : restartPodCommand(setup, "kube-system", "k8s-app=kube-router");
  const summary = "the network policy of a pod that has gone rejects the new holder of its address";
  const evidence = `${quoteRule(rule)}, which is for ${named}, but ${describePod(holder)} has that address now`;
  const remedy = byCommand(restart, "to restart the policy's controller, unless it catches up within seconds");
  return new Drift("firewall", "stale-policy", summary, evidence, remedy).in(holder).asWarning();
}
