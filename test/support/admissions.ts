// Containers behind the firewall and tuning plugins, and what those leave on a node.
import { expect } from "vitest";
import type { Pod } from "../../testbed/throwaway-node.ts";
import { bridgeConfig, rangeSets } from "./configs.ts";
import { firewallLines } from "./host-ports.ts";
import { addressesOf, type CallOptions, type Firewall, type TestNode } from "./node.ts";
import { filesUnder } from "./state.ts";

/** Network `n` has the bridge br<n>, with 10.<n>.0.0/24 and perhaps fd00:<n>::/64. */
export function numberedNetwork(n = 1, isDualStack = false) {
  const ranges = rangeSets(`10.${n}.0.0/24`, ...(isDualStack ? [`fd00:${n}::/64`] : []));
  return bridgeConfig({ name: `net${n}`, bridge: `br${n}`, isDefaultGateway: true }, { ranges });
}

/** The config of a chained plugin, on the network of `first`. */
export function chained(type: string, first: { name: string }, prevResult: unknown, options = {}) {
  return { cniVersion: "1.0.0", name: first.name, type, prevResult, ...options };
}

/** Attaches a new pod, and returns the config that a chained plugin then gets. */
export function attach(node: TestNode, type: string, options = {}, network = numberedNetwork(), call?: CallOptions) {
  const pod = node.pod();
  const result = node.add(pod, network, call);
  const [address, address6] = addressesOf(result);
  return { pod, network, result, address, address6, config: chained(type, network, result, options) };
}

export type Container = ReturnType<typeof attach>;

/** Attaches a new pod and runs firewall's ADD, to which `call` applies. */
export function admitted(node: TestNode, options = {}, network = numberedNetwork(), call?: CallOptions) {
  const container = attach(node, "firewall", options, network);
  node.add(container.pod, container.config, call);
  return container;
}

/** Runs the DEL of the chained plugin and then of the bridge, as a runtime does. */
export function removeContainer(node: TestNode, { pod, config, network }: Container) {
  node.del(pod, config);
  node.del(pod, network);
}

/** The program of one family. A host without iptables gets iptables-nft. */
export function iptablesOf(firewall: Firewall, family: 4 | 6 = 4) {
  return `${family === 4 ? "ip" : "ip6"}tables-${firewall === "iptables-legacy" ? "legacy" : "nft"}`;
}

export function dropForwarded(node: TestNode, firewall: Firewall = "iptables-nft") {
  node.sh(`${iptablesOf(firewall)} -P FORWARD DROP; ${iptablesOf(firewall, 6)} -P FORWARD DROP`);
}

/** The filter table's chains and rules, as `iptables -S` prints them. */
export function filterRules(node: TestNode, firewall: Firewall = "iptables-nft", family: 4 | 6 = 4) {
  const lines = node.must([iptablesOf(firewall, family), "-S"]).split("\n");
  return lines.filter((line) => /^-[AN] /.test(line));
}

/** The rules of every backend that name an address or a link. */
export function rulesNaming(node: TestNode, word: string) {
  return firewallLines(node).filter((line) => line.split(/[\s"/]+/).includes(word));
}

/** Our records of both plugins, and tuning's backups. */
export function chainedFiles(node: TestNode) {
  return ["/run/flannelette/firewall", "/run/flannelette/tuning", "/run/cni/tuning"].flatMap((directory) =>
    filesUnder(node, directory),
  );
}

export function expectNotAdmitted(node: TestNode, { address, pod }: { address: string; pod: Pod }, when = "") {
  const records = chainedFiles(node).filter((file) => node.read(file).includes(pod.id));
  expect([...rulesNaming(node, address), ...records], when).toEqual([]);
}
