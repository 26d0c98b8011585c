// net-conf.json, read as upstream reads it: keys match in any letter case, and nothing is coerced. What upstream refuses
// is refused too, apart from a byte-order mark, so that a config that works here survives a rollback.
import { Field } from "../cni/config-field.ts";
import { CniError } from "../cni/errors.ts";
import { quoted } from "../cni/messages.ts";
import type { Family } from "../ip/address.ts";
import { MAX_MTU } from "../ip/mtu.ts";
import { parsePrefix, type Prefix } from "../ip/prefix.ts";
import { PORT_MAX } from "../ip/protocol.ts";
import { JsonSyntaxError, parseJson } from "../json/parse.ts";
import { type Json, JSON_NULL } from "../json/value.ts";
import { isWireguardKey } from "../overlay/announcement.ts";
import {
  type Backend,
  type BackendType,
  type NetworkConfig,
  networkKey,
  type WireguardMode,
} from "../overlay/network.ts";
import { SystemError } from "../sys/errno.ts";
import { readBytes } from "../sys/files.ts";
import { decodeText } from "../sys/outside-text.ts";
import { logWarning } from "./log.ts";

const MAX_CONFIG_BYTES = 1024 * 1024;
const MAX_VNI = 0xffffff;
/** The largest overhead of a tunnel, 80 bytes, and the 68 that IPv4 needs. */
const MIN_UNDERLAY_MTU = 148;

const BACKEND_TYPES: readonly BackendType[] = ["vxlan", "host-gw", "wireguard", "ipip", "alloc"];
const UPSTREAM_ONLY_TYPES: readonly string[] = ["udp", "ipsec", "extension", "tencent-vpc"];
const CHOOSE_A_BACKEND = "use vxlan, host-gw, wireguard, ipip or alloc";
const WIREGUARD_MODES: readonly WireguardMode[] = ["separate", "auto", "ipv4", "ipv6"];

const TOP_KEYS =
  "Network IPv6Network EnableIPv4 EnableIPv6 EnableNFTables Backend " +
  "SubnetLen SubnetMin SubnetMax IPv6SubnetLen IPv6SubnetMin IPv6SubnetMax";

function keysOfBackend(type: BackendType): string {
  if (type === "vxlan") return "Type VNI Port MTU GBP Learning DirectRouting";
  if (type === "wireguard") return "Type ListenPort ListenPortV6 MTU PSK PersistentKeepaliveInterval Mode";
  return type === "ipip" ? "Type DirectRouting" : "Type";
}

function isAmong(keys: string, key: string): boolean {
  return keys.toLowerCase().split(" ").includes(key.toLowerCase());
}

/** Names the usual reason why a file that a person saved is not JSON. */
function syntaxRemedy(bytes: Buffer): string {
  const text = decodeText(bytes);
  const dense = text.split("\n").map((line) => line.trim());
  const joined = dense.join("");
  if (bytes.includes(0)) return "save it as UTF-8, not UTF-16";
  if (joined === "") return 'write at least {"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}';
  if (text.includes("\u201c") || text.includes("\u201d") || text.includes("'")) return 'use plain double quotes (")';
  if (text.includes("\u00a0")) return "replace its non-breaking spaces by plain ones";
  if (
    text.includes("#") ||
    text.includes("/*") ||
    text.includes(" //") ||
    dense.some((line) => line.startsWith("//"))
  ) {
    return "remove its comments";
  }
  if (joined.includes(",}") || joined.includes(", }")) return "remove the comma before the closing brace";
  return joined.startsWith("{") ? "mend it there" : "write it as one JSON object, not as YAML";
}

/** Parses the text of a config. Throws with the place and the remedy. */
export function parseConfigJson(bytes: Buffer): Json {
  try {
    const value = parseJson(bytes);
    if (value.kind === "object") return value;
  } catch (error) {
    if (error instanceof JsonSyntaxError) throw new Error(`it is not JSON (${error.message}); ${syntaxRemedy(bytes)}`);
    throw error;
  }
  throw new Error("it is not a JSON object; remove the quotes or brackets around it");
}

function parseNetwork(root: Field, family: Family): Prefix {
  const key = networkKey(family);
  const text = root.get(key).string();
  const network = parsePrefix(text);
  const example = family === 4 ? "10.244.0.0/16" : "fd00:10:244::/56";
  const remedy = `write the IPv${family} network of all pods, such as "${example}", or set EnableIPv${family} to false`;
  if (text === "") throw new Error(`${key} is missing; ${remedy}`);
  const isUsable = network !== undefined && network.address.family === family && network.length > 0;
  if (network === undefined || !isUsable) throw new Error(`${key} is ${quoted(text)}; ${remedy}`);
  return network.network();
}

function parseBackendType(backend: Field): BackendType {
  if (!backend.isPresent()) {
    throw new Error('Backend is missing, which means udp, and udp is not supported; add "Backend": {"Type": "vxlan"}');
  }
  const name = backend.get("Type").string();
  for (const type of BACKEND_TYPES) if (type === name.toLowerCase()) return type;
  if (name === "") throw new Error(`Backend.Type is missing; ${CHOOSE_A_BACKEND}`);
  const verdict = UPSTREAM_ONLY_TYPES.includes(name.toLowerCase()) ? "only upstream's flanneld has" : "is no backend";
  throw new Error(`Backend.Type is ${quoted(name)}, which ${verdict}; ${CHOOSE_A_BACKEND}`);
}

function parseWireguardMode(field: Field): WireguardMode {
  const name = field.isPresent() ? field.string() : "separate";
  for (const mode of WIREGUARD_MODES) if (mode === name) return mode;
  throw new Error(`${field.path} is ${quoted(name)}; use separate, auto, ipv4 or ipv6`);
}

/** The value is a secret, so the error does not repeat it. */
function parsePresharedKey(field: Field): string {
  const { kind, text } = field.value;
  if (!field.isPresent()) return "";
  if (kind === "string" && (text === "" || isWireguardKey(text))) return text;
  throw new Error(`${field.path} is not 32 bytes in base64; make one with "wg genpsk"`);
}

function integerOr(field: Field, fallback: number, min: number, max: number): number {
  return field.isPresent() ? field.integer(min, max) : fallback;
}

function parseBackend(backend: Field): Backend {
  const type = parseBackendType(backend);
  // An option of another backend is ignored, whatever it holds.
  const absent = new Field("", JSON_NULL);
  const option = (key: string): Field => (isAmong(keysOfBackend(type), key) ? backend.get(key) : absent);
  return {
    type,
    mtu: option("MTU").value.text === "0" ? 0 : option("MTU").integer(MIN_UNDERLAY_MTU, MAX_MTU),
    directRouting: option("DirectRouting").boolean(),
    vni: integerOr(option("VNI"), 1, 0, MAX_VNI),
    port: option("Port").integer(0, PORT_MAX),
    gbp: option("GBP").boolean(),
    learning: option("Learning").boolean(),
    listenPort: integerOr(option("ListenPort"), 51820, 1, PORT_MAX),
    listenPortV6: integerOr(option("ListenPortV6"), 51821, 1, PORT_MAX),
    presharedKey: parsePresharedKey(option("PSK")),
    keepaliveSeconds: option("PersistentKeepaliveInterval").integer(0, 65535),
    wireguardMode: parseWireguardMode(option("Mode")),
  };
}

function parseNetworks(root: Field): Prefix[] {
  const networks: Prefix[] = [];
  const enableIpv4 = root.get("EnableIPv4");
  if (!enableIpv4.isPresent() || enableIpv4.boolean()) networks.push(parseNetwork(root, 4));
  if (root.get("EnableIPv6").boolean()) networks.push(parseNetwork(root, 6));
  if (networks.length === 0) throw new Error("EnableIPv4 and EnableIPv6 are both false; set one of them to true");
  return networks;
}

/** Runs a reader of `Field`s, and rewords its errors, which are written for a CNI config. */
export function readFields<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (error instanceof CniError) throw new Error(error.text().split("failed to load netconf: ").join(""));
    throw error;
  }
}

/** Throws an error that names the key and the remedy. */
export function parseNetworkConfig(json: Json): NetworkConfig {
  return readFields(() => {
    const root = new Field("", json);
    const networks = parseNetworks(root);
    const backend = parseBackend(root.get("Backend"));
    if (backend.type === "ipip" && root.get("EnableIPv6").boolean()) {
      throw new Error("EnableIPv6 is true, but ipip carries only IPv4; use vxlan, host-gw or wireguard");
    }
    return { networks, usesNftables: root.get("EnableNFTables").boolean(), backend };
  });
}

/** Upstream says nothing of a misspelt or misplaced key, which then simply has no effect. */
export function warnOfIgnoredKeys(json: Json, config: NetworkConfig): void {
  const type = config.backend.type;
  for (const key of json.keys.filter((name) => !isAmong(TOP_KEYS, name))) {
    const remedy = isAmong(keysOfBackend(type), key) ? "move it into Backend" : `the keys are ${TOP_KEYS}`;
    logWarning(`the network config's key ${quoted(key)} is ignored; ${remedy}`);
  }
  const backendKeys = json.option("Backend")?.keys ?? [];
  for (const key of backendKeys.filter((name) => !isAmong(keysOfBackend(type), name))) {
    const remedy = isAmong(TOP_KEYS, key) ? "move it out of Backend" : `${type} has ${keysOfBackend(type)}`;
    logWarning(`the network config's key ${quoted(`Backend.${key}`)} is ignored; ${remedy}`);
  }
  const ipv6Network = json.option("IPv6Network")?.text ?? "";
  // k3s writes "::/0" for none.
  if (json.option("EnableIPv6") === undefined && ipv6Network !== "" && ipv6Network !== "::/0") {
    logWarning('the network config\'s key "IPv6Network" is ignored; add "EnableIPv6": true');
  }
}

export function loadNetworkConfig(path: string): NetworkConfig {
  try {
    const json = parseConfigJson(readBytes(path, MAX_CONFIG_BYTES));
    const config = parseNetworkConfig(json);
    warnOfIgnoredKeys(json, config);
    return config;
  } catch (error) {
    if (error instanceof SystemError) throw new Error(`${error.message}; give --net-config-path the network's config`);
    if (error instanceof Error) throw new Error(`${path}: ${error.message}`);
    throw error;
  }
}
