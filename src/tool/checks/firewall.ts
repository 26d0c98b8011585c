// Firewall rules that stop pods' traffic, or that our masquerade would not heed.
import { FAMILIES, type Family, parseAddress } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { iptablesName } from "../../rules/iptables.ts";
import { multicastPrefix } from "../../rules/masquerade/nftables.ts";
import {
  type Chain,
  chainNamed,
  type FirewallRule,
  type FirewallTable,
  letsThrough,
  MAX_JUMPS,
  type Packet,
} from "../../rules/ruleset/chain.ts";
import { readLegacyTable } from "../../rules/ruleset/legacy.ts";
import { readNftables } from "../../rules/ruleset/nftables.ts";
import { type HostRoute, readHostRoutes } from "../node/host-routes.ts";
import type { Network } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { shellWord, someOf } from "../report/wording.ts";

const POSTROUTING = "POSTROUTING";

/** iptables-nft is spelt out too, since plain `iptables` may be either. */
function programOf(table: FirewallTable, family: Family): string {
  return `${iptablesName(family)}${table.backend === "iptables-legacy" ? "-legacy" : "-nft"}`;
}

/** From a pod: to its neighbour, and to the world through each uplink. */
function podPackets(network: Network, subnet: Prefix, routes: readonly HostRoute[]): Packet[] {
  const family = subnet.address.family;
  const source = subnet.first().next().next();
  const incoming = network.usesBridge() ? network.bridge() : "veth0";
  const destination = parseAddress(family === 4 ? "203.0.113.1" : "2001:db8:ffff::1") ?? source;
  const links = routes.filter((route) => route.dst.address.family === family).map((route) => route.linkName);
  const outward = links.map((outgoing): Packet => ({ source, destination, incoming, outgoing }));
  return [{ source, destination: source.next(), incoming, outgoing: incoming }, ...outward];
}

function acceptingCommands(table: FirewallTable, chain: Chain, pods: Prefix): string {
  const family = pods.address.family;
  if (table.backend !== "nftables") {
    const insert = `${programOf(table, family)}${table.name === "filter" ? "" : ` -t ${table.name}`} -I FORWARD`;
    return `${insert} -s ${pods.text} -j ACCEPT; ${insert} -d ${pods.text} -j ACCEPT`;
  }
  const place = `${table.family} ${shellWord(table.name)} ${shellWord(chain.name)}`;
  const insert = `nft insert rule ${place} ${family === 4 ? "ip" : "ip6"}`;
  return `${insert} saddr ${pods.text} accept; ${insert} daddr ${pods.text} accept`;
}

/** A packet has to pass every forward chain: an accept in one table does not undo a drop in another. */
export function checkForwardChains(findings: Findings, network: Network): void {
  const routes = readHostRoutes();
  for (const subnet of network.subnets()) {
    const family = subnet.address.family;
    const packets = podPackets(network, subnet, routes);
    const pods = network.env?.networks.find((whole) => whole.covers(subnet)) ?? subnet;
    for (const table of [...readNftables(family), ...readLegacyTable(family, "filter")]) {
      for (const chain of table.chains) {
        if (!chain.isForwardHook || packets.some((packet) => letsThrough(table, chain, packet))) continue;
        const owner =
          table.backend === "nftables" ? `nftables table ${table.family}` : `${programOf(table, family)} table`;
        const how = chain.dropsByDefault ? "has the policy DROP" : "has a rule that drops or rejects";
        findings.warning(
          "forward-drop",
          "the host's firewall drops pod traffic",
          `chain ${chain.name} of ${owner} ${table.name} ${how}, and no rule accepts new connections from ${subnet.text}`,
          acceptingCommands(table, chain, pods),
        );
      }
    }
  }
}

/** Whether the rule can match what we masquerade: from a pod to a unicast address outside its subnet. */
function concernsPods(rule: FirewallRule, subnet: Prefix | undefined, bridge: string): boolean {
  const staysLocal = rule.interfaces.some(
    (match) => !match.isIncoming && !match.isNegated && !match.isWildcard && [bridge, "lo"].includes(match.name),
  );
  // Upstream's chain for a pod accepts traffic to the pod's subnet, as our rule does.
  if (staysLocal || rule.target.startsWith("CNI-")) return false;
  return rule.addresses.every(({ isSource, prefix, isNegated }) => {
    if (!isSource && !isNegated && multicastPrefix(prefix.address.family).covers(prefix)) return false;
    if (subnet === undefined) return true;
    if (isSource) return isNegated ? !prefix.covers(subnet) : prefix.overlaps(subnet);
    return isNegated || !subnet.covers(prefix);
  });
}

/**
 * The rules that end iptables' NAT early, before the rule that upstream appends to POSTROUTING. A RETURN does that only
 * in POSTROUTING itself: those of flanneld, kube-proxy and ip-masq-agent, in their own chains, never held upstream back.
 */
function exemptions(
  table: FirewallTable,
  name: string,
  depth: number,
  concerns: (rule: FirewallRule) => boolean,
): string[] {
  const chain = depth > MAX_JUMPS ? undefined : chainNamed(table, name);
  if (chain === undefined) return [];
  const found: string[] = [];
  for (const rule of chain.rules.filter((candidate) => concerns(candidate))) {
    if (rule.verdict === "accept" || (rule.verdict === "return" && depth === 0)) found.push(rule.text(name));
    else if (rule.target !== "") found.push(...exemptions(table, rule.target, depth + 1, concerns));
  }
  return found;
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
    const inNftables = readNftables(family).filter((table) => table.backend === "iptables-nft" && table.name === "nat");
    for (const table of [...inNftables, ...readLegacyTable(family, "nat")]) {
      const rules = exemptions(table, POSTROUTING, 0, (rule) => concernsPods(rule, subnet, network.bridge()));
      if (rules.length === 0) continue;
      findings.warning(
        "nat-exemption",
        "iptables exempts traffic from NAT, but the plugin's nftables table masquerades it all the same",
        `${programOf(table, family)} -t nat has ${someOf(rules)}`,
        `set ipMasqBackend: "iptables" (${network.optionPath("ipMasqBackend")} in ${network.file.path}), then recreate the pods`,
      );
    }
  }
}
