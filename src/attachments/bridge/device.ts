// The bridge itself. It is made on demand, shared by all pods, and never deleted.
import { randomBytes } from "node:crypto";
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import { withContext } from "../../cni/steps.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { formatMac, macBytes, ZERO_MAC } from "../../ip/mac.ts";
import { type LinkSpec, newBridge, setMac, setPromiscuous, setUp } from "../../netlink/route/link-requests.ts";
import { type Link, linkByName, requireLink } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { hash32 } from "../../sys/digest.ts";
import { EEXIST, EOPNOTSUPP, errnoOf, messageOf } from "../../sys/errno.ts";
import { readText } from "../../sys/files.ts";
import { trySysctl } from "../../sys/sysctl.ts";

/** The kernel numbers a bridge's ports with 10 bits, and does not use 0. */
export const MAX_PORTS = 1023;

/** linux/netdevice.h */
const NET_ADDR_SET = "3";

/** Returns a MAC whose last two bytes are a hash of the first four, so that a later ADD sees that it was set by us. */
function sealedMac(start: Buffer): string {
  const bytes = Buffer.alloc(6);
  start.copy(bytes, 0, 0, 4);
  bytes.writeUInt8((bytes.readUInt8(0) & 0xfc) | 0x02, 0); // unicast, locally administered
  bytes.writeUInt16BE(hash32(bytes.subarray(0, 4), 0) & 0xffff, 4);
  return formatMac(bytes);
}

/** Whether the bridge's MAC was set explicitly. sysfs may show another namespace's links, so the MAC must match too. */
function isPinned(bridge: Link): boolean {
  try {
    const read = (name: string): string => readText(`/sys/class/net/${bridge.name}/${name}`, 64).trim();
    return read("addr_assign_type") === NET_ADDR_SET && read("address") === bridge.mac;
  } catch {
    return false;
  }
}

/** Pins the MAC of a bridge that we did not make. It would follow its lowest port's, and each change cuts pods off. */
function adopt(host: Netlink, bridge: Link): Link {
  trySysctl(`ipv6/conf/${bridge.name}/accept_ra`, "0");
  if (isPinned(bridge)) return bridge;
  host.change("pin its MAC", setMac(bridge.index, bridge.mac === ZERO_MAC ? sealedMac(randomBytes(4)) : bridge.mac));
  return requireLink(host, bridge.name);
}

function create(host: Netlink, config: BridgeConfig): Link {
  const link: LinkSpec = { name: config.bridge, mac: sealedMac(randomBytes(4)), mtu: config.mtu };
  try {
    host.changeUnless(EEXIST, "add the link", newBridge(link, config.vlans.filters));
  } catch (error) {
    if (!config.vlans.filters || errnoOf(error) !== EOPNOTSUPP) throw error;
    const remedy = "it needs a kernel with CONFIG_BRIDGE_VLAN_FILTERING, and so does vlanTrunk";
    throw config.options.get("vlan").invalid(messageOf(error), remedy);
  }
  return requireLink(host, config.bridge);
}

/**
 * Returns the bridge as it was before it was brought up. `whileDown` runs first if it is down, as a new one is, and says
 * whether pods are on it already. It is brought up last, so that after a kill the next ADD does that work again.
 */
export function ensureBridge(host: Netlink, config: BridgeConfig, whileDown: (bridge: Link) => boolean): Link {
  return withContext(`failed to create bridge ${quoted(config.bridge)}`, () => {
    const found = linkByName(host, config.bridge) ?? create(host, config);
    if (found.kind !== "bridge") {
      const remedy = `${config.options.get("bridge").path}: choose another name, or delete that link`;
      throw new CniError(INVALID_CONFIG, `${quoted(found.name)} already exists but is not a bridge`, remedy);
    }
    const isOurs = found.mac === sealedMac(macBytes(found.mac));
    const bridge = isOurs ? found : adopt(host, found);
    if (config.promiscMode && !bridge.isPromiscuous) host.change("set promiscuous mode", setPromiscuous(bridge.index));
    if (!bridge.isUp) bringUpAsRouter(host, bridge, isOurs, whileDown(bridge));
    return bridge;
  });
}

/**
 * Brings a gateway link up. One that we made skips duplicate address detection: while its link-local address is
 * tentative, the host cannot ask for a pod's MAC to forward a packet. With `announces`, the kernel tells the pods
 * its MAC, since they may remember that of a deleted bridge.
 */
export function bringUpAsRouter(host: Netlink, link: Link, isOurs: boolean, announces: boolean): void {
  trySysctl(`ipv6/conf/${link.name}/accept_ra`, "0");
  if (isOurs) trySysctl(`ipv6/conf/${link.name}/accept_dad`, "0");
  if (announces) {
    trySysctl(`ipv4/conf/${link.name}/arp_notify`, "1");
    trySysctl(`ipv6/conf/${link.name}/ndisc_notify`, "1");
  }
  host.change(`bring ${link.name} up`, setUp(link.index));
}

export function bridgeFullAdvice(bridge: string): string {
  return `bridge ${quoted(bridge)} has ${MAX_PORTS} ports, which is the kernel's limit: remove pods, or use a second bridge`;
}
