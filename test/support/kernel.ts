// A test may skip only when the kernel lacks a feature, and then says which.
import type { TestContext } from "vitest";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";

const ON_A_PARENT = "ip link add parent type veth peer name peer; ip link add probe link parent type";

const PROBES = {
  "bridge VLAN filtering": "ip link add probe type bridge vlan_filtering 1",
  "802.1Q": `${ON_A_PARENT} vlan id 2`,
  ipvlan: `${ON_A_PARENT} ipvlan`,
  macvlan: `${ON_A_PARENT} macvlan`,
  vxlan: "ip link add probe type vxlan id 1 dstport 8472",
  wireguard: "ip link add probe type wireguard",
  ipip: "ip link add probe type ipip local 192.0.2.1",
  br_netfilter: "ip link add probe type bridge; cat /proc/sys/net/bridge/bridge-nf-call-iptables",
  "nftables for bridges":
    "nft 'add table bridge probe; add chain bridge probe c { type filter hook input priority 0; }'",
};

/** How a kernel says that it lacks something. Any other failure is a broken probe. */
const LACKING = /not supported|Unknown device type|No such file or directory/;

export function kernelHas(node: ThrowawayNode, feature: keyof typeof PROBES): boolean {
  const { status, stderr } = node.run(["unshare", "--net", "sh", "-ec", PROBES[feature]]);
  if (status !== 0 && !LACKING.test(stderr)) throw new Error(`cannot probe for ${feature}: ${stderr}`);
  return status === 0;
}

/** Skips the test. With FLANNELETTE_NO_SKIPS set, as in the VM, it fails instead. */
export function skipForLackOf(feature: string, skip: TestContext["skip"]) {
  const reason = `this kernel lacks ${feature}`;
  if (process.env.FLANNELETTE_NO_SKIPS) throw new Error(reason);
  skip(reason);
}

export function needsKernel(node: ThrowawayNode, skip: TestContext["skip"], feature: keyof typeof PROBES) {
  if (!kernelHas(node, feature)) skipForLackOf(feature, skip);
}
