// The result of an ADD, independent of the CNI version.
import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import type { Route } from "../ip/route.ts";

export interface Interface {
  readonly name: string;
  readonly mac: string;
  /** The sandbox is empty for an interface on the host. */
  readonly sandbox: string;
  /** Only other plugins fill in these three. */
  readonly mtu: number;
  readonly socketPath: string;
  readonly pciID: string;
}

export const NO_INTERFACE = -1;

export interface IpConfig {
  readonly address: Prefix;
  readonly gateway: Address | undefined;
  /** The index is a position in the result's interfaces, or NO_INTERFACE. */
  readonly interfaceIndex: number;
}

export interface Dns {
  readonly nameservers: readonly string[];
  readonly domain: string;
  readonly search: readonly string[];
  readonly options: readonly string[];
}

export interface Result {
  readonly version: string;
  readonly interfaces: readonly Interface[];
  readonly ips: readonly IpConfig[];
  readonly routes: readonly Route[];
  readonly dns: Dns;
}

export function plainInterface(name: string, mac: string, sandbox: string): Interface {
  return { name, mac, sandbox, mtu: 0, socketPath: "", pciID: "" };
}

export function noDns(): Dns {
  return { nameservers: [], domain: "", search: [], options: [] };
}

export function isEmptyDns(dns: Dns): boolean {
  return dns.domain === "" && dns.nameservers.length + dns.search.length + dns.options.length === 0;
}

export function emptyResult(version: string): Result {
  return { version, interfaces: [], ips: [], routes: [], dns: noDns() };
}

function withInterface(ip: IpConfig, interfaceIndex: number): IpConfig {
  return { address: ip.address, gateway: ip.gateway, interfaceIndex };
}

/** Appends our result to that of the plugins before us. */
export function mergeResults(previous: Result | undefined, own: Result): Result {
  if (previous === undefined) return own;
  const shifted = own.ips.map((ip) =>
    withInterface(ip, ip.interfaceIndex < 0 ? NO_INTERFACE : ip.interfaceIndex + previous.interfaces.length),
  );
  return {
    version: own.version,
    interfaces: [...previous.interfaces, ...own.interfaces],
    ips: [...previous.ips, ...shifted],
    routes: [...previous.routes, ...own.routes],
    dns: isEmptyDns(own.dns) ? previous.dns : own.dns,
  };
}

/**
 * Drops `lo` and its addresses, which Nomad's chain puts ahead of ours. Later plugins take every address for the pod's
 * own, so `firewall` would make rules for 127.0.0.1 that all pods share.
 */
function withoutLoopback(result: Result): Result {
  const position = result.interfaces.findIndex((entry) => entry.name === "lo");
  const isLoopback = (ip: IpConfig): boolean =>
    ip.interfaceIndex === NO_INTERFACE ? ip.address.address.isLoopback() : ip.interfaceIndex === position;
  const ips = result.ips
    .filter((ip) => !isLoopback(ip))
    .map((ip) => (position >= 0 && ip.interfaceIndex > position ? withInterface(ip, ip.interfaceIndex - 1) : ip));
  const interfaces = result.interfaces.filter((_entry, index) => index !== position);
  return { version: result.version, interfaces, ips, routes: result.routes, dns: result.dns };
}

/** Returns what a plugin that adds an interface prints: prevResult without `lo`, and then its own result. */
export function resultAfter(previous: Result | undefined, own: Result): Result {
  return previous === undefined ? own : mergeResults(withoutLoopback(previous), own);
}
