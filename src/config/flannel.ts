// flannel's options, and the config that it makes of them for its delegate.
import { asNetConf, type NetConf } from "../cni/call.ts";
import type { Field } from "../cni/config-field.ts";
import { CniError } from "../cni/errors.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM } from "../cni/plugin-names.ts";
import { parseRoute, routeJson } from "../cni/route.ts";
import { withContext } from "../cni/steps.ts";
import { plainRoute } from "../ip/route.ts";
import { type Json, jsonBoolean, jsonList, jsonNumber, jsonObject, jsonString } from "../json/value.ts";
import { normalise, normaliseMembers, sortKeys } from "../json/write.ts";
import { loadSubnetEnv, type SubnetEnv } from "./subnet-env.ts";

export const DEFAULT_SUBNET_FILE = "/run/flannel/subnet.env";
export const DEFAULT_DATA_DIR = "/var/lib/cni/flannel";
export const FLANNEL_OPTIONS = "subnetFile dataDir delegate";

interface FlannelConfig {
  readonly conf: NetConf;
  readonly subnetFile: string;
  readonly dataDir: string;
}

function parsePath(field: Field, fallback: string): string {
  if (!field.isPresent()) return fallback;
  if (field.string() !== "") return field.string();
  throw field.invalid(`${field.path} is empty`, `name a path, or leave it out for ${fallback}`);
}

/** Checks `delegate`. As in upstream, its keys match only in exact letter case. */
function validateDelegate(delegate: Field): void {
  const options = delegate.object();
  const type = options.member("type");
  if (type !== undefined && type.kind !== "string") {
    const problem = "'delegate' dictionary, if present, must have (string) 'type' field";
    throw delegate.get("type").invalid(problem, "name a plugin");
  }
  delegate.get("type").string();
  for (const key of ["name", "ipam"]) {
    if (options.member(key) === undefined) continue;
    const problem = `'delegate' dictionary must not have '${key}' field, it'll be set by flannel`;
    throw delegate.get(key).invalid(problem, "move it to the top level of flannel's config");
  }
}

export function parseFlannelConfig(conf: NetConf): FlannelConfig {
  const root = conf.root;
  const config = withContext("failed to load flannel netconf file", (): FlannelConfig => {
    for (const name of ["delegate", "ipam", "runtimeConfig"]) root.get(name).object();
    const subnetFile = parsePath(root.get("subnetFile"), DEFAULT_SUBNET_FILE);
    return { conf, subnetFile, dataDir: parsePath(root.get("dataDir"), DEFAULT_DATA_DIR) };
  });
  validateDelegate(root.get("delegate"));
  return config;
}

/** Returns dataDir, even from an invalid config. */
export function dataDirOf(conf: NetConf): string {
  return conf.root.peek("dataDir").stringOr(DEFAULT_DATA_DIR);
}

function addDefault(object: Json, key: string, value: Json): void {
  if (object.member(key) === undefined) object.add(key, value);
}

function renderIpam(field: Field, env: SubnetEnv): Json {
  const routes = jsonList([]);
  withContext("failed to assemble Delegate IPAM", () => {
    field.get("routes").forEachItem((item) => void routes.items.push(routeJson(parseRoute(item))));
  });
  for (const network of env.networks) routes.items.push(routeJson(plainRoute(network, undefined)));
  const ranges = env.subnets.map((subnet) => jsonList([jsonObject().add("subnet", jsonString(subnet.text))]));
  const ipam = normaliseMembers(field.object());
  addDefault(ipam, "type", jsonString(BUILT_IN_IPAM));
  return sortKeys(ipam.add("ranges", jsonList(ranges)).add("routes", routes));
}

/** Returns the delegate's config, byte for byte as upstream would write it. */
export function renderDelegate(conf: NetConf, env: SubnetEnv): NetConf {
  const root = conf.root;
  const delegate = normaliseMembers(root.get("delegate").object());
  addDefault(delegate, "type", jsonString(BUILT_IN_DELEGATE));
  addDefault(delegate, "ipMasq", jsonBoolean(!env.ipMasq));
  addDefault(delegate, "mtu", jsonNumber(env.mtu));
  if (delegate.member("type")?.text === BUILT_IN_DELEGATE) addDefault(delegate, "isGateway", jsonBoolean(true));
  delegate.add("name", jsonString(conf.name)).add("ipam", renderIpam(root.get("ipam"), env));
  if (root.get("cniVersion").string() !== "") delegate.add("cniVersion", jsonString(conf.version));
  if (root.get("runtimeConfig").isPresent()) delegate.add("runtimeConfig", normalise(root.get("runtimeConfig").value));
  return asNetConf(sortKeys(delegate));
}

/** Returns enough for the built-in bridge to find what a pod owns, even from an invalid config. */
function renderWithoutSubnet(conf: NetConf): NetConf {
  // Anything but an object has no members.
  const delegate = normaliseMembers(conf.root.peek("delegate").value);
  const ipam = normaliseMembers(conf.root.peek("ipam").value);
  addDefault(ipam, "type", jsonString(BUILT_IN_IPAM));
  addDefault(delegate, "ipMasq", jsonBoolean(true));
  if (delegate.member("type")?.kind !== "string") delegate.add("type", jsonString(BUILT_IN_DELEGATE));
  delegate.add("name", jsonString(conf.name)).add("cniVersion", jsonString(conf.version)).add("ipam", sortKeys(ipam));
  return asNetConf(sortKeys(delegate));
}

/** Returns the delegate's config for DEL and GC, which must work without subnet.env. */
export function renderForCleanup(conf: NetConf): NetConf {
  try {
    return renderDelegate(conf, loadSubnetEnv(parseFlannelConfig(conf).subnetFile));
  } catch (error) {
    if (error instanceof CniError) return renderWithoutSubnet(conf);
    throw error;
  }
}

export function delegateType(delegate: NetConf): string {
  return delegate.root.value.member("type")?.text ?? BUILT_IN_DELEGATE;
}

/** Returns the delegate's config in the version of `from`, with the values that `from` has for `keys`. */
export function forwardedConf(delegate: NetConf, from: NetConf, keys: readonly string[]): NetConf {
  let json = delegate.root.value.with("cniVersion", jsonString(from.version));
  for (const key of keys) {
    const field = from.root.get(key);
    json = json.with(key, field.isPresent() ? field.value : from.root.value.member(key));
  }
  return asNetConf(json);
}
