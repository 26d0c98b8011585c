// Checks the cluster's Node objects: their podCIDRs, and whether this node's overlay agrees with what they announce.
import type { Address, Family } from "../../ip/address.ts";
import { parsePrefix, type Prefix } from "../../ip/prefix.ts";
import type { Areas } from "../../node/findings/areas.ts";
import type { Findings } from "../../node/findings/findings.ts";
import {
  byAdvice,
  byCommand,
  byRestartingFlanneld,
  fixText,
  flanneldLogCommand,
  type Remedy,
} from "../../node/findings/remedies.ts";
import { subnetFileOf } from "../../node/spec/network.ts";
import { type KubernetesNode, STOCK_ANNOTATION_PREFIX } from "../../node/spec/node-list.ts";
import { backendOf, describePeer, type Peer } from "../../node/spec/overlay.ts";
import { counted, shellWord, someOf } from "../../node/wording.ts";
import { hostName } from "../../sys/namespace.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { noteGap } from "./gaps.ts";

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
function checkOwnPodCidr(
  findings: Findings,
  { spec, network }: NetworkView,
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
      fixText([byRestartingFlanneld(spec.setup), byAdvice("then run doctor again, which names the pods to recreate")]),
    );
  }
}

/** These backends route to each node. With others, such as `alloc`, a cloud's router does, and the host does not. */
const ROUTING_BACKENDS: readonly string[] = ["vxlan", "host-gw", "wireguard", "ipip"];

/** Describes the address and MAC that the kernel has for a peer, where the peer now announces others. */
function outdatedEntries(node: KubernetesNode, peer: Peer): string[] {
  const { subnet, nodeAddress, mac: usedMac } = peer;
  const { address, mac, publicKey } = node.announcement(subnet.address.family);
  const entries: string[] = [];
  // WireGuard follows a peer to wherever its packets come from.
  const isFixed = backendOf(peer) !== "wireguard";
  if (isFixed && address !== undefined && nodeAddress !== undefined && !address.equals(nodeAddress))
    entries.push(`${node.name} is at ${address.text}, but ${subnet.text} is sent to ${nodeAddress.text}`);
  if (mac !== undefined && usedMac !== undefined && mac !== usedMac)
    entries.push(`${node.name} has the MAC ${mac}, but ${subnet.text} is sent to ${usedMac}`);
  if (publicKey !== undefined && peer.publicKey !== "" && publicKey !== peer.publicKey)
    entries.push(`${node.name} has the key ${publicKey}, but ${subnet.text} is encrypted for ${peer.publicKey}`);
  return entries;
}

/** Returns the commands that remove what a node has left. No restart of upstream's flanneld does. */
function removalOf({ host }: NetworkView, { subnet, tunnel, route, mac, fdbEntry, publicKey }: Peer): Remedy {
  const device = shellWord(tunnel?.link.name ?? "");
  if (publicKey !== "") return byCommand(`wg set ${device} peer ${shellWord(publicKey)} remove`);
  const commands: string[] = route === undefined ? [] : [`ip route del ${host.routeText(route)}`];
  if (mac !== undefined) commands.push(`ip neighbour del ${(route?.gateway ?? subnet.address).text} dev ${device}`);
  if (fdbEntry !== undefined) commands.push(`bridge fdb del ${fdbEntry.mac} dev ${device} self`);
  return byCommand(commands.join("; "));
}

function checkDepartedPeers(
  findings: Findings,
  view: NetworkView,
  family: Family,
  nodes: readonly KubernetesNode[],
): void {
  const known = new Set<string>(nodes.map((node) => node.podCidrIn(family)?.text ?? ""));
  const departed = view.spec.peersIn(family).filter((peer) => !peer.isWholeNetwork && !known.has(peer.subnet.text));
  if (departed.length === 0) return;
  findings.warning(
    "peer-stale",
    "routes lead to nodes that have left the cluster, and would take the packets of the next owner of their subnets",
    `no Node has the podCIDR of ${someOf(departed.map((peer) => describePeer(peer)))}`,
    fixText(departed.map((peer) => removalOf(view, peer))),
  );
}

const PRIVATE_RANGES: readonly string[] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];

/** Returns the private range that holds an address, or "". */
export function privateRangeOf(address: Address): string {
  return PRIVATE_RANGES.find((range) => parsePrefix(range)?.contains(address) === true) ?? "";
}

export function announcingAdvice(name: string, prefix: string, address: string): string {
  const annotate = `kubectl annotate --overwrite node ${name} ${prefix}public-ip-overwrite=${address}`;
  return `\`${annotate}\` and a restart of flanneld there, or under k3s with --flannel-external-ip and --node-external-ip`;
}

/** Warns of peers that announce a private address of another network than ours, to which only the default route leads. */
function checkPeersBehindNat(findings: Findings, view: NetworkView, others: readonly KubernetesNode[]): void {
  const own = view.nodeAddress(4);
  if (own === undefined) return;
  const ownRange = parsePrefix(privateRangeOf(own));
  const isBehindNat = (node: KubernetesNode): boolean => {
    const { address } = node.announcement(4);
    if (address === undefined || ownRange?.contains(address) === true) return false;
    const hasOtherAddress = node.externalAddresses.some((other) => other.family === 4 && !other.equals(address));
    if (!hasOtherAddress || privateRangeOf(address) === "") return false;
    return !view.host.hasRouteOfItsOwn(address);
  };
  const first = others.find((node) => isBehindNat(node));
  const external = first?.externalAddresses.find((address) => address.family === 4);
  if (first === undefined || external === undefined) return;
  findings.warning(
    "peer-behind-nat",
    "another node announces a private address of another network, which packets from here may not reach",
    `${first.name} announces ${first.announcement(4).address?.text ?? ""}, and its Node has the ExternalIP ${external.text}`,
    `unless a router joins the two networks, have it announce that address: with ${announcingAdvice(shellWord(first.name), first.annotationPrefix, external.text)}`,
  );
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

  const restart = fixText([byRestartingFlanneld(view.spec.setup)]);
  if (unrouted.length > 0) {
    const summary = `pods here cannot reach those of ${counted(unrouted.length, "node")}`;
    findings.problem("peer-missing", summary, `no route leads to ${someOf(unrouted)}`, restart);
  }
  if (outdated.length > 0) {
    const summary = "another node's address, MAC or key has changed, and packets still go to the old one";
    findings.problem("peer-changed", summary, someOf(outdated), restart);
  }
  if (unannounced.length > 0) {
    findings.warning(
      "peer-missing",
      `flanneld has not started on ${counted(unannounced.length, "node")}, which is right only while a node joins`,
      `no route leads to ${someOf(unannounced)}, whose Node has none of flannel's annotations`,
      `read the log of flanneld there: ${flanneldLogCommand(view.spec.setup)}`,
    );
  }
}

/** Checks the MAC or key that this node announces. udev's MACAddressPolicy may change a MAC just after flanneld has read it. */
function checkOwnAnnouncement(findings: Findings, view: NetworkView, subnet: Prefix, own: KubernetesNode): void {
  const family = subnet.address.family;
  const tunnel = view.spec.tunnelFor(family);
  if (tunnel === undefined) return;
  const { mac, publicKey } = own.announcement(family);
  const isVxlan = tunnel.backend === "vxlan";
  const announced = isVxlan ? mac : publicKey;
  const actual = isVxlan ? tunnel.link.mac : tunnel.publicKey;
  if (announced === undefined || actual === "" || announced === actual) return;
  findings.problem(
    "announcement-outdated",
    `other nodes send to a ${isVxlan ? "MAC" : "key"} that this node's tunnel no longer has`,
    `${tunnel.link.name} has ${actual}, but the Node ${own.name} announces ${announced}`,
    fixText([byRestartingFlanneld(view.spec.setup)]),
  );
}

/** `own` is the Node that this host is. */
export function checkNodes(
  areas: Areas,
  view: NetworkView,
  nodes: readonly KubernetesNode[],
  own: KubernetesNode | undefined,
): void {
  const { spec, network } = view;
  const subnetArea = areas.get("subnet");
  if (own === undefined) {
    subnetArea.findings.warning(
      "node-unknown",
      "this host is not among the Nodes, so it was not compared with them",
      `no single one of the ${counted(nodes.length, "Node")} has an address of this host, or its name ${hostName()}`,
      "give --nodes all Nodes of this host's own cluster, and run doctor in the host's network namespace",
    );
    return;
  }
  subnetArea.notes.push(`this host is the Node ${own.name}`);
  const isKubeManaged = nodes.some((node) => node.backend !== undefined);
  checkOwnPodCidr(subnetArea.findings, view, own, isKubeManaged);
  if (network.env === undefined || !network.isRoutedByHost()) return;

  const overlay = areas.get("overlay");
  const others = nodes.filter((node) => node.name !== own.name);
  overlay.notes.push(`compared with ${counted(others.length, "other Node")}`);
  if (!isKubeManaged) noteGap(overlay, "the nodes' addresses and MACs, since no Node has flanneld's annotations");
  else if (own.annotationPrefix !== STOCK_ANNOTATION_PREFIX)
    overlay.notes.push(`their annotations begin with ${own.annotationPrefix}`);
  checkPeersBehindNat(overlay.findings, view, others);
  for (const subnet of spec.subnets) {
    checkPeers(overlay.findings, view, subnet, others, isKubeManaged);
    if (isKubeManaged) checkDepartedPeers(overlay.findings, view, subnet.address.family, nodes);
    checkOwnAnnouncement(overlay.findings, view, subnet, own);
  }
}
