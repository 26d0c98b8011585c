// Checks the Nodes' podCIDRs against each other, and against this node's subnet.env.
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byRestartingFlanneld, fixText } from "../../node/findings/remedies.ts";
import { type Network, subnetFileOf } from "../../node/spec/network.ts";
import type { KubernetesNode } from "../../node/spec/node-list.ts";
import { someOf } from "../../node/wording.ts";

export function checkSharedPodCidrs(findings: Findings, nodes: readonly KubernetesNode[]): void {
  const holdings = nodes.flatMap(({ name, podCidrs }) => podCidrs.map((cidr) => ({ name, cidr })));
  // In this order, a subnet comes right before all that lie inside it.
  holdings.sort((a, b) => a.cidr.address.compare(b.cidr.address) || a.cidr.length - b.cidr.length);
  const clashes: string[] = [];
  let outerPosition = 0;
  holdings.forEach(({ name, cidr }, position) => {
    const outer = holdings.at(outerPosition);
    const isInside =
      outer !== undefined && outer.cidr.address.family === cidr.address.family && outer.cidr.covers(cidr);
    if (!isInside) outerPosition = position;
    else if (position > 0) clashes.push(`${outer.name} has ${outer.cidr.text} and ${name} has ${cidr.text}`);
  });
  if (clashes.length === 0) return;
  findings.problem(
    "pod-cidr-shared",
    "nodes share a podCIDR, so their pods get the same addresses and cannot reach each other",
    someOf(clashes),
    "a podCIDR cannot be changed: drain one node of each pair, delete its Node, and restart its kubelet to get a new one",
  );
}

/** Checks this node's podCIDR. `isKubeManaged` says that the cluster's flannelds take their subnets from the Nodes. */
export function checkOwnPodCidr(
  findings: Findings,
  network: Network,
  own: KubernetesNode,
  isKubeManaged: boolean,
): void {
  if (own.podCidrs.length === 0) {
    // A flanneld that runs on etcd needs no podCIDR, and has then written subnet.env without one.
    if (network.env !== undefined && !isKubeManaged) return;
    findings.problem(
      "pod-cidr-missing",
      "this node has no podCIDR, without which flanneld does not start",
      `the Node ${own.name} has no spec.podCIDR`,
      "run kube-controller-manager with --allocate-node-cidrs and a --cluster-cidr that has room for this node",
    );
    return;
  }
  for (const subnet of network.env?.subnets ?? []) {
    if (own.podCidrIn(subnet.address.family)?.text === subnet.text) continue;
    const given = own.podCidrs.map((prefix) => prefix.text).join(" and ");
    findings.problem(
      "pod-cidr-mismatch",
      "pods get addresses outside this node's podCIDR, which other nodes do not route here",
      `${subnetFileOf(network.entry)} has the subnet ${subnet.text}, but the Node ${own.name} has the podCIDR ${given}`,
      fixText([byRestartingFlanneld(), byAdvice("then run doctor again, which names the pods to recreate")]),
    );
  }
}
