// Tells this machine from one that has a copy of its disk. The host name and /etc/machine-id are on that disk, so they
// tell nothing. Cheap boards share one DMI uuid, and some have none, so a network card's MAC has to agree as well.
import { type Address, parseAddress } from "../../../ip/address.ts";
import { listAllAddresses } from "../../../netlink/route/address.ts";
import { listLinks } from "../../../netlink/route/link.ts";
import { routeTo } from "../../../netlink/route/route-lookup.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../../netlink/socket.ts";
import { type Announcement, usableMac } from "../../../overlay/announcement.ts";
import { readTextIfPresent } from "../../../sys/files.ts";

const MAX_FILE_BYTES = 65536;
/** linux/netdevice.h: the MAC is the hardware's own. */
const NET_ADDR_PERM = "0";

function textIfReadable(path: string): string {
  try {
    return readTextIfPresent(path, MAX_FILE_BYTES)?.trim() ?? "";
  } catch {
    return "";
  }
}

/** Returns the firmware's id of a PC or a virtual machine, and the serial number of a board. Either may be empty. */
export function firmwareIdentity(): string {
  const uuid = textIfReadable("/sys/class/dmi/id/product_uuid");
  // Only these kernels list a serial number. On others the file is slow to read.
  const cpuinfo = process.arch === "x64" ? "" : textIfReadable("/proc/cpuinfo");
  return `${uuid} ${cpuinfo.split("\n").find((line) => line.startsWith("Serial")) ?? ""}`;
}

/** Returns the link that holds the address, or else the one that leads there, as it does to a NAT's. */
function linkIndexFor(socket: Netlink, address: Address): number {
  for (const held of listAllAddresses(socket)) if (held.prefix.address.text === address.text) return held.linkIndex;
  return routeTo(socket, address).linkIndex;
}

/**
 * Returns the MAC of the first network card, or else of the uplink, as in a container. The card comes first because a
 * bridge or a bond may derive its MAC from the machine id. Returns nothing if neither has one.
 */
export function identifyingMac(announcement: Announcement): string {
  using socket = openNetlink(NETLINK_ROUTE);
  const links = listLinks(socket).links.filter((link) => usableMac(link.mac) !== "");
  for (const link of links.sort((a, b) => a.index - b.index)) {
    if (textIfReadable(`/sys/class/net/${link.name}/addr_assign_type`) === NET_ADDR_PERM) return link.mac;
  }
  for (const text of [announcement.publicIp, announcement.publicIpv6]) {
    const address = parseAddress(text);
    const index = address === undefined || address.isUnspecified() ? 0 : linkIndexFor(socket, address);
    for (const link of links) if (link.index === index) return link.mac;
  }
  return "";
}

export function hasLinkWithMac(mac: string): boolean {
  using socket = openNetlink(NETLINK_ROUTE);
  return mac !== "" && listLinks(socket).links.some((link) => link.mac === mac);
}
