// Finds options that the plugin would refuse or silently ignore. Other plugins' entries are not checked, and neither is
// a key that resembles none of ours: it may be a comment, or meant for a tool.
import { equalsIgnoringCase, type Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import {
  BANDWIDTH,
  BUILT_IN_DELEGATE,
  BUILT_IN_IPAM,
  FIREWALL,
  FLANNEL,
  PORTMAP,
  TUNING,
} from "../../cni/plugin-names.ts";
import { parseLimits } from "../../config/bandwidth.ts";
import { parseBridgeConfig } from "../../config/bridge.ts";
import { parseFirewallConfig } from "../../config/firewall.ts";
import { parseFlannelConfig, renderDelegate } from "../../config/flannel.ts";
import { parseIpamConfig, RANGE_OPTIONS } from "../../config/host-local.ts";
import { optionNamesOf } from "../../config/plugins.ts";
import { parsePortmapConfig } from "../../config/portmap.ts";
import { parseTuningOptions } from "../../config/tuning.ts";
import type { Findings } from "../../node/findings/findings.ts";
import type { FindingId } from "../../node/findings/ids.ts";
import { type ConfigFile, typeOf } from "../../node/spec/conf-dir.ts";
import { attachingEntry, ignoringCniError, type Network, pluginConf } from "../../node/spec/network.ts";
import { nearestName } from "./spelling.ts";

function words(text: string): string[] {
  return text.split(" ");
}

const LIST = words("name cniVersion cniVersions plugins disableCheck disableGC loadOnlyInlinedPlugins");
const ANY_PLUGIN = words("name cniVersion type capabilities ipam dns args runtimeConfig prevResult logFile");
const FLANNEL_OWN = optionNamesOf(FLANNEL);
const BRIDGE_OWN = optionNamesOf(BUILT_IN_DELEGATE);
const RANGE = words(RANGE_OPTIONS);
const HOST_LOCAL = [...RANGE, ...optionNamesOf(BUILT_IN_IPAM)];
const ROUTE = words("dst gw mtu advmss priority table scope");
const TRUNK = words("id minID maxID");
const DNS = words("nameservers domain search options");

/** flannel fills these in unless it finds them in exactly this spelling. */
const DELEGATE_DEFAULTS = words("type ipMasq mtu isGateway");

function spellingIn(names: readonly string[], key: string): string {
  return names.find((name) => equalsIgnoringCase(name, key)) ?? "";
}

/** Returns a list's items, or none where `Field.items` would refuse the value. */
function itemsOf(list: Field): Field[] {
  return list.value.kind === "list" && list.value.items.every((item) => item.kind !== "null") ? list.items() : [];
}

class NameCheck {
  readonly #findings: Findings;
  readonly #file: ConfigFile;

  constructor(findings: Findings, file: ConfigFile) {
    this.#findings = findings;
    this.#file = file;
  }

  #warn(id: FindingId, object: Field, key: string, reason: string, fix: string): void {
    const evidence = `${this.#file.path}: ${object.path === "" ? key : `${object.path}.${key}`} ${reason}`;
    this.#findings.warning(id, `the option ${quoted(key)} has no effect`, evidence, fix);
  }

  /** Warns of misspelt keys, and of the options in `misplaced`, which belong in `home`. */
  #keys(object: Field, known: readonly string[], misplaced: readonly string[] = [], home: string = ""): void {
    for (const key of object.value.keys) {
      // A leading underscore or hash is how an option is commented out in JSON.
      if (spellingIn(known, key) !== "" || key.startsWith("_") || key.startsWith("#") || key.startsWith("//")) continue;
      const meant = nearestName(key, known);
      if (spellingIn(misplaced, key) !== "")
        this.#warn("misplaced-option", object, key, "is not read in this place", `move it ${home}`);
      else if (meant !== "")
        this.#warn("misspelt-option", object, key, "is not a known option", `did you mean "${meant}"?`);
    }
  }

  /** Warns of keys that lose to flannel's own spelling: the one that sorts last wins, and "type" always does. */
  #letterCase(delegate: Field): void {
    for (const key of delegate.value.keys) {
      const exact = spellingIn(DELEGATE_DEFAULTS, key);
      const sortsLast = Buffer.compare(Buffer.from(key), Buffer.from(exact)) > 0;
      if (exact === "" || key === exact || (sortsLast && exact !== "type")) continue;
      const reason = `loses to "${exact}", which flannel looks for in exact letter case`;
      this.#warn("misspelt-option", delegate, key, reason, `write it as "${exact}"`);
    }
  }

  #hostLocal(ipam: Field): void {
    this.#keys(ipam, HOST_LOCAL);
    for (const route of itemsOf(ipam.peek("routes"))) this.#keys(route, ROUTE);
    for (const range of itemsOf(ipam.peek("ranges")).flatMap((set) => itemsOf(set))) this.#keys(range, RANGE);
  }

  #bridge(options: Field, misplaced: readonly string[]): void {
    this.#keys(options, [...ANY_PLUGIN, ...BRIDGE_OWN], misplaced, 'out of "delegate", beside it');
    this.#keys(options.peek("dns"), DNS);
    for (const trunk of itemsOf(options.peek("vlanTrunk"))) this.#keys(trunk, TRUNK);
  }

  #flannel(entry: Field): void {
    const delegate = entry.peek("delegate");
    this.#keys(entry, [...ANY_PLUGIN, ...FLANNEL_OWN], BRIDGE_OWN, 'into "delegate"');
    this.#letterCase(delegate);
    if ((typeOf(delegate) || BUILT_IN_DELEGATE) === BUILT_IN_DELEGATE) this.#bridge(delegate, FLANNEL_OWN);
  }

  list(entry: Field): void {
    const home = `into the plugin's entry${entry.path === "" ? "" : `, ${entry.path}`}`;
    this.#keys(this.#file.root, LIST, [...FLANNEL_OWN, "ipam", "logFile"], home);
  }

  chained(entry: Field): void {
    this.#keys(entry, [...ANY_PLUGIN, ...optionNamesOf(typeOf(entry))]);
  }

  plugin(entry: Field): void {
    const ipam = entry.peek("ipam");
    if (typeOf(entry) === FLANNEL) this.#flannel(entry);
    else this.#bridge(entry, []);
    if ((typeOf(ipam) || BUILT_IN_IPAM) === BUILT_IN_IPAM) this.#hostLocal(ipam);
  }
}

export function checkOptionNames(findings: Findings, file: ConfigFile): void {
  const entry = attachingEntry(file);
  if (entry === undefined) return;
  if (file.isList()) new NameCheck(findings, file).list(entry);
  new NameCheck(findings, file.fileWith(typeOf(entry))).plugin(entry);
}

/** Parses all that ADD parses before its first change. */
function parseAsAddWould(network: Network): void {
  const env = network.env;
  network.conf.root.get("logFile").string();
  if (network.isFlannel) parseFlannelConfig(network.conf);
  if (env !== undefined) renderDelegate(network.conf, env);
  if (network.usesBridge()) parseBridgeConfig(network.delegate, network.role().optionsPath);
  if (network.hasLeases() && (env !== undefined || !network.isFlannel)) parseIpamConfig(network.delegate);
}

/** Runs a plugin's parser, and reports its refusal. */
function reportRefusal(findings: Findings, file: ConfigFile, entry: Field, parse: () => void): void {
  // A missing name, or a version that is no string, has been reported as unreadable.
  if (file.networkName() === "") return;
  try {
    parse();
  } catch (error) {
    if (!(error instanceof CniError)) throw error;
    const evidence = `${file.fileWith(typeOf(entry)).path}: ${error.message}`;
    const fix = error.details || "correct the file";
    findings.problem("config-invalid", `the plugin refuses ${file.name}`, evidence, fix);
  }
}

/** Checks the options of the plugin that attaches pods, and of its delegate and IPAM. */
export function checkOptionValues(findings: Findings, file: ConfigFile, network: Network | undefined): void {
  const entry = attachingEntry(file);
  if (entry === undefined) return;
  reportRefusal(findings, file, entry, () => {
    if (network === undefined) pluginConf(file, entry);
    else parseAsAddWould(network);
  });
}

/** Checks the names and values of the options of the plugins that follow the first in a chain. */
export function checkChainedOptions(findings: Findings, file: ConfigFile): void {
  for (const entry of file.entries()) {
    const type = typeOf(entry);
    if (![PORTMAP, BANDWIDTH, FIREWALL, TUNING].includes(type)) continue;
    new NameCheck(findings, file.fileWith(type)).chained(entry);
    // A name or version that every plugin refuses is reported once, for the first.
    const conf = ignoringCniError(() => pluginConf(file, entry));
    if (conf === undefined) continue;
    reportRefusal(findings, file, entry, () => {
      conf.root.get("logFile").string();
      if (type === PORTMAP) parsePortmapConfig(conf);
      else if (type === FIREWALL) parseFirewallConfig(conf);
      else if (type === TUNING) parseTuningOptions(conf, "eth0", "");
      else parseLimits(conf);
    });
  }
}
