// A path is a connection between two ends, one of which is this node or a pod of it.
import { Address, type Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Drift } from "../../node/findings/drift.ts";
import type { WantedPort } from "../../node/spec/host-ports.ts";
import type { Peer } from "../../node/spec/overlay.ts";
import type { Pod } from "../../node/spec/pods.ts";
import type { NetworkView } from "./network-view.ts";
import type { Port } from "./ports.ts";
import type { Service } from "./services.ts";

// prettier-ignore
export type PathKind =
  | "gateway" | "node" | "node-port" | "from-node" | "neighbour" | "to-peer" | "from-peer" | "node-to-peer" | "peer-to-node"
  | "service" | "outside" | "host-port";

export type Verdict = "open" | "cut" | "unknown";

export interface End {
  readonly kind: "pod" | "host" | "peer" | "outside";
  readonly address: Address;
  /** The link by which the host should reach this end. There is none for the host, or where any uplink will do. */
  readonly linkName: string | undefined;
  /** The pod is undefined for the one that a node without pods would start next. */
  readonly pod: Pod | undefined;
  readonly peer: Peer | undefined;
}

export interface Path {
  readonly kind: PathKind;
  /** The node's subnet that the pod is in. */
  readonly subnet: Prefix;
  /** The end that opens the connection. */
  readonly from: End;
  readonly to: End;
  /** The port of the node that the path is addressed to, and that leads on to the pod. */
  readonly hostPort: WantedPort | undefined;
  /** The Service that the path is addressed to, and that leads on to its end. */
  readonly service: Service | undefined;
  /** The port at the far end. */
  readonly port: Port;
}

export function pathTo(kind: PathKind, subnet: Prefix, from: End, to: End, port: Port): Path {
  return { kind, subnet, from, to, hostPort: undefined, service: undefined, port };
}

export interface Outcome {
  readonly verdict: Verdict;
  /** An open path has a drift if it is degraded. A cut one has none if it is cut on purpose. */
  readonly drift: Drift | undefined;
  /** The firewall rule that could not be judged. */
  readonly unjudged: string | undefined;
}

export const OPEN: Outcome = { verdict: "open", drift: undefined, unjudged: undefined };
export const UNKNOWN: Outcome = { verdict: "unknown", drift: undefined, unjudged: undefined };

export function cutBy(drift: Drift | undefined): Outcome {
  return { verdict: "cut", drift, unjudged: undefined };
}

export function podEnd(view: NetworkView, pod: Pod | undefined, address: Address): End {
  // ptp gives each pod a route of its own.
  const linkName = view.network.usesBridge() ? view.spec.gatewayLinkName() : (pod?.port.link.name ?? "veth0");
  return { kind: "pod", address, linkName, pod, peer: undefined };
}

export function plainEnd(kind: "host" | "outside", address: Address): End {
  return { kind, address, linkName: undefined, pod: undefined, peer: undefined };
}

/** Returns the peer's first pod. If the peer is the whole network and that address is ours, the last one will do. */
export function peerEnd(peer: Peer, own: Prefix): End {
  const first = peer.subnet.address.next().next();
  const address = own.contains(first) ? peer.subnet.last().previous() : first;
  return { kind: "peer", address, linkName: peer.tunnel?.link.name, pod: undefined, peer };
}

/** Returns a documentation address, to which only a default route leads. No packet is sent. */
export function internetAddress(family: Family): Address {
  return new Address(Buffer.from(family === 4 ? "cb007101" : "20010db8ffff00000000000000000001", "hex"));
}
