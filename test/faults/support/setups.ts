import { DUAL_STACK, flannelConfig, hostLocalConfig, rangeSets, type NodeOptions } from "../../support/index.ts";

export interface Setup {
  name: string;
  config: Record<string, unknown>;
  node?: NodeOptions;
}

export const STOCK: Setup = { name: "stock", config: flannelConfig() };

export const WITH_RULES: Setup = {
  name: "dual stack, masquerade and macspoofchk",
  config: flannelConfig({ ipMasq: true, macspoofchk: true }),
  node: { subnet: DUAL_STACK },
};

/** There the plugin deletes the link itself, not through a child. */
export const IN_PID_NAMESPACE: Setup = {
  name: "masquerade in a PID namespace",
  config: flannelConfig({ ipMasq: true }),
  node: { pidNamespace: true },
};

/** The other setups cover every step of these but the firewall's. */
export const WITH_IPTABLES = (["iptables-nft", "iptables-legacy"] as const).map((firewall): Setup => ({
  name: `masquerade through ${firewall}`,
  config: flannelConfig({ ipMasq: true }),
  node: { subnet: DUAL_STACK, firewall },
}));

export const HOST_LOCAL: Setup = {
  name: "host-local",
  config: hostLocalConfig({ ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") }),
};
