// NAT rules see only the first packet of a flow, and a UDP flow lasts for as long as its client keeps sending. So when
// a UDP port changes hands, its flows have to be ended. TCP and SCTP clients notice by themselves, and connect anew.
import { bestEffort } from "../../cni/steps.ts";
import { type Address, FAMILIES } from "../../ip/address.ts";
import { IPPROTO_UDP } from "../../ip/protocol.ts";
import { type Flow, forgetFlows } from "../../netlink/conntrack/flows.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { Forward } from "./mapping.ts";

function endFlows(
  nft: Nftables,
  forwards: readonly Forward[],
  isStale: (flow: Flow, forward: Forward) => boolean,
): void {
  const udp = forwards.filter((forward) => forward.protocol === IPPROTO_UDP);
  if (udp.length === 0) return;
  for (const family of FAMILIES) {
    const byPort = new Map<number, Forward[]>();
    for (const forward of udp) {
      if (forward.target.family !== family) continue;
      byPort.set(forward.hostPort, [...(byPort.get(forward.hostPort) ?? []), forward]);
    }
    if (byPort.size === 0) continue;
    const isSelected = (flow: Flow): boolean =>
      (byPort.get(flow.destinationPort) ?? []).some(
        (forward) => (forward.hostIP?.equals(flow.destination) ?? true) && isStale(flow, forward),
      );
    bestEffort("end the UDP flows of a host port", () => {
      forgetFlows(nft.socket(), family, IPPROTO_UDP, new Set<number>([...byPort.keys()]), isSelected);
    });
  }
}

/** A flow that was sent straight to the pod was not translated, and is none of a host port's business. */
function follows(flow: Flow, forward: Forward): boolean {
  const leadsThere = flow.responder.equals(forward.target) && flow.responderPort === forward.containerPort;
  return leadsThere && !flow.destination.equals(forward.target);
}

/** For forwards that were removed: ends the flows that still follow them. */
export function endFlowsThrough(nft: Nftables, forwards: readonly Forward[]): void {
  endFlows(nft, forwards, (flow, forward) => follows(flow, forward));
}

/** For forwards that were added: ends the flows to those ports of this node that go anywhere else. */
export function endFlowsAround(nft: Nftables, routes: Netlink, forwards: readonly Forward[]): void {
  const known = new Map<string, boolean>();
  const isLocal = (address: Address): boolean => {
    const answer = known.get(address.text) ?? routeTo(routes, address).isLocal;
    known.set(address.text, answer);
    return answer;
  };
  endFlows(nft, forwards, (flow, forward) => !follows(flow, forward) && isLocal(flow.destination));
}
