// Chooses the targets of a probe's echoes. Every address comes from the node's own config, pods and routes.
import type { IpConfig } from "../../cni/result.ts";
import { type Address, FAMILIES } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { lookUpRoute, type RouteAnswer } from "../../netlink/route/route-lookup.ts";
import { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Network } from "../../node/spec/network.ts";
import { type Peer, readOverlay } from "../../node/spec/overlay.ts";
import { type Pod, podName, readPods } from "../../node/spec/pods.ts";
import { RuntimeCache } from "../../node/spec/runtime-cache.ts";
import { isFailure, plainTarget, type ProbeOutcome, type Target } from "./outcome.ts";
import { isProbePod } from "./throwaway-pod.ts";

/** A few local pods are tried, since a network policy may silence one. The oldest are the least likely to end soon. */
const MAX_LOCAL_PODS = 3;

const MAX_PEERS_OF_NODE = 3;

function gatewayTargets(network: Network, own: IpConfig): Target[] {
  const address = own.gateway;
  if (address === undefined || !network.isRoutedByHost()) return [];
  return [plainTarget("gateway", undefined, address)];
}

function podTargets(pods: readonly Pod[], own: IpConfig): Target[] {
  const targets: Target[] = [];
  for (const pod of pods) {
    const held = pod.addresses.filter((given) => pod.port.addresses.some((present) => present.text === given.text));
    const address = held.find((prefix) => own.address.contains(prefix.address))?.address;
    if (address === undefined) continue;
    targets.push(plainTarget("pod", podName(pod), address));
  }
  return targets.slice(0, MAX_LOCAL_PODS);
}

function peerTargets(host: Snapshot, peers: readonly Peer[], own: IpConfig): Target[] {
  const route = (source: Address | undefined, destination: Address, incomingIndex: number): RouteAnswer =>
    lookUpRoute(host.socket, { source, destination, incomingIndex, boundIndex: 0, mark: 0 });
  const source = own.address.address;
  const linkToPod = route(undefined, source, 0).linkIndex;
  const targets = peers.flatMap((peer): Target[] => {
    const { subnet, tunnel, nodeAddress: node } = peer;
    if (subnet.address.family !== source.family || peer.isWholeNetwork) return [];
    // flanneld gives its tunnel device the subnet's first address. The pods' gateway has the second.
    const address = tunnel === undefined ? subnet.first().next() : subnet.first();
    // An ICMP error shows that the peer has no gateway only if the peer is our packet's next hop.
    const mayNotExist =
      tunnel === undefined && node !== undefined && route(source, address, linkToPod).gateway?.text === node.text;
    // flanneld gives pods IPv4's MTU, although the IPv6 tunnel's is lower.
    const tunnelMtu = tunnel !== undefined && tunnel.family === 6 ? tunnel.link.mtu : 0;
    return [{ kind: "peer", name: subnet.text, address, node, mayNotExist, tunnelMtu }];
  });
  return targets.sort((a, b) => a.address.compare(b.address));
}

function localPods(host: Snapshot, network: Network): Pod[] {
  if (network.delegate.root.peek("portIsolation").isTrue()) return [];
  return readPods(host, network, new RuntimeCache()).filter(({ owner }) => owner === undefined || !isProbePod(owner));
}

export interface ProbeTargets {
  readonly targets: readonly Target[];
  /** These routes lead to all other nodes at once, and so name none of them. */
  readonly wholeNetworkRoutes: readonly Prefix[];
}

export function findTargets(network: Network, ips: readonly IpConfig[]): ProbeTargets {
  using host = new Snapshot();
  const pods = localPods(host, network);
  const { peers } = readOverlay(host, network);
  return {
    targets: [
      ...ips.flatMap((own) => gatewayTargets(network, own)),
      ...ips.flatMap((own) => podTargets(pods, own)),
      ...ips.flatMap((own) => peerTargets(host, peers, own)),
    ],
    wholeNetworkRoutes: peers.filter((peer) => peer.isWholeNetwork).map((peer) => peer.subnet),
  };
}

/** Returns what the node itself should reach: the probe's pod, as the kubelet does, and some peers, as an API server does. */
export function targetsOfNode(network: Network, ips: readonly IpConfig[], reached: readonly ProbeOutcome[]): Target[] {
  if (!network.isRoutedByHost()) return [];
  const peers = reached.filter(
    ({ target, result, note }) =>
      target.kind === "peer" && result === "ok" && (!target.mayNotExist || note === undefined),
  );
  return [
    ...ips.map((own) => plainTarget("from-node", undefined, own.address.address)),
    ...FAMILIES.flatMap((family) =>
      peers.filter(({ target }) => target.address.family === family).slice(0, MAX_PEERS_OF_NODE),
    ).map(({ target }) => plainTarget("node-to-peer", target.name, target.address)),
  ];
}

function asSilent({ target, sent, received, roundTripMs, largestPacket }: ProbeOutcome): ProbeOutcome {
  const note = "another pod replies, so this one may have a network policy; doctor checks it";
  return { target, result: "silent", sent, received, roundTripMs, largestPacket, note };
}

/** Drops a failed local pod that has ended meanwhile, and marks one as silent if another local pod replies. */
export function reviewLocalFailures(outcomes: readonly ProbeOutcome[]): ProbeOutcome[] {
  const local = outcomes.filter((outcome) => outcome.target.kind === "pod");
  if (!local.some((outcome) => isFailure(outcome))) return [...outcomes];
  using host = new Snapshot();
  return outcomes.flatMap((outcome): ProbeOutcome[] => {
    const { kind, address } = outcome.target;
    if (kind !== "pod" || !isFailure(outcome)) return [outcome];
    if (host.inventory.holdersOf(address).length === 0) return [];
    const otherReplies = local.some((other) => other.received > 0 && other.target.address.family === address.family);
    return [outcome.received === 0 && otherReplies ? asSilent(outcome) : outcome];
  });
}
