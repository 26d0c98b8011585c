// The line that a plugin prints when it is run with no command.
import { VERSION } from "../version.ts";
import { FIREWALL } from "./plugin-names.ts";

/** We stand in for this release of flannel's plugin and of containernetworking/plugins. */
const UPSTREAM_VERSION = "v1.9.1";

/** Every release's tool recognises our binaries, the tool included, by this text. It must never change. */
export const SIGNATURE = "CNI Plugin flannel version flannelette ";

/**
 * Nomad takes the first word that looks like a version, and judges by it what the plugin can do. nerdctl takes the whole
 * rest of firewall's line for the version, so there our own words go on a second line.
 */
export function banner(name: string): string {
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  return `CNI ${name} plugin ${UPSTREAM_VERSION}${name === FIREWALL ? "\n" : " "}compatible: ${SIGNATURE}${VERSION} (linux/${architecture})`;
}
