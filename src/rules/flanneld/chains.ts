// The chains in which flanneld masquerades and accepts the pod network's traffic. Their names, rules and comments are
// upstream's, so that either daemon takes over from the other.
import type { Prefix } from "../../ip/prefix.ts";
import {
  NF_INET_FORWARD,
  NF_INET_POST_ROUTING,
  NF_IP_PRI_FILTER,
  NF_IP_PRI_NAT_SRC,
} from "../../netlink/nftables/abi.ts";
import type { Hook } from "../../netlink/nftables/decode.ts";
import { multicastPrefix } from "../masquerade/nftables.ts";
import { IptablesRule } from "../writer/rule.ts";

/** One of flanneld's two chains. In iptables a built-in chain jumps to it, and in nftables it is a base chain. */
export interface ChainKind {
  readonly iptablesTable: string;
  readonly builtInChain: string;
  readonly iptablesChain: string;
  /** Every rule in iptables has this comment, the jump included. */
  readonly ruleComment: string;
  readonly nativeChain: string;
  readonly nativeComment: string;
  readonly hook: Hook;
}

export const MASQUERADE_CHAIN: ChainKind = {
  iptablesTable: "nat",
  builtInChain: "POSTROUTING",
  iptablesChain: "FLANNEL-POSTRTG",
  ruleComment: "flanneld masq",
  nativeChain: "postrtg",
  nativeComment: "chain to manage traffic masquerading by flannel",
  hook: { type: "nat", number: NF_INET_POST_ROUTING, priority: NF_IP_PRI_NAT_SRC },
};

export const FORWARD_CHAIN: ChainKind = {
  iptablesTable: "filter",
  builtInChain: "FORWARD",
  iptablesChain: "FLANNEL-FWD",
  ruleComment: "flanneld forward",
  nativeChain: "forward",
  nativeComment: "chain to accept flannel traffic",
  hook: { type: "filter", number: NF_INET_FORWARD, priority: NF_IP_PRI_FILTER },
};

/** kube-proxy sets this bit on the packets that it masquerades itself. */
const KUBE_PROXY_MARK = 0x4000;

/** What a chain should hold. */
export interface ChainContent {
  readonly rules: readonly IptablesRule[];
  /** What earlier releases of upstream wrote instead, if anything. A chain that holds these is left as it is. */
  readonly earlierRules: readonly IptablesRule[];
}

function ruleIn(kind: ChainKind, isNative: boolean, target: string): IptablesRule {
  const rule = new IptablesRule(isNative ? kind.nativeChain : kind.iptablesChain, target);
  if (!isNative) rule.comment = kind.ruleComment;
  return rule;
}

export function jumpTo(kind: ChainKind): IptablesRule {
  const jump = new IptablesRule(kind.builtInChain, kind.iptablesChain);
  jump.comment = kind.ruleComment;
  return jump;
}

export function forwardContent(network: Prefix, isNative: boolean): ChainContent {
  const from = ruleIn(FORWARD_CHAIN, isNative, "ACCEPT");
  from.source = network;
  const to = ruleIn(FORWARD_CHAIN, isNative, "ACCEPT");
  to.destination = network;
  return { rules: [from, to], earlierRules: [] };
}

export function masqueradeContent(
  network: Prefix,
  subnet: Prefix,
  unmasqueraded: readonly Prefix[],
  isFullyRandom: boolean,
  isNative: boolean,
): ChainContent {
  const between = (source: Prefix, destination: Prefix, target: string): IptablesRule => {
    const rule = ruleIn(MASQUERADE_CHAIN, isNative, target);
    rule.source = source;
    rule.destination = destination;
    rule.isFullyRandom = isFullyRandom && target === "MASQUERADE";
    return rule;
  };
  const marked = ruleIn(MASQUERADE_CHAIN, isNative, "RETURN");
  marked.markBits = KUBE_PROXY_MARK;
  marked.isWholeMark = isNative;
  const fromOwnPods = between(subnet, network, "RETURN");
  const toOwnPods = between(network, subnet, "RETURN");
  // Upstream's two modes differ here. The native rule exempts more, and leaves no packet for `inbound`.
  const fromOutside = isNative ? between(subnet, network, "RETURN") : between(network, subnet, "RETURN");
  fromOutside.negatesSource = true;
  const outbound = between(network, multicastPrefix(network.address.family), "MASQUERADE");
  outbound.negatesDestination = true;
  const inbound = between(network, network, "MASQUERADE");
  inbound.negatesSource = true;

  const exempt: IptablesRule[] = [];
  for (const destination of unmasqueraded) {
    if (destination.address.family !== network.address.family) continue;
    const rule = between(network, destination, "RETURN");
    // iptables stores "anywhere" as no match at all.
    if (destination.length === 0) rule.destination = undefined;
    exempt.push(rule);
  }

  const rules = [marked, fromOwnPods, toOwnPods, fromOutside, ...exempt, outbound, inbound];
  if (isNative || exempt.length > 0) return { rules, earlierRules: [] };
  // Upstream 0.20.2 has one rule for all traffic between pods.
  return { rules, earlierRules: [marked, between(network, network, "RETURN"), outbound, fromOutside, inbound] };
}
