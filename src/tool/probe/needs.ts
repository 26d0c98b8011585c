// Chooses what a probe calls besides its echoes: the Services and the ports of the node that doctor traces.
import { lostTunnelEvidence } from "../../diagnose/checks/overlay.ts";
import { Firewall } from "../../diagnose/firewall/firewall.ts";
import { factsOf } from "../../diagnose/firewall/host-facts.ts";
import { NetworkView } from "../../diagnose/paths/network-view.ts";
import { nodePorts, portText } from "../../diagnose/paths/ports.ts";
import { findServices } from "../../diagnose/paths/services.ts";
import type { Address } from "../../ip/address.ts";
import { Drifts } from "../../node/findings/drift.ts";
import { compareTunnels } from "../../node/parts/tunnels.ts";
import { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { Directories } from "../../node/spec/directories.ts";
import type { Network } from "../../node/spec/network.ts";
import { readNodeSpec } from "../../node/spec/node-spec.ts";
import { runtimeOf } from "../../node/spec/pods.ts";
import { reasonOf } from "../../node/wording.ts";
import { type PortCall, plainTarget, type ProbeOutcome } from "./outcome.ts";

/** Each connection goes to an endpoint that is picked by chance. This many hardly all miss one of two. */
const TRIES_PER_SERVICE = 8;

export class Needs {
  readonly calls: PortCall[] = [];
  /** The failures that take no packet to tell, since there is nothing left to send to. */
  readonly losses: ProbeOutcome[] = [];
  readonly untried: string[] = [];
}

function addNodePorts(needs: Needs, view: NetworkView, gateway: Address): void {
  for (const { address, port } of nodePorts(view.host, view.nodeAddress(gateway.family), gateway)) {
    if (port.importance === "optional") continue;
    const target = plainTarget("node-port", portText(port), address);
    const mayBeClosed = port.importance === "useful";
    needs.calls.push({ target, port: port.number, isUdp: port.protocol === "udp", tries: 1, mayBeClosed });
  }
}

function addServices(needs: Needs, { spec, host }: NetworkView, firewall: Firewall): void {
  try {
    const { needed } = findServices(firewall, host, spec.families());
    for (const { name, address, protocol, port } of needed) {
      const target = plainTarget("service", `${name}:${port}/${protocol}`, address);
      needs.calls.push({ target, port, isUdp: protocol === "udp", tries: TRIES_PER_SERVICE, mayBeClosed: false });
    }
    if (needed.length === 0 && spec.pods.some((pod) => runtimeOf(pod) === "Kubernetes"))
      needs.untried.push("Services: no rule of kube-proxy's names the API's or DNS's, so pass one as --target");
  } catch (error) {
    needs.untried.push(`Services: ${reasonOf(error)}`);
  }
}

function addLostOverlay(needs: Needs, view: NetworkView, firewall: Firewall): void {
  const { spec, drifts } = view;
  for (const subnet of spec.subnets) {
    const family = subnet.address.family;
    if (spec.peersIn(family).length > 0) continue;
    const broken = drifts.findProblem(spec.tunnelFor(family)?.link.name ?? "", ["tunnel-broken", "peer-broken"]);
    const note = broken?.evidence ?? lostTunnelEvidence(view, firewall, family);
    if (note === "") continue;
    const pods = spec.podNetworkOf(subnet);
    const target = plainTarget("peer", pods.text, pods.address);
    needs.losses.push({
      target,
      result: "unreachable",
      sent: 0,
      received: 0,
      roundTripMs: undefined,
      largestPacket: undefined,
      note,
    });
  }
}

export function findNeeds(directories: Directories, network: Network): Needs {
  const needs = new Needs();
  using host = new Snapshot();
  using firewall = new Firewall(factsOf(host));
  for (const spec of readNodeSpec(directories, [network], host)) {
    if (!spec.leadsOut()) continue;
    const view = new NetworkView(spec, host, new Drifts());
    compareTunnels(spec, host, view.drifts);
    addLostOverlay(needs, view, firewall);
    for (const subnet of spec.subnets) addNodePorts(needs, view, spec.gatewayOf(subnet).address);
    addServices(needs, view, firewall);
  }
  return needs;
}
