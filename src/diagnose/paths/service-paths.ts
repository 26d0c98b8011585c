// Chooses the paths through a Service: one to each of its endpoints.
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { endpoint } from "../../ip/protocol.ts";
import { Drift } from "../../node/findings/drift.ts";
import {
  byAdvice,
  byCommand,
  byRestartingFlanneld,
  type Remedy,
  restartK3sCommand,
  restartPodCommand,
} from "../../node/findings/remedies.ts";
import type { NodeSetup } from "../../node/spec/setup.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { type Endpoint, firstPacket, type Packet } from "../firewall/packet.ts";
import { hopBetween } from "./crossing.ts";
import { nodeAddressDrift } from "./link-drifts.ts";
import type { NetworkView } from "./network-view.ts";
import { cutBy, type End, type Outcome, peerEnd, plainEnd, podEnd, UNKNOWN } from "./path.ts";
import { API_SERVICE, type Service } from "./services.ts";

/** Of more endpoints than this, the rest are left out. The paths to their nodes are traced anyway. */
const MAX_ENDPOINTS = 5;

export function describeService({ name, address, protocol, port }: Service): string {
  return `the Service ${name} (${endpoint(address, port)}/${protocol})`;
}

export function byRestartingKubeProxy(setup: NodeSetup): Remedy {
  const note = "to restart kube-proxy on this node, which writes its rules anew";
  if (setup.isK3s()) return byCommand(restartK3sCommand(setup), note);
  if (setup.isMicroK8s()) return byCommand("snap restart microk8s.daemon-kubelite", note);
  // RKE2's kube-proxy is a static pod, which outlives the deletion of its API object.
  if (setup.isRke2()) return byCommand(`${RKE2_CRICTL} stop $(${RKE2_CRICTL} ps -q --name kube-proxy)`, note);
  return byCommand(restartPodCommand(setup, "kube-system", "k8s-app=kube-proxy"), note);
}

const RKE2_CRICTL = "/var/lib/rancher/rke2/bin/crictl -r unix:///run/k3s/containerd/containerd.sock";

/** A Service without endpoints is cut off on every node, and through no fault of this one. */
export function noEndpointsDrift(service: Service): Drift {
  const isApi = service.name === API_SERVICE;
  const summary = `the Service of ${isApi ? "the API server" : "the cluster's DNS"} has no ready endpoint`;
  const remedy = byAdvice(
    `see why: kubectl -n ${isApi ? "default get endpointslices" : "kube-system get pods -o wide"}`,
  );
  const evidence = `kube-proxy refuses connections to ${describeService(service)}`;
  return new Drift("firewall", "service-unreachable", summary, evidence, remedy).because(service.name).asWarning();
}

/** Explains a packet for a Service that kube-proxy has a rule for, and that nothing has translated all the same. */
export function untranslatedServiceDrift({ spec }: NetworkView, service: Service, packet: Packet): Drift {
  const isUntracked = packet.state === "untracked";
  const cause = isUntracked
    ? "a rule with NOTRACK or notrack hides them from NAT"
    : "they do not reach kube-proxy's rule";
  const remedy = isUntracked
    ? byAdvice("leave the pod network out of that rule: `iptables-save -t raw` or `nft list ruleset` shows it")
    : byRestartingKubeProxy(spec.setup);
  const evidence = `packets for ${describeService(service)} keep that address, since ${cause}`;
  return new Drift("firewall", "service-unreachable", "pods cannot reach Services", evidence, remedy).because(cause);
}

/** Returns where a pod's connections to the Service may go. If nothing translates them, that is the Service's own address. */
export function endpointsOf(view: NetworkView, firewall: Firewall, service: Service, pod: End): Endpoint[] {
  const { address, port, protocol } = service;
  const packet = firstPacket(protocol, pod.address, address, port);
  const all = service.isVirtual
    ? [...service.virtualEndpoints]
    : firewall.destinationsOf(packet, hopBetween(pod.linkName));
  if (all.length === 0) return [{ address, port }];
  const isHere = ({ address: own }: Endpoint): boolean =>
    view.host.hasAddress(own) || view.spec.subnets.some((subnet) => subnet.contains(own));
  all.sort((a, b) => a.address.compare(b.address));
  return [...all.filter((one) => isHere(one)), ...all.filter((one) => !isHere(one))].slice(0, MAX_ENDPOINTS);
}

/** Returns the end that has this address. There is none for a pod's address that no pod or peer is known to have. */
export function endAt(view: NetworkView, subnet: Prefix, address: Address): End | undefined {
  const { spec, host } = view;
  if (!spec.podNetworkOf(subnet).contains(address))
    return plainEnd(host.hasAddress(address) ? "host" : "outside", address);
  if (subnet.contains(address)) {
    const pod = spec.pods.find(({ addresses }) => addresses.some((own) => own.address.equals(address)));
    return pod === undefined ? undefined : podEnd(view, pod, address);
  }
  const peer = spec.overlay.peers.find((candidate) => candidate.subnet.contains(address));
  return peer === undefined
    ? undefined
    : { kind: "peer", address, linkName: peerEnd(peer, subnet).linkName, pod: undefined, peer };
}

/** Judges an endpoint without an end. It shows that there is another node, which this one may have lost. */
export function strayEndpointOutcome(view: NetworkView, subnet: Prefix, service: Service, address: Address): Outcome {
  const { spec, host, drifts } = view;
  const family = address.family;
  const tunnel = spec.tunnelFor(family);
  const pods = spec.podNetworkOf(subnet);
  const hasOverlay =
    tunnel !== undefined || spec.peersIn(family).length > 0 || (spec.hasOverlay() && spec.setup.routesToNodes());
  const bridgeIndex = host.linkNamed(spec.gatewayLinkName())?.index ?? 0;
  const isRouted = host.routes.some(
    ({ dst, linkIndex }) =>
      linkIndex > 1 && linkIndex !== bridgeIndex && dst.length > pods.length && dst.contains(address),
  );
  if (subnet.contains(address) || !hasOverlay || isRouted) return UNKNOWN;
  const evidence = `no route leads to the node of ${address.text}, an endpoint of ${describeService(service)}`;
  const summary = "pods here cannot reach those of another node";
  const uplink = view.uplinks().at(0);
  const known =
    drifts.findProblem(tunnel?.link.name ?? "", ["tunnel-broken", "peer-broken"]) ??
    (uplink === undefined ? undefined : nodeAddressDrift(host, subnet, uplink.name));
  return cutBy(known ?? new Drift("overlay", "peer-missing", summary, evidence, byRestartingFlanneld(spec.setup)));
}
