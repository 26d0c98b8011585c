// The format of the saved state. It is one file, so that its parts always belong together:
//
//   flannelette-state 1 SHA256          the version, and the hash of all later lines
//   {"firmware":"…","mac":"…",…}        whose state it is, and what this node had
//   ["node-2",20250131120000,true,["10.244.2.0/24","172.30.0.2","a6:c4:8e:39:83:28",0]]
//
// Each further line is a peer: its name, its age, whether its kubelet reports its addresses, and for each family its
// subnet, its address, its MAC or key, and its port. Any other first line means that nothing more is read.
import { at, isTrueAt, textAt } from "../../../json/members.ts";
import { type Address, parseAddress } from "../../../ip/address.ts";
import { parsePrefix, type Prefix } from "../../../ip/prefix.ts";
import { parseJson } from "../../../json/parse.ts";
import { type Json, JSON_NULL, jsonBoolean, jsonObject, jsonString, jsonStrings } from "../../../json/value.ts";
import { compactJson } from "../../../json/write.ts";
import { announcedType } from "../../../overlay/announcement.ts";
import { listPrefixes, type NetworkConfig } from "../../../overlay/network.ts";
import { type Candidate, type NodeEntry, parseCandidate } from "../../../overlay/peer.ts";
import { sha256 } from "../../../sys/digest.ts";
import { decodeText } from "../../../sys/outside-text.ts";
import type { OwnNode } from "../store.ts";

const MAGIC = "flannelette-state";
const VERSION = "1";

/** Says whose a state is. */
export interface Origin {
  /** The hashes of the firmware's and the cluster's identities. */
  readonly firmware: string;
  readonly cluster: string;
  readonly mac: string;
  /** What `describeNetwork` gave. */
  readonly network: string;
}

/** What the store said of this node. */
export interface SavedNode {
  readonly name: string;
  readonly uid: string;
  readonly own: OwnNode;
  readonly internalAddresses: readonly Address[];
  readonly isPaused: boolean;
  /** etcd's network config, which never holds the pre-shared key, and whether it had one. */
  readonly configText: string;
  readonly needsSecret: boolean;
}

export interface SavedState {
  readonly origin: Origin;
  readonly node: SavedNode;
  readonly wireguardKey: string;
  /** The peers' lines, which are decoded only if they are needed. */
  readonly peersText: string;
}

export function hashOf(text: string): string {
  return sha256(text).toString("hex");
}

export function describeNetwork(config: NetworkConfig): string {
  return `${config.backend.type} in ${listPrefixes(config.networks)}`;
}

function addressList(addresses: readonly Address[]): Json {
  return jsonStrings(addresses.map((address) => address.text));
}

export function encodeNode({ name, uid, own, internalAddresses, isPaused, configText, needsSecret }: SavedNode): Json {
  const { backendType, publicIp, publicIpv6, data, v6Data } = own.announcement;
  return jsonObject()
    .add("name", jsonString(name))
    .add("uid", jsonString(uid))
    .add("subnets", jsonStrings(own.subnets.map((subnet) => subnet.text)))
    .add("announcement", jsonStrings([backendType, publicIp, publicIpv6, data, v6Data]))
    .add("publicAddresses", addressList(own.publicAddresses))
    .add("internalAddresses", addressList(internalAddresses))
    .add("isPaused", jsonBoolean(isPaused))
    .add("config", jsonString(configText))
    .add("needsSecret", jsonBoolean(needsSecret));
}

/** The lines are sorted, so that the same peers always give the same bytes. */
export function encodePeers(candidates: readonly Candidate[]): string {
  const lines: string[] = [];
  for (const { peer, createdAt, hasOwnAddresses } of candidates) {
    let line = `[${JSON.stringify(peer.name)},${createdAt},${hasOwnAddresses}`;
    for (const { subnet, address, mac, publicKey, port } of peer.paths) {
      line += `,["${subnet.text}","${address.text}","${mac}${publicKey}",${port}]`;
    }
    lines.push(`${line}]\n`);
  }
  return lines.sort().join("");
}

export function encodeState({ origin, node, wireguardKey, peersText }: SavedState): Buffer {
  const head = jsonObject()
    .add("firmware", jsonString(origin.firmware))
    .add("mac", jsonString(origin.mac))
    .add("cluster", jsonString(origin.cluster))
    .add("network", jsonString(origin.network))
    .add("node", encodeNode(node))
    .add("wireguardKey", jsonString(wireguardKey));
  const body = `${compactJson(head)}\n${peersText}`;
  return Buffer.from(`${MAGIC} ${VERSION} ${hashOf(body)}\n${body}`);
}

function textIn(list: Json, position: number): string {
  return (list.items[position] ?? JSON_NULL).text;
}

function addressesIn(list: Json): Address[] {
  const addresses: Address[] = [];
  for (const item of list.items) {
    const address = parseAddress(item.text);
    if (address !== undefined) addresses.push(address);
  }
  return addresses;
}

function decodeNode(json: Json): SavedNode {
  const subnets: Prefix[] = [];
  for (const item of at(json, "subnets").items) {
    const subnet = parsePrefix(item.text);
    if (subnet !== undefined) subnets.push(subnet);
  }
  const announced = at(json, "announcement");
  const announcement = {
    backendType: textIn(announced, 0),
    publicIp: textIn(announced, 1),
    publicIpv6: textIn(announced, 2),
    data: textIn(announced, 3),
    v6Data: textIn(announced, 4),
  };
  return {
    name: textAt(json, "name"),
    uid: textAt(json, "uid"),
    own: { subnets, announcement, publicAddresses: addressesIn(at(json, "publicAddresses")) },
    internalAddresses: addressesIn(at(json, "internalAddresses")),
    isPaused: isTrueAt(json, "isPaused"),
    configText: textAt(json, "config"),
    needsSecret: isTrueAt(json, "needsSecret"),
  };
}

/** Throws unless the bytes are a whole state of this version. */
export function decodeState(bytes: Buffer): SavedState {
  const text = decodeText(bytes);
  const bodyStart = text.indexOf("\n") + 1;
  const words = text.slice(0, bodyStart).trim().split(" ");
  const body = text.slice(bodyStart);
  if (words[0] === MAGIC && words[1] !== VERSION) throw new Error("another release has written it, in its own format");
  if (words[0] !== MAGIC || words[2] !== hashOf(body)) throw new Error("it is damaged");
  const peersStart = body.indexOf("\n") + 1;
  const head = parseJson(Buffer.from(body.slice(0, peersStart)));
  const origin = {
    firmware: textAt(head, "firmware"),
    cluster: textAt(head, "cluster"),
    mac: textAt(head, "mac"),
    network: textAt(head, "network"),
  };
  const node = decodeNode(at(head, "node"));
  return { origin, node, wireguardKey: textAt(head, "wireguardKey"), peersText: body.slice(peersStart) };
}

/** Rebuilds the entry that the store had, so that it passes the same checks. */
function entryIn(line: Json, config: NetworkConfig): NodeEntry {
  const paths = line.items.slice(3);
  const pathOf = (isV6: boolean): Json => {
    for (const path of paths) if (textIn(path, 0).includes(":") === isV6) return path;
    return JSON_NULL;
  };
  const dataOf = (path: Json): string => {
    const key = config.backend.type === "wireguard" ? "PublicKey" : "VtepMAC";
    return `{"${key}":${JSON.stringify(textIn(path, 2))},"Port":${textIn(path, 3)}}`;
  };
  const v4 = pathOf(false);
  const v6 = pathOf(true);
  const publicIp = v4.kind === "null" ? "" : textIn(v4, 1);
  const publicIpv6 = v6.kind === "null" ? "" : textIn(v6, 1);
  const backendType = announcedType(config.backend.type);
  return {
    name: textIn(line, 0),
    createdAt: Number(textIn(line, 1)),
    subnets: [textIn(v4, 0), textIn(v6, 0)],
    announcement: { backendType, publicIp, publicIpv6, data: dataOf(v4), v6Data: dataOf(v6) },
    reportedAddresses: textIn(line, 2) === "true" ? [publicIp, publicIpv6] : [],
  };
}

export function decodePeers(peersText: string, config: NetworkConfig): Candidate[] {
  const candidates: Candidate[] = [];
  for (const line of peersText.split("\n")) {
    if (line !== "") candidates.push(parseCandidate(config, entryIn(parseJson(Buffer.from(line)), config)));
  }
  return candidates;
}
