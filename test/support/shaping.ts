// Calling bandwidth behind a main plugin, and reading back what it made.
import { hash } from "node:crypto";
import type { Namespace } from "../../testbed/namespace.ts";
import type { Pod } from "../../testbed/throwaway-node.ts";
import { flannelConfig } from "./configs.ts";
import type { CallOptions, TestNode } from "./node.ts";
import { hostVeth, links } from "./state.ts";

export const INGRESS_LIMIT = { ingressRate: 8_000_000, ingressBurst: 400_000 };
export const EGRESS_LIMIT = { egressRate: 16_000_000, egressBurst: 800_000 };
export const BOTH_LIMITS = { ...INGRESS_LIMIT, ...EGRESS_LIMIT };

/** What a runtime hands to bandwidth on the network cbr0. */
export function bandwidthConfig(limits?: object, prevResult?: unknown) {
  return { cniVersion: "1.0.0", name: "cbr0", type: "bandwidth", runtimeConfig: { bandwidth: limits }, prevResult };
}

/** Attaches a pod with our flannel. `config` is bandwidth's input for it, and `veth` the name of its host end. */
export function podToShape(node: TestNode, limits: object = BOTH_LIMITS, pod = node.pod(), options: CallOptions = {}) {
  // A container can have one default route.
  const prevResult = node.add(pod, flannelConfig({ isDefaultGateway: options.ifname === undefined }), options);
  return {
    pod,
    config: bandwidthConfig(limits, prevResult),
    veth: hostVeth(node, pod, options.ifname).ifname as string,
  };
}

export function ifbName(pod: Pick<Pod, "id">, network = "cbr0") {
  return `bwp${hash("sha512", network + pod.id).slice(0, 12)}`;
}

export function ifbNames(node: Namespace): string[] {
  return links(node)
    .filter((link) => link.linkinfo?.info_kind === "ifb")
    .map((link) => link.ifname);
}

/** One line for each qdisc that someone has put on the link, with the kernel's raw numbers. */
export function qdiscs(node: Namespace, ifname: string): string[] {
  return node
    .must(["tc", "-raw", "qdisc", "show", "dev", ifname])
    .split("\n")
    .map((line) => line.replace(/ refcnt \d+/, "").trim())
    .filter((line) => line !== "" && !line.includes(" 0:["));
}

/** A tbf's parameters as the kernel holds them: bytes per second, ticks and bytes. */
export function tokenBucket(node: Namespace, ifname: string) {
  const [root] = JSON.parse(node.must(["tc", "-j", "-raw", "qdisc", "show", "dev", ifname, "root"]));
  if (root.kind !== "tbf") return undefined;
  const { rate, burst_raw: buffer, limit } = root.options;
  return { rate, buffer: parseInt(buffer.replace(/\W/g, ""), 16), limit };
}

/** For each filter on what the link receives, the device to which its first action redirects. */
export function redirects(node: Namespace, ifname: string): string[] {
  const filters = JSON.parse(node.must(["tc", "-j", "filter", "show", "dev", ifname, "ingress"]));
  return filters.flatMap((filter) => filter.options?.actions?.[0].to_dev ?? []);
}
