// bridge's ADD. Clean-up relies on its order: the veth comes before the lease, so that a running ADD looks alive, and
// the alias comes before any rule, so that DEL knows what to look for.
import { ensureBridge } from "../../attachments/bridge/device.ts";
import { ensureGateways } from "../../attachments/bridge/gateway.ts";
import { reattachAll } from "../../attachments/bridge/reattach.ts";
import type { BridgeRole } from "../../attachments/bridge/role.ts";
import { ensureVlanGateway } from "../../attachments/bridge/vlan-gateway.ts";
import { HostNetwork } from "../../attachments/host-network.ts";
import { healIfChanged } from "../../attachments/host-ports/heal.ts";
import { planForNewVeth, teardown } from "../../attachments/teardown.ts";
import { openPodNamespace } from "../../attachments/veths/pod-namespace.ts";
import { validateArguments } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { type Interface, plainInterface, type Result } from "../../cni/result.ts";
import { allOrNothing, type Undo } from "../../cni/undo.ts";
import { requireVersionFor } from "../../cni/versions.ts";
import { type BridgeConfig, KNOWN_ARGUMENTS, parseBridgeConfig, requestedMac } from "../../config/bridge.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { awaitHostLink } from "../../netlink/route/carrier.ts";
import type { LinkSpec } from "../../netlink/route/link-requests.ts";
import type { Link, NamedLink } from "../../netlink/route/link.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { completeAddressing, gatewaysOf } from "./addressing.ts";
import { type PodIpam, podIpamFor } from "./ipam.ts";
import { PodInterface } from "./pod-interface.ts";
import { type AttachedPod, installRules, masqueradeBackend, setAlias } from "./rules.ts";
import { configurePort, createVeth } from "./veth.ts";

interface AddContext {
  readonly call: Call;
  readonly role: BridgeRole;
  readonly config: BridgeConfig;
  readonly podMac: string;
  readonly ipam: PodIpam;
  readonly namespace: Namespace;
  readonly host: HostNetwork;
}

/** Adds the gateway addresses if the config asks for them. Returns the bridge, or the VLAN link that holds them. */
function ensureGatewayLink(context: AddContext, bridge: Link, gateways: readonly Prefix[]): Link {
  const { host, config, role, ipam } = context;
  if (!config.isGateway) return bridge;
  const link = config.vlans.access === 0 ? bridge : ensureVlanGateway(host.socket, config, bridge);
  ensureGateways(host, config, role.ownsBridge, link, gateways, () => ipam.possibleGateways());
  return link;
}

/** Gives a deleted bridge's pods their ports and gateways back for good. Returns whether there are any. */
function reattachPods(context: AddContext, bridge: Link): boolean {
  const addresses = reattachAll(context.host, context.config, bridge).flatMap((pod) => [...pod.addresses]);
  if (addresses.length === 0) return false;
  const gateways = context.ipam
    .possibleGateways()
    .filter((gateway) => addresses.some((address) => gateway.contains(address)));
  ensureGatewayLink(context, bridge, gateways);
  return true;
}

/** Waits until the kernel has acted on the new carrier. Until then the bridge drops what the pod sends. */
function awaitForwarding(host: HostNetwork, veth: NamedLink, bridge: Link, gatewayLink: Link): void {
  if (!awaitHostLink(host.socket, veth.index)) {
    throw new CniError(IO_FAILURE, "bridge port in error state: down", `${veth.name} did not get a carrier`);
  }
  // The first port gives the bridge its carrier. With spanning tree that takes half a minute, and is not waited for.
  if (!gatewayLink.isRunning && !bridge.runsStp) awaitHostLink(host.socket, gatewayLink.index);
}

/** Attaches the pod. From the veth on, each step notes in `plan` what it made, and one teardown undoes them all. */
function attach(context: AddContext, undo: Undo): Result {
  const { call, config, ipam, namespace, host } = context;
  const owner = call.attachment;
  const bridge = ensureBridge(host.socket, config, (down) => reattachPods(context, down));

  const podSpec: LinkSpec = { name: owner.ifName, mac: context.podMac, mtu: config.mtu };
  const veth = createVeth(host.socket, owner, bridge, podSpec, namespace);
  host.newVethIndex = veth.index;
  const plan = planForNewVeth(owner, veth.index);
  undo.add("pod", () => void teardown(host, plan));

  configurePort(host.socket, config, bridge, veth);
  using podEnd = new PodInterface(namespace, owner.ifName, config);
  // A new carrier makes the kernel flood the bridge with IPv6 announcements, under its network lock. So the link goes
  // up early, to overlap that with our work on files, unless something must be in place before the pod's first frame.
  if (!config.disableContainerInterface && !config.macSpoofCheck && !config.portIsolation) podEnd.bringUp();

  const assigned = ipam.assign(host, plan, undo);
  const addressing = completeAddressing(config, call.conf.version, assigned);
  const pod: AttachedPod = { owner, veth, addresses: addressing.ips.map((ip) => ip.address) };
  const alias = setAlias(host, config, pod, masqueradeBackend(host, config));

  const gatewayLink = ensureGatewayLink(context, bridge, gatewaysOf(addressing.ips));

  if (alias.rules.length > 0) {
    plan.useAlias(alias);
    installRules(host, config, pod, podEnd.link.mac, plan);
  }
  if (pod.addresses.length > 0) healIfChanged(host.tables, true, () => host.portHost());
  if (!config.disableContainerInterface) {
    podEnd.bringUp();
    podEnd.configure(addressing);
    awaitForwarding(host, veth, bridge, gatewayLink);
    podEnd.announce();
  }

  const interfaces: Interface[] = [
    plainInterface(bridge.name, bridge.mac, ""),
    plainInterface(veth.name, veth.mac, ""),
    plainInterface(owner.ifName, podEnd.link.mac, call.netns),
  ];
  if (gatewayLink.index !== bridge.index) interfaces.push(plainInterface(gatewayLink.name, gatewayLink.mac, ""));
  const dns = config.dns ?? assigned.dns;
  return { version: call.conf.version, interfaces, ips: addressing.ips, routes: addressing.routes, dns };
}

/** Checks all input before the first change. A failure undoes all but the shared bridge and its addresses. */
export function add(call: Call, role: BridgeRole): Result {
  requireVersionFor("ADD", call.conf.version); // flannel's `delegate` may name a version of its own
  const config = parseBridgeConfig(call.conf, role.optionsPath);
  validateArguments(call.args, KNOWN_ARGUMENTS);
  const podMac = requestedMac(call);
  const ipam = podIpamFor(call, config);
  using namespace = openPodNamespace(call.netns);
  using host = new HostNetwork(call.conf, role.savedConfigs);
  return allOrNothing((undo) => {
    role.savedConfigs?.saveFor(call, undo);
    return attach({ call, role, config, podMac, ipam, namespace, host }, undo);
  });
}
