// The names of the plugins that the binary can be, as a config writes them in `type`.

export const FLANNEL = "flannel";

/** What flannel delegates to unless its config says otherwise. */
export const BUILT_IN_DELEGATE = "bridge";

/** The IPAM plugin whose work bridge does in its own process. */
export const BUILT_IN_IPAM = "host-local";

export const PORTMAP = "portmap";
export const LOOPBACK = "loopback";
export const BANDWIDTH = "bandwidth";

/** Where the plugin that ours replaced is kept. */
export function keptPath(path: string): string {
  return `${path}.before-flannelette`;
}
