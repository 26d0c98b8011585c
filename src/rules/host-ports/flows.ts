// Deleting conntrack entries when a host port moves to another pod. NAT rules see only a flow's first packet. A UDP
// flow lasts while its client keeps sending, and an SCTP client that reconnects from the same port matches its old
// flow.
import { bestEffort } from "../../cni/steps.ts";
import { type Address, FAMILIES, type Family } from "../../ip/address.ts";
import { IPPROTO_SCTP, IPPROTO_UDP, protocolName } from "../../ip/protocol.ts";
import { type Flow, deleteFlows, flushUdpFlows } from "../../netlink/conntrack/flows.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { listAddresses } from "../../netlink/route/address.ts";
import { linkByName } from "../../netlink/route/link.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { Forward } from "./mapping.ts";

/** The link on which kube-proxy's IPVS mode puts every Service's address, which makes it a local address. */
const SERVICE_LINK = "kube-ipvs0";

/** Each flush visits every tracked connection, so on a busy node more of them would cost more than one list. */
const MAX_FLUSHES = 4;

type FlowTest = (flow: Flow, forward: Forward) => boolean;

export function hasLastingFlows(protocol: number): boolean {
  return protocol === IPPROTO_UDP || protocol === IPPROTO_SCTP;
}

function endFlowsOf(nft: Nftables, family: Family, protocol: number, all: readonly Forward[], isStale: FlowTest): void {
  const forwards = all.filter((forward) => forward.protocol === protocol && forward.target.family === family);
  if (forwards.length === 0) return;
  const ports = new Set<number>();
  for (const { hostPort, count } of forwards) {
    for (let i = 0; i < count; i++) ports.add(hostPort + i);
  }
  const isFor = (flow: Flow, { hostIP, hostPort, count }: Forward): boolean =>
    hostPort <= flow.destinationPort &&
    flow.destinationPort < hostPort + count &&
    (hostIP?.equals(flow.destination) ?? true);
  bestEffort(`end the ${protocolName(protocol).toUpperCase()} flows of a host port`, () => {
    deleteFlows(nft.socket(), family, protocol, ports, (flow) =>
      forwards.some((forward) => isFor(flow, forward) && isStale(flow, forward)),
    );
  });
}

function endFlows(nft: Nftables, forwards: readonly Forward[], isStale: FlowTest): void {
  if (!forwards.some((forward) => hasLastingFlows(forward.protocol))) return;
  for (const family of FAMILIES) {
    for (const protocol of [IPPROTO_UDP, IPPROTO_SCTP]) endFlowsOf(nft, family, protocol, forwards, isStale);
  }
}

/** Whether the flow was translated by this forward. One that was sent straight to the pod was not. */
function isTranslatedBy(flow: Flow, forward: Forward): boolean {
  const port = forward.containerPort + flow.destinationPort - forward.hostPort;
  return (
    flow.responder.equals(forward.target) && flow.responderPort === port && !flow.destination.equals(forward.target)
  );
}

function canFlush({ protocol, target, count }: Forward): boolean {
  return protocol === IPPROTO_UDP && target.family === 4 && count === 1;
}

/** Ends the flows through the forwards that the kernel can flush, and returns the other forwards. */
function flushFlowsThrough(nft: Nftables, forwards: readonly Forward[]): readonly Forward[] {
  const flushable = forwards.filter((forward) => canFlush(forward));
  if (flushable.length === 0 || flushable.length > MAX_FLUSHES) return forwards;
  let isFlushed = false;
  bestEffort("end the UDP flows of a host port", () => {
    isFlushed = flushable.every(({ hostIP, hostPort, target, containerPort }) =>
      flushUdpFlows(nft.socket(), {
        destination: hostIP,
        destinationPort: hostPort,
        responder: target,
        responderPort: containerPort,
      }),
    );
  });
  return isFlushed ? forwards.filter((forward) => !canFlush(forward)) : forwards;
}

/** Ends the flows that were translated by these forwards, which have been removed. */
export function endFlowsThrough(nft: Nftables, forwards: readonly Forward[]): void {
  endFlows(nft, flushFlowsThrough(nft, forwards), (flow, forward) => isTranslatedBy(flow, forward));
}

function serviceAddresses(routes: Netlink): string[] {
  const link = linkByName(routes, SERVICE_LINK);
  return link === undefined ? [] : listAddresses(routes, link.index).map((entry) => entry.prefix.address.text);
}

/**
 * Ends the flows that bypass new forwards: flows to the same ports of this node that lead anywhere else. Flows to a
 * Service stay, and so do flows through `older`, the forwards of live pods that take precedence. With
 * `sparesTranslated`, every translated flow stays: after a flush, its rule may be gone while its target still answers.
 */
export function endFlowsBypassing(
  nft: Nftables,
  routes: Netlink,
  forwards: readonly Forward[],
  older: readonly Forward[],
  sparesTranslated: boolean,
): void {
  const answers = new Map<string, boolean>();
  const isNodeAddress = (address: Address): boolean => {
    if (answers.size === 0) for (const text of serviceAddresses(routes)) answers.set(text, false);
    const answer = answers.get(address.text) ?? routeTo(routes, address).isLocal;
    answers.set(address.text, answer);
    return answer;
  };
  endFlows(
    nft,
    forwards,
    (flow, forward) =>
      (!sparesTranslated || flow.responder.equals(flow.destination)) &&
      !isTranslatedBy(flow, forward) &&
      !older.some((other) => isTranslatedBy(flow, other)) &&
      isNodeAddress(flow.destination),
  );
}
