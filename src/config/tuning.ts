// The options of the tuning plugin. Each one in `args.cni` overrides the one at the top level.
import { argument, argumentError, validateArguments } from "../cni/args.ts";
import type { Call, NetConf } from "../cni/call.ts";
import { Field } from "../cni/config-field.ts";
import { excerpt, quoted } from "../cni/messages.ts";
import { UINT32_MAX } from "../ip/digits.ts";
import { isAssignableMac, parseMac } from "../ip/mac.ts";
import { MAX_MTU, MIN_MTU } from "../ip/mtu.ts";
import { hasInvalidCharacters } from "../sys/outside-text.ts";
import { KNOWN_ARGUMENTS } from "./bridge.ts";

export const TUNING_OPTIONS = "sysctl mac promisc mtu allmulti txQLen dataDir";

export const DEFAULT_TUNING_DIRECTORY = "/run/cni/tuning";

const MAC_REMEDY = "write a unicast MAC, such as 02:00:00:00:00:01";
/** This bounds the work of one ADD. No pod needs nearly as many. */
const MAX_SYSCTLS = 4096;

/** Every namespace shows these, but on some kernels a write to them changes the whole machine. */
const MACHINE_WIDE_SYSCTLS =
  "netfilter/nf_conntrack_max netfilter/nf_conntrack_expect_max netfilter/nf_conntrack_buckets nf_conntrack_max " +
  "netfilter/nf_hooks_lwtunnel netfilter/nf_log_all_netns ipv4/tcp_allowed_congestion_control";

/** Settings of a link. One that is "", 0 for the MTU, or undefined is left alone. */
export interface LinkSettings {
  readonly mac: string;
  readonly promisc: boolean | undefined;
  readonly mtu: number;
  readonly allmulti: boolean | undefined;
  readonly txQLen: number | undefined;
}

export interface SysctlSetting {
  /** The name as the config spells it. */
  readonly key: string;
  /** The path below /proc/sys/net. */
  readonly path: string;
  readonly value: string;
  readonly field: Field;
}

export interface TuningConfig {
  readonly sysctls: readonly SysctlSetting[];
  readonly link: LinkSettings;
  readonly mtuField: Field;
  readonly dataDir: string;
}

export function changesLink({ mac, promisc, mtu, allmulti, txQLen }: LinkSettings): boolean {
  return mac !== "" || mtu !== 0 || promisc !== undefined || allmulti !== undefined || txQLen !== undefined;
}

/** Never throws, since DEL must survive a bad config. */
export function tuningDirectoryOf(conf: NetConf): string {
  return conf.root.peek("dataDir").stringOr(DEFAULT_TUNING_DIRECTORY);
}

/**
 * Returns a key's path below /proc/sys/net. Dots become slashes before IFNAME is filled in, so that only the interface's
 * name can bring a dot, and no part of the path may be "." or "..". /proc/sys has no symbolic links.
 */
function sysctlPath(key: string, ifName: string, field: Field): string {
  const slashed = key.split(".").join("/");
  const place = slashed.indexOf("IFNAME");
  const filled = place < 0 ? slashed : `${slashed.slice(0, place)}${ifName}${slashed.slice(place + "IFNAME".length)}`;
  const parts = filled.split("/").filter((part) => part !== "");
  const path = parts.slice(1).join("/");
  const problem = `invalid net sysctl key: ${quoted(key)}`;
  if (parts[0] !== "net" || path === "" || parts.includes(".") || parts.includes("..") || hasInvalidCharacters(key))
    throw field.invalid(problem, "name a sysctl of the network, such as net.core.somaxconn");
  if (MACHINE_WIDE_SYSCTLS.split(" ").includes(path))
    throw field.invalid(problem, "this one belongs to the whole machine: set it on the host");
  return path;
}

function parseSysctlMap(map: Field, ifName: string): SysctlSetting[] {
  const settings: SysctlSetting[] = [];
  const keys = new Set<string>();
  map.object().forEachMember((key, value) => {
    const field = new Field(`${map.path}[${quoted(key)}]`, value);
    if (keys.has(key)) throw field.invalid(`duplicated sysctl keys are not allowed: ${quoted(key)}`, "give it once");
    if (keys.size === MAX_SYSCTLS) throw map.invalid("too many sysctls", `give at most ${MAX_SYSCTLS}`);
    keys.add(key);
    settings.push({ key, path: sysctlPath(key, ifName, field), value: field.string(), field });
  });
  return settings;
}

/** Returns the sysctls in the config's order. Of two spellings of one sysctl, the later counts. */
function parseSysctls(root: Field, overrides: Field, ifName: string): SysctlSetting[] {
  const all = [...parseSysctlMap(root.get("sysctl"), ifName), ...parseSysctlMap(overrides.get("sysctl"), ifName)];
  const lastPositions = new Map<string, number>();
  all.forEach((setting, position) => void lastPositions.set(setting.path, position));
  return all.filter((setting, position) => lastPositions.get(setting.path) === position);
}

/** Takes the MAC from the first of `args.cni`, `runtimeConfig`, CNI_ARGS and the top level that has one. */
function parseWantedMac(root: Field, overrides: Field, args: string): string {
  const own = root.get("mac");
  const offered = root.get("runtimeConfig").get("mac");
  const ownText = own.string();
  const fromArgs = argument(args, "MAC");
  let field = offered.string() === "" ? own : offered;
  let text = offered.string() || fromArgs || ownText;
  if (overrides.get("mac").isPresent()) {
    field = overrides.get("mac");
    text = field.string();
  }
  const mac = parseMac(text);
  if (text === "" || (mac !== undefined && isAssignableMac(mac))) return mac ?? "";
  const problem = `invalid args ${excerpt(text)} for MAC addr`;
  if (text === field.string()) throw field.invalid(problem, MAC_REMEDY);
  throw argumentError(problem, MAC_REMEDY);
}

/** Returns the option that counts, after `check` has passed both of its places. */
function chosen(root: Field, overrides: Field, name: string, check: (field: Field) => void): Field {
  const own = root.get(name);
  const override = overrides.get(name);
  check(own);
  check(override);
  return override.isPresent() ? override : own;
}

function checkMtu(field: Field): void {
  const mtu = field.integer(0, MAX_MTU);
  if (mtu !== 0 && mtu < MIN_MTU)
    throw field.invalid(`invalid MTU ${mtu}`, `give at least ${MIN_MTU}, or 0 to leave it`);
}

export function parseTuningOptions(conf: NetConf, ifName: string, args: string): TuningConfig {
  const root = conf.root;
  const overrides = root.get("args").get("cni");
  const promisc = chosen(root, overrides, "promisc", (field) => void field.boolean());
  const allmulti = chosen(root, overrides, "allmulti", (field) => void field.boolean());
  const txQLen = chosen(root, overrides, "txQLen", (field) => void field.integer(0, UINT32_MAX));
  const mtuField = chosen(root, overrides, "mtu", checkMtu);
  const link: LinkSettings = {
    mac: parseWantedMac(root, overrides, args),
    promisc: promisc.isTrue() ? true : undefined,
    mtu: mtuField.integer(0, MAX_MTU),
    allmulti: allmulti.isPresent() ? allmulti.isTrue() : undefined,
    txQLen: txQLen.isPresent() ? txQLen.integer(0, UINT32_MAX) : undefined,
  };
  const dataDir = root.get("dataDir").string() || DEFAULT_TUNING_DIRECTORY;
  return { sysctls: parseSysctls(root, overrides, ifName), link, mtuField, dataDir };
}

export function parseTuningConfig(call: Call): TuningConfig {
  validateArguments(call.args, KNOWN_ARGUMENTS);
  return parseTuningOptions(call.conf, call.attachment.ifName, call.args);
}
