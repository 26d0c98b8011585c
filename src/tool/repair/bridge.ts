// Mending the bridge, its gateways and its ports.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { Address, FAMILIES } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import { Prefix } from "../../ip/prefix.ts";
import { type LinkAddress, newAddress } from "../../netlink/route/address.ts";
import { awaitHostLink } from "../../netlink/route/carrier.ts";
import { resetPort, setMac } from "../../netlink/route/link-requests.ts";
import { type Link, linkByIndex, linkByName, requireLink } from "../../netlink/route/link.ts";
import { newConnectedRoute } from "../../netlink/route/route.ts";
import { bringUpAsRouter, ensureBridge } from "../../attachments/bridge/device.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { ensureForwarding, forwardingSysctl } from "../../attachments/bridge/forwarding.ts";
import { ensureGateways } from "../../attachments/bridge/gateway.ts";
import { type PodPort, reattach } from "../../attachments/bridge/reattach.ts";
import { ensureVlanGateway, gatewayLinkName } from "../../attachments/bridge/vlan-gateway.ts";
import { EEXIST } from "../../sys/errno.ts";
import { readSysctl } from "../../sys/sysctl.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePod } from "../../node/snapshot/pods.ts";
import { sysctlName } from "../../node/findings/remedies.ts";
import type { OwnPod } from "./own-pods.ts";
import { lost, type RepairPlan } from "./plan.ts";

const LINK_LOCAL_LENGTH = 64;

function bridgeTrouble(snapshot: NetworkSnapshot, config: BridgeConfig, pods: readonly OwnPod[]): string | undefined {
  const bridge = snapshot.host.linkNamed(config.bridge);
  // The first ADD makes it.
  if (bridge === undefined) return pods.length > 0 ? "gone" : undefined;
  if (!bridge.isUp) return "down";
  if (config.promiscMode && !bridge.isPromiscuous) return "not promiscuous";
  return undefined;
}

function portTrouble({ link, config }: PodPort): string | undefined {
  if (link.master === 0) return "on no bridge";
  if (!link.isUp) return "down";
  if (link.hairpin !== config.hairpinMode) return `hairpin ${link.hairpin ? "on" : "off"}`;
  if (link.isolated !== config.portIsolation) return link.isolated ? "isolated" : "not isolated";
  return undefined;
}

function mendPort(host: HostNetwork, port: PodPort): void {
  const { link, config } = port;
  const bridge = requireLink(host.socket, host.bridge);
  try {
    reattach(host.socket, bridge, port);
    host.socket.change(`set up port ${link.name}`, resetPort(link.index, config.hairpinMode, config.portIsolation));
  } catch (error) {
    // Its pod has been deleted meanwhile.
    if (linkByIndex(host.socket, link.index) !== undefined) throw error;
  }
}

function gatewayLink(host: HostNetwork, config: BridgeConfig): Link {
  const bridge = requireLink(host.socket, config.bridge);
  return config.vlans.access === 0 ? bridge : ensureVlanGateway(host.socket, config, bridge);
}

/** The one that the kernel would choose (RFC 4291, appendix A). */
function linkLocalAddressOf(link: Link): Prefix {
  const mac = macBytes(link.mac);
  mac.writeUInt8(mac.readUInt8(0) ^ 0x02, 0);
  const start = Buffer.from("fe80000000000000", "hex");
  const bytes = Buffer.concat([start, mac.subarray(0, 3), Buffer.from([0xff, 0xfe]), mac.subarray(3)]);
  return new Prefix(new Address(bytes), LINK_LOCAL_LENGTH);
}

/** `ip address flush` takes it too, and without it the host cannot ask for a pod's MAC on behalf of a forwarded packet. */
function planLinkLocal(plan: RepairPlan, snapshot: NetworkSnapshot, link: Link): void {
  const isLinkLocal = ({ linkIndex, isGlobal, prefix }: LinkAddress): boolean =>
    linkIndex === link.index && !isGlobal && prefix.address.family === 6;
  // A link that is not running gets one as soon as it is.
  if (!link.isRunning || snapshot.host.addresses.some((entry) => isLinkLocal(entry))) return;
  const address = linkLocalAddressOf(link);
  plan.add([lost("gateway", `${address.text} on ${link.name}`, "missing", undefined)], (host) => {
    host.socket.changeUnless(EEXIST, `add ${address.text}`, newAddress(link.index, address, false));
  });
}

/** A route that someone else has made for the very same subnet is theirs to remove. */
function planRoutes(plan: RepairPlan, snapshot: NetworkSnapshot, link: Link, gateways: readonly Prefix[]): void {
  const routed = new Set<string>(snapshot.host.mainRoutes().map((route) => route.dst.text));
  for (const gateway of gateways) {
    const subnet = gateway.network().text;
    if (!link.isUp || routed.has(subnet)) continue;
    plan.add([lost("route", `${subnet} dev ${link.name}`, "missing", undefined)], (host) => {
      host.socket.changeUnless(EEXIST, "add the route", newConnectedRoute(link.index, gateway));
    });
  }
}

function planGateways(
  plan: RepairPlan,
  snapshot: NetworkSnapshot,
  config: BridgeConfig,
  pods: readonly OwnPod[],
): void {
  const { network } = snapshot;
  const name = gatewayLinkName(config);
  const link = snapshot.host.linkNamed(name);
  const present: Prefix[] = link === undefined ? [] : snapshot.host.addressesOn(link);
  const isPresent = (gateway: Prefix): boolean => present.some((address) => address.text === gateway.text);
  const all = network.sets.flatMap((set) => set.ranges.map((range) => new Prefix(range.gateway, range.subnet.length)));
  const needed = all.filter((gateway) => pods.some((own) => own.port.addresses.some((held) => gateway.contains(held))));
  // A VLAN's gateway has a link of its own, which can be down by itself.
  const isServed = (gateway: Prefix): boolean => isPresent(gateway) && (name === config.bridge || link?.isUp === true);

  for (const gateway of needed) {
    if (isServed(gateway)) continue;
    const state = isPresent(gateway) ? "down" : "missing";
    plan.add([lost("gateway", `${gateway.text} on ${name}`, state, undefined)], (host) => {
      ensureGateways(host, config, network.role().ownsBridge, gatewayLink(host, config), [gateway], () => all);
    });
  }
  const families = FAMILIES.filter((family) => needed.some((gateway) => gateway.address.family === family));
  for (const family of families) {
    const sysctl = forwardingSysctl(family);
    if (readSysctl(sysctl) !== "0") continue;
    plan.add([lost("forwarding", sysctlName(sysctl), "off", undefined)], (host) => {
      ensureForwarding(host.socket, family);
    });
  }
  if (link === undefined) return;
  if (families.includes(6)) planLinkLocal(plan, snapshot, link);
  const held = all.filter((gateway) => isPresent(gateway));
  planRoutes(plan, snapshot, link, held);
}

/**
 * Pods that were cut off may remember the MAC of a bridge that has been deleted since. Setting a MAC, even the same
 * one, makes the kernel announce it, which reaches the pods once their ports forward.
 */
function announceGateway(host: HostNetwork, config: BridgeConfig, ports: readonly PodPort[]): void {
  const link = linkByName(host.socket, gatewayLinkName(config));
  if (link === undefined || !link.isUp || link.runsStp) return;
  const live = ports.filter((port) => linkByIndex(host.socket, port.link.index)?.hasCarrier === true);
  if (live.length === 0) return;
  for (const port of live) awaitHostLink(host.socket, port.link.index);
  awaitHostLink(host.socket, link.index);
  bringUpAsRouter(host.socket, link, false, true);
  host.socket.change("announce the gateway", setMac(link.index, link.mac));
}

export function planBridge(
  plan: RepairPlan,
  snapshot: NetworkSnapshot,
  config: BridgeConfig,
  pods: readonly OwnPod[],
): void {
  // Another kind of link has the name, and is not ours to delete.
  if ((snapshot.host.linkNamed(config.bridge)?.kind ?? "bridge") !== "bridge") return;
  const trouble = bridgeTrouble(snapshot, config, pods);
  if (trouble !== undefined) {
    plan.add([lost("bridge", config.bridge, trouble, undefined)], (host) => {
      ensureBridge(host.socket, config, (_bridge) => pods.length > 0);
    });
  }
  for (const own of pods) {
    const port = own.port;
    const state = portTrouble(port);
    if (state === undefined) continue;
    plan.add([lost("port", `${port.link.name} of ${describePod(own.pod)}`, state, own.owner.containerId)], (host) => {
      mendPort(host, port);
    });
  }
  if (!config.isGateway) return;
  planGateways(plan, snapshot, config, pods);
  const detached = pods.map((own) => own.port).filter((port) => port.link.master === 0);
  if (detached.length === 0 || plan.repairs.length === 0) return;
  plan.repairs.push({
    defects: [],
    mend: (host) => {
      announceGateway(host, config, detached);
    },
  });
}
