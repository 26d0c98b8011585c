// One network at one moment: its config beside what the kernel has of it.
import type { Address, Family } from "../../ip/address.ts";
import { parsePrefix, Prefix } from "../../ip/prefix.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { optionsOf } from "../../attachments/bridge/reattach.ts";
import { gatewayLinkName } from "../../attachments/bridge/vlan-gateway.ts";
import type { Directories } from "../spec/directories.ts";
import { type HostPorts, NO_HOST_PORTS, readHostPorts } from "./host-ports.ts";
import type { HostSnapshot } from "./host.ts";
import type { Network } from "../spec/network.ts";
import { type Overlay, type Peer, readOverlay, type Tunnel } from "./overlay.ts";
import { PodVisitor } from "./pod-interior.ts";
import { type Pod, readPods } from "./pods.ts";
import type { RuntimeCache } from "../spec/runtime-cache.ts";

/** Loading a tunnel module makes one of these in every namespace. */
const FALLBACK_DEVICES: readonly string[] = [
  "tunl0",
  "sit0",
  "ip6tnl0",
  "gre0",
  "gretap0",
  "erspan0",
  "ip_vti0",
  "ip6_vti0",
  "ip6gre0",
];

export class NetworkSnapshot {
  readonly directories: Directories;
  readonly host: HostSnapshot;
  readonly network: Network;
  /** It gives pods their first interface. Further networks need not lead anywhere. */
  readonly isPrimary: boolean;
  readonly subnets: readonly Prefix[];
  /** Undefined for another delegate, and for options that the plugin refuses. */
  readonly config: BridgeConfig | undefined;
  readonly pods: readonly Pod[];
  readonly overlay: Overlay;
  readonly visitor: PodVisitor;
  readonly cache: RuntimeCache;
  /** None until `readHostPorts` has succeeded, which takes root. */
  hostPorts: HostPorts = NO_HOST_PORTS;
  readonly #gateways = new Map<string, Prefix>();
  readonly #podNetworks = new Map<string, Prefix>();

  constructor(directories: Directories, host: HostSnapshot, network: Network, isPrimary: boolean, cache: RuntimeCache) {
    this.directories = directories;
    this.host = host;
    this.network = network;
    this.isPrimary = isPrimary;
    this.subnets = network.subnets();
    this.config = network.bridgeConfig();
    this.pods = readPods(host, network, cache);
    this.overlay = isPrimary ? readOverlay(host, network) : { tunnels: [], peers: [] };
    this.cache = cache;
    this.visitor = new PodVisitor(host.socket);
    const ranges = network.sets.flatMap((set) => [...set.ranges]);
    for (const subnet of this.subnets) {
      const range = ranges.find((own) => own.subnet.text === subnet.text);
      this.#gateways.set(subnet.text, new Prefix(range?.gateway ?? subnet.first().next(), subnet.length));
      this.#podNetworks.set(subnet.text, network.env?.networks.find((whole) => whole.covers(subnet)) ?? subnet);
    }
  }

  [Symbol.dispose](): void {
    this.visitor.close();
  }

  readHostPorts(): void {
    this.hostPorts = readHostPorts(this.host.nft, this.network, this.pods);
  }

  /** The config may have changed since the pod was added. */
  configOf(pod: Pod): BridgeConfig | undefined {
    const { config } = this;
    const owner = pod.owner;
    return config === undefined || owner === undefined
      ? config
      : optionsOf(this.network.role().savedConfigs, owner, config);
  }

  /** The link on which the host routes to the pods. */
  gatewayLinkName(): string {
    const config = this.config;
    return config === undefined ? this.network.bridge() : gatewayLinkName(config);
  }

  gatewayOf(subnet: Prefix): Prefix {
    return this.#gateways.get(subnet.text) ?? subnet;
  }

  /** The cluster's network that holds one of the node's subnets. */
  podNetworkOf(subnet: Prefix): Prefix {
    return this.#podNetworks.get(subnet.text) ?? subnet;
  }

  /** Those with an address that none of the node's subnets gives, in a family that the node has a subnet of. */
  podsOfOtherSubnets(): Pod[] {
    const isForeign = (address: Prefix): boolean => {
      const own = this.subnets.filter((subnet) => subnet.address.family === address.address.family);
      return own.length > 0 && !own.some((subnet) => subnet.text === address.network().text);
    };
    return this.pods.filter((pod) => pod.addresses.some((address) => isForeign(address)));
  }

  peersIn(family: Family): Peer[] {
    return this.overlay.peers.filter((peer) => peer.subnet.address.family === family);
  }

  /** The tunnel that is in use. A device of an earlier backend stays until the node reboots. */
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

  /** The address that other machines know the node by. */
  nodeAddress(family: Family): Address | undefined {
    const announced = this.tunnelFor(family)?.settings.local;
    if (announced !== undefined && this.host.hasAddress(announced)) return announced;
    const defaults = this.host.mainRoutes().filter((route) => route.dst.length === 0);
    const uplinks = this.uplinks();
    const preferred = uplinks.filter((link) => defaults.some((route) => route.linkIndex === link.index));
    const addresses = [...preferred, ...uplinks].flatMap((link) => this.host.addressesOn(link));
    return addresses.find((prefix) => prefix.address.family === family)?.address;
  }

  /** The links that may lead to other machines. */
  uplinks(): Link[] {
    const { host } = this;
    const bridge = this.network.bridge();
    const isOwn = (name: string): boolean =>
      name === bridge || ["veth", "flannel", `${bridge}.`].some((start) => name.startsWith(start));
    return host.inventory.links.filter((link) => {
      const { name, kind } = link;
      if (link.master !== 0 || kind === "ifb" || name === "lo" || isOwn(name) || FALLBACK_DEVICES.includes(name))
        return false;
      // Docker's and podman's bridges lead only to their containers.
      if (kind === "bridge") return host.inventory.portsOf(name).some((port) => !port.link.name.startsWith("veth"));
      return kind !== "veth" || link.peerNamespace !== undefined || host.addressesOn(link).length > 0;
    });
  }
}
