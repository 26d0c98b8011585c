// subnet.env, as flanneld writes it or a person types it: lines of KEY=value, with optional `export`, quotes and #
// comments. A network may be a list with commas.
import { CniError, INVALID_CONFIG, TRY_AGAIN_LATER } from "../cni/errors.ts";
import { excerpt, quoted } from "../cni/messages.ts";
import { parseDecimal } from "../ip/digits.ts";
import { MAX_MTU, MIN_MTU } from "../ip/mtu.ts";
import { parsePrefix, type Prefix } from "../ip/prefix.ts";
import { ENAMETOOLONG, errnoOf, messageOf } from "../sys/errno.ts";
import { isAbsence, readText } from "../sys/files.ts";
import { trimmedLines } from "../sys/hand-edited-text.ts";

export const MAX_SUBNET_ENV_BYTES = 64 * 1024;

const NETWORK = "FLANNEL_NETWORK";
const IPV6_NETWORK = "FLANNEL_IPV6_NETWORK";
const SUBNET = "FLANNEL_SUBNET";
const IPV6_SUBNET = "FLANNEL_IPV6_SUBNET";
const MTU = "FLANNEL_MTU";
const IPMASQ = "FLANNEL_IPMASQ";

const FLANNELD_ADVICE =
  "flanneld writes this file once it has a subnet for the node. Check that it is running, that it can reach the " +
  "Kubernetes API server or etcd, and that the node has a pod CIDR inside flannel's network";

export interface SubnetEnv {
  /** The networks are the cluster's, and the subnets this node's. Both list IPv4 first, without host bits. */
  readonly networks: readonly Prefix[];
  readonly subnets: readonly Prefix[];
  readonly mtu: number;
  /** If flanneld masquerades, the plugin need not. */
  readonly ipMasq: boolean;
}

function loadError(code: number, cause: string, remedy: string): CniError {
  const problem = `failed to load flannel 'subnet.env' file: ${cause}. Check the flannel pod log for this node.`;
  return new CniError(code, problem, remedy);
}

class Setting {
  readonly key: string;
  readonly place: string;
  readonly value: string;

  /** `rest` is what follows the key on its line. */
  constructor(key: string, place: string, rest: string) {
    this.key = key;
    this.place = place;
    if (!rest.startsWith("=")) throw this.#invalid('there is no "="', `write ${key}=<value>`);
    const text = rest.slice(1).trim();
    const quote = text.startsWith('"') || text.startsWith("'") ? text.charAt(0) : "";
    const end = quote === "" ? `${text}#`.indexOf("#") : text.indexOf(quote, 1);
    const after = end < 0 ? "" : text.slice(end + quote.length).trim();
    if (end < 0 || (after !== "" && !after.startsWith("#"))) {
      throw this.#invalid(`${quoted(text)} is not one quoted value`, "remove the quotes, or close them at the end");
    }
    this.value = text.slice(quote.length, end).trim();
  }

  #invalid(problem: string, remedy: string): CniError {
    return loadError(INVALID_CONFIG, `${this.place}: ${this.key}: ${problem}`, remedy);
  }

  #prefix(text: string): Prefix {
    const prefix = parsePrefix(text);
    if (prefix !== undefined) return prefix.network();
    const example = this.key.includes("IPV6") ? "fd00:10:244:1::1/64" : "10.244.1.1/24";
    const remedy = `write an address and a prefix length, such as ${example}`;
    throw this.#invalid(`invalid CIDR address: ${excerpt(text)}`, remedy);
  }

  subnet(): Prefix {
    const subnet = this.#prefix(this.value);
    if (subnet.hostBits() >= 2) return subnet;
    throw this.#invalid(`Network ${subnet.text} too small to allocate from`, "use at least a /30, or a /126");
  }

  distinctPrefixes(): Prefix[] {
    const prefixes = new Map<string, Prefix>();
    for (const text of this.value.split(",")) {
      const prefix = this.#prefix(text.trim());
      if (!prefixes.has(prefix.text)) prefixes.set(prefix.text, prefix);
    }
    return [...prefixes.values()];
  }

  mtu(): number {
    const mtu = parseDecimal(this.value);
    if (mtu === 0 || (mtu >= MIN_MTU && mtu <= MAX_MTU)) return mtu;
    const remedy = `write a number from ${MIN_MTU} to ${MAX_MTU}, such as 1450`;
    throw this.#invalid(`${quoted(this.value)} is not an MTU`, remedy);
  }

  boolean(): boolean {
    const word = this.value.toLowerCase();
    if (["true", "yes", "on", "1"].includes(word)) return true;
    if (["false", "no", "off", "0"].includes(word)) return false;
    const remedy = "write true if flanneld masquerades pod traffic, and false if the plugin should";
    throw this.#invalid(`${quoted(this.value)} is neither true nor false`, remedy);
  }
}

function withoutExport(line: string): string {
  return line.startsWith("export ") || line.startsWith("export\t") ? line.slice("export".length).trim() : line;
}

function isNameCharacter(code: number): boolean {
  return (code >= 0x30 && code <= 0x39) || code === 0x5f || ((code | 0x20) >= 0x61 && (code | 0x20) <= 0x7a);
}

function leadingName(line: string): string {
  let length = 0;
  for (const code of Buffer.from(line)) {
    if (!isNameCharacter(code)) break;
    length++;
  }
  return line.slice(0, length);
}

/** Returns the last setting of each known key, and skips all other lines. */
function readSettings(path: string, text: string): Map<string, Setting> {
  const keys = [NETWORK, IPV6_NETWORK, SUBNET, IPV6_SUBNET, MTU, IPMASQ];
  const settings = new Map<string, Setting>();
  trimmedLines(text).forEach((typed, position) => {
    const line = withoutExport(typed);
    const key = leadingName(line);
    if (!keys.includes(key)) return;
    settings.set(key, new Setting(key, `${path} line ${position + 1}`, line.slice(key.length).trim()));
  });
  return settings;
}

/** Returns the settings that have a value. An unused family may have keys with none. */
function filledIn(settings: Map<string, Setting>, keys: readonly string[]): Setting[] {
  const found: Setting[] = [];
  for (const key of keys) {
    const setting = settings.get(key);
    if (setting !== undefined && setting.value !== "") found.push(setting);
  }
  return found;
}

export function parseSubnetEnv(path: string, text: string): SubnetEnv {
  if (text.includes("\0")) throw loadError(INVALID_CONFIG, `${path} has NUL bytes`, "save it as UTF-8, not UTF-16");
  const settings = readSettings(path, text);
  const networks = filledIn(settings, [NETWORK, IPV6_NETWORK]).flatMap((setting) => setting.distinctPrefixes());
  const subnets = filledIn(settings, [SUBNET, IPV6_SUBNET]).map((setting) => setting.subnet());
  const mtu = settings.get(MTU)?.mtu();
  const ipMasq = settings.get(IPMASQ)?.boolean();
  if (networks.length > 0 && subnets.length > 0 && mtu !== undefined && ipMasq !== undefined) {
    return { networks, subnets, mtu, ipMasq };
  }

  const missing: string[] = [];
  if (networks.length === 0) missing.push(NETWORK, IPV6_NETWORK);
  if (subnets.length === 0) missing.push(SUBNET, IPV6_SUBNET);
  if (mtu === undefined) missing.push(MTU);
  if (ipMasq === undefined) missing.push(IPMASQ);
  // An empty file is as good as none.
  const isEmpty = text.trim() === "";
  const remedy = isEmpty
    ? FLANNELD_ADVICE
    : "it needs a network and a subnet of at least one family, the MTU and IPMASQ";
  throw loadError(isEmpty ? TRY_AGAIN_LATER : INVALID_CONFIG, `${path} is missing ${missing.join(", ")}`, remedy);
}

function readFile(path: string): string {
  try {
    return readText(path, MAX_SUBNET_ENV_BYTES);
  } catch (error) {
    if (isAbsence(error) && errnoOf(error) !== ENAMETOOLONG)
      throw loadError(TRY_AGAIN_LATER, messageOf(error), FLANNELD_ADVICE);
    throw loadError(INVALID_CONFIG, messageOf(error), "subnetFile: name the file that flanneld writes");
  }
}

/** Reads the file at every call, since a remembered subnet may be another node's by now. */
export function loadSubnetEnv(path: string): SubnetEnv {
  return parseSubnetEnv(path, readFile(path));
}

export function subnetsOutsideNetworks(env: SubnetEnv): Prefix[] {
  return env.subnets.filter((subnet) => !env.networks.some((network) => network.covers(subnet)));
}

/** A static subnet file lies among the configs, which outlast a reboot. Runtimes ignore its extension. */
export const STATIC_SUBNET_FILE = "flannel-subnet.env";
