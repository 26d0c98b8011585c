// A MAC address is passed around as its canonical text, 02:00:00:00:00:01.
import { parseHex } from "./digits.ts";

export const ZERO_MAC = "00:00:00:00:00:00";

export function formatMac(bytes: Buffer): string {
  const octets: string[] = [];
  for (let i = 0; i < bytes.length; i++) octets.push(bytes.toString("hex", i, i + 1));
  return octets.join(":");
}

export function macBytes(mac: string): Buffer {
  return Buffer.from(mac.split(":").join(""), "hex");
}

/** Reads 02:00:00:00:00:01, 02-00-00-00-00-01 and 0200.0000.0001, in any letter case. */
export function parseMac(text: string): string | undefined {
  const dotted = text.includes(".");
  const width = dotted ? 4 : 2;
  const groups = text.split(dotted ? "." : text.includes("-") ? "-" : ":");
  if (groups.length * width !== 12 || groups.some((group) => group.length !== width || parseHex(group) < 0)) {
    return undefined;
  }
  return formatMac(Buffer.from(groups.join(""), "hex"));
}

/** Tells whether the kernel lets an interface have the MAC: it is neither multicast nor all zeros. */
export function isAssignableMac(mac: string): boolean {
  return mac !== ZERO_MAC && (macBytes(mac).readUInt8(0) & 1) === 0;
}
