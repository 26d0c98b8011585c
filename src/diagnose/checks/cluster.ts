// What shows only beside the cluster's Node objects: whether the overlay here agrees with what each node announced.
import type { Prefix } from "../../ip/prefix.ts";
import type { Areas } from "../../node/findings/areas.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byRestartingFlanneld, fixText } from "../../node/findings/remedies.ts";
import type { KubernetesNode } from "../../node/spec/node-list.ts";
import { backendOf, type Peer } from "../../node/spec/overlay.ts";
import { findOwnNode } from "../../node/spec/own-node.ts";
import { counted, someOf } from "../../node/wording.ts";
import { hostName } from "../../sys/namespace.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { checkOwnPodCidr } from "./pod-cidrs.ts";

/** With the others, such as `alloc`, a cloud's router knows the way to each node, and the host does not. */
const ROUTING_BACKENDS: readonly string[] = ["vxlan", "host-gw", "wireguard", "ipip"];

/** What the kernel has of a peer that the peer no longer announces. */
function outdatedParts(node: KubernetesNode, peer: Peer): string[] {
  const { address, mac } = node.announcement(peer.subnet.address.family);
  const usedAddress = peer.nodeAddress;
  const usedMac = peer.mac;
  const parts: string[] = [];
  // WireGuard follows a peer to wherever its packets come from.
  if (address !== undefined && usedAddress !== undefined && backendOf(peer) !== "wireguard") {
    if (!address.equals(usedAddress))
      parts.push(`${node.name} is at ${address.text}, but ${peer.subnet.text} is sent to ${usedAddress.text}`);
  }
  if (mac !== undefined && usedMac !== undefined && mac !== usedMac)
    parts.push(`${node.name} has the MAC ${mac}, but ${peer.subnet.text} is sent to ${usedMac}`);
  return parts;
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
    if (peer !== undefined) outdated.push(...outdatedParts(node, peer));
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

/** udev's MACAddressPolicy may give the device another MAC just after flanneld has announced the first. */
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

/** Returns the Node that this host is. */
export function checkAgainstNodes(
  areas: Areas,
  view: NetworkView,
  nodes: readonly KubernetesNode[],
): KubernetesNode | undefined {
  const own = findOwnNode(nodes, view.host, view.spec.subnets);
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
  checkOwnPodCidr(subnetArea.findings, view.spec.network, own, isKubeManaged);
  if (view.spec.network.env === undefined || !view.spec.network.isRoutedByHost()) return own;

  const overlay = areas.get("overlay");
  const others = nodes.filter((node) => node.name !== own.name);
  overlay.notes.push(`compared with ${counted(others.length, "other Node")}`);
  for (const subnet of view.spec.subnets) {
    checkPeers(overlay.findings, view, subnet, others, isKubeManaged);
    checkOwnMac(overlay.findings, view, subnet, own);
  }
  return own;
}
