// Whom a probe's pod sends echoes to. Every address comes from the node's own config, pods and routes.
import type { IpConfig } from "../../cni/result.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { lookUpRoute, type RouteAnswer } from "../../netlink/route/route-lookup.ts";
import { HostSnapshot } from "../../node/snapshot/snapshot.ts";
import type { Network } from "../../node/spec/network.ts";
import { type Peer, readOverlay } from "../../node/spec/overlay.ts";
import { type Pod, podName, readPods } from "../../node/spec/pods.ts";
import { RuntimeCache } from "../../node/spec/runtime-cache.ts";
import { isFailure, type ProbeOutcome, type Target } from "./outcome.ts";
import { isProbePod } from "./throwaway-pod.ts";

/** A network policy may make a pod ignore us, so a few are tried. The oldest are the least likely to end meanwhile. */
const LOCAL_PODS = 3;

function gatewayTargets(network: Network, own: IpConfig): Target[] {
  const address = own.gateway;
  if (address === undefined || !network.isRoutedByHost()) return [];
  return [{ kind: "gateway", name: undefined, address, node: undefined, mayNotExist: false }];
}

function podTargets(pods: readonly Pod[], own: IpConfig): Target[] {
  const targets: Target[] = [];
  for (const pod of pods) {
    const held = pod.addresses.filter((given) => pod.port.addresses.some((present) => present.text === given.text));
    const address = held.find((prefix) => own.address.contains(prefix.address))?.address;
    if (address === undefined) continue;
    targets.push({ kind: "pod", name: podName(pod), address, node: undefined, mayNotExist: false });
  }
  return targets.slice(0, LOCAL_PODS);
}

/** flanneld gives its tunnel device the first address of the node's subnet. */
function tunnelTarget(subnet: Prefix, node: Address | undefined): Target {
  return { kind: "peer", name: subnet.text, address: subnet.first(), node, mayNotExist: false };
}

function peerTargets(host: HostSnapshot, peers: readonly Peer[], own: IpConfig): Target[] {
  const route = (source: Address | undefined, destination: Address, incomingIndex: number): RouteAnswer =>
    lookUpRoute(host.socket, { source, destination, incomingIndex, boundIndex: 0, mark: 0 });
  const source = own.address.address;
  const linkToPod = route(undefined, source, 0).linkIndex;
  const targets = peers.flatMap((peer): Target[] => {
    const { subnet, tunnel, nodeAddress: node } = peer;
    if (subnet.address.family !== source.family) return [];
    if (peer.isWholeNetwork) return [];
    if (tunnel !== undefined) return [tunnelTarget(subnet, node)];
    const address = subnet.first().next();
    // An error shows that the peer has no gateway only if it is the peer that gets our packet.
    const goesToPeer = node !== undefined && route(source, address, linkToPod).gateway?.text === node.text;
    return [{ kind: "peer", name: subnet.text, address, node, mayNotExist: goesToPeer }];
  });
  return targets.sort((a, b) => a.address.compare(b.address));
}

function neighbours(host: HostSnapshot, network: Network): Pod[] {
  if (network.delegate.root.peek("portIsolation").isTrue()) return [];
  return readPods(host, network, new RuntimeCache()).filter((pod) => {
    const owner = pod.owner;
    return owner === undefined || !isProbePod(owner);
  });
}

export interface Survey {
  readonly targets: readonly Target[];
  /** Routes that lead to all other nodes at once, and so name none of them. */
  readonly unlisted: readonly Prefix[];
}

export function findTargets(network: Network, ips: readonly IpConfig[]): Survey {
  using host = new HostSnapshot();
  const pods = neighbours(host, network);
  const { peers } = readOverlay(host, network);
  return {
    targets: [
      ...ips.flatMap((own) => gatewayTargets(network, own)),
      ...ips.flatMap((own) => podTargets(pods, own)),
      ...ips.flatMap((own) => peerTargets(host, peers, own)),
    ],
    unlisted: peers.filter((peer) => peer.isWholeNetwork).map((peer) => peer.subnet),
  };
}

function asSilent(outcome: ProbeOutcome): ProbeOutcome {
  const { target, sent, received, roundTripMs, largestPacket } = outcome;
  const note = "another pod replies, so this one may have a network policy; doctor checks it";
  return { target, result: "silent", sent, received, roundTripMs, largestPacket, note };
}

/** Leaves out a local pod that failed because it ended meanwhile, and excuses one whose neighbour replies. */
export function excuseLocalPods(outcomes: readonly ProbeOutcome[]): ProbeOutcome[] {
  const local = outcomes.filter((outcome) => outcome.target.kind === "pod");
  if (!local.some((outcome) => isFailure(outcome))) return [...outcomes];
  using host = new HostSnapshot();
  return outcomes.flatMap((outcome): ProbeOutcome[] => {
    const { kind, address } = outcome.target;
    if (kind !== "pod" || !isFailure(outcome)) return [outcome];
    if (host.inventory.holdersOf(address).length === 0) return [];
    const otherReplies = local.some((other) => other.received > 0 && other.target.address.family === address.family);
    return [outcome.received === 0 && otherReplies ? asSilent(outcome) : outcome];
  });
}
