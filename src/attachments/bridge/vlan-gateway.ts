// With `vlan`, the gateway lives on "<bridge>.<vlan>": a veth on the host whose peer is an access port of that VLAN.
import { vethName } from "../veths/identity.ts";
import { type LinkSpec, newVeth, setMaster } from "../../netlink/route/link-requests.ts";
import { type Link, linkByIndex, linkByName, type NamedLink, requireLink } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { EEXIST } from "../../sys/errno.ts";
import { trySysctl } from "../../sys/sysctl.ts";
import { bringUpAsRouter } from "./device.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { setPortVlans } from "./vlan.ts";

export function gatewayLinkName(config: BridgeConfig): string {
  return config.vlans.access === 0 ? config.bridge : `${config.bridge}.${config.vlans.access}`;
}

/**
 * Makes the VLAN's gateway link. It is brought up last, so one that is down is half made, by a running or a killed ADD.
 * Under a bridge that is down, it may be left from a deleted bridge.
 */
export function ensureVlanGateway(host: Netlink, config: BridgeConfig, bridge: Link): Link {
  const name = gatewayLinkName(config);
  const existing = linkByName(host, name);
  if (existing !== undefined && existing.isUp && bridge.isUp) return existing;

  const port: LinkSpec = { name: vethName(name, 0), mac: "", mtu: bridge.mtu };
  host.changeUnless(EEXIST, `add ${name}`, newVeth(port, bridge.index, { name, mac: "", mtu: bridge.mtu }, undefined));
  const gateway = requireLink(host, name);
  const peer = linkByIndex(host, gateway.peerIndex);
  const isDetached =
    peer !== undefined && peer.master === 0 && gateway.kind === "veth" && gateway.peerNamespace === undefined;
  if (peer !== undefined && (isDetached || peer.master === bridge.index)) {
    if (isDetached) host.change(`attach ${peer.name}`, setMaster(peer.index, bridge.index));
    trySysctl(`ipv6/conf/${peer.name}/accept_ra`, "0");
    const { access, preservesDefault } = config.vlans;
    // scriptc does not pass a narrowed `Link | undefined` as a smaller record.
    const made: NamedLink = { index: peer.index, name: peer.name, mac: peer.mac };
    setPortVlans(host, bridge, made, { access, trunk: [], filters: true, preservesDefault });
  }
  bringUpAsRouter(host, gateway, true, false);
  return gateway;
}
