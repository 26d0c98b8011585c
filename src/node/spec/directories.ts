// The runtime's plugin and config directories, as absolute paths.
import { shellWord } from "../wording.ts";

export const DEFAULT_BIN_DIR = "/opt/cni/bin";
export const DEFAULT_CONF_DIR = "/etc/cni/net.d";

export interface Directories {
  /** The plugin directories, in the order in which the runtime searches them. */
  readonly bins: readonly string[];
  /** The first plugin directory, which is the one to install into. */
  readonly bin: string;
  readonly conf: string;
}

/** Spells another command of this tool, for the same directories. */
export function toolCommand(directories: Directories, command: string): string {
  const isDefault = directories.bins.length === 1 && directories.bin === DEFAULT_BIN_DIR;
  const bin = isDefault ? "" : directories.bins.map((path) => ` --bin-dir ${shellWord(path)}`).join("");
  const conf = directories.conf === DEFAULT_CONF_DIR ? "" : ` --conf-dir ${shellWord(directories.conf)}`;
  return `flannelette ${command}${bin}${conf}`;
}

/** The command's arguments are wrong, whatever the state of the node. */
export class UsageError extends Error {}
