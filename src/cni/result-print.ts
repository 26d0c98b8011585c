// Printing a result in the shape of its version. JSON.stringify leaves out a field that is undefined.
import type { Family } from "../ip/address.ts";
import { plainRoute, type Route } from "../ip/route.ts";
import { type Dns, type Interface, type IpConfig, isEmptyDns, NO_INTERFACE, type Result } from "./result.ts";
import { resultShape } from "./versions.ts";

interface PrintedDns {
  readonly nameservers: readonly string[] | undefined;
  readonly domain: string | undefined;
  readonly search: readonly string[] | undefined;
  readonly options: readonly string[] | undefined;
}

interface PrintedInterface {
  readonly name: string;
  readonly mac: string | undefined;
  readonly mtu: number | undefined;
  readonly sandbox: string | undefined;
  readonly socketPath: string | undefined;
  readonly pciID: string | undefined;
}

interface PrintedIp {
  readonly version: string | undefined;
  readonly interface: number | undefined;
  readonly address: string;
  readonly gateway: string | undefined;
}

interface PrintedRoute {
  readonly dst: string;
  readonly gw: string | undefined;
  readonly mtu: number | undefined;
  readonly advmss: number | undefined;
  readonly priority: number | undefined;
  readonly table: number | undefined;
  readonly scope: number | undefined;
}

interface PrintedFamily {
  readonly ip: string;
  readonly gateway: string | undefined;
  readonly routes: readonly PrintedRoute[] | undefined;
}

function unlessBlank(text: string): string | undefined {
  return text === "" ? undefined : text;
}

function unlessZero(value: number): number | undefined {
  return value === 0 ? undefined : value;
}

function unlessEmpty<T>(list: readonly T[]): readonly T[] | undefined {
  return list.length === 0 ? undefined : list;
}

function printedDns(dns: Dns): PrintedDns {
  return {
    nameservers: unlessEmpty(dns.nameservers),
    domain: unlessBlank(dns.domain),
    search: unlessEmpty(dns.search),
    options: unlessEmpty(dns.options),
  };
}

function printedInterface(entry: Interface): PrintedInterface {
  return {
    name: entry.name,
    mac: unlessBlank(entry.mac),
    mtu: unlessZero(entry.mtu),
    sandbox: unlessBlank(entry.sandbox),
    socketPath: unlessBlank(entry.socketPath),
    pciID: unlessBlank(entry.pciID),
  };
}

function printedIp(ip: IpConfig, withFamily: boolean): PrintedIp {
  return {
    version: withFamily ? `${ip.address.address.family}` : undefined,
    interface: ip.interfaceIndex === NO_INTERFACE ? undefined : ip.interfaceIndex,
    address: ip.address.text,
    gateway: ip.gateway?.text,
  };
}

function printedRoute(route: Route): PrintedRoute {
  return {
    dst: route.dst.text,
    gw: route.gw?.text,
    mtu: unlessZero(route.mtu),
    advmss: unlessZero(route.advmss),
    priority: unlessZero(route.priority),
    table: route.table,
    scope: route.scope,
  };
}

function printedFamily(result: Result, family: Family): PrintedFamily | undefined {
  const ip = result.ips.find((candidate) => candidate.address.address.family === family);
  if (ip === undefined) return undefined;
  const own = result.routes.filter((route) => route.dst.address.family === family);
  const routes = own.map((route) => printedRoute(plainRoute(route.dst, route.gw)));
  return { ip: ip.address.text, gateway: ip.gateway?.text, routes: unlessEmpty(routes) };
}

export function resultText(result: Result): string {
  const shape = resultShape(result.version);
  const cniVersion = result.version;
  const dns = shape === "current" && isEmptyDns(result.dns) ? undefined : printedDns(result.dns);
  if (shape === "legacy") {
    const legacy = { cniVersion, ip4: printedFamily(result, 4), ip6: printedFamily(result, 6), dns };
    return JSON.stringify(legacy, null, 4);
  }
  const interfaces = unlessEmpty(result.interfaces.map((entry) => printedInterface(entry)));
  const ips = unlessEmpty(result.ips.map((ip) => printedIp(ip, shape === "versioned")));
  const routes = unlessEmpty(result.routes.map((route) => printedRoute(route)));
  // Passed as a literal, this would need the JavaScript engine in a program that has one.
  const printed = { cniVersion, interfaces, ips, routes, dns };
  return JSON.stringify(printed, null, 4);
}
