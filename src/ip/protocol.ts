// The protocols above IP, and their ports.
import type { Address } from "./address.ts";

// netinet/in.h
export const IPPROTO_ICMP = 1;
export const IPPROTO_IPIP = 4;
export const IPPROTO_TCP = 6;
export const IPPROTO_UDP = 17;
export const IPPROTO_ICMPV6 = 58;
export const IPPROTO_SCTP = 132;

export const PORT_MAX = 65535;

export function isPort(number: number): boolean {
  return number >= 1 && number <= PORT_MAX;
}

/** Encodes a port in network order. */
export function portBytes(port: number): Buffer {
  return Buffer.from([port >> 8, port & 0xff]);
}

/** Parses TCP, UDP or SCTP, given by number or by name in any letter case. */
export function parseProtocol(text: string): number | undefined {
  const name = text.toLowerCase();
  if (name === "tcp" || name === "6") return IPPROTO_TCP;
  if (name === "udp" || name === "17") return IPPROTO_UDP;
  return name === "sctp" || name === "132" ? IPPROTO_SCTP : undefined;
}

export function protocolName(protocol: number): string {
  if (protocol === IPPROTO_TCP) return "tcp";
  if (protocol === IPPROTO_UDP) return "udp";
  return protocol === IPPROTO_SCTP ? "sctp" : `${protocol}`;
}

export function endpoint(address: Address, port: number): string {
  return address.family === 4 ? `${address.text}:${port}` : `[${address.text}]:${port}`;
}
