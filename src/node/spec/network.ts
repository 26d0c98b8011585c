// One network of the node, as the plugin would see it on the next ADD.
import { type BridgeRole, delegateRole, standaloneRole } from "../../attachments/bridge/role.ts";
import { HostNetwork } from "../../attachments/host-network.ts";
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { asNetConf, type NetConf } from "../../cni/call.ts";
import type { Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM, FLANNEL } from "../../cni/plugin-names.ts";
import { type BridgeConfig, bridgeNameOf, parseBridgeConfig } from "../../config/bridge.ts";
import {
  dataDirOf,
  DEFAULT_SUBNET_FILE,
  delegateType,
  renderDelegate,
  renderForCleanup,
} from "../../config/flannel.ts";
import { setsIfValid } from "../../config/host-local.ts";
import type { RangeSet } from "../../config/range.ts";
import { loadSubnetEnv, type SubnetEnv } from "../../config/subnet-env.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { jsonString } from "../../json/value.ts";
import { type ConfigFile, typeOf, withDelegates } from "./conf-dir.ts";

/** Returns undefined if the step refuses its input. Saying why is left to doctor's checks. */
export function ignoringCniError<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch (error) {
    if (error instanceof CniError) return undefined;
    throw error;
  }
}

/** Returns the config that the runtime hands a plugin: its entry, under the list's name and version. */
export function pluginConf(file: ConfigFile, entry: Field): NetConf {
  if (!file.isList()) return asNetConf(entry.value);
  const version = jsonString(file.version());
  return asNetConf(entry.value.with("name", jsonString(file.networkName())).with("cniVersion", version));
}

export function subnetFileOf(entry: Field): string {
  return entry.peek("subnetFile").stringOr(DEFAULT_SUBNET_FILE);
}

/** Returns the entry that attaches pods, if it is of a type that our binary can be. */
export function attachingEntry(file: ConfigFile): Field | undefined {
  return file.entryOfType(FLANNEL) ?? file.entryOfType(BUILT_IN_DELEGATE);
}

export class Network {
  readonly file: ConfigFile;
  readonly entry: Field;
  readonly conf: NetConf;
  readonly isFlannel: boolean;
  /** There is no `env` for a plain bridge, or without a usable subnet.env. */
  readonly env: SubnetEnv | undefined;
  /** The config of the plugin that does the work. Without `env`, flannel's has no ranges. */
  readonly delegate: NetConf;
  readonly sets: readonly RangeSet[];
  readonly #delegateType: string;
  readonly #bridge: string;

  constructor(file: ConfigFile, entry: Field, conf: NetConf, env: SubnetEnv | undefined) {
    const isFlannel = typeOf(entry) === FLANNEL;
    const rendered = env === undefined ? undefined : ignoringCniError(() => renderDelegate(conf, env));
    const delegate = isFlannel ? (rendered ?? renderForCleanup(conf)) : conf;
    this.file = file;
    this.entry = entry;
    this.conf = conf;
    this.isFlannel = isFlannel;
    this.env = env;
    this.delegate = delegate;
    this.sets = setsIfValid(delegate);
    this.#delegateType = isFlannel ? delegateType(delegate) : BUILT_IN_DELEGATE;
    this.#bridge = bridgeNameOf(delegate);
  }

  delegateType(): string {
    return this.#delegateType;
  }

  ipamType(): string {
    return typeOf(this.delegate.root.peek("ipam"));
  }

  usesBridge(): boolean {
    return this.delegateType() === BUILT_IN_DELEGATE;
  }

  /** Whether pods' packets pass the host's routing and firewall, and no other plugin manages those. */
  isRoutedByHost(): boolean {
    if (!this.usesBridge()) return this.delegateType() === "ptp";
    return ["isGateway", "isDefaultGateway"].some((name) => this.delegate.root.peek(name).isTrue());
  }

  hasLeases(): boolean {
    return this.ipamType() === BUILT_IN_IPAM;
  }

  bridge(): string {
    return this.#bridge;
  }

  /** Returns the JSON path at which the operator writes one of bridge's options. */
  optionPath(name: string): string {
    return (this.isFlannel ? this.entry.peek("delegate") : this.entry).peek(name).path;
  }

  /** Returns the path of the file that holds the plugin's options. */
  entryPath(): string {
    return this.file.fileWith(typeOf(this.entry)).path;
  }

  /** Returns bridge's options, or undefined for another delegate and for options that the plugin refuses. */
  bridgeConfig(): BridgeConfig | undefined {
    if (!this.usesBridge()) return undefined;
    return ignoringCniError(() => parseBridgeConfig(this.delegate, this.role().optionsPath));
  }

  subnets(): Prefix[] {
    const env = this.env;
    if (env !== undefined) return [...env.subnets];
    return this.sets.flatMap((set) => set.ranges.map((range) => range.subnet));
  }

  role(): BridgeRole {
    return this.isFlannel ? delegateRole(new SavedConfigs(dataDirOf(this.conf), undefined)) : standaloneRole();
  }

  openHostNetwork(): HostNetwork {
    return new HostNetwork(this.delegate, this.role().savedConfigs);
  }
}

/** Returns the network that a file describes. `plannedEnv` stands in for a subnet.env that is not written yet. */
export function networkOf(file: ConfigFile, plannedEnv: SubnetEnv | undefined): Network | undefined {
  const entry = attachingEntry(file);
  if (entry === undefined) return undefined;
  const isFlannel = typeOf(entry) === FLANNEL;
  const env = isFlannel ? (plannedEnv ?? ignoringCniError(() => loadSubnetEnv(subnetFileOf(entry)))) : undefined;
  return ignoringCniError(() => new Network(file, entry, pluginConf(file, entry), env));
}

/**
 * Returns the first flannel config of each network name. A plain bridge counts only on a node without any, since on the
 * others it is a leftover, or podman's.
 */
export function ownConfigs(files: readonly ConfigFile[]): ConfigFile[] {
  const flannel = withDelegates(files).filter((file) => file.isFlannel());
  if (flannel.length === 0) return files.slice(0, 1).filter((file) => attachingEntry(file) !== undefined);
  const name = (file: ConfigFile): string => file.networkName();
  return flannel.filter((file, position) => flannel.findIndex((other) => name(other) === name(file)) === position);
}
