// Another node, as far as its announcement can be believed. Whoever controls one node controls that node's entry in the
// store, so every part is checked here before anything acts on it. `choose-peers.ts` then settles conflicts.
import { quoted } from "../cni/messages.ts";
import { type Address, type Family, parseAddress } from "../ip/address.ts";
import { parseDecimal } from "../ip/digits.ts";
import { parsePrefix, type Prefix } from "../ip/prefix.ts";
import { PORT_MAX } from "../ip/protocol.ts";
import { JSON_NULL, type Json } from "../json/value.ts";
import {
  type Announcement,
  announcedType,
  announcesFamily,
  macIn,
  parseBackendData,
  publicKeyIn,
} from "./announcement.ts";
import { type NetworkConfig, networkKey } from "./network.ts";

/** How to reach a peer's pods in one family. */
export interface PeerPath {
  /** The peer's subnet, without host bits and inside the network. */
  readonly subnet: Prefix;
  /** The peer's public address, which is outside the network. */
  readonly address: Address;
  /** vxlan: the MAC of the peer's device. Otherwise empty. */
  readonly mac: string;
  /** wireguard: the peer's key in base64, and its port, or 0 if it listens on the same port as this node. */
  readonly publicKey: string;
  readonly port: number;
}

export interface Peer {
  /** The name of its Node, the last part of its key in etcd, or its name in the file. */
  readonly name: string;
  /** One for each enabled family, IPv4 first. Under alloc there is none for IPv6. */
  readonly paths: readonly PeerPath[];
}

/** A node as a store lists it, unchecked. */
export interface NodeEntry {
  readonly name: string;
  /** Orders the nodes of one store by age: the lower, the older. */
  readonly createdAt: number;
  readonly subnets: readonly string[];
  readonly announcement: Announcement;
  /** The addresses that its kubelet reports. Other stores have none. */
  readonly reportedAddresses: readonly string[];
}

/** A node's entry after the checks that need no other node. */
export interface Candidate {
  /** It has no paths if it is refused. */
  readonly peer: Peer;
  readonly createdAt: number;
  /** Why the entry cannot be used, or empty. */
  readonly refusal: string;
  /** Whether its kubelet reports every address that it announces. */
  readonly hasOwnAddresses: boolean;
}

class Refusal extends Error {}

/** Finds the subnet of a network's family among a node's. Returns undefined if there is none. */
export function subnetFor(network: Prefix, subnets: readonly string[]): Prefix | undefined {
  for (const text of subnets) {
    const subnet = parsePrefix(text);
    if (subnet !== undefined && subnet.address.family === network.address.family) return subnet.network();
  }
  return undefined;
}

function checkedSubnet(network: Prefix, entry: NodeEntry): Prefix {
  const family = network.address.family;
  const subnet = subnetFor(network, entry.subnets);
  if (subnet === undefined) throw new Refusal(`it has no IPv${family} subnet`);
  if (network.covers(subnet)) return subnet;
  throw new Refusal(`its subnet ${subnet.text} is outside ${networkKey(family)} ${network.text}`);
}

/** Whether the address can be one host's. Multicast would flood the underlay, and loopback would stay on this node. */
export function isHostAddress(address: Address): boolean {
  const firstByte = address.bytes.readUInt8(0);
  if (address.isUnspecified() || address.isLoopback() || address.text === "255.255.255.255") return false;
  return address.family === 4 ? firstByte !== 0 && firstByte >> 4 !== 0xe : firstByte !== 0xff;
}

function checkedAddress(network: Prefix, text: string): Address {
  const family = network.address.family;
  if (text === "") throw new Refusal(`it announces no IPv${family} address`);
  const address = parseAddress(text);
  if (address === undefined || address.family !== family || !isHostAddress(address)) {
    throw new Refusal(`its address ${quoted(text)} is not the IPv${family} address of a host`);
  }
  // The tunnel's own packets would be routed into the tunnel.
  if (network.contains(address)) throw new Refusal(`its address ${address.text} is inside the pod network`);
  return address;
}

/** Older releases of upstream announce no port. */
function checkedPort(data: Json): number {
  const value = data.option("Port") ?? JSON_NULL;
  if (value.kind === "null") return 0;
  const port = value.kind === "number" ? parseDecimal(value.text) : -1;
  if (port < 0 || port > PORT_MAX) throw new Refusal(`its WireGuard port ${quoted(value.text)} is not a port`);
  return port;
}

function checkedPath(config: NetworkConfig, network: Prefix, entry: NodeEntry): PeerPath {
  const family: Family = network.address.family;
  const { announcement } = entry;
  const subnet = checkedSubnet(network, entry);
  const address = checkedAddress(network, family === 4 ? announcement.publicIp : announcement.publicIpv6);
  const type = config.backend.type;
  if (type !== "vxlan" && type !== "wireguard") return { subnet, address, mac: "", publicKey: "", port: 0 };

  const dataText = family === 4 ? announcement.data : announcement.v6Data;
  const data = parseBackendData(dataText);
  const mac = type === "vxlan" ? macIn(data) : "";
  const publicKey = type === "wireguard" ? publicKeyIn(data) : "";
  if (mac === "" && publicKey === "") {
    const wanted = type === "vxlan" ? "VtepMAC" : "PublicKey";
    throw new Refusal(`its IPv${family} backend data ${quoted(dataText)} has no usable ${wanted}`);
  }
  return { subnet, address, mac, publicKey, port: type === "wireguard" ? checkedPort(data) : 0 };
}

function checkedPaths(config: NetworkConfig, entry: NodeEntry): PeerPath[] {
  const type = entry.announcement.backendType;
  if (type !== announcedType(config.backend.type)) {
    throw new Refusal(`its backend is ${quoted(type === "" ? "alloc" : type)}, and ours is ${config.backend.type}`);
  }
  const paths: PeerPath[] = [];
  for (const network of config.networks) {
    if (announcesFamily(config, network.address.family)) paths.push(checkedPath(config, network, entry));
  }
  return paths;
}

export function refusedCandidate(name: string, createdAt: number, refusal: string): Candidate {
  return { peer: { name, paths: [] }, createdAt, refusal, hasOwnAddresses: false };
}

/** Checks one node's entry. It never throws for what the entry holds. */
export function parseCandidate(config: NetworkConfig, entry: NodeEntry): Candidate {
  const { name, createdAt, reportedAddresses } = entry;
  try {
    const paths = checkedPaths(config, entry);
    const hasOwnAddresses = paths.every((path) => reportedAddresses.includes(path.address.text));
    return { peer: { name, paths }, createdAt, refusal: "", hasOwnAddresses };
  } catch (error) {
    if (error instanceof Refusal) return refusedCandidate(name, createdAt, error.message);
    throw error;
  }
}

/** Names all that a peer has, so two peers with the same description are programmed alike. */
export function describePeer(peer: Peer): string {
  const paths = peer.paths.map((path) => {
    const port = path.port === 0 ? "" : ` port ${path.port}`;
    const identity = path.mac === "" && path.publicKey === "" ? "" : ` (${path.mac}${path.publicKey})`;
    return `${path.subnet.text} via ${path.address.text}${port}${identity}`;
  });
  return paths.join(", ");
}
