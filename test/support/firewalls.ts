// Running one test on each kind of host, and what administrators do to a firewall of any kind.
import { hash } from "node:crypto";
import { describe } from "vitest";
import type { Namespace } from "../../testbed/namespace.ts";
import { FIREWALLS, test, type Firewall } from "./node.ts";

/** FLANNELETTE_FIREWALLS names some of them, between commas. */
const CHOSEN = FIREWALLS.filter((name) => process.env.FLANNELETTE_FIREWALLS?.split(",").includes(name) ?? true);

/** Declares the tests once for each firewall, which their `node` then uses. */
export function withEachFirewall(declare: (firewall: Firewall) => void, firewalls = CHOSEN) {
  describe.for(firewalls)("with %s", (firewall) => {
    test.beforeEach(({ node }) => void node.useFirewall(firewall));
    declare(firewall);
  });
}

/** Empties every table, each in one step. It makes no table of iptables-legacy, which would change the kind of host. */
export const FLUSH_EVERYTHING = `nft flush ruleset
  for family in ip ip6; do
    for table in $(cat /proc/net/\${family}_tables_names); do
      printf '*%s\\nCOMMIT\\n' $table | \${family}tables-legacy-restore --wait
    done
  done`;

export function flushFirewall(node: Namespace) {
  node.sh(FLUSH_EVERYTHING);
}

/** Saves the rules with the firewall's own programs. The function returned loads them, instead of the rules or on top. */
export function saveFirewall(node: Namespace, firewall: Firewall) {
  const programs = [firewall, firewall.replace("iptables", "ip6tables")];
  const commands =
    firewall === "nftables"
      ? [["nft list ruleset", "nft -f -"]]
      : programs.map((program) => [`${program}-save`, `${program}-restore --noflush`]);
  const saved = commands.map(([save]) => node.sh(save));
  return (how: "instead" | "on top" = "instead") => {
    if (how === "instead") flushFirewall(node);
    commands.forEach(([, load], position) => node.must(load.split(" "), { input: saved[position] }));
  };
}

/** Empties a chain of IPv4's nat table, which `chain` names as iptables does. */
export function flushChain(node: Namespace, firewall: Firewall, chain: string) {
  const ownName = chain.startsWith("CNI-") ? chain : `nat-${chain.toLowerCase()}`;
  node.sh(firewall === "nftables" ? `nft flush chain ip flannelette ${ownName}` : `${firewall} -t nat -F ${chain}`);
}

/** The chain that holds a container's host ports. */
export function portChainOf(pod: { id: string }, network = "cbr0") {
  return `CNI-DN-${hash("sha512", network + pod.id).slice(0, 21)}`;
}
