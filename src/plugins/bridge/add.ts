// ADD. The order matters to everyone who may have to clean up after it: the veth comes before the lease, so that an
// ADD under way is seen to be alive, and its alias comes before any rule, so that DEL knows what to look for.
import { HostNetwork } from "../../attachments/host-network.ts";
import { healIfDisturbed } from "../../attachments/host-ports/heal.ts";
import { openPodNamespace } from "../../attachments/veths/pod-namespace.ts";
import { remainsOfNewVeth, teardown } from "../../attachments/teardown.ts";
import { validateArguments } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { type Interface, plainInterface, type Result } from "../../cni/result.ts";
import { allOrNothing, type Undo } from "../../cni/undo.ts";
import { requireVersionFor } from "../../cni/versions.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { awaitHostLink } from "../../netlink/route/carrier.ts";
import type { Link, NamedLink } from "../../netlink/route/link.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { completeAddressing, gatewaysOf } from "./addressing.ts";
import { ensureBridge } from "../../attachments/bridge/device.ts";
import { type BridgeConfig, KNOWN_ARGUMENTS, parseBridgeConfig, requestedMac } from "../../config/bridge.ts";
import { ensureGateways } from "../../attachments/bridge/gateway.ts";
import { type PodIpam, podIpamFor } from "./ipam.ts";
import { PodInterface } from "./pod-interface.ts";
import { reattachAll } from "../../attachments/bridge/reattach.ts";
import type { BridgeRole } from "../../attachments/bridge/role.ts";
import { aliasFor, type AttachedPod, installRules, masqueradeBackend, setAlias } from "./rules.ts";
import { configurePort, createVeth } from "./veth.ts";
import { ensureVlanGateway } from "../../attachments/bridge/vlan-gateway.ts";

/** The input of an ADD, checked, and the host that it acts on. */
interface Adding {
  readonly call: Call;
  readonly role: BridgeRole;
  readonly config: BridgeConfig;
  readonly podMac: string;
  readonly ipam: PodIpam;
  readonly namespace: Namespace;
  readonly host: HostNetwork;
}

/** Returns the link that holds the gateway addresses. */
function ensureGatewayLink(adding: Adding, bridge: Link, gateways: readonly Prefix[]): Link {
  const { host, config, role, ipam } = adding;
  if (!config.isGateway) return bridge;
  const link = config.vlans.access === 0 ? bridge : ensureVlanGateway(host.socket, config, bridge);
  ensureGateways(host, config, role.ownsBridge, link, gateways, () => ipam.possibleGateways());
  return link;
}

/** Gives the pods of a deleted bridge their ports and gateways back, whatever becomes of this ADD. Returns whether there are any. */
function takePodsBack(adding: Adding, bridge: Link): boolean {
  const addresses = reattachAll(adding.host, adding.config, bridge).flatMap((pod) => [...pod.addresses]);
  if (addresses.length === 0) return false;
  const gateways = adding.ipam
    .possibleGateways()
    .filter((gateway) => addresses.some((address) => gateway.contains(address)));
  ensureGatewayLink(adding, bridge, gateways);
  return true;
}

/** The kernel acts on a new carrier a little later. Until then the bridge drops what the pod sends. */
function awaitForwarding(host: HostNetwork, veth: NamedLink, bridge: Link, gatewayLink: Link): void {
  if (!awaitHostLink(host.socket, veth.index)) {
    throw new CniError(IO_FAILURE, "bridge port in error state: down", `${veth.name} did not get a carrier`);
  }
  // The first port gives the bridge its carrier. With spanning tree that takes half a minute, and is not waited for.
  if (!gatewayLink.isRunning && !bridge.runsStp) awaitHostLink(host.socket, gatewayLink.index);
}

/** From the veth on, each step notes in `made` what it leaves, and one teardown undoes them all. */
function attach(adding: Adding, undo: Undo): Result {
  const { call, config, ipam, namespace, host } = adding;
  const owner = call.attachment;
  const bridge = ensureBridge(host.socket, config, (down) => takePodsBack(adding, down));

  const veth = createVeth(
    host.socket,
    owner,
    bridge,
    { name: owner.ifName, mac: adding.podMac, mtu: config.mtu },
    namespace,
  );
  host.newVethIndex = veth.index;
  const made = remainsOfNewVeth(owner, veth.index);
  undo.add("pod", () => void teardown(host, made));

  configurePort(host.socket, config, bridge, veth);
  using podEnd = new PodInterface(namespace, owner.ifName, config);
  // A new carrier has the kernel flood the bridge with IPv6 announcements, holding its network lock. It can do that
  // while we are busy with files, unless something must be in place before the pod's first frame.
  if (!config.disableContainerInterface && !config.macSpoofCheck && !config.portIsolation) podEnd.bringUp();

  const assigned = ipam.assign(host, made, undo);
  const addressing = completeAddressing(config, call.conf.version, assigned);
  const pod: AttachedPod = { owner, veth, addresses: addressing.ips.map((ip) => ip.address) };
  const alias = aliasFor(config, pod, masqueradeBackend(host, config));
  setAlias(host, config, pod, alias);

  const gatewayLink = ensureGatewayLink(adding, bridge, gatewaysOf(addressing.ips));

  if (alias.rules.length > 0) {
    made.goByAlias(alias);
    installRules(host, config, pod, podEnd.link.mac, made);
  }
  if (pod.addresses.length > 0) healIfDisturbed(host.tables, true, () => host.portHost());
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

/** Checks all of the input before its first change. A failure undoes all but the bridge and its addresses, which pods share. */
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
