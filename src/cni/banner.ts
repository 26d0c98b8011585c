// What a plugin says of itself when it is run with no command.
import { VERSION } from "../version.ts";

/** The release of flannel's plugin, and of containernetworking/plugins, that we stand in for. */
const UPSTREAM_VERSION = "v1.9.1";

/** The tool of every release knows our binaries by this text, so it never changes. By holding it, the tool has it too. */
export const SIGNATURE = "CNI Plugin flannel version flannelette ";

/** Nomad takes the first word that looks like a version, and judges by it what the plugin can do. */
export function banner(name: string): string {
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  return `CNI ${name} plugin ${UPSTREAM_VERSION} compatible: ${SIGNATURE}${VERSION} (linux/${architecture})`;
}
