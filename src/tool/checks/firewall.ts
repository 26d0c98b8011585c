// Firewall rules that stop pods' traffic, or that our masquerade would not heed.
import { FAMILIES, parseAddress } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { Firewall, type Judgement } from "../../rules/ruleset/firewall.ts";
import { firstPacket, type Hop } from "../../rules/ruleset/packet.ts";
import { readHostRoutes } from "../node/host-routes.ts";
import type { Network } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { acceptCommand, iptablesProgramOf, placeOf } from "../report/firewall-fixes.ts";
import { someOf } from "../report/wording.ts";

function openFirewall(): Firewall {
  return new Firewall({
    isLocal: (_address) => false,
    linkIndex: (_name) => undefined,
    routeLink: (_address) => undefined,
  });
}

/** From a pod: to its neighbour, and to the world through each uplink. */
function forwardPodPackets(firewall: Firewall, network: Network, subnet: Prefix): Judgement[] {
  const family = subnet.address.family;
  const source = subnet.first().next().next();
  const incoming = network.usesBridge() ? network.bridge() : "veth0";
  const world = parseAddress(family === 4 ? "203.0.113.1" : "2001:db8:ffff::1") ?? source;
  const links = readHostRoutes()
    .filter((route) => route.dst.address.family === family)
    .map((route) => route.linkName);
  return [incoming, ...links].map((outgoing) => {
    const hop: Hop = { incoming, outgoing, incomingPort: undefined, outgoingPort: undefined, masqueradeAs: undefined };
    return firewall.trace(
      "forward",
      firstPacket("tcp", source, outgoing === incoming ? source.next() : world, 443),
      hop,
    );
  });
}

export function checkForwardChains(findings: Findings, network: Network): void {
  using firewall = openFirewall();
  for (const subnet of network.subnets()) {
    const judgements = forwardPodPackets(firewall, network, subnet);
    const rule = judgements.at(0)?.rule;
    if (rule === undefined || !judgements.every((judgement) => judgement.verdict === "drop")) continue;
    const pods = network.env?.networks.find((whole) => whole.covers(subnet)) ?? subnet;
    const accept = (source: Prefix | undefined, destination: Prefix | undefined): string =>
      acceptCommand(rule, subnet.address.family, {
        source,
        destination,
        incoming: undefined,
        outgoing: undefined,
        protocol: undefined,
        port: undefined,
      });
    const how = rule.isPolicy ? "has the policy DROP" : `has a rule that drops or rejects (${rule.text})`;
    findings.warning(
      "forward-drop",
      "the host's firewall drops pod traffic",
      `${placeOf(rule)} ${how}, and no rule accepts new connections from ${subnet.text}`,
      `${accept(pods, undefined)}; ${accept(undefined, pods)}`,
    );
  }
}

function masqueradesWithNftables(network: Network): boolean {
  // Before flanneld has written subnet.env, only the config can tell.
  const isUndecided = network.isFlannel && network.env === undefined;
  const options = isUndecided ? network.entry.peek("delegate") : network.delegate.root;
  const backend = options.peek("ipMasqBackend").stringOr("");
  return network.usesBridge() && options.peek("ipMasq").isTrue() && backend !== "iptables";
}

export function checkNatExemptions(findings: Findings, network: Network): void {
  if (!masqueradesWithNftables(network)) return;
  const subnets = network.subnets();
  for (const family of FAMILIES) {
    const subnet = subnets.find((candidate) => candidate.address.family === family);
    if (subnet === undefined && subnets.length > 0) continue;
    using firewall = openFirewall();
    const rules = firewall.natExemptions(family, subnet, network.bridge());
    const first = rules.at(0);
    if (first === undefined) continue;
    findings.warning(
      "nat-exemption",
      "iptables exempts traffic from NAT, but the plugin's nftables table masquerades it all the same",
      `${iptablesProgramOf(first)} -t nat has ${someOf(rules.map((rule) => rule.text))}`,
      `set ipMasqBackend: "iptables" (${network.optionPath("ipMasqBackend")} in ${network.file.path}), then recreate the pods`,
    );
  }
}
