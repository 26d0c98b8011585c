import { shellWord } from "../wording.ts";

export const DEFAULT_BIN_DIR = "/opt/cni/bin";
export const DEFAULT_CONF_DIR = "/etc/cni/net.d";

/** Where the runtime looks for plugins and configs. The paths are absolute. */
export interface Directories {
  /** In the order in which the runtime searches them. */
  readonly bins: readonly string[];
  /** The first of those, which is the one to install into. */
  readonly bin: string;
  readonly conf: string;
}

/** Another command of this tool, for the same directories. */
export function toolCommand(directories: Directories, command: string): string {
  const isDefault = directories.bins.length === 1 && directories.bin === DEFAULT_BIN_DIR;
  const bin = isDefault ? "" : directories.bins.map((path) => ` --bin-dir ${shellWord(path)}`).join("");
  const conf = directories.conf === DEFAULT_CONF_DIR ? "" : ` --conf-dir ${shellWord(directories.conf)}`;
  return `flannelette ${command}${bin}${conf}`;
}

/** Arguments that make no sense, whatever the state of the node. */
export class UsageError extends Error {}
