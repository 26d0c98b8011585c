// Rules that end iptables' NAT early, before the masquerade rule that upstream appends to POSTROUTING.
import type { Prefix } from "../../ip/prefix.ts";
import { multicastPrefix } from "../../rules/masquerade/nftables.ts";
import type { RuleRef } from "./rule-ref.ts";
import type { FirewallRule } from "./rule.ts";
import type { FirewallTable } from "./table.ts";

/** Tells whether the rule can match what we masquerade: from a pod to a unicast address outside its subnet. */
function concernsPods(rule: FirewallRule, subnet: Prefix | undefined, bridge: string): boolean {
  // Upstream's chain for a pod accepts traffic to the pod's subnet, as our rule does.
  if (rule.outgoing === bridge || rule.outgoing === "lo" || (rule.decision?.chain ?? "").startsWith("CNI-"))
    return false;
  return rule.addresses.every(({ isSource, prefix, isNegated }) => {
    if (!isSource && !isNegated && multicastPrefix(prefix.address.family).covers(prefix)) return false;
    if (subnet === undefined) return true;
    if (isSource) return isNegated ? !prefix.covers(subnet) : prefix.overlaps(subnet);
    return isNegated || !subnet.covers(prefix);
  });
}

/**
 * Lists the ACCEPTs reachable from POSTROUTING, and its own RETURNs. A RETURN elsewhere skips no rule of upstream's.
 */
export function exemptionsIn(table: FirewallTable, subnet: Prefix | undefined, bridge: string): RuleRef[] {
  const found: RuleRef[] = [];
  const base = table.source.baseChains.find((chain) => chain.hook === "postrouting");
  if (base === undefined) return found;
  const names = [base.name];
  for (let next = 0; next < names.length; next++) {
    const chain = table.chain(names[next] ?? "");
    if (chain === undefined) continue;
    for (let position = 0; position < chain.length; position++) {
      const rule = chain.rule(position);
      const decision = rule.decision;
      if (decision === undefined || !concernsPods(rule, subnet, bridge)) continue;
      const { action, chain: target } = decision;
      if (action === "accept" || (action === "return" && next === 0)) found.push(table.ruleRef(base, chain, position));
      else if (target !== undefined && !names.includes(target)) names.push(target);
    }
  }
  return found;
}
