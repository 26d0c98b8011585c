// The cluster's network as net-conf.json describes it, with every default filled in.
import type { Family } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";

export type BackendType = "vxlan" | "host-gw" | "wireguard" | "ipip" | "alloc";

/** With "separate", WireGuard has a device for each family. The others name the underlay of one shared device. */
export type WireguardMode = "separate" | "auto" | "ipv4" | "ipv6";

/** The options of all backends in one record. Those that the type does not use hold their defaults. */
export interface Backend {
  readonly type: BackendType;
  /** vxlan and wireguard: the MTU of the underlay, before the tunnel's overhead. It is 0 for the uplink's own. */
  readonly mtu: number;
  /** vxlan and ipip. */
  readonly directRouting: boolean;
  readonly vni: number;
  /** vxlan: the UDP port, or 0 for the kernel's default, which is 8472. */
  readonly port: number;
  readonly gbp: boolean;
  readonly learning: boolean;
  readonly listenPort: number;
  readonly listenPortV6: number;
  /** wireguard: the pre-shared key in base64, or empty. It is a secret: keep it out of logs and saved state. */
  readonly presharedKey: string;
  readonly keepaliveSeconds: number;
  readonly wireguardMode: WireguardMode;
}

export interface NetworkConfig {
  /** The pod network of each enabled family, IPv4 first. */
  readonly networks: readonly Prefix[];
  readonly usesNftables: boolean;
  readonly backend: Backend;
}

export function prefixIn(prefixes: readonly Prefix[], family: Family): Prefix | undefined {
  for (const prefix of prefixes) if (prefix.address.family === family) return prefix;
  return undefined;
}

export function isEnabled(config: NetworkConfig, family: Family): boolean {
  return prefixIn(config.networks, family) !== undefined;
}

/** The key of net-conf.json that holds a family's network. */
export function networkKey(family: Family): string {
  return family === 4 ? "Network" : "IPv6Network";
}

export function listPrefixes(prefixes: readonly Prefix[]): string {
  return prefixes.map((prefix) => prefix.text).join(" and ");
}
