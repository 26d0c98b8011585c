// Pods with the whole of upstream's stock chain, set up by either side.
import { UPSTREAM } from "../differential/support/upstream.ts";
import { bridgeConfig, portmapConfig, rangeSets, type CallOptions, type Pod, type TestNode } from "../support/index.ts";

export const IPTABLES = ["iptables-nft", "iptables-legacy"] as const;
export const GATEWAY = "10.244.1.1";

/** A dual-stack bridge that masquerades. */
export const BRIDGE = bridgeConfig(
  { name: "cbr0", isDefaultGateway: true, hairpinMode: true, ipMasq: true },
  { ranges: rangeSets("10.244.1.0/24", "fd00:10:244:1::/64") },
);

/** The same with IPv4 alone. */
export const BRIDGE_V4 = { ...BRIDGE, ipam: { ...BRIDGE.ipam, ranges: BRIDGE.ipam.ranges.slice(0, 1) } };

/** Makes a call go to upstream's plugins, with the iptables on `path`. */
export const upstreamWith = (path: string): CallOptions => ({ ...UPSTREAM, env: { ...UPSTREAM.env, PATH: path } });

/** Runs bridge and portmap, and returns the two other verbs. Each takes the options of the side that is to run it. */
export function attach(
  node: TestNode,
  pod: Pod,
  mappings: object[],
  call: CallOptions = {},
  options = {},
  bridge = BRIDGE,
) {
  const result = node.add(pod, bridge, call);
  const config = portmapConfig(mappings, result, { name: bridge.name, ...options });
  const { stderr, error } = node.cni("ADD", pod, config, call);
  if (error) throw new Error(error.text);
  return {
    config,
    result,
    stderr,
    check(by: CallOptions = {}) {
      node.check(pod, bridge, result, by);
      node.succeeds("CHECK", pod, config, by);
    },
    del(by: CallOptions = {}) {
      node.del(pod, config, by);
      node.del(pod, { ...bridge, prevResult: result }, by);
    },
  };
}

/** The nat table as the variant's own program prints it, without the counters and in a fixed order of chains. */
export function savedNat(node: TestNode, backend: string, family: "iptables" | "ip6tables" = "iptables") {
  const lines = node.sh(`${backend.replace("iptables", family)}-save -t nat`).split("\n");
  const rules = lines.filter((line) => line.startsWith("-A "));
  const chains = lines.filter((line) => /^:\S+ - /.test(line)).map((line) => line.split(" ")[0]);
  return [...chains.sort(), ...rules.toSorted((a, b) => a.split(" ")[1].localeCompare(b.split(" ")[1]))];
}
