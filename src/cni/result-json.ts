// A result in the three shapes that the specification's versions give it.
import type { Family } from "../ip/address.ts";
import { type Field, UINT32_MAX } from "../json/field.ts";
import { type Json, jsonList, jsonNumber, jsonObject, jsonString, jsonStrings } from "../json/value.ts";
import type { NetConf } from "./call.ts";
import { CniError, explained, INCOMPATIBLE_VERSION, quoted } from "./errors.ts";
import { type Dns, type Interface, type IpConfig, isEmptyDns, NO_INTERFACE, type Result } from "./result.ts";
import { parseRoutes, plainRoute, type Route, routeJson } from "./route.ts";
import { resultShape, SUPPORTED_VERSIONS } from "./versions.ts";

function addText(object: Json, key: string, text: string): void {
  if (text !== "") object.add(key, jsonString(text));
}

function addList(object: Json, key: string, list: Json): void {
  if (list.items.length > 0) object.add(key, list);
}

function dnsJson(dns: Dns): Json {
  const json = jsonObject();
  addList(json, "nameservers", jsonStrings(dns.nameservers));
  addText(json, "domain", dns.domain);
  addList(json, "search", jsonStrings(dns.search));
  addList(json, "options", jsonStrings(dns.options));
  return json;
}

function interfaceJson(entry: Interface): Json {
  const json = jsonObject().add("name", jsonString(entry.name));
  addText(json, "mac", entry.mac);
  if (entry.mtu !== 0) json.add("mtu", jsonNumber(entry.mtu));
  addText(json, "sandbox", entry.sandbox);
  addText(json, "socketPath", entry.socketPath);
  addText(json, "pciID", entry.pciID);
  return json;
}

function ipJson(ip: IpConfig, withFamily: boolean): Json {
  const json = jsonObject();
  if (withFamily) addText(json, "version", `${ip.address.address.family}`);
  if (ip.interfaceIndex !== NO_INTERFACE) json.add("interface", jsonNumber(ip.interfaceIndex));
  addText(json, "address", ip.address.text);
  addText(json, "gateway", ip.gateway?.text ?? "");
  return json;
}

function addLegacyFamily(json: Json, result: Result, family: Family): void {
  const ip = result.ips.find((candidate) => candidate.address.address.family === family);
  if (ip === undefined) return;
  const entry = jsonObject().add("ip", jsonString(ip.address.text));
  addText(entry, "gateway", ip.gateway?.text ?? "");
  const routes = result.routes.filter((route) => route.dst.address.family === family);
  addList(entry, "routes", jsonList(routes.map((route) => routeJson(plainRoute(route.dst, route.gw)))));
  json.add(`ip${family}`, entry);
}

export function addresslessLegacyResult(): CniError {
  const remedy = "a result before cniVersion 0.3.0 must have an address: set a later cniVersion, or configure ipam";
  return new CniError(INCOMPATIBLE_VERSION, "cannot convert: no valid IP addresses", remedy);
}

export function resultJson(result: Result): Json {
  const shape = resultShape(result.version);
  const json = jsonObject().add("cniVersion", jsonString(result.version));
  if (shape === "legacy") {
    addLegacyFamily(json, result, 4);
    addLegacyFamily(json, result, 6);
  } else {
    addList(json, "interfaces", jsonList(result.interfaces.map((entry) => interfaceJson(entry))));
    addList(json, "ips", jsonList(result.ips.map((ip) => ipJson(ip, shape === "versioned"))));
    addList(json, "routes", jsonList(result.routes.map((route) => routeJson(route))));
  }
  if (shape !== "current" || !isEmptyDns(result.dns)) json.add("dns", dnsJson(result.dns));
  return json;
}

export function parseDns(field: Field): Dns {
  return {
    nameservers: field.get("nameservers").strings(),
    domain: field.get("domain").string(),
    search: field.get("search").strings(),
    options: field.get("options").strings(),
  };
}

function parseInterface(field: Field): Interface {
  return {
    name: field.get("name").string(),
    mac: field.get("mac").string(),
    sandbox: field.get("sandbox").string(),
    mtu: field.get("mtu").integer(0, UINT32_MAX),
    socketPath: field.get("socketPath").string(),
    pciID: field.get("pciID").string(),
  };
}

function parseIp(field: Field, addressKey: string): IpConfig {
  const index = field.get("interface");
  return {
    address: field.get(addressKey).prefix(),
    gateway: field.get("gateway").address(),
    interfaceIndex: index.isPresent() ? index.integer(NO_INTERFACE, UINT32_MAX) : NO_INTERFACE,
  };
}

/** A result that names no version has `configVersion`. */
export function parseResult(field: Field, configVersion: string): Result {
  const versionField = field.get("cniVersion");
  const version = versionField.string() || configVersion;
  if (!SUPPORTED_VERSIONS.includes(version)) {
    throw versionField.invalid(`unsupported CNI result version ${quoted(version)}`, "use the config's version");
  }
  const dns = parseDns(field.get("dns"));
  if (resultShape(version) === "legacy") {
    const families = [field.get("ip4"), field.get("ip6")].filter((family) => family.isPresent());
    const routes: Route[] = families.flatMap((family) => parseRoutes(family.get("routes")));
    return { version, interfaces: [], ips: families.map((family) => parseIp(family, "ip")), routes, dns };
  }
  const interfaces = field.get("interfaces").items();
  const ips = field.get("ips").items();
  return {
    version,
    interfaces: interfaces.map((item) => parseInterface(item)),
    ips: ips.map((item) => parseIp(item, "address")),
    routes: parseRoutes(field.get("routes")),
    dns,
  };
}

export function previousResult(conf: NetConf): Result | undefined {
  const field = conf.root.get("prevResult");
  if (!field.isPresent()) return undefined;
  return explained("could not parse prevResult", () => {
    const result = parseResult(field, conf.version);
    if (resultShape(result.version) === resultShape(conf.version)) return result;
    const problem = `version ${result.version} does not go with the config's ${conf.version}`;
    throw field.get("cniVersion").invalid(problem, "give it the config's version");
  });
}
