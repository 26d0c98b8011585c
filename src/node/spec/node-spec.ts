// The wanted state of the node. The configs and subnet.env give the networks. Pods come from their veths' aliases, their leases
// and the runtime's cache, host ports from our records, and peers from what flanneld has told the kernel.
import { findPodPorts, optionsOf } from "../../attachments/bridge/reattach.ts";
import { gatewayLinkName } from "../../attachments/bridge/vlan-gateway.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { asNetConf, type Call } from "../../cni/call.ts";
import { resultText } from "../../cni/result-print.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { FAMILIES, type Family } from "../../ip/address.ts";
import { parsePrefix, Prefix } from "../../ip/prefix.ts";
import { parseJson } from "../../json/parse.ts";
import { jsonObject } from "../../json/value.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { Directories } from "./directories.ts";
import { type HostPorts, readHostPorts } from "./host-ports.ts";
import { type LeaseReport, reportLeases } from "./leases.ts";
import { type Network, pluginConf } from "./network.ts";
import { type Overlay, type Peer, readOverlay, type Tunnel } from "./overlay.ts";
import { type Pod, readPods, runtimeOf } from "./pods.ts";
import { RuntimeCache } from "./runtime-cache.ts";
import { NodeSetup } from "./setup.ts";

/** The wanted state of one network. */
export class NetworkSpec {
  readonly directories: Directories;
  readonly network: Network;
  /** Every network of the node, this one included. */
  readonly allNetworks: readonly Network[];
  /** The primary network gives pods their first interface. Its parts also compare what all networks share. */
  readonly isPrimary: boolean;
  readonly subnets: readonly Prefix[];
  /** The addresses that the host has as the pods' router, each with its subnet's length. */
  readonly gateways: readonly Prefix[];
  /** bridge's options. Undefined for another delegate, and for options that the plugin refuses. */
  readonly config: BridgeConfig | undefined;
  readonly pods: readonly Pod[];
  readonly overlay: Overlay;
  readonly cache: RuntimeCache;
  readonly setup: NodeSetup;
  readonly #tables: HostTables;
  readonly #mendableVeths = new Set<number>();
  readonly #podConfigs = new Map<number, BridgeConfig>();
  #hostPorts: HostPorts | undefined = undefined;
  #leases: LeaseReport[] | undefined = undefined;

  constructor(
    directories: Directories,
    networks: readonly Network[],
    network: Network,
    snapshot: Snapshot,
    cache: RuntimeCache,
  ) {
    const config = network.bridgeConfig();
    const ranges = network.sets.flatMap((set) =>
      set.ranges.map((range) => new Prefix(range.gateway, range.subnet.length)),
    );
    this.directories = directories;
    this.network = network;
    this.allNetworks = networks;
    this.isPrimary = networks.at(0)?.conf.name === network.conf.name;
    this.subnets = network.subnets();
    this.gateways = ranges.length > 0 ? ranges : this.subnets.map((subnet) => usualGatewayOf(subnet));
    this.config = config;
    this.pods = readPods(snapshot, network, cache);
    this.overlay = this.isPrimary ? readOverlay(snapshot, network) : { tunnels: [], peers: [] };
    this.cache = cache;
    this.setup = new NodeSetup(directories);
    this.setup.hasOtherRuntime = this.pods.some(
      (pod) => runtimeOf(pod) !== "Kubernetes" && runtimeOf(pod) !== "unknown",
    );
    this.#tables = snapshot.tables;
    // Without subnet.env, flannel's config does not say which pods belong to the node's subnet.
    const isDescribed = network.env !== undefined || !network.isFlannel;
    if (config === undefined || !isDescribed || (snapshot.linkNamed(config.bridge)?.kind ?? "bridge") !== "bridge")
      return;
    using host = network.openHostNetwork();
    for (const port of findPodPorts(host, snapshot.inventory, config)) {
      this.#mendableVeths.add(port.link.index);
      this.#podConfigs.set(port.link.index, port.config);
    }
  }

  /** Whether repair may touch the pod: our alias or a lease proves that it is this network's, and it is in today's subnet. */
  mayMend(pod: Pod): boolean {
    return pod.owner !== undefined && this.#mendableVeths.has(pod.port.link.index);
  }

  /** Returns the options that the pod was added with. The config may have changed since. */
  configOf(pod: Pod): BridgeConfig | undefined {
    const { config } = this;
    const owner = pod.owner;
    if (config === undefined || owner === undefined) return config;
    return this.#podConfigs.get(pod.port.link.index) ?? optionsOf(this.network.role().savedConfigs, owner, config);
  }

  podOf(owner: Attachment): Pod | undefined {
    return this.pods.find((pod) => pod.owner?.containerId === owner.containerId && pod.owner.ifName === owner.ifName);
  }

  /** Rebuilds the ADD that the runtime sent to a chained plugin for this pod, if the runtime's cache and the config tell. */
  cachedAdd({ owner, cached }: Pod, type: string, capability: string): Call | undefined {
    const file = this.network.file;
    const entry = file.entryOfType(type);
    if (entry === undefined || cached === undefined || owner === undefined) return undefined;
    const { interfaces, ips, routes, dns } = cached.result;
    const netns = interfaces.find((link) => link.sandbox !== "")?.sandbox;
    if (netns === undefined) return undefined;
    const conf = pluginConf(file, entry);
    const result = resultText({ version: conf.version, interfaces, ips, routes, dns });
    const offered = jsonObject();
    if (entry.peek("capabilities").peek(capability).isTrue())
      offered.add(capability, cached.capabilities.peek(capability).value);
    const input = conf.root.value.with("runtimeConfig", offered).with("prevResult", parseJson(Buffer.from(result)));
    return {
      verb: "ADD",
      conf: asNetConf(input),
      attachment: owner,
      netns,
      args: "",
      pluginPath: this.directories.bins,
    };
  }

  /** Reads the host ports on first use, which takes root. */
  readHostPorts(): HostPorts {
    const ports = this.#hostPorts ?? readHostPorts(this.#tables, this.network, this.pods);
    this.#hostPorts = ports;
    return ports;
  }

  /** The host ports, or undefined if `readHostPorts` has not succeeded. */
  get hostPorts(): HostPorts | undefined {
    return this.#hostPorts;
  }

  /** Reads the leases on first use. */
  leases(): LeaseReport[] {
    const leases = this.#leases ?? reportLeases(this.network);
    this.#leases = leases;
    return leases;
  }

  /** Returns the name of the link on which the host routes to the pods. */
  gatewayLinkName(): string {
    const config = this.config;
    return config === undefined ? this.network.bridge() : gatewayLinkName(config);
  }

  gatewayOf(subnet: Prefix): Prefix {
    return this.gateways.find((gateway) => subnet.contains(gateway.address)) ?? usualGatewayOf(subnet);
  }

  /** Returns the cluster's network that holds one of the node's subnets. */
  podNetworkOf(subnet: Prefix): Prefix {
    return this.network.env?.networks.find((whole) => whole.covers(subnet)) ?? subnet;
  }

  /** Returns the families that pods get addresses in. Without subnet.env, that is taken to be IPv4. */
  families(): Family[] {
    const { subnets } = this;
    return FAMILIES.filter((family) =>
      subnets.length === 0 ? family === 4 : subnets.some((subnet) => subnet.address.family === family),
    );
  }

  /** Returns the pods with an address that none of the node's subnets gives, in a family that the node has a subnet of. */
  podsOfOtherSubnets(): Pod[] {
    const isForeign = (address: Prefix): boolean => {
      const own = this.subnets.filter((subnet) => subnet.address.family === address.address.family);
      return own.length > 0 && !own.some((subnet) => subnet.text === address.network().text);
    };
    return this.pods.filter((pod) => pod.addresses.some((address) => isForeign(address)));
  }

  /** Whether this is the network by which pods reach the node and the outside. Another runtime's bridge is one too. */
  leadsOut(): boolean {
    return this.network.isRoutedByHost() && (this.isPrimary || !this.network.isFlannel);
  }

  /** Whether flanneld is meant to connect this network to other nodes. */
  hasOverlay(): boolean {
    return this.isPrimary && this.network.env !== undefined && this.network.isRoutedByHost();
  }

  peersIn(family: Family): Peer[] {
    return this.overlay.peers.filter((peer) => peer.subnet.address.family === family);
  }

  /** Returns the tunnel that is in use. A device of an earlier backend stays until the node reboots. */
  tunnelFor(family: Family): Tunnel | undefined {
    const peer = this.overlay.peers.find((candidate) => candidate.subnet.address.family === family);
    return peer === undefined ? this.overlay.tunnels.find((tunnel) => tunnel.family === family) : peer.tunnel;
  }

  /** Whether the config gives new pods a default route. */
  givesDefaultRoute(family: Family): boolean {
    if (this.network.delegate.root.peek("isDefaultGateway").isTrue()) return true;
    const routes = this.network.delegate.root.peek("ipam").peek("routes").value.items;
    return routes.some((route) => {
      const dst = parsePrefix(route.option("dst")?.text ?? "");
      return dst !== undefined && dst.length === 0 && dst.address.family === family;
    });
  }
}

function usualGatewayOf(subnet: Prefix): Prefix {
  return new Prefix(subnet.first().next(), subnet.length);
}

/** Returns the wanted state of each network. The first is the primary one. */
export function readNodeSpec(
  directories: Directories,
  networks: readonly Network[],
  snapshot: Snapshot,
): NetworkSpec[] {
  const cache = new RuntimeCache();
  return networks.map((network) => new NetworkSpec(directories, networks, network, snapshot, cache));
}
