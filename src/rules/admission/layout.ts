// The firewall plugin's rules in the filter table. All but CNI-PUBLISHED are in upstream's exact form, so that either
// plugin can check and remove what the other added:
//
//   FORWARD                -j CNI-ISOLATION-STAGE-1                       with an ingress policy; always above the next
//                          -j CNI-FORWARD
//                          --ctstate DNAT -j CNI-PUBLISHED                last, and only while the chain's policy is DROP
//   CNI-FORWARD            -j <the administrator's chain>
//                          -d <address> --ctstate RELATED,ESTABLISHED -j ACCEPT
//                          -s <address> -j ACCEPT
//   CNI-PUBLISHED          -d <address> -j ACCEPT
//   CNI-ISOLATION-STAGE-1  -i <bridge> -o <bridge> -j DROP                "isolated" only
//                          -i <bridge> ! -o <bridge> -j CNI-ISOLATION-STAGE-2
//                          -j RETURN
//   CNI-ISOLATION-STAGE-2  -o <bridge> -j DROP
//                          -j RETURN
//
// CNI-PUBLISHED lets other machines reach host ports. It comes last so that it overrules the policy and nothing else.
import type { IngressPolicy } from "../../config/firewall.ts";
import { Address, type Family } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";
import { DESTINATION_TRANSLATED, IptablesRule, RELATED_OR_ESTABLISHED } from "../writer/rule.ts";

export const FORWARD = "FORWARD";
export const ACCEPT_CHAIN = "CNI-FORWARD";
export const PUBLISHED_CHAIN = "CNI-PUBLISHED";
export const STAGE_1 = "CNI-ISOLATION-STAGE-1";
export const STAGE_2 = "CNI-ISOLATION-STAGE-2";

const ANY_POLICY = "same-bridge|isolated";

function commented(chain: string, target: string, comment: string): IptablesRule {
  const rule = new IptablesRule(chain, target);
  rule.comment = comment;
  return rule;
}

function policyRule(chain: string, target: string, policy: string): IptablesRule {
  return commented(chain, target, `CNI firewall plugin rules (ingressPolicy: ${policy})`);
}

function acceptTo(chain: string, address: Address): IptablesRule {
  const rule = new IptablesRule(chain, "ACCEPT");
  rule.destination = new Prefix(address, address.bytes.length * 8);
  return rule;
}

export function acceptJump(): IptablesRule {
  return commented(FORWARD, ACCEPT_CHAIN, "CNI firewall plugin rules");
}

export function adminJump(adminChain: string): IptablesRule {
  return commented(ACCEPT_CHAIN, adminChain, "CNI firewall plugin admin overrides");
}

/** Accepts the answers to what the address sends. */
export function answersRule(address: Address): IptablesRule {
  const rule = acceptTo(ACCEPT_CHAIN, address);
  rule.connectionStates = RELATED_OR_ESTABLISHED;
  return rule;
}

export function senderRule(address: Address): IptablesRule {
  const rule = new IptablesRule(ACCEPT_CHAIN, "ACCEPT");
  rule.source = new Prefix(address, address.bytes.length * 8);
  return rule;
}

export function publishedJump(family: Family): IptablesRule {
  const rule = commented(FORWARD, PUBLISHED_CHAIN, "CNI firewall plugin published ports");
  rule.connectionStates = DESTINATION_TRANSLATED;
  // Upstream's portmap translates a neighbour's packet to 127.0.0.1 too, and such a port is not meant for neighbours.
  if (family === 4) rule.excludedOriginalDestination = new Prefix(new Address(Buffer.from([127, 0, 0, 0])), 8);
  return rule;
}

export function publishedRule(address: Address): IptablesRule {
  return acceptTo(PUBLISHED_CHAIN, address);
}

export function isolationJump(): IptablesRule {
  return policyRule(FORWARD, STAGE_1, ANY_POLICY);
}

/** Returns the rules that all bridges with a policy share. */
export function sharedIsolationRules(): IptablesRule[] {
  return [isolationJump(), policyRule(STAGE_1, "RETURN", ANY_POLICY), policyRule(STAGE_2, "RETURN", ANY_POLICY)];
}

export function bridgeRules(bridge: string, policy: IngressPolicy): IptablesRule[] {
  if (policy === "open") return [];
  const fromBridge = (target: string): IptablesRule => {
    const rule = policyRule(STAGE_1, target, policy);
    rule.inInterface = bridge;
    rule.outInterface = bridge;
    rule.negatesOutInterface = target === STAGE_2;
    return rule;
  };
  const toBridge = policyRule(STAGE_2, "DROP", ANY_POLICY);
  toBridge.outInterface = bridge;
  return policy === "isolated" ? [fromBridge(STAGE_2), fromBridge("DROP"), toBridge] : [fromBridge(STAGE_2), toBridge];
}
