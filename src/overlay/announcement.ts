// What a node tells the others through the store, so that they can send it packets. The texts are upstream's, byte for
// byte: upstream picks a new MAC if it finds its own announcement spelt otherwise.
import type { Address, Family } from "../ip/address.ts";
import { isAssignableMac, parseMac } from "../ip/mac.ts";
import { parseObjectIfWhole } from "../json/parse.ts";
import { JSON_NULL, type Json } from "../json/value.ts";
import { type Backend, type BackendType, isEnabled, type NetworkConfig } from "./network.ts";

const KEY_BYTES = 32;

/** An announcement as the store holds it, unchecked. A part that is absent is empty. */
export interface Announcement {
  readonly backendType: string;
  readonly publicIp: string;
  readonly publicIpv6: string;
  /** The backend's own JSON for IPv4, such as `{"VNI":1,"VtepMAC":"a6:c4:8e:39:83:28"}`. */
  readonly data: string;
  readonly v6Data: string;
}

export const NO_ANNOUNCEMENT: Announcement = { backendType: "", publicIp: "", publicIpv6: "", data: "", v6Data: "" };

/** What tells a node's tunnel devices from those of other nodes. A part that the backend does not use is empty. */
export interface DeviceIdentity {
  /** The MACs of the VXLAN devices of IPv4 and of IPv6. */
  readonly mac: string;
  readonly v6Mac: string;
  /** WireGuard's, in base64. */
  readonly publicKey: string;
}

export const NO_IDENTITY: DeviceIdentity = { mac: "", v6Mac: "", publicKey: "" };

/** Upstream's alloc backend announces an empty type. */
export function announcedType(type: BackendType): string {
  return type === "alloc" ? "" : type;
}

/** Upstream's alloc backend announces no IPv6 address, even where it takes an IPv6 subnet. */
export function announcesFamily(config: NetworkConfig, family: Family): boolean {
  return isEnabled(config, family) && (family === 4 || config.backend.type !== "alloc");
}

function backendData(backend: Backend, identity: DeviceIdentity, family: Family): string {
  if (backend.type === "vxlan") {
    return `{"VNI":${backend.vni},"VtepMAC":"${family === 4 ? identity.mac : identity.v6Mac}"}`;
  }
  const port = family === 4 ? backend.listenPort : backend.listenPortV6;
  return backend.type === "wireguard" ? `{"PublicKey":"${identity.publicKey}","Port":${port}}` : "";
}

/** Builds the announcement of a node that its peers reach at `addresses`, one for each enabled family. */
export function announcementOf(
  config: NetworkConfig,
  addresses: readonly Address[],
  identity: DeviceIdentity,
): Announcement {
  const address = (family: Family): string =>
    announcesFamily(config, family) ? (addresses.find((found) => found.family === family)?.text ?? "") : "";
  const data = (family: Family): string =>
    announcesFamily(config, family) ? backendData(config.backend, identity, family) : "";
  const backendType = announcedType(config.backend.type);
  return { backendType, publicIp: address(4), publicIpv6: address(6), data: data(4), v6Data: data(6) };
}

export function isSameAnnouncement(a: Announcement, b: Announcement): boolean {
  const hasSameAddresses = a.publicIp === b.publicIp && a.publicIpv6 === b.publicIpv6;
  return hasSameAddresses && a.backendType === b.backendType && a.data === b.data && a.v6Data === b.v6Data;
}

/** Returns null for anything but a JSON object. */
export function parseBackendData(data: string): Json {
  return data === "" ? JSON_NULL : (parseObjectIfWhole(Buffer.from(data)) ?? JSON_NULL);
}

function stringIn(data: Json, key: string): string {
  const value = data.option(key) ?? JSON_NULL;
  return value.kind === "string" ? value.text : "";
}

/** Returns the canonical spelling of a MAC that a device can have, and otherwise nothing. */
export function usableMac(text: string): string {
  const mac = parseMac(text);
  return mac !== undefined && isAssignableMac(mac) ? mac : "";
}

/** Whether the text is a WireGuard key in its one spelling. Two spellings would hide that a key is taken. */
export function isWireguardKey(text: string): boolean {
  const bytes = Buffer.from(text, "base64");
  return bytes.length === KEY_BYTES && bytes.toString("base64") === text;
}

export function macIn(data: Json): string {
  return usableMac(stringIn(data, "VtepMAC"));
}

export function publicKeyIn(data: Json): string {
  const key = stringIn(data, "PublicKey");
  return isWireguardKey(key) ? key : "";
}

/** Reads back the parts of an announcement that are usable. */
export function identityIn(announcement: Announcement): DeviceIdentity {
  const data = parseBackendData(announcement.data);
  const v6Data = parseBackendData(announcement.v6Data);
  const publicKey = publicKeyIn(data);
  return { mac: macIn(data), v6Mac: macIn(v6Data), publicKey: publicKey === "" ? publicKeyIn(v6Data) : publicKey };
}
