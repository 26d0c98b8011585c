// Recovers the configs of networks that no file describes, as under Nomad or after an uninstall. The runtime's cache and
// flannel's saved configs hold them whole. Failing those, the aliases, the leases and the bridge tell enough to judge leases.
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE } from "../../attachments/veths/alias.ts";
import type { HostVeth } from "../../attachments/veths/inventory.ts";
import { isIdentifier } from "../../cni/attachment.ts";
import { BUILT_IN_DELEGATE, BUILT_IN_IPAM, FLANNEL } from "../../cni/plugin-names.ts";
import { DEFAULT_DATA_DIR, DEFAULT_SUBNET_FILE } from "../../config/flannel.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { loadSubnetEnv } from "../../config/subnet-env.ts";
import type { Address } from "../../ip/address.ts";
import { parsePrefix, type Prefix } from "../../ip/prefix.ts";
import { type Lease, LeaseFiles } from "../../ipam/store/lease-files.ts";
import { readRecord } from "../../ipam/store/records.ts";
import { type Json, jsonBoolean, jsonList, jsonObject, jsonString } from "../../json/value.ts";
import { compactJson } from "../../json/write.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";
import { EACCES, errnoOf } from "../../sys/errno.ts";
import { listDirectory } from "../../sys/files.ts";
import { Snapshot } from "../snapshot/snapshot.ts";
import { distinct } from "../wording.ts";
import { type ConfigFile, parseConfigFile, withDelegates } from "./conf-dir.ts";
import { attachingEntry, ignoringCniError, ownConfigs } from "./network.ts";
import { cachedConfigOf } from "./runtime-cache.ts";

/** What flannel adds to its delegate's config, and will add again. */
const RENDERED_KEYS: readonly string[] = ["name", "cniVersion", "ipam", "runtimeConfig", "prevResult"];

/** No link can have this name, so nothing is taken for the bridge, and repair makes none. */
const UNKNOWN_BRIDGE = "(the bridge)";

/** What the node still has of one network. */
interface Remains {
  readonly files: LeaseFiles;
  readonly leases: readonly Lease[];
  /** The veths whose alias names the network, or that hold one of its leased addresses. */
  readonly ports: readonly HostVeth[];
}

function recovered(path: string, text: string, isGuess: boolean): ConfigFile {
  const file = parseConfigFile(path, Buffer.from(text));
  file.origin = isGuess ? "guessed" : "recovered";
  return file;
}

function fromRuntimeCache({ leases, ports }: Remains): ConfigFile | undefined {
  const owners = leases.map((lease) => lease.owner);
  for (const { alias } of ports) {
    const owner = alias?.owner;
    if (owner !== undefined) owners.unshift(owner);
  }
  for (const owner of owners) {
    const cached = cachedConfigOf(owner);
    if (cached !== undefined) return recovered(cached.path, cached.text, false);
  }
  return undefined;
}

function isOfNodeSubnet(addresses: readonly Address[]): boolean {
  const env = ignoringCniError(() => loadSubnetEnv(DEFAULT_SUBNET_FILE));
  return env !== undefined && addresses.some((address) => env.subnets.some((subnet) => subnet.contains(address)));
}

/** Puts flannel's config around its delegate's. */
function asFlannel(name: string, version: string, delegate: Json): string {
  let options = delegate;
  for (const key of RENDERED_KEYS) options = options.with(key, undefined);
  const config = jsonObject().add("cniVersion", jsonString(version)).add("name", jsonString(name));
  return compactJson(config.add("type", jsonString(FLANNEL)).add("delegate", options));
}

function fromSavedConfigs({ files, leases }: Remains): ConfigFile | undefined {
  const saved = new SavedConfigs(DEFAULT_DATA_DIR, undefined);
  for (const { owner, address } of leases) {
    const delegate = owner.containerId === "" ? undefined : saved.allConfigs(owner).pop();
    if (delegate === undefined) continue;
    // Without subnet.env, only the delegate's own config has the ranges.
    const isPlainBridge = delegate.root.peek("type").stringOr("") === BUILT_IN_DELEGATE && !isOfNodeSubnet([address]);
    const options = delegate.root.value;
    const text = isPlainBridge ? compactJson(options) : asFlannel(files.network, delegate.version, options);
    return recovered(`${DEFAULT_DATA_DIR}/${owner.containerId}`, text, false);
  }
  return undefined;
}

function hasOnlyVeths(bridge: Link, host: Snapshot): boolean {
  return host.inventory.links.every((link) => link.master !== bridge.index || link.name.startsWith("veth"));
}

/** Returns the bridge that the pods are on, or that is the gateway of the leased addresses. */
function bridgeOf({ ports, leases }: Remains, host: Snapshot): Link | undefined {
  const bridges = host.inventory.links.filter((link) => link.kind === "bridge");
  const master = bridges.find((bridge) => ports.some((port) => port.link.master === bridge.index));
  if (master !== undefined) return master;
  const addresses = [...leases.map((lease) => lease.address), ...aliasedPrefixes(ports).map((own) => own.address)];
  // A bridge that is also the uplink may carry macvlan pods, whose leases would look dead.
  return bridges.find(
    (bridge) =>
      hasOnlyVeths(bridge, host) &&
      host.addressesOn(bridge).some((own) => addresses.some((address) => own.contains(address))),
  );
}

function aliasedPrefixes(ports: readonly HostVeth[]): Prefix[] {
  const prefixes: Prefix[] = [];
  for (const { alias } of ports) if (alias !== undefined) prefixes.push(...alias.addresses);
  return prefixes;
}

function masquerades({ alias }: HostVeth): boolean {
  return alias !== undefined && (alias.rules.includes(IPTABLES_MASQUERADE) || alias.rules.includes(NFT_MASQUERADE));
}

/** Returns the routes through a gateway that the pods have, as far as we can look inside. */
function routesInPods(ports: readonly HostVeth[], host: Snapshot): KernelRoute[] {
  const routes: KernelRoute[] = [];
  for (const { link } of ports) {
    const interior = host.interiorOf(link);
    if (interior !== undefined) routes.push(...interior.routes.filter((route) => route.gateway !== undefined));
  }
  return routes;
}

function ipamOf(subnets: readonly string[], gateways: readonly Address[]): Json {
  const ranges: Json[] = [];
  const routes: Json[] = [];
  for (const subnet of subnets) {
    const range = jsonObject().add("subnet", jsonString(subnet));
    const gateway = gateways.find((address) => parsePrefix(subnet)?.contains(address) === true);
    if (gateway !== undefined) range.add("gateway", jsonString(gateway.text));
    ranges.push(jsonList([range]));
    routes.push(jsonObject().add("dst", jsonString(subnet.includes(":") ? "::/0" : "0.0.0.0/0")));
  }
  const ipam = jsonObject().add("type", jsonString(BUILT_IN_IPAM));
  return ipam.add("ranges", jsonList(ranges)).add("routes", jsonList(routes));
}

/** Describes the network as it is. Without a bridge, only our own records prove that its pods had veths. */
function fromKernel(remains: Remains, host: Snapshot): ConfigFile | undefined {
  const { files, leases, ports } = remains;
  const bridge = bridgeOf(remains, host);
  if (bridge === undefined && !leases.every((lease) => readRecord(files, lease.owner)?.kind === "bridge"))
    return undefined;
  const onBridge: Prefix[] = bridge === undefined ? [] : host.addressesOn(bridge);
  const seen = [...ports.flatMap((port) => [...port.addresses]), ...onBridge];
  const leased = seen.filter((prefix) => leases.some((lease) => prefix.contains(lease.address)));
  const prefixes = [...aliasedPrefixes(ports), ...leased];
  const gateways: Address[] = [];
  for (const { gateway } of routesInPods(ports, host)) if (gateway !== undefined) gateways.push(gateway);
  for (const { address } of onBridge) gateways.push(address);

  const attached = ports.filter((port) => port.link.master !== 0);
  // On a bridge that leads to a LAN, the pods' gateway is that network's router.
  const isGateway = gateways.length > 0 && (bridge === undefined || hasOnlyVeths(bridge, host));
  const options = jsonObject()
    .add("bridge", jsonString(bridge?.name ?? UNKNOWN_BRIDGE))
    .add("isGateway", jsonBoolean(isGateway))
    .add("ipMasq", jsonBoolean(ports.some((port) => masquerades(port))))
    .add("hairpinMode", jsonBoolean(attached.some((port) => port.link.hairpin)))
    .add("portIsolation", jsonBoolean(attached.length > 0 && attached.every((port) => port.link.isolated)));
  if (isOfNodeSubnet(prefixes.map((prefix) => prefix.address))) {
    const delegate = options.add("isDefaultGateway", jsonBoolean(true));
    return recovered(files.path, asFlannel(files.network, "1.0.0", delegate), true);
  }
  const ipam = ipamOf(distinct(prefixes.map((prefix) => prefix.network().text)), gateways);
  options.add("cniVersion", jsonString("1.0.0")).add("name", jsonString(files.network));
  return recovered(files.path, compactJson(options.add("type", jsonString(BUILT_IN_DELEGATE)).add("ipam", ipam)), true);
}

function remainsOf(name: string, host: Snapshot): Remains {
  const files = new LeaseFiles(DEFAULT_LEASE_ROOT, name);
  const leases = files.readAll();
  const leased = new Set<string>(leases.map((lease) => lease.address.text));
  const ports = host.inventory.ports.filter(({ alias, addresses }) => {
    const owner = alias?.owner;
    return owner === undefined ? addresses.some(({ address }) => leased.has(address.text)) : owner.network === name;
  });
  return { files, leases, ports };
}

function recoverConfig(name: string, host: Snapshot): ConfigFile | undefined {
  const remains = remainsOf(name, host);
  if (remains.leases.length + remains.ports.length === 0) return undefined;
  const cached = fromRuntimeCache(remains);
  // Behind Multus the cache may hold Multus's own config. Any other plugin's network is not ours.
  if (cached !== undefined && cached.multusEntry() === undefined)
    return attachingEntry(cached) === undefined ? undefined : cached;
  const saved = fromSavedConfigs(remains);
  return saved === undefined ? fromKernel(remains, host) : saved;
}

/** Returns a config for each network that has leases or pods, and is not among `known`. Flannel's come first. */
function recoverConfigs(known: readonly string[]): ConfigFile[] {
  using host = new Snapshot();
  const aliased = host.inventory.ports.map((port) => port.alias?.owner?.network ?? "");
  const files: ConfigFile[] = [];
  try {
    for (const name of distinct([...aliased, ...listDirectory(DEFAULT_LEASE_ROOT)])) {
      const file = isIdentifier(name) && !known.includes(name) ? recoverConfig(name, host) : undefined;
      if (file !== undefined) files.push(file);
    }
  } catch (error) {
    // Without root, the node's own state is closed.
    if (errnoOf(error) !== EACCES) throw error;
  }
  return [...files.filter((file) => file.isFlannel()), ...files.filter((file) => !file.isFlannel())];
}

/** Returns the configs to work on. Where no file is flannel's, those of the networks that have none are among them. */
export function configsToWorkOn(files: readonly ConfigFile[]): ConfigFile[] {
  const own = ownConfigs(files);
  if (own.some((file) => file.isFlannel())) return own;
  const found = recoverConfigs(withDelegates(files).map((file) => file.networkName()));
  return [...own, ...found];
}
