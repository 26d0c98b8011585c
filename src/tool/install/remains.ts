// Lists the files that uninstall leaves on disk. Pods and upstream's plugins still use some, and the rest may be the
// only copy of a plugin or a log.
import { basename, dirname } from "node:path";
import { isIdentifier, OWN_DIRECTORY } from "../../cni/attachment.ts";
import { backupPath } from "../../cni/plugin-names.ts";
import { dataDirOf, DEFAULT_DATA_DIR } from "../../config/flannel.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { PLUGINS } from "../../config/plugins.ts";
import { STATIC_SUBNET_FILE } from "../../config/subnet-env.ts";
import { leaseFilesOf } from "../../ipam/store/lease-files.ts";
import { readConfDir, typeOf } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { type Network, networkOf, ownConfigs, subnetFileOf } from "../../node/spec/network.ts";
import { shellWord } from "../../node/wording.ts";
import { HOST_PORT_DIRECTORY } from "../../rules/host-ports/records.ts";
import { nameExists } from "../../sys/files.ts";
import type { LeftoverJson } from "../report-json.ts";
import type { Report } from "../report.ts";
import { leavesKeptPlugin } from "./restore.ts";

/** Says when a file may be removed. */
type Safety = "now" | "after-uninstall" | "after-flannel";

const SAFETIES: readonly Safety[] = ["now", "after-uninstall", "after-flannel"];

function headingOf(safety: Safety): string {
  if (safety === "now") return "These remain, and nothing uses them. You can remove them now:";
  if (safety === "after-uninstall") return "These remain in use. Remove them once no plugin and no host port is ours:";
  return "Upstream's plugins use these too. Remove them only if the node leaves this network, after its last pod:";
}

export class LeftoverFiles {
  readonly #list: LeftoverJson[] = [];

  /** Adds a file if it exists. A relative path is skipped, because the runtime's working directory is unknown. */
  #add(remover: string, path: string, description: string, safety: Safety): void {
    if (!path.startsWith("/") || this.#list.some((known) => known.path === path) || !nameExists(path)) return;
    this.#list.push({ path, description, command: `${remover} ${shellWord(path)}`, safe: safety });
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
    // The operator may have named a directory that holds other things. rmdir is safe, and works after the last pod.
    if (network.isFlannel) this.#add("rmdir", dataDirOf(network.conf), "the pods' saved configs", "after-flannel");
  }

  /**
   * Collects the files. `wasInstalled` is whether uninstall changed anything, and `isInUse` whether a plugin of ours
   * may still run. Configs and leases are not listed on a node that has no trace of us.
   */
  find(directories: Directories, wasInstalled: boolean, isInUse: boolean): void {
    for (const { name } of PLUGINS) {
      const path = `${directories.bin}/${name}`;
      if (leavesKeptPlugin(path)) this.#add("rm", backupPath(path), `an earlier ${name}`, "now");
    }
    const safety: Safety = isInUse ? "after-uninstall" : "now";
    const runDir = dirname(HOST_PORT_DIRECTORY);
    this.#add("rm -r", runDir, "our notes on host ports and namespaces, until the next boot", safety);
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

  /** Adds the files to the report, except for the `removed` ones, which still exist after a dry run. */
  addTo(report: Report, removed: readonly string[]): void {
    const items: LeftoverJson[] = [];
    for (const safety of SAFETIES) {
      const group = this.#list.filter((file) => file.safe === safety && !removed.includes(file.path));
      if (group.length === 0) continue;
      report.gap();
      report.say(headingOf(safety));
      const rows = group.map((file) => [`  ${file.command}`, `# ${file.description}`]);
      report.sayTable(rows, []);
      items.push(...group);
    }
    report.set("remains", items);
  }
}
