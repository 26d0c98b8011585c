import { shellWord } from "../report/wording.ts";

export const DEFAULT_BIN_DIR = "/opt/cni/bin";
export const DEFAULT_CONF_DIR = "/etc/cni/net.d";

/** Where the runtime looks for plugins and configs. Both paths are absolute. */
export interface Directories {
  readonly bin: string;
  readonly conf: string;
}

/** Another command of this tool, for the same directories. */
export function toolCommand(directories: Directories, command: string): string {
  const bin = directories.bin === DEFAULT_BIN_DIR ? "" : ` --bin-dir ${shellWord(directories.bin)}`;
  const conf = directories.conf === DEFAULT_CONF_DIR ? "" : ` --conf-dir ${shellWord(directories.conf)}`;
  return `flannelette ${command}${bin}${conf}`;
}
