// Reads back what the kernel and the disk hold, with tools that share no code with the plugin.
import { readdirSync, readFileSync } from "node:fs";
import type { Namespace } from "../../testbed/namespace.ts";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";
import { LEASES } from "./configs.ts";

/** The parsed output of `ip -j -d <command>`. */
export function ipJson(ns: Namespace, command: string): any[] {
  return JSON.parse(ns.must(["ip", "-j", "-d", ...command.split(" ")]) || "[]");
}

export function links(ns: Namespace) {
  return ipJson(ns, "link show");
}

/** One link, or undefined. */
export function link(ns: Namespace, name: string) {
  return links(ns).find((candidate) => candidate.ifname === name);
}

export function linkNames(ns: Namespace): string[] {
  return links(ns).map((candidate) => candidate.ifname);
}

/** The host ends of pods' veths. */
export function hostVeths(node: Namespace) {
  return links(node).filter((candidate) => candidate.ifname.startsWith("veth"));
}

/** The host end of a pod's interface. Its bridge port flags are under `linkinfo.info_slave_data`. */
export function hostVeth(node: Namespace, pod: Namespace, ifname = "eth0") {
  const peer = link(pod, ifname)?.link_index;
  return links(node).find((candidate) => candidate.ifindex === peer);
}

/** A link's addresses as `ip` describes them, link-local ones left out. */
export function addressDetails(ns: Namespace, ifname = "eth0") {
  return ipJson(ns, `address show dev ${ifname}`)[0].addr_info.filter((address) => address.scope !== "link");
}

/** The same as `address/length`. */
export function addresses(ns: Namespace, ifname = "eth0"): string[] {
  return addressDetails(ns, ifname).map((address) => `${address.local}/${address.prefixlen}`);
}

/** The unicast routes of both families in every table, apart from those that the kernel made itself. */
export function routeDetails(ns: Namespace) {
  return ipJson(ns, "route show table all").filter((route) => route.type === "unicast" && route.protocol !== "kernel");
}

/** The same as sorted text: `default via 10.244.1.1`. */
export function routes(ns: Namespace): string[] {
  return routeDetails(ns)
    .map((route) => (route.gateway ? `${route.dst} via ${route.gateway}` : route.dst))
    .sort();
}

/** `name` is the path below /proc/sys, such as `net/ipv4/ip_forward`. */
export function sysctl(ns: Namespace, name: string): string {
  return ns.must(["cat", `/proc/sys/${name}`]).trim();
}

/** The objects of one kind (`table`, `chain`, `rule`, `set`) in the nftables ruleset. */
export function nftObjects(ns: Namespace, kind: string): any[] {
  const { nftables } = JSON.parse(ns.must(["nft", "-j", "list", "ruleset"]));
  return nftables.filter((entry) => kind in entry).map((entry) => entry[kind]);
}

export function nftRuleset(ns: Namespace): string {
  return ns.must(["nft", "list", "ruleset"]);
}

/** The rules and user-defined chains of the nat table, as iptables-save prints them. */
export function iptablesNat(ns: Namespace, family: 4 | 6 = 4): string[] {
  const saved = ns.must([family === 4 ? "iptables-save" : "ip6tables-save", "-t", "nat"]);
  return saved.split("\n").filter((line) => /^-A |^:\S+ - /.test(line));
}

/** A network's lease files: the content of each, by address. */
export function leases(node: ThrowawayNode, network = "cbr0", dataDir = LEASES): Record<string, string> {
  const directory = `${dataDir}/${network}`;
  const names = node.list(directory).filter((name) => /^[0-9a-f.:]+$/.test(name));
  return Object.fromEntries(names.map((name) => [name, readFileSync(node.path(`${directory}/${name}`), "latin1")]));
}

/** The full path of every file below a directory, sorted. */
export function filesUnder(node: ThrowawayNode, directory: string): string[] {
  if (!node.exists(directory)) return [];
  const below = (path: string): string[] =>
    readdirSync(node.path(path), { withFileTypes: true }).flatMap((entry) =>
      entry.isDirectory() ? below(`${path}/${entry.name}`) : `${path}/${entry.name}`,
    );
  return below(directory).sort();
}
