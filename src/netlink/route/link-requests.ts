// Requests that make and change links. None of these touches a socket.
import { macBytes } from "../../ip/mac.ts";
import { NLM_F_ACK, NLM_F_CREATE, NLM_F_ECHO, NLM_F_EXCL, Request } from "../codec.ts";
import {
  AF_BRIDGE,
  AF_INET,
  AF_UNSPEC,
  BRIDGE_VLAN_INFO_PVID,
  BRIDGE_VLAN_INFO_RANGE_BEGIN,
  BRIDGE_VLAN_INFO_RANGE_END,
  BRIDGE_VLAN_INFO_UNTAGGED,
  IFF_PROMISC,
  IFF_UP,
  IFLA_ADDRESS,
  IFLA_AF_SPEC,
  IFLA_ALT_IFNAME,
  IFLA_BRIDGE_VLAN_INFO,
  IFLA_BRPORT_ISOLATED,
  IFLA_BRPORT_MODE,
  IFLA_BR_VLAN_FILTERING,
  IFLA_GROUP,
  IFLA_IFALIAS,
  IFLA_IFNAME,
  IFLA_INET_CONF,
  IFLA_INFO_DATA,
  IFLA_INFO_KIND,
  IFLA_INFO_SLAVE_DATA,
  IFLA_INFO_SLAVE_KIND,
  IFLA_LINKINFO,
  IFLA_MASTER,
  IFLA_MTU,
  IFLA_NET_NS_FD,
  IFLA_NUM_RX_QUEUES,
  IFLA_NUM_TX_QUEUES,
  IFLA_PROP_LIST,
  IFLA_TXQLEN,
  IFLA_VXLAN_LEARNING,
  IPV4_DEVCONF_ARP_NOTIFY,
  RTM_DELLINK,
  RTM_DELLINKPROP,
  RTM_NEWLINK,
  RTM_NEWLINKPROP,
  RTM_SETLINK,
  VETH_INFO_PEER,
} from "./abi.ts";
import { linkHeader } from "./link.ts";

const CREATION = NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL;

/** The settings of a new link. An empty MAC and an MTU of 0 leave the choice to the kernel. */
export interface LinkSpec {
  readonly name: string;
  readonly mac: string;
  readonly mtu: number;
}

function addLinkSpec(request: Request, link: LinkSpec): void {
  request.string(IFLA_IFNAME, link.name);
  if (link.mac !== "") request.bytes(IFLA_ADDRESS, macBytes(link.mac));
  if (link.mtu !== 0) request.u32(IFLA_MTU, link.mtu);
}

function changeLink(index: number, flagsOn: number): Request {
  return new Request(RTM_NEWLINK, NLM_F_ACK, linkHeader(AF_UNSPEC, index, flagsOn));
}

export function newBridge(bridge: LinkSpec, filtersVlans: boolean): Request {
  const request = new Request(RTM_NEWLINK, CREATION, linkHeader(AF_UNSPEC, 0, 0));
  addLinkSpec(request, bridge);
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, "bridge");
    if (!filtersVlans) return;
    request.nested(IFLA_INFO_DATA, () => {
      request.u8(IFLA_BR_VLAN_FILTERING, 1);
    });
  });
  return request;
}

/**
 * Asks for one queue each way. By default veth makes one for each CPU and then drops all but one, which waits for RCU.
 */
function addVethEnd(request: Request, end: LinkSpec): void {
  addLinkSpec(request, end);
  request.u32(IFLA_NUM_TX_QUEUES, 1);
  request.u32(IFLA_NUM_RX_QUEUES, 1);
}

/** Creates a veth pair in one step: `port` up and on the bridge, `peer` down and in the namespace, if one is given. */
export function newVeth(port: LinkSpec, bridgeIndex: number, peer: LinkSpec, namespaceFd: number | undefined): Request {
  const request = new Request(RTM_NEWLINK, CREATION | NLM_F_ECHO, linkHeader(AF_UNSPEC, 0, IFF_UP));
  addVethEnd(request, port);
  request.u32(IFLA_TXQLEN, 0);
  request.u32(IFLA_MASTER, bridgeIndex);
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, "veth");
    request.nested(IFLA_INFO_DATA, () => {
      request.nested(VETH_INFO_PEER, () => {
        request.raw(linkHeader(AF_UNSPEC, 0, 0));
        addVethEnd(request, peer);
        if (namespaceFd !== undefined) request.u32(IFLA_NET_NS_FD, namespaceFd);
      });
    });
  });
  return request;
}

export function newIfb(name: string, mtu: number): Request {
  const request = new Request(RTM_NEWLINK, CREATION, linkHeader(AF_UNSPEC, 0, 0));
  addLinkSpec(request, { name, mac: "", mtu });
  request.u32(IFLA_TXQLEN, 0);
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, "ifb");
  });
  return request;
}

/** Creates a tunnel device, down. `addSettings` adds the attributes of its kind. */
export function newTunnel(link: LinkSpec, kind: string, addSettings: (request: Request) => void): Request {
  const request = new Request(RTM_NEWLINK, CREATION, linkHeader(AF_UNSPEC, 0, 0));
  addLinkSpec(request, link);
  request.u32(IFLA_TXQLEN, 0);
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, kind);
    request.nested(IFLA_INFO_DATA, () => addSettings(request));
  });
  return request;
}

export function setVxlanLearning(index: number, learns: boolean): Request {
  const request = changeLink(index, 0);
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, "vxlan");
    request.nested(IFLA_INFO_DATA, () => {
      request.u8(IFLA_VXLAN_LEARNING, learns ? 1 : 0);
    });
  });
  return request;
}

/** Sets the alias of a link whose index is not known yet. */
export function setAliasByName(name: string, alias: string): Request {
  const request = changeLink(0, 0);
  request.string(IFLA_IFNAME, name);
  request.bytes(IFLA_IFALIAS, Buffer.from(alias));
  return request;
}

export function setAliasByIndex(index: number, alias: string): Request {
  return configurePort(index, alias, false, false);
}

function alternativeNameRequest(type: number, index: number, name: string): Request {
  const request = new Request(type, NLM_F_ACK, linkHeader(AF_UNSPEC, index, 0));
  request.nested(IFLA_PROP_LIST, () => {
    request.string(IFLA_ALT_IFNAME, name);
  });
  return request;
}

/** Adds an altname. The kernel answers EEXIST if any link has the name, and EOPNOTSUPP before Linux 5.5. */
export function addAlternativeName(index: number, name: string): Request {
  return alternativeNameRequest(RTM_NEWLINKPROP, index, name);
}

export function deleteAlternativeName(index: number, name: string): Request {
  return alternativeNameRequest(RTM_DELLINKPROP, index, name);
}

export function setUp(index: number): Request {
  return changeLink(index, IFF_UP);
}

/** Brings a link up and sets arp_notify. This is quicker than the sysctl, and works where /proc/sys is read-only. */
export function setUpWithArpNotify(index: number): Request {
  const request = setUp(index);
  request.nested(IFLA_AF_SPEC, () => {
    request.nested(AF_INET, () => {
      request.nested(IFLA_INET_CONF, () => {
        request.u32(IPV4_DEVCONF_ARP_NOTIFY, 1);
      });
    });
  });
  return request;
}

export function setPromiscuous(index: number): Request {
  return changeLink(index, IFF_PROMISC);
}

export function setMaster(index: number, bridgeIndex: number): Request {
  const request = changeLink(index, 0);
  request.u32(IFLA_MASTER, bridgeIndex);
  return request;
}

export function setMtu(index: number, mtu: number): Request {
  const request = changeLink(index, 0);
  request.u32(IFLA_MTU, mtu);
  return request;
}

export function setMac(index: number, mac: string): Request {
  const request = changeLink(index, 0);
  request.bytes(IFLA_ADDRESS, macBytes(mac));
  return request;
}

function addPortOptions(request: Request, fill: () => void): void {
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_SLAVE_KIND, "bridge");
    request.nested(IFLA_INFO_SLAVE_DATA, fill);
  });
}

/** Sets a port's alias and switches options on, in one request: each change makes the bridge visit all its ports. */
export function configurePort(index: number, alias: string, hairpin: boolean, isolated: boolean): Request {
  const request = changeLink(index, 0);
  request.bytes(IFLA_IFALIAS, Buffer.from(alias)); // a final NUL would count against the limit
  if (!hairpin && !isolated) return request;
  addPortOptions(request, () => {
    if (hairpin) request.u8(IFLA_BRPORT_MODE, 1);
    if (isolated) request.u8(IFLA_BRPORT_ISOLATED, 1);
  });
  return request;
}

/** Brings a port up, and switches each option on or off. */
export function resetPort(index: number, hairpin: boolean, isolated: boolean): Request {
  const request = setUp(index);
  addPortOptions(request, () => {
    request.u8(IFLA_BRPORT_MODE, hairpin ? 1 : 0);
    request.u8(IFLA_BRPORT_ISOLATED, isolated ? 1 : 0);
  });
  return request;
}

export function deleteLink(index: number): Request {
  return new Request(RTM_DELLINK, NLM_F_ACK, linkHeader(AF_UNSPEC, index, 0));
}

export function setGroup(index: number, group: number): Request {
  const request = changeLink(index, 0);
  request.u32(IFLA_GROUP, group);
  return request;
}

export function deleteGroup(group: number): Request {
  const request = deleteLink(0);
  request.u32(IFLA_GROUP, group);
  return request;
}

function vlanRequest(type: number, index: number, first: number, last: number, flags: number): Request {
  const request = new Request(type, NLM_F_ACK, linkHeader(AF_BRIDGE, index, 0));
  const addInfo = (id: number, extraFlags: number): void => {
    const info = Buffer.alloc(4); // struct bridge_vlan_info
    info.writeUInt16LE(flags | extraFlags, 0);
    info.writeUInt16LE(id, 2);
    request.bytes(IFLA_BRIDGE_VLAN_INFO, info);
  };
  request.nested(IFLA_AF_SPEC, () => {
    addInfo(first, first === last ? 0 : BRIDGE_VLAN_INFO_RANGE_BEGIN);
    if (first !== last) addInfo(last, BRIDGE_VLAN_INFO_RANGE_END);
  });
  return request;
}

/** Makes `id` the VLAN of the port's untagged frames, in both directions. */
export function addNativeVlan(index: number, id: number): Request {
  return vlanRequest(RTM_SETLINK, index, id, id, BRIDGE_VLAN_INFO_PVID | BRIDGE_VLAN_INFO_UNTAGGED);
}

export function addTaggedVlans(index: number, first: number, last: number): Request {
  return vlanRequest(RTM_SETLINK, index, first, last, 0);
}

export function deleteVlan(index: number, id: number): Request {
  return vlanRequest(RTM_DELLINK, index, id, id, 0);
}
