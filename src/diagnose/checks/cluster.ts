// Checks the cluster's Node objects: their podCIDRs, and whether this node's overlay agrees with what they announce.
import type { Prefix } from "../../ip/prefix.ts";
import type { Areas } from "../../node/findings/areas.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byRestartingFlanneld, fixText } from "../../node/findings/remedies.ts";
import { type Network, subnetFileOf } from "../../node/spec/network.ts";
import { findOwnNode, type KubernetesNode } from "../../node/spec/node-list.ts";
import { backendOf, type Peer } from "../../node/spec/overlay.ts";
import { counted, someOf } from "../../node/wording.ts";
import { hostName } from "../../sys/namespace.ts";
import type { NetworkView } from "../paths/network-view.ts";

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
function checkOwnPodCidr(findings: Findings, network: Network, own: KubernetesNode, isKubeManaged: boolean): void {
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

/** These backends route to each node. With others, such as `alloc`, a cloud's router does, and the host does not. */
const ROUTING_BACKENDS: readonly string[] = ["vxlan", "host-gw", "wireguard", "ipip"];

/** Describes the address and MAC that the kernel has for a peer, where the peer now announces others. */
function outdatedEntries(node: KubernetesNode, peer: Peer): string[] {
  const { subnet, nodeAddress, mac: usedMac } = peer;
  const { address, mac } = node.announcement(subnet.address.family);
  const entries: string[] = [];
  // WireGuard follows a peer to wherever its packets come from.
  const isFixed = backendOf(peer) !== "wireguard";
  if (isFixed && address !== undefined && nodeAddress !== undefined && !address.equals(nodeAddress))
    entries.push(`${node.name} is at ${address.text}, but ${subnet.text} is sent to ${nodeAddress.text}`);
  if (mac !== undefined && usedMac !== undefined && mac !== usedMac)
    entries.push(`${node.name} has the MAC ${mac}, but ${subnet.text} is sent to ${usedMac}`);
  return entries;
}

function checkPeers(
  findings: Findings,
  view: NetworkView,
  subnet: Prefix,
  others: readonly KubernetesNode[],
  isKubeManaged: boolean,
): void {
  const family = subnet.address.family;
  const peers = new Map<string, Peer>();
  for (const peer of view.spec.peersIn(family)) {
    if (peer.isWholeNetwork) return;
    peers.set(peer.subnet.text, peer);
  }
  // Without a tunnel, only a subnet of this node's size is taken for a peer's.
  const routes = view.host.mainRoutes().filter((route) => route.gateway !== undefined);
  const routed = new Set<string>(routes.map((route) => route.dst.text));

  const unrouted: string[] = [];
  const unannounced: string[] = [];
  const outdated: string[] = [];
  for (const node of others) {
    const cidr = node.podCidrIn(family);
    // A subnet that overlaps ours has a finding of its own.
    if (cidr === undefined || cidr.overlaps(subnet)) continue;
    const peer = peers.get(cidr.text);
    const backend = node.backend;
    if (peer !== undefined) outdated.push(...outdatedEntries(node, peer));
    else if (routed.has(cidr.text)) continue;
    else if (backend === undefined && isKubeManaged) unannounced.push(`${node.name} (${cidr.text})`);
    else if (backend === undefined || ROUTING_BACKENDS.includes(backend)) unrouted.push(`${node.name} (${cidr.text})`);
  }

  const restart = fixText([byRestartingFlanneld()]);
  if (unrouted.length > 0) {
    const summary = `pods here cannot reach those of ${counted(unrouted.length, "node")}`;
    findings.problem("peer-missing", summary, `no route leads to ${someOf(unrouted)}`, restart);
  }
  if (outdated.length > 0) {
    const summary = "another node's address or MAC has changed, and packets still go to the old one";
    findings.problem("peer-changed", summary, someOf(outdated), restart);
  }
  if (unannounced.length > 0) {
    findings.warning(
      "peer-missing",
      `flanneld has not started on ${counted(unannounced.length, "node")}, which is right only while a node joins`,
      `no route leads to ${someOf(unannounced)}, whose Node has none of flannel's annotations`,
      "read the log of flanneld there: kubectl -n kube-flannel get pods -o wide",
    );
  }
}

/** Checks the MAC that this node announces. udev's MACAddressPolicy may change it just after flanneld has read it. */
function checkOwnMac(findings: Findings, view: NetworkView, subnet: Prefix, own: KubernetesNode): void {
  const family = subnet.address.family;
  const tunnel = view.spec.tunnelFor(family);
  const { mac } = own.announcement(family);
  if (tunnel === undefined || tunnel.backend !== "vxlan" || mac === undefined || mac === tunnel.link.mac) return;
  findings.problem(
    "announcement-outdated",
    "other nodes send to a MAC that this node's tunnel no longer has",
    `${tunnel.link.name} has ${tunnel.link.mac}, but the Node ${own.name} announces ${mac}`,
    fixText([byRestartingFlanneld()]),
  );
}

/** Returns the name of the Node that this host is. */
export function checkNodes(areas: Areas, view: NetworkView, nodes: readonly KubernetesNode[]): string | undefined {
  const { spec, network, host } = view;
  const own = findOwnNode(nodes, host, spec.subnets);
  const subnetArea = areas.get("subnet");
  if (own === undefined) {
    subnetArea.findings.warning(
      "node-unknown",
      "this host is not among the Nodes, so it was not compared with them",
      `no single one of the ${counted(nodes.length, "Node")} has an address of this host, or its name ${hostName()}`,
      "give --nodes all Nodes of this host's own cluster, and run doctor in the host's network namespace",
    );
    return undefined;
  }
  subnetArea.notes.push(`this host is the Node ${own.name}`);
  const isKubeManaged = nodes.some((node) => node.backend !== undefined);
  checkOwnPodCidr(subnetArea.findings, network, own, isKubeManaged);
  if (network.env === undefined || !network.isRoutedByHost()) return own.name;

  const overlay = areas.get("overlay");
  const others = nodes.filter((node) => node.name !== own.name);
  overlay.notes.push(`compared with ${counted(others.length, "other Node")}`);
  for (const subnet of spec.subnets) {
    checkPeers(overlay.findings, view, subnet, others, isKubeManaged);
    checkOwnMac(overlay.findings, view, subnet, own);
  }
  return own.name;
}
