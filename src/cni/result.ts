import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import type { Route } from "./route.ts";

export interface Interface {
  readonly name: string;
  readonly mac: string;
  /** Empty on the host. */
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
  /** A position in the result's interfaces, or NO_INTERFACE. */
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

/** Appends our result to that of the plugins before us. */
export function mergeResults(previous: Result | undefined, own: Result): Result {
  if (previous === undefined) return own;
  const shifted = own.ips.map((ip): IpConfig => ({
    address: ip.address,
    gateway: ip.gateway,
    interfaceIndex: ip.interfaceIndex < 0 ? NO_INTERFACE : ip.interfaceIndex + previous.interfaces.length,
  }));
  return {
    version: own.version,
    interfaces: [...previous.interfaces, ...own.interfaces],
    ips: [...previous.ips, ...shifted],
    routes: [...previous.routes, ...own.routes],
    dns: isEmptyDns(own.dns) ? previous.dns : own.dns,
  };
}
