// bridge's options.
import { argument, argumentError } from "../cni/args.ts";
import { IFNAME_MAX, interfaceNameProblem } from "../cni/attachment.ts";
import type { Call, NetConf } from "../cni/call.ts";
import { Field } from "../cni/config-field.ts";
import { quoted } from "../cni/messages.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM, FLANNEL } from "../cni/plugin-names.ts";
import { parseDns } from "../cni/result-parse.ts";
import type { Dns } from "../cni/result.ts";
import { isAssignableMac, parseMac } from "../ip/mac.ts";
import { MAX_MTU, MIN_MTU } from "../ip/mtu.ts";
import type { BackendRequest } from "./firewall-options.ts";
import { parseVlans, type Vlans } from "./vlans.ts";

export const BRIDGE_OPTIONS =
  "bridge isGateway isDefaultGateway forceAddress ipMasq ipMasqBackend mtu hairpinMode promiscMode portIsolation vlan vlanTrunk preserveDefaultVlan macspoofchk enabledad disableContainerInterface";

/** bridge and its IPAM read these keys of CNI_ARGS. */
export const KNOWN_ARGUMENTS: readonly string[] = ["MAC", "IP"];

const DEFAULT_BRIDGE = "cni0";

type MasqueradeBackend = "none" | BackendRequest;

export interface BridgeConfig {
  /** The options are kept as written, so that later errors can name them. */
  readonly options: Field;
  readonly bridge: string;
  readonly isGateway: boolean;
  readonly isDefaultGateway: boolean;
  readonly forceAddress: boolean;
  readonly masquerade: MasqueradeBackend;
  /** 0 leaves the MTU to the kernel. */
  readonly mtu: number;
  readonly hairpinMode: boolean;
  readonly promiscMode: boolean;
  readonly portIsolation: boolean;
  readonly vlans: Vlans;
  readonly macSpoofCheck: boolean;
  readonly enableDad: boolean;
  readonly disableContainerInterface: boolean;
  /** The type is empty for a network without IPAM. */
  readonly ipamType: string;
  /** These settings, if given, replace IPAM's. */
  readonly dns: Dns | undefined;
}

function parseBridgeName(field: Field): string {
  const name = field.string() || DEFAULT_BRIDGE;
  const problem = interfaceNameProblem(name);
  if (problem === "") return name;
  throw field.invalid(`failed to create bridge ${quoted(name)}: ${problem}`, "use a plain name of at most 15 bytes");
}

/** Recognises bridge and flannel. Run as IPAM, either would get this same config and run itself without end. */
function isOwnMainPlugin(type: string): boolean {
  return type === BUILT_IN_DELEGATE || type === FLANNEL;
}

/** Returns the external IPAM plugin, if any. Never throws, since DEL uses it. */
export function externalIpamOf(conf: NetConf): string | undefined {
  const type = conf.root.peek("ipam").peek("type").stringOr(BUILT_IN_IPAM);
  return type === BUILT_IN_IPAM || isOwnMainPlugin(type) ? undefined : type;
}

function parseIpamType(field: Field): string {
  const type = field.string();
  if (!isOwnMainPlugin(type)) return type;
  throw field.invalid(`${quoted(type)} is not an IPAM plugin`, `name one, such as "${BUILT_IN_IPAM}"`);
}

function parseMtu(field: Field): number {
  const mtu = field.integer(0, MAX_MTU);
  if (mtu === 0 || mtu >= MIN_MTU) return mtu;
  throw field.invalid(`invalid MTU ${mtu}`, `use ${MIN_MTU} to ${MAX_MTU}, or 0 for the kernel's default`);
}

/** Reads ipMasq and its backend. As upstream does, it accepts an unknown backend if nothing is masqueraded. */
function parseMasquerade(options: Field, hasIpam: boolean): MasqueradeBackend {
  const field = options.get("ipMasqBackend");
  const backend = field.string();
  if (!options.get("ipMasq").boolean() || !hasIpam) return "none";
  if (!field.isPresent()) return "automatic";
  if (backend === "iptables") return "iptables";
  if (backend === "nftables") return "nftables";
  throw field.invalid(`unknown ipmasq backend ${quoted(backend)}`, 'use "nftables" or "iptables", or leave it out');
}

function parseDnsOverride(field: Field): Dns | undefined {
  if (!field.isPresent()) return undefined;
  const dns = parseDns(field);
  const hasList =
    field.get("nameservers").isPresent() || field.get("search").isPresent() || field.get("options").isPresent();
  return hasList || dns.domain !== "" ? dns : undefined;
}

function refuseConflicts(config: BridgeConfig): void {
  const options = config.options;
  if (config.hairpinMode && config.promiscMode) {
    const problem = "cannot set hairpin mode and promiscuous mode at the same time";
    throw options.get("promiscMode").invalid(problem, "choose between it and hairpinMode");
  }
  if (config.disableContainerInterface && config.ipamType !== "") {
    const problem = "cannot use IPAM when DisableContainerInterface flag is set";
    throw options.get("disableContainerInterface").invalid(problem, "remove it, or remove ipam");
  }
  const gateway = `${config.bridge}.${config.vlans.access}`;
  if (config.isGateway && config.vlans.access !== 0 && Buffer.byteLength(gateway) > IFNAME_MAX) {
    throw options.get("bridge").invalid(`the VLAN gateway's name ${quoted(gateway)} is too long`, "use a shorter name");
  }
}

export function parseBridgeConfig(conf: NetConf, optionsPath: string): BridgeConfig {
  const options = new Field(optionsPath, conf.root.value);
  const ipamType = parseIpamType(conf.root.get("ipam").get("type"));
  const isGateway = options.get("isGateway").boolean();
  const isDefaultGateway = options.get("isDefaultGateway").boolean();
  const config: BridgeConfig = {
    options,
    bridge: parseBridgeName(options.get("bridge")),
    isGateway: (isGateway || isDefaultGateway) && ipamType !== "",
    isDefaultGateway,
    forceAddress: options.get("forceAddress").boolean(),
    masquerade: parseMasquerade(options, ipamType !== ""),
    mtu: parseMtu(options.get("mtu")),
    hairpinMode: options.get("hairpinMode").boolean(),
    promiscMode: options.get("promiscMode").boolean(),
    portIsolation: options.get("portIsolation").boolean(),
    vlans: parseVlans(options),
    macSpoofCheck: options.get("macspoofchk").boolean(),
    enableDad: options.get("enabledad").boolean(),
    disableContainerInterface: options.get("disableContainerInterface").boolean(),
    ipamType,
    dns: parseDnsOverride(options.get("dns")),
  };
  refuseConflicts(config);
  return config;
}

/** Returns the MAC from runtimeConfig, `args` or CNI_ARGS, in that order, or "" for a random one. */
export function requestedMac(call: Call): string {
  const sources = [call.conf.root.get("runtimeConfig").get("mac"), call.conf.root.get("args").get("cni").get("mac")];
  const field = sources.filter((source) => source.string() !== "").shift();
  const text = field === undefined ? argument(call.args, "MAC") : field.string();
  if (text === "") return "";
  const mac = parseMac(text);
  if (mac !== undefined && isAssignableMac(mac)) return mac;
  const problem = `failed to make veth pair: invalid MAC address ${quoted(text)}`;
  const remedy = "write a unicast MAC, such as 02:00:00:00:00:01";
  if (field === undefined) throw argumentError(problem, remedy);
  throw field.invalid(problem, remedy);
}

/** Returns the bridge's name, even from an invalid config. */
export function bridgeNameOf(conf: NetConf): string {
  return conf.root.peek("bridge").stringOr(DEFAULT_BRIDGE);
}
