// The settings of a tunnel device.
import type { Address } from "../../ip/address.ts";
import { Payload } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  AF_INET,
  AF_INET6,
  IFLA_INFO_DATA,
  IFLA_IPTUN_LINK,
  IFLA_IPTUN_LOCAL,
  IFLA_LINKINFO,
  IFLA_VXLAN_ID,
  IFLA_VXLAN_LINK,
  IFLA_VXLAN_LOCAL,
  IFLA_VXLAN_LOCAL6,
  IFLA_VXLAN_PORT,
} from "./abi.ts";
import { addressOf } from "./address.ts";
import { IFINFOMSG_SIZE, type Link, linkMessage } from "./link.ts";
import { portIn } from "./neighbour.ts";

export interface TunnelSettings {
  /** The source of the outer packets, or undefined if the route chooses it. */
  readonly local: Address | undefined;
  /** The link that the outer packets must leave by, or 0 for any. */
  readonly uplinkIndex: number;
  readonly vni: number | undefined;
  /** VXLAN's UDP port. */
  readonly port: number | undefined;
}

function specified(address: Address | undefined): Address | undefined {
  return address === undefined || address.isUnspecified() ? undefined : address;
}

/**
 * Reads the settings of a VXLAN or IPIP link. Other kinds have none here: WireGuard keeps its own outside rtnetlink.
 */
export function readTunnelSettings(socket: Netlink, link: Link): TunnelSettings {
  const body = linkMessage(socket, link.index) ?? Buffer.alloc(IFINFOMSG_SIZE);
  const data = new Payload(body, IFINFOMSG_SIZE).nested(IFLA_LINKINFO).nested(IFLA_INFO_DATA);
  if (link.kind === "ipip") {
    const local = specified(addressOf(AF_INET, data.bytes(IFLA_IPTUN_LOCAL)));
    return { local, uplinkIndex: data.u32(IFLA_IPTUN_LINK, 0), vni: undefined, port: undefined };
  }
  if (link.kind !== "vxlan") return { local: undefined, uplinkIndex: 0, vni: undefined, port: undefined };
  return {
    local: addressOf(AF_INET, data.bytes(IFLA_VXLAN_LOCAL)) ?? addressOf(AF_INET6, data.bytes(IFLA_VXLAN_LOCAL6)),
    uplinkIndex: data.u32(IFLA_VXLAN_LINK, 0),
    vni: data.u32(IFLA_VXLAN_ID, 0),
    port: portIn(data, IFLA_VXLAN_PORT),
  };
}
