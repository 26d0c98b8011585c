// Reads, compares and changes the settings of a link that tuning knows, and spells them as upstream's backup file does.
import type { Field } from "../../cni/config-field.ts";
import type { LinkSettings } from "../../config/tuning.ts";
import { UINT32_MAX } from "../../ip/digits.ts";
import { parseMac } from "../../ip/mac.ts";
import { NLM_F_ACK, Payload, Request } from "../../netlink/codec.ts";
import { AF_UNSPEC, IFF_PROMISC, IFLA_TXQLEN, RTM_NEWLINK } from "../../netlink/route/abi.ts";
import { setMac, setMtu } from "../../netlink/route/link-requests.ts";
import { decodeLink, IFINFOMSG_SIZE, linkHeader, linkMessage } from "../../netlink/route/link.ts";
import type { BatchedChange, Netlink } from "../../netlink/socket.ts";

// linux/if.h
const IFF_ALLMULTI = 0x200;

/** The offset of the flags in struct ifinfomsg. */
const FLAGS_OFFSET = 8;

export function noLinkSettings(): LinkSettings {
  return { mac: "", promisc: undefined, mtu: 0, allmulti: undefined, txQLen: undefined };
}

/** Returns all of a link's settings, or undefined if it is gone. */
export function readLinkSettings(socket: Netlink, index: number): LinkSettings | undefined {
  const body = linkMessage(socket, index);
  if (body === undefined) return undefined;
  const link = decodeLink(body);
  return {
    mac: link.mac,
    promisc: link.isPromiscuous,
    mtu: link.mtu,
    allmulti: (body.readUInt32LE(FLAGS_OFFSET) & IFF_ALLMULTI) !== 0,
    txQLen: new Payload(body, IFINFOMSG_SIZE).u32(IFLA_TXQLEN, 0),
  };
}

/** Returns `saved`, with the `current` value of each further setting that `wanted` changes. */
export function settingsToRestore(saved: LinkSettings, current: LinkSettings, wanted: LinkSettings): LinkSettings {
  return {
    mac: saved.mac || (wanted.mac === "" ? "" : current.mac),
    promisc: saved.promisc ?? (wanted.promisc === undefined ? undefined : current.promisc),
    mtu: saved.mtu || (wanted.mtu === 0 ? 0 : current.mtu),
    allmulti: saved.allmulti ?? (wanted.allmulti === undefined ? undefined : current.allmulti),
    txQLen: saved.txQLen ?? (wanted.txQLen === undefined ? undefined : current.txQLen),
  };
}

/** A setting that a link does not have as it should. */
export interface LinkDifference {
  /** Names the setting as upstream's messages do. */
  readonly setting: string;
  readonly wanted: string;
  readonly found: string;
  /** The request that gives the link the wanted value. */
  readonly change: BatchedChange;
}

function setFlag(index: number, flag: number, isOn: boolean): Request {
  const header = linkHeader(AF_UNSPEC, index, flag);
  if (!isOn) header.writeUInt32LE(0, FLAGS_OFFSET);
  return new Request(RTM_NEWLINK, NLM_F_ACK, header);
}

function setQueueLength(index: number, length: number): Request {
  const request = new Request(RTM_NEWLINK, NLM_F_ACK, linkHeader(AF_UNSPEC, index, 0));
  request.u32(IFLA_TXQLEN, length);
  return request;
}

/** Lists the differences of the link with this index, in the order in which upstream makes the changes. */
export function compareLink(index: number, current: LinkSettings, settings: LinkSettings): LinkDifference[] {
  const differences: LinkDifference[] = [];
  const add = (setting: string, wanted: string, found: string, request: Request): void => {
    const change: BatchedChange = { operation: `set the ${setting} to ${wanted}`, request, ignoredErrno: 0 };
    if (wanted !== found) differences.push({ setting, wanted, found, change });
  };
  const { mac, promisc, mtu, allmulti, txQLen } = settings;
  if (mac !== "") add("Ethernet", mac, current.mac, setMac(index, mac));
  if (promisc !== undefined)
    add("promisc", `${promisc}`, `${current.promisc === true}`, setFlag(index, IFF_PROMISC, promisc));
  if (mtu !== 0) add("MTU", `${mtu}`, `${current.mtu}`, setMtu(index, mtu));
  if (allmulti !== undefined)
    add("all-multicast mode", `${allmulti}`, `${current.allmulti === true}`, setFlag(index, IFF_ALLMULTI, allmulti));
  if (txQLen !== undefined)
    add("Transmit Queue Length", `${txQLen}`, `${current.txQLen ?? 0}`, setQueueLength(index, txQLen));
  return differences;
}

export function formatLinkSettings({ mac, promisc, mtu, allmulti, txQLen }: LinkSettings): string {
  const members: string[] = [];
  if (mac !== "") members.push(`"mac":"${mac}"`);
  if (promisc !== undefined) members.push(`"promisc":${promisc}`);
  if (mtu !== 0) members.push(`"mtu":${mtu}`);
  if (allmulti !== undefined) members.push(`"allmulti":${allmulti}`);
  if (txQLen !== undefined) members.push(`"txQLen":${txQLen}`);
  return `{${members.join(",")}}`;
}

/** Reads what `formatLinkSettings` or upstream wrote. It never throws: a damaged value counts as absent. */
export function parseLinkSettings(field: Field): LinkSettings {
  const flag = (name: string): boolean | undefined =>
    field.peek(name).value.kind === "boolean" ? field.peek(name).isTrue() : undefined;
  const count = (name: string): number | undefined => {
    const json = field.peek(name).value;
    const number = json.kind === "number" ? Number(json.text) : -1;
    return Number.isInteger(number) && number >= 0 && number <= UINT32_MAX ? number : undefined;
  };
  return {
    mac: parseMac(field.peek("mac").stringOr("")) ?? "",
    promisc: flag("promisc"),
    mtu: count("mtu") ?? 0,
    allmulti: flag("allmulti"),
    txQLen: count("txQLen"),
  };
}
