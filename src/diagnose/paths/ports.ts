// The ports that paths lead to: those on which the node and its pods really listen.
import type { Address, Family } from "../../ip/address.ts";
import { type Listener, listensIn } from "../../node/snapshot/listeners.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Pod } from "../../node/spec/pods.ts";
import type { Protocol } from "../firewall/packet.ts";
import { DNS_PORT } from "./services.ts";

export interface Port {
  readonly protocol: Protocol;
  /** The number is 0 where nothing is known to listen, and a port that no firewall treats specially stands in. */
  readonly number: number;
  /** Says what listens there, if we know. */
  readonly purpose: string;
  /** A cut is a problem if the port is needed, and a warning if it is useful. Any other port may be closed on purpose. */
  readonly importance: "needed" | "useful" | "optional";
}

export const ANY_PORT: Port = { protocol: "tcp", number: 0, purpose: "", importance: "needed" };

export const API_SERVER = "the API server";
export const KUBELET = "the kubelet";
export const DNS = "DNS";

/** The ports of kubeadm, k3s and RKE2, and of MicroK8s. Any other shows as an endpoint of the API's Service. */
const API_PORTS: readonly number[] = [6443, 16443];
const KUBELET_PORT = 10250;

/** A pod or a node may listen on hundreds of ports. The lowest ones stand for the rest. */
const MAX_POD_PORTS = 4;
const MAX_OPTIONAL_PORTS = 16;

export function portText({ protocol, number }: Port): string {
  return `${number}/${protocol}`;
}

export function neededPort(protocol: Protocol, number: number, purpose: string): Port {
  return { protocol, number, purpose, importance: "needed" };
}

/** A port of the node, at the address where pods would call it. */
export interface NodePort {
  readonly address: Address;
  readonly port: Port;
  readonly isOnEveryAddress: boolean;
}

function nodePortOf(
  { protocol, address: bound, port: number }: Listener,
  node: Address | undefined,
  gateway: Address,
): NodePort | undefined {
  const isOnEveryAddress = bound.isUnspecified();
  const address = isOnEveryAddress ? node : bound;
  // A resolver on the gateway is podman's, and one on a link-local address is NodeLocal DNSCache.
  const isForPods = bound.equals(gateway) || bound.text.startsWith("169.254.");
  if (address === undefined) return undefined;
  if (isForPods && number === DNS_PORT) return { address, port: neededPort(protocol, number, DNS), isOnEveryAddress };
  if (protocol !== "tcp" || !(isForPods || address.text === node?.text)) return undefined;
  if (API_PORTS.includes(number)) return { address, port: neededPort(protocol, number, API_SERVER), isOnEveryAddress };
  const port: Port =
    number === KUBELET_PORT
      ? { protocol: "tcp", number, purpose: KUBELET, importance: "useful" }
      : { protocol: "tcp", number, purpose: "", importance: "optional" };
  return { address, port, isOnEveryAddress };
}

export function nodePorts(host: Snapshot, node: Address | undefined, gateway: Address): NodePort[] {
  const ports: NodePort[] = [];
  const seen = new Set<string>();
  for (const listener of host.listeners) {
    const found = listensIn(listener, gateway.family) ? nodePortOf(listener, node, gateway) : undefined;
    if (found === undefined || seen.has(`${found.address.text} ${portText(found.port)}`)) continue;
    seen.add(`${found.address.text} ${portText(found.port)}`);
    ports.push(found);
  }
  const optional = ports.filter(({ port }) => port.importance === "optional");
  return [...ports.filter(({ port }) => port.importance !== "optional"), ...optional.slice(0, MAX_OPTIONAL_PORTS)];
}

/** Returns the ports that the pod listens on, or the stand-in if none is seen. */
export function podPorts(host: Snapshot, pod: Pod | undefined, family: Family): Port[] {
  const ports: Port[] = [];
  const listeners: Listener[] = pod === undefined ? [] : host.listenersBehind(pod.port.link);
  for (const listener of listeners) {
    const isKnown = ports.some(({ protocol, number }) => protocol === listener.protocol && number === listener.port);
    if (listensIn(listener, family) && !isKnown) ports.push(neededPort(listener.protocol, listener.port, ""));
  }
  return ports.length === 0 ? [ANY_PORT] : ports.slice(0, MAX_POD_PORTS);
}
