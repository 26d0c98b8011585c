// Works out which packets a fix has to let through for a cut path, and no others.
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { HookName, Hop, Packet } from "../firewall/packet.ts";
import { Opening } from "../fixes/opening.ts";
import type { NetworkView } from "./network-view.ts";
import { internetAddress, type Path } from "./path.ts";

/** Up to this many other nodes, a fix names each. In a larger cluster it names the network that they share with this node. */
const MAX_NAMED_NODES = 8;

/** Returns the prefix by which a fix names another node. */
export function nodeRange({ spec, host }: NetworkView, node: Address): string {
  if (spec.overlay.peers.length <= MAX_NAMED_NODES * spec.subnets.length) return node.text;
  const shared = host.addresses.find(({ prefix, isGlobal }) => isGlobal && prefix.contains(node));
  return shared === undefined ? node.text : shared.prefix.network().text;
}

function rangeOf(view: NetworkView, path: Path, pods: Prefix, address: Address): string {
  if (pods.contains(address)) return pods.text;
  const isFarEnd = [path.from, path.to].some((end) => end.kind === "outside" && end.address.equals(address));
  const standsForAll = path.kind === "outside" || path.kind === "host-port";
  if ((isFarEnd && standsForAll) || address.equals(internetAddress(address.family))) return "";
  return isFarEnd && path.kind === "peer-to-node" ? nodeRange(view, address) : address.text;
}

/** `packet` is as it entered the hook. */
export function openingFor(view: NetworkView, path: Path, hook: HookName, packet: Packet, hop: Hop): Opening {
  const pods = view.spec.podNetworkOf(path.subnet).network();
  const opening = new Opening(packet.source.family);
  // At these hooks one end is the host, whose address may change. Under IPVS, a Service's address is the host's too.
  const isVirtual = path.service?.address.equals(packet.destination) === true;
  if (hook !== "output") opening.source = rangeOf(view, path, pods, packet.source);
  if (hook !== "input" || isVirtual) opening.destination = rangeOf(view, path, pods, packet.destination);
  if (opening.source === pods.text && opening.destination === pods.text) return opening;
  if (packet.isReply) {
    opening.connection = "established";
    // Within these hooks, NAT changes an answer's addresses.
    if (hook === "prerouting") opening.destination = "";
    if (hook === "postrouting") opening.source = "";
    return opening;
  }
  // Any machine on the uplink could claim a pod's address.
  if (hook === "input" && path.from.kind === "pod" && view.network.usesBridge()) opening.incoming = hop.incoming ?? "";
  if (path.kind === "outside" && hook === "forward") opening.outgoing = hop.outgoing ?? "";
  if (path.kind === "host-port" && packet.hasDestinationNat()) opening.connection = "redirected";
  const isForOnePort =
    path.kind === "host-port" || path.kind === "service" || (path.to.kind === "host" && path.port.number !== 0);
  if (isForOnePort) {
    opening.protocol = packet.protocol;
    opening.port = packet.destinationPort;
  }
  return opening;
}

/** Returns the opening for a tunnel's outer packet, which goes to another node or comes from it. */
export function tunnelOpening(view: NetworkView, outer: Packet, isInbound: boolean): Opening {
  const opening = new Opening(outer.source.family);
  if (isInbound) opening.source = nodeRange(view, outer.source);
  else opening.destination = nodeRange(view, outer.destination);
  opening.protocol = outer.protocol;
  opening.port = outer.destinationPort;
  return opening;
}

/** Returns the opening for neighbour discovery. Between pods, only its questions go to an address that is no pod's. */
export function discoveryOpening(isQuestionOfPod: boolean): Opening {
  const opening = new Opening(6);
  opening.protocol = "icmp";
  if (isQuestionOfPod) opening.destination = "ff02::1:ff00:0/104";
  return opening;
}
