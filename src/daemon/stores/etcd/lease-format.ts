// A node's key in etcd, byte for byte as upstream has it. The key's name holds the subnets, and its value the
// announcement:
//
//   PREFIX/subnets/10.244.16.0-24&fd00:10:244:37::-64
//   {"PublicIP":"172.30.0.1","PublicIPv6":null,"BackendType":"vxlan","BackendData":{"VNI":1,"VtepMAC":"…"}}
import type { Prefix } from "../../../ip/prefix.ts";
import { parseObjectIfWhole } from "../../../json/parse.ts";
import { JSON_NULL, type Json } from "../../../json/value.ts";
import { compactJson } from "../../../json/write.ts";
import type { Announcement } from "../../../overlay/announcement.ts";

export function leaseName(subnets: readonly Prefix[]): string {
  return subnets.map((subnet) => `${subnet.address.text}-${subnet.length}`).join("&");
}

/** Returns the subnets in a lease's name as text, unchecked. */
export function subnetsInName(name: string): string[] {
  return name.split("&").map((part) => part.split("-").join("/"));
}

export function encodeLeaseValue({ publicIp, publicIpv6, backendType, data, v6Data }: Announcement): string {
  const members = [`"PublicIP":"${publicIp}"`, `"PublicIPv6":${publicIpv6 === "" ? "null" : `"${publicIpv6}"`}`];
  if (backendType !== "") members.push(`"BackendType":"${backendType}"`);
  if (data !== "") members.push(`"BackendData":${data}`);
  if (v6Data !== "") members.push(`"BackendV6Data":${v6Data}`);
  return `{${members.join(",")}}`;
}

function stringIn(value: Json, key: string): string {
  const member = value.option(key) ?? JSON_NULL;
  return member.kind === "string" ? member.text : "";
}

function jsonIn(value: Json, key: string): string {
  const member = value.option(key) ?? JSON_NULL;
  return member.kind === "null" ? "" : compactJson(member);
}

/** Returns undefined for a value that is no JSON object. */
export function decodeLeaseValue(bytes: Buffer): Announcement | undefined {
  const value = parseObjectIfWhole(bytes);
  if (value === undefined) return undefined;
  return {
    backendType: stringIn(value, "BackendType"),
    publicIp: stringIn(value, "PublicIP"),
    publicIpv6: stringIn(value, "PublicIPv6"),
    data: jsonIn(value, "BackendData"),
    v6Data: jsonIn(value, "BackendV6Data"),
  };
}
