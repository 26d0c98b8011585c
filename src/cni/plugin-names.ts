// The plugin types that decide how a config is read. src/plugins/registry.ts lists every plugin that the binary can be.

export const FLANNEL = "flannel";

/** What flannel delegates to unless its config says otherwise. */
export const BUILT_IN_DELEGATE = "bridge";

/** The IPAM plugin whose work bridge does in its own process. */
export const BUILT_IN_IPAM = "host-local";

export const PORTMAP = "portmap";

/** Where the plugin that ours replaced is kept. */
export function keptPath(path: string): string {
  return `${path}.before-flannelette`;
}
