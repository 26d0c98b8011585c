// The settings of a tunnel device, and the requests that make one.
import type { Address } from "../../ip/address.ts";
import { Payload, type Request } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  AF_INET,
  AF_INET6,
  IFLA_INFO_DATA,
  IFLA_IPTUN_LINK,
  IFLA_IPTUN_LOCAL,
  IFLA_IPTUN_PMTUDISC,
  IFLA_IPTUN_REMOTE,
  IFLA_LINKINFO,
  IFLA_VXLAN_GBP,
  IFLA_VXLAN_ID,
  IFLA_VXLAN_LEARNING,
  IFLA_VXLAN_LINK,
  IFLA_VXLAN_LOCAL,
  IFLA_VXLAN_LOCAL6,
  IFLA_VXLAN_PORT,
} from "./abi.ts";
import { addressOf } from "./address.ts";
import { IFINFOMSG_SIZE, type Link, linkMessage } from "./link.ts";
import { type LinkSpec, newTunnel } from "./link-requests.ts";
import { portIn } from "./neighbour.ts";

export interface TunnelSettings {
  /** The source of the outer packets, or undefined if the route chooses it. */
  readonly local: Address | undefined;
  /** The link that the outer packets must leave by, or 0 for any. */
  readonly uplinkIndex: number;
  readonly vni: number | undefined;
  /** VXLAN's UDP port. */
  readonly port: number | undefined;
  /** IPIP's one far end. Without it, each route names the far end as its gateway. */
  readonly remote: Address | undefined;
  /** Whether VXLAN has the Group Based Policy extension, and whether it learns FDB entries from packets. */
  readonly hasGbp: boolean;
  readonly learns: boolean;
}

/** Returns the settings of a tunnel that has none but, perhaps, a local address and a port. */
export function plainSettings(local: Address | undefined, port: number | undefined): TunnelSettings {
  return { local, uplinkIndex: 0, vni: undefined, port, remote: undefined, hasGbp: false, learns: false };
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
    const remote = specified(addressOf(AF_INET, data.bytes(IFLA_IPTUN_REMOTE)));
    const uplinkIndex = data.u32(IFLA_IPTUN_LINK, 0);
    return { local, uplinkIndex, vni: undefined, port: undefined, remote, hasGbp: false, learns: false };
  }
  if (link.kind !== "vxlan") return plainSettings(undefined, undefined);
  return {
    local: addressOf(AF_INET, data.bytes(IFLA_VXLAN_LOCAL)) ?? addressOf(AF_INET6, data.bytes(IFLA_VXLAN_LOCAL6)),
    uplinkIndex: data.u32(IFLA_VXLAN_LINK, 0),
    vni: data.u32(IFLA_VXLAN_ID, 0),
    port: portIn(data, IFLA_VXLAN_PORT),
    remote: undefined,
    hasGbp: data.has(IFLA_VXLAN_GBP),
    learns: data.u8(IFLA_VXLAN_LEARNING, 0) !== 0,
  };
}

function addVxlanSettings(request: Request, settings: TunnelSettings): void {
  const { local, port } = settings;
  request.u32(IFLA_VXLAN_ID, settings.vni ?? 0);
  request.u32(IFLA_VXLAN_LINK, settings.uplinkIndex);
  if (local !== undefined) request.bytes(local.family === 4 ? IFLA_VXLAN_LOCAL : IFLA_VXLAN_LOCAL6, local.bytes);
  if (port !== undefined) request.bytes(IFLA_VXLAN_PORT, Buffer.from([port >> 8, port & 0xff]));
  request.u8(IFLA_VXLAN_LEARNING, settings.learns ? 1 : 0);
  if (settings.hasGbp) request.bytes(IFLA_VXLAN_GBP, Buffer.alloc(0));
}

/** As under upstream's flanneld, the outer packet may be fragmented unless the inner one forbids it. */
function addIpipSettings(request: Request, settings: TunnelSettings): void {
  const local = settings.local;
  if (local !== undefined) request.bytes(IFLA_IPTUN_LOCAL, local.bytes);
  request.u8(IFLA_IPTUN_PMTUDISC, 0);
}

/** Builds a request to create a VXLAN, IPIP or WireGuard device. */
export function newTunnelDevice(link: LinkSpec, kind: string, settings: TunnelSettings): Request {
  return newTunnel(link, kind, (request) => {
    if (kind === "vxlan") addVxlanSettings(request, settings);
    if (kind === "ipip") addIpipSettings(request, settings);
  });
}
