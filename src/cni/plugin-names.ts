// The names of the plugins that the binary can be, as a config writes them in `type`.

export const FLANNEL = "flannel";

/** flannel delegates to this plugin by default. */
export const BUILT_IN_DELEGATE = "bridge";

/** bridge runs this IPAM plugin in its own process. */
export const BUILT_IN_IPAM = "host-local";

export const PORTMAP = "portmap";
export const LOOPBACK = "loopback";
export const BANDWIDTH = "bandwidth";
export const FIREWALL = "firewall";
export const TUNING = "tuning";

/** Returns where `install` keeps the plugin that it replaced. */
export function backupPath(path: string): string {
  return `${path}.before-flannelette`;
}
