// Everything that the command line and the environment say. The flags are exactly upstream's. Our own options are
// FLANNELETTE_* variables, since upstream would stop at a flag that it does not know, and so break a rollback.
import { quoted } from "../cni/messages.ts";
import { type Address, type Family, parseAddress } from "../ip/address.ts";
import { parseDecimal } from "../ip/digits.ts";
import { isAmong, parsePrefix, type Prefix } from "../ip/prefix.ts";
import { PORT_MAX } from "../ip/protocol.ts";
import { DEFAULT_BIN_DIR, DEFAULT_CONF_DIR, type Directories } from "../node/spec/directories.ts";
import { nameExists } from "../sys/files.ts";
import { trimmedLines } from "../sys/hand-edited-text.ts";
import { BOOT_ID_FILE, HOST_PROC_VARIABLE, NETWORK_SYSCTLS } from "../sys/host-proc.ts";
import { environment } from "../sys/outside-text.ts";
import { describeFlags, type Flag, type FlagKind, FlagValues } from "./flags.ts";

const MINUTES_PER_DAY = 1440;
const HOUR_MS = 3600000;
/** Each is a rule that every new connection to the outside passes. */
const MAX_PREFIXES = 256;

function flag(name: string, kind: FlagKind, fallback: string, help: string): Flag {
  return { name, kind, fallback, help };
}

const FLAGS: readonly Flag[] = [
  flag("kube-subnet-mgr", "boolean", "", "use the Kubernetes API as the store, instead of etcd"),
  flag("kube-api-url", "string", "", "the API server's URL; a pod needs none"),
  flag("kubeconfig-file", "string", "", "the kubeconfig to use; a pod needs none"),
  flag("kube-annotation-prefix", "string", "flannel.alpha.coreos.com", "the prefix of the Nodes' annotations"),
  flag("set-node-network-unavailable", "boolean", "true", "set the Node's NetworkUnavailable condition to False"),
  flag("net-config-path", "string", "/etc/kube-flannel/net-conf.json", "the network's config, unless it is in etcd"),
  flag("etcd-endpoints", "string", "http://127.0.0.1:4001,http://127.0.0.1:2379", "etcd's URLs, with commas between"),
  flag("etcd-prefix", "string", "/coreos.com/network", "the prefix of the keys in etcd"),
  flag("etcd-cafile", "string", "", "the authority that signed etcd's certificate"),
  flag("etcd-certfile", "string", "", "the client certificate for etcd"),
  flag("etcd-keyfile", "string", "", "the key of that certificate"),
  flag("etcd-username", "string", "", "the user in etcd"),
  flag("etcd-password", "string", "", "that user's password"),
  flag("subnet-lease-renew-margin", "integer", "60", "renew the lease in etcd this many minutes before it ends"),
  flag("iface", "list", "", "the interface to other nodes, by name or address; may be repeated"),
  flag("iface-regex", "list", "", "a pattern for that interface's address or name; may be repeated"),
  flag("iface-can-reach", "string", "", "use the interface through which this address is reached"),
  flag("public-ip", "string", "", "the IPv4 address at which other nodes reach this one"),
  flag("public-ipv6", "string", "", "the IPv6 address at which other nodes reach this one"),
  flag("subnet-file", "string", "/run/flannel/subnet.env", "where to write this node's subnet for the plugin"),
  flag("ip-masq", "boolean", "", "masquerade traffic that leaves the pod network"),
  flag("ip-masq-fully-random-disable", "boolean", "", "masquerade without fully random ports"),
  flag("iptables-forward-rules", "boolean", "true", "accept the pod network's traffic in the FORWARD chain"),
  flag("iptables-resync", "integer", "5", "the seconds between checks of the firewall rules and the overlay"),
  flag("ip-blackhole-route", "boolean", "", "add a blackhole route for this node's subnet"),
  flag("healthz-ip", "string", "0.0.0.0", "the address for /healthz, /readyz and /metrics"),
  flag("healthz-port", "integer", "", "the port for /healthz, /readyz and /metrics; 0 turns them off"),
  flag("v", "integer", "", "from 1 up, also log each sync, peer and retry"),
  flag("vmodule", "string", "", "accepted and ignored"),
  flag("log_backtrace_at", "string", "", "accepted and ignored"),
  flag("version", "boolean", "", "print the version and exit"),
  flag("help", "boolean", "", "print this list and exit"),
  flag("h", "boolean", "", "the same"),
];

export interface KubernetesOptions {
  readonly apiUrl: string;
  readonly kubeconfigPath: string;
  readonly annotationPrefix: string;
  readonly setsCondition: boolean;
}

export interface EtcdOptions {
  readonly endpoints: readonly string[];
  readonly prefix: string;
  readonly caFile: string;
  readonly certFile: string;
  readonly keyFile: string;
  readonly username: string;
  readonly password: string;
  readonly renewMarginSeconds: number;
}

export interface UplinkOptions {
  readonly interfaces: readonly string[];
  readonly patterns: readonly string[];
  readonly canReach: Address | undefined;
  /** At most one for each family. */
  readonly publicAddresses: readonly Address[];
}

export interface FirewallOptions {
  readonly masquerades: boolean;
  readonly masqueradesFullyRandom: boolean;
  /** The destinations that see pods' own addresses. */
  readonly unmasqueraded: readonly Prefix[];
  readonly addsForwardRules: boolean;
  readonly addsBlackholeRoute: boolean;
  readonly resyncSeconds: number;
}

export interface Timing {
  /** The longest wait for a server to connect or to go on with an answer. Other deadlines are multiples of it. */
  readonly timeoutMs: number;
  /** The longest pause between two attempts. */
  readonly longestPauseMs: number;
}

export interface Options {
  readonly store: "kubernetes" | "etcd" | "file";
  readonly kubernetes: KubernetesOptions;
  readonly etcd: EtcdOptions;
  readonly nodesFile: string;
  readonly netConfigPath: string;
  readonly subnetFile: string;
  readonly wireguardKeyFile: string;
  readonly uplink: UplinkOptions;
  readonly firewall: FirewallOptions;
  readonly cni: Directories;
  readonly probesPeers: boolean;
  readonly healthIp: string;
  /** It is 0 for no server. */
  readonly healthPort: number;
  readonly timing: Timing;
  /** Whether the daemon is unready until it has had a list of all nodes. */
  readonly needsPeersToBeReady: boolean;
}

export function parseFlags(args: readonly string[]): FlagValues {
  return new FlagValues(FLAGS, args);
}

export function usage(): string {
  const variables = "A flag that is absent is read from its variable, such as FLANNELD_IP_MASQ for --ip-masq.";
  return `Usage: flanneld [OPTION]...\n${describeFlags(FLAGS)}\n${variables}\n`;
}

function integerWithin(flags: FlagValues, name: string, min: number, max: number): number {
  const value = flags.integer(name);
  if (value >= min && value <= max) return value;
  throw new Error(`--${name} is ${value}: give a number from ${min} to ${max}`);
}

function addressFlag(flags: FlagValues, name: string): Address | undefined {
  const text = flags.string(name);
  const address = parseAddress(text);
  if (text === "" || address !== undefined) return address;
  throw new Error(`--${name} is ${quoted(text)}: give an IP address, with no prefix length or port`);
}

function publicAddress(flags: FlagValues, name: string, family: Family): Address[] {
  const address = addressFlag(flags, name);
  if (address === undefined) return [];
  if (address.family === family) return [address];
  throw new Error(`--${name} is ${address.text}: give an IPv${family} address`);
}

function milliseconds(variable: string, fallback: number): number {
  const text = environment(variable);
  const value = text === "" ? fallback : parseDecimal(text);
  if (value >= 1 && value <= HOUR_MS) return value;
  throw new Error(`${variable} is ${quoted(text)}: give milliseconds, from 1 to ${HOUR_MS}`);
}

function withoutBlanks(texts: readonly string[]): string[] {
  return texts.map((text) => text.trim()).filter((text) => text !== "");
}

/** Reads networks or addresses, with commas or white space between. */
function prefixList(variable: string): Prefix[] {
  const words = withoutBlanks(
    trimmedLines(environment(variable)).join(",").split("\t").join(",").split(" ").join(",").split(","),
  );
  if (words.length > MAX_PREFIXES)
    throw new Error(`${variable} has ${words.length} entries: give at most ${MAX_PREFIXES}`);
  const prefixes: Prefix[] = [];
  for (const word of words) {
    const prefix = parsePrefix(word) ?? parsePrefix(`${word}/${word.includes(":") ? 128 : 32}`);
    if (prefix === undefined) throw new Error(`${variable} has ${quoted(word)}: give networks such as 192.168.0.0/16`);
    if (!isAmong(prefix.network(), prefixes)) prefixes.push(prefix.network());
  }
  return prefixes;
}

function isOn(variable: string): boolean {
  const text = environment(variable).trim().toLowerCase();
  if (text === "" || text === "true" || text === "false") return text !== "false";
  throw new Error(`${variable} is ${quoted(text)}: give true or false`);
}

function directory(variable: string, fallback: string): string {
  const path = environment(variable);
  if (path === "" || path.startsWith("/")) return path || fallback;
  throw new Error(`${variable} is ${quoted(path)}: give an absolute path`);
}

function checkHostProc(): void {
  if (directory(HOST_PROC_VARIABLE, "") === "") return;
  for (const path of [NETWORK_SYSCTLS, BOOT_ID_FILE]) {
    if (!nameExists(path)) throw new Error(`${HOST_PROC_VARIABLE} lacks ${quoted(path)}: mount the host's there`);
  }
}

function cniDirectories(): Directories {
  const bin = directory("FLANNELETTE_CNI_BIN_DIR", DEFAULT_BIN_DIR);
  return { bins: [bin], bin, conf: directory("FLANNELETTE_CNI_CONF_DIR", DEFAULT_CONF_DIR) };
}

function etcdOptions(flags: FlagValues): EtcdOptions {
  return {
    endpoints: withoutBlanks(flags.string("etcd-endpoints").split(",")),
    prefix: flags.string("etcd-prefix"),
    caFile: flags.string("etcd-cafile"),
    certFile: flags.string("etcd-certfile"),
    keyFile: flags.string("etcd-keyfile"),
    username: flags.string("etcd-username"),
    password: flags.string("etcd-password"),
    renewMarginSeconds: integerWithin(flags, "subnet-lease-renew-margin", 1, MINUTES_PER_DAY - 1) * 60,
  };
}

/** Throws for a value that cannot be used. */
export function readOptions(flags: FlagValues): Options {
  checkHostProc();
  const nodesFile = environment("FLANNELETTE_NODES_FILE");
  return {
    // The file comes first, so that setting one variable is the whole switch.
    store: nodesFile !== "" ? "file" : flags.boolean("kube-subnet-mgr") ? "kubernetes" : "etcd",
    kubernetes: {
      apiUrl: flags.string("kube-api-url"),
      kubeconfigPath: flags.string("kubeconfig-file"),
      annotationPrefix: flags.string("kube-annotation-prefix"),
      setsCondition: flags.boolean("set-node-network-unavailable"),
    },
    etcd: etcdOptions(flags),
    nodesFile,
    netConfigPath: flags.string("net-config-path"),
    subnetFile: flags.string("subnet-file"),
    wireguardKeyFile: environment("WIREGUARD_KEY_FILE") || "/run/flannel/wgkey",
    uplink: {
      interfaces: withoutBlanks(flags.list("iface")),
      patterns: withoutBlanks(flags.list("iface-regex")),
      canReach: addressFlag(flags, "iface-can-reach"),
      publicAddresses: publicAddress(flags, "public-ip", 4).concat(publicAddress(flags, "public-ipv6", 6)),
    },
    firewall: {
      masquerades: flags.boolean("ip-masq"),
      masqueradesFullyRandom: !flags.boolean("ip-masq-fully-random-disable"),
      unmasqueraded: prefixList("FLANNELETTE_NO_MASQUERADE"),
      addsForwardRules: flags.boolean("iptables-forward-rules"),
      addsBlackholeRoute: flags.boolean("ip-blackhole-route"),
      resyncSeconds: Math.max(flags.integer("iptables-resync"), 1),
    },
    cni: cniDirectories(),
    probesPeers: isOn("FLANNELETTE_PROBES"),
    healthIp: flags.string("healthz-ip"),
    healthPort: flags.integer("healthz-port") <= 0 ? 0 : integerWithin(flags, "healthz-port", 1, PORT_MAX),
    timing: {
      timeoutMs: milliseconds("FLANNELETTE_TIMEOUT_MS", 30000),
      longestPauseMs: milliseconds("FLANNELETTE_RETRY_MAX_MS", 10000),
    },
    needsPeersToBeReady: environment("CONT_WHEN_CACHE_NOT_READY") !== "true",
  };
}
