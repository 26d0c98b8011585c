// Puts pods back on a bridge that was deleted under them. They have kept their veths and addresses, but the kernel
// has dropped each port's settings.
import type { Attachment } from "../../cni/attachment.ts";
import { CniError } from "../../cni/errors.ts";
import { warn } from "../../cni/messages.ts";
import { type BridgeConfig, parseBridgeConfig } from "../../config/bridge.ts";
import { setsIfValid } from "../../config/host-local.ts";
import type { Address } from "../../ip/address.ts";
import { listAddresses } from "../../netlink/route/address.ts";
import { configurePort, setMaster } from "../../netlink/route/link-requests.ts";
import type { Link } from "../../netlink/route/link.ts";
import { KernelError, type Netlink } from "../../netlink/socket.ts";
import { ENODEV } from "../../sys/errno.ts";
import type { HostNetwork } from "../host-network.ts";
import type { SavedConfigs } from "../saved-configs/saved-configs.ts";
import { isVethOf, vethMac } from "../veths/identity.ts";
import { addressesHeldBy, type HostVeth, type VethInventory } from "../veths/inventory.ts";
import { setPortVlans } from "./vlan.ts";

/** A live pod of this network, and the options that it was added with. */
interface PodPort {
  readonly link: Link;
  readonly addresses: readonly Address[];
  readonly config: BridgeConfig;
}

/** Returns the owner that our alias names, or else a lease of this network. A routed veth, such as ptp's, has none. */
function ownerOf(host: HostNetwork, port: HostVeth): Attachment | undefined {
  const named = port.alias?.owner;
  if (named !== undefined) return named.network === host.conf.name ? named : undefined;
  for (const address of addressesHeldBy(port)) {
    const owner = host.files?.read(address)?.owner;
    if (owner === undefined || owner.containerId === "") continue;
    if (port.isOurs) return isVethOf(port.link, owner, vethMac(owner)) ? owner : undefined;
    return listAddresses(host.socket, port.link.index).some((entry) => entry.isGlobal) ? undefined : owner;
  }
  return undefined;
}

/** Returns the options that the owner was added with, as far as they were saved. */
export function optionsOf(configs: SavedConfigs | undefined, owner: Attachment, current: BridgeConfig): BridgeConfig {
  const saved = configs?.allConfigs(owner).pop();
  try {
    return saved === undefined ? current : parseBridgeConfig(saved, current.options.path);
  } catch (error) {
    if (error instanceof CniError) return current;
    throw error;
  }
}

/**
 * Finds this network's pods among the ports of its bridge and the veths on no bridge. A pod of a subnet that the node
 * no longer has is left out: deleting the bridge is how operators get rid of an old subnet.
 */
export function findPodPorts(host: HostNetwork, inventory: VethInventory, config: BridgeConfig): PodPort[] {
  const subnets = setsIfValid(host.conf).flatMap((set) => set.ranges.map((range) => range.subnet));
  const renamed = inventory.ports.filter(
    (port) => port.isOurs && port.link.master === 0 && !port.link.name.startsWith("veth"),
  );
  const pods: PodPort[] = [];
  for (const port of [...inventory.portsOf(host.bridge), ...inventory.detachedPorts(), ...renamed]) {
    const owner = ownerOf(host, port);
    if (owner === undefined || host.isAttachedElsewhere(owner)) continue;
    const addresses = addressesHeldBy(port);
    const isCurrent =
      host.files === undefined || addresses.some((address) => subnets.some((subnet) => subnet.contains(address)));
    if (isCurrent) pods.push({ link: port.link, addresses, config: optionsOf(host.savedConfigs, owner, config) });
  }
  return pods;
}

/** Puts the veth on the bridge, with its hairpin mode, isolation and VLANs. It can be repeated. */
export function reattach(socket: Netlink, bridge: Link, pod: PodPort): void {
  const { link, config } = pod;
  const operation = `put ${link.name} back on ${bridge.name}`;
  if (link.master !== bridge.index) socket.change(operation, setMaster(link.index, bridge.index));
  socket.change(operation, configurePort(link.index, link.alias, config.hairpinMode, config.portIsolation));
  setPortVlans(socket, bridge, { index: link.index, name: link.name, mac: link.mac }, config.vlans);
}

/** Reattaches the pods and returns them. One that the kernel refuses, or that is gone, must not fail every ADD. */
export function reattachAll(host: HostNetwork, config: BridgeConfig, bridge: Link): PodPort[] {
  const pods = findPodPorts(host, host.inventory(), config);
  for (const pod of pods) {
    try {
      reattach(host.socket, bridge, pod);
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      if (error.errno !== ENODEV) warn(error.message);
    }
  }
  return pods;
}
