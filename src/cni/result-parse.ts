// Reading a result, in any of the three shapes that the specification's versions give it.
import { UINT32_MAX } from "../ip/digits.ts";
import type { Route } from "../ip/route.ts";
import type { NetConf } from "./call.ts";
import type { Field } from "./config-field.ts";
import { CniError, INCOMPATIBLE_VERSION } from "./errors.ts";
import { quoted } from "./messages.ts";
import {
  type Dns,
  emptyResult,
  type Interface,
  type IpConfig,
  mergeResults,
  NO_INTERFACE,
  type Result,
} from "./result.ts";
import { parseRoutes } from "./route.ts";
import { withContext } from "./steps.ts";
import { resultShape, SUPPORTED_VERSIONS } from "./versions.ts";

export function addresslessLegacyResult(): CniError {
  const remedy = "a result before cniVersion 0.3.0 must have an address: set a later cniVersion, or configure ipam";
  return new CniError(INCOMPATIBLE_VERSION, "cannot convert: no valid IP addresses", remedy);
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

/** `configVersion` applies if the result names no version. */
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
  const interfaces: Interface[] = [];
  const ips: IpConfig[] = [];
  field.get("interfaces").forEachItem((item) => void interfaces.push(parseInterface(item)));
  field.get("ips").forEachItem((item) => void ips.push(parseIp(item, "address")));
  return { version, interfaces, ips, routes: parseRoutes(field.get("routes")), dns };
}

export function previousResult(conf: NetConf): Result | undefined {
  const field = conf.root.get("prevResult");
  if (!field.isPresent()) return undefined;
  return withContext("could not parse prevResult", () => {
    const result = parseResult(field, conf.version);
    if (resultShape(result.version) === resultShape(conf.version)) return result;
    const problem = `version ${result.version} does not go with the config's ${conf.version}`;
    throw field.get("cniVersion").invalid(problem, "give it the config's version");
  });
}

/** Returns prevResult in the config's version, and throws if there is none. */
export function chainedResult(conf: NetConf): Result {
  const previous = previousResult(conf);
  if (previous === undefined) {
    const remedy = "it is missing: list this plugin after the one that makes the pod's interface";
    throw conf.root.get("prevResult").invalid("must be called as chained plugin", remedy);
  }
  return mergeResults(previous, emptyResult(conf.version));
}
