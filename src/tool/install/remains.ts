// What uninstall leaves on disk. It removes none of it: pods and upstream's plugins go on using some, and the rest may be
// the only copy of a plugin or a log.
import { basename, dirname } from "node:path";
import { isIdentifier, OWN_DIRECTORY } from "../../cni/attachment.ts";
import { keptPath } from "../../cni/plugin-names.ts";
import { dataDirOf, DEFAULT_DATA_DIR } from "../../config/flannel.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { PLUGINS } from "../../config/plugins.ts";
import { STATIC_SUBNET_FILE } from "../../config/subnet-env.ts";
import { leaseFilesOf } from "../../ipam/store/lease-files.ts";
import { jsonList, jsonObject, jsonString } from "../../json/value.ts";
import { readConfDir, typeOf } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { type Network, networkOf, ownConfigs, subnetFileOf } from "../../node/spec/network.ts";
import { shellWord } from "../../node/wording.ts";
import { HOST_PORT_DIRECTORY } from "../../rules/host-ports/records.ts";
import { nameExists } from "../../sys/files.ts";
import { type Report, tabulate } from "../report.ts";
import { leavesKeptPlugin } from "./restore.ts";

/** When a file may be removed. */
type Safety = "now" | "after-uninstall" | "after-flannel";

const SAFETIES: readonly Safety[] = ["now", "after-uninstall", "after-flannel"];

function headingOf(safety: Safety): string {
  if (safety === "now") return "These remain, and nothing uses them. You can remove them now:";
  if (safety === "after-uninstall") return "These remain in use. Remove them once no plugin and no host port is ours:";
  return "Upstream's plugins use these too. Remove them only if the node leaves this network, after its last pod:";
}

interface Remnant {
  readonly path: string;
  readonly description: string;
  readonly command: string;
  readonly safety: Safety;
}

export class Remains {
  #list: Remnant[] = [];

  /** Only what is there. A relative path in a config depends on the runtime's working directory, which we cannot know. */
  #add(remover: string, path: string, description: string, safety: Safety): void {
    if (!path.startsWith("/") || this.#list.some((known) => known.path === path) || !nameExists(path)) return;
    this.#list.push({ path, description, command: `${remover} ${shellWord(path)}`, safety });
  }

  #addOwnState(leaseRoot: string, dataDir: string, safety: Safety): void {
    this.#add("rm -r", `${leaseRoot}/${OWN_DIRECTORY}`, "our index and records of the leases", safety);
    this.#add("rm -r", `${dataDir}/${OWN_DIRECTORY}`, "our copies of the pods' configs", safety);
  }

  #addOwnFiles(network: Network, safety: Safety): void {
    const leaseRoot = network.hasLeases() ? leaseFilesOf(network.delegate).dataDir : DEFAULT_LEASE_ROOT;
    this.#addOwnState(leaseRoot, dataDirOf(network.conf), safety);
    for (const entry of network.file.entries()) {
      // Other plugins have an option of this name too.
      if (!PLUGINS.some((plugin) => plugin.name === typeOf(entry))) continue;
      const log = entry.peek("logFile").stringOr("");
      for (const path of [log, `${log}.1`]) this.#add("rm", path, "our log", safety);
    }
  }

  #addSharedFiles(network: Network): void {
    const subnetFile = subnetFileOf(network.entry);
    if (basename(subnetFile) === STATIC_SUBNET_FILE) this.#add("rm", subnetFile, "the fixed subnet", "after-flannel");
    if (network.hasLeases() && isIdentifier(network.file.networkName()))
      this.#add("rm -r", leaseFilesOf(network.delegate).path, "the leases", "after-flannel");
    // The operator may have named a directory that holds other things. Ours is empty after the last pod.
    if (network.isFlannel) this.#add("rmdir", dataDirOf(network.conf), "the pods' saved configs", "after-flannel");
  }

  /**
   * `wasInstalled` is whether this uninstall had anything to do, and `isInUse` whether something of ours still runs. A
   * node with no trace of us has no remains, whatever its configs.
   */
  find(directories: Directories, wasInstalled: boolean, isInUse: boolean): void {
    for (const { name } of PLUGINS) {
      const path = `${directories.bin}/${name}`;
      if (leavesKeptPlugin(path)) this.#add("rm", keptPath(path), `an earlier ${name}`, "now");
    }
    const safety: Safety = isInUse ? "after-uninstall" : "now";
    this.#add(
      "rm -r",
      dirname(HOST_PORT_DIRECTORY),
      "our notes on host ports and namespaces, until the next boot",
      safety,
    );
    const files = readConfDir(directories.conf);
    const networks: Network[] = [];
    for (const file of ownConfigs(files)) {
      const network = networkOf(file, undefined);
      if (network !== undefined) networks.push(network);
    }
    if (networks.length === 0) this.#addOwnState(DEFAULT_LEASE_ROOT, DEFAULT_DATA_DIR, safety);
    for (const network of networks) this.#addOwnFiles(network, safety);

    if (!wasInstalled && this.#list.length === 0) return;
    for (const file of files) if (file.isFlannel()) this.#add("rm", file.path, "the config", "after-flannel");
    for (const network of networks) this.#addSharedFiles(network);
  }

  /** Leaves out the files that a dry run has only planned to remove. */
  omit(paths: readonly string[]): void {
    this.#list = this.#list.filter((remnant) => !paths.includes(remnant.path));
  }

  addTo(report: Report): void {
    const items = jsonList([]);
    for (const safety of SAFETIES) {
      const group = this.#list.filter((remnant) => remnant.safety === safety);
      if (group.length === 0) continue;
      report.gap();
      report.say(headingOf(safety));
      const rows = group.map((remnant) => [remnant.command, `# ${remnant.description}`]);
      for (const line of tabulate(rows)) report.say(`  ${line}`);
      for (const remnant of group) {
        items.items.push(
          jsonObject()
            .add("path", jsonString(remnant.path))
            .add("description", jsonString(remnant.description))
            .add("command", jsonString(remnant.command))
            .add("safe", jsonString(safety)),
        );
      }
    }
    report.set("remains", items);
  }
}
