// How the node is run: its distribution, and what starts flanneld. A fix is spelt in these terms.
import { DEFAULT_SUBNET_FILE } from "../../config/flannel.ts";
import { SystemError } from "../../sys/errno.ts";
import { nameExists } from "../../sys/files.ts";
import { hostName } from "../../sys/namespace.ts";
import { type HostProcess, listClusterProcesses, seesAllProcesses } from "../snapshot/processes.ts";
import { daemonStatePath, isDaemonRunning } from "./daemon-state.ts";
import type { Directories } from "./directories.ts";

export const K3S_HOME = "/var/lib/rancher/k3s";
export const RKE2_HOME = "/var/lib/rancher/rke2";
export const MICROK8S_HOME = "/var/snap/microk8s/current";

const NET_CONF = "/etc/kube-flannel/net-conf.json";

const UNIT_DIRECTORIES: readonly string[] = ["/etc/systemd/system", "/usr/lib/systemd/system"];

/** A path that we may not look at counts as absent. */
export function isPresent(path: string): boolean {
  try {
    return nameExists(path);
  } catch (error) {
    if (error instanceof SystemError) return false;
    throw error;
  }
}

/** Everything is read on first use. In a container, which sees few of the host's files and processes, little is found. */
export class NodeSetup {
  /** The name of this host's Node, where the cluster has told it. */
  knownNodeName = "";
  /** True if the containers are those of a runtime other than Kubernetes's. */
  hasOtherRuntime = false;
  readonly #directories: Directories;
  readonly #presence = new Map<string, boolean>();
  #processes: HostProcess[] | undefined = undefined;

  constructor(directories: Directories) {
    this.#directories = directories;
  }

  #has(path: string): boolean {
    const answer = this.#presence.get(path) ?? isPresent(path);
    this.#presence.set(path, answer);
    return answer;
  }

  process(nameStart: string): HostProcess | undefined {
    const processes = this.#processes ?? listClusterProcesses();
    this.#processes = processes;
    return processes.find((candidate) => candidate.name.startsWith(nameStart));
  }

  /** Whether flannel runs inside k3s. With --flannel-backend=none, k3s has a flanneld beside it like any cluster. */
  isK3s(): boolean {
    if (this.#directories.conf.startsWith(K3S_HOME)) return true;
    return this.process("flanneld") === undefined && this.#has(`${K3S_HOME}/agent/etc/flannel`);
  }

  isRke2(): boolean {
    return this.#has(`${RKE2_HOME}/agent`);
  }

  isMicroK8s(): boolean {
    return this.#directories.conf.startsWith(MICROK8S_HOME);
  }

  usesOpenRc(): boolean {
    return this.#has("/run/openrc");
  }

  hasOurDaemon(): boolean {
    return this.#has(daemonStatePath(DEFAULT_SUBNET_FILE)) && isDaemonRunning(daemonStatePath(DEFAULT_SUBNET_FILE));
  }

  /** Whether it is certain that neither flanneld nor k3s runs. */
  lacksDaemon(): boolean {
    if (this.hasOurDaemon() || this.process("flanneld") !== undefined || this.process("k3s") !== undefined)
      return false;
    // Whoever sees the kubelet also sees its pods, as on a node that is itself a container.
    return this.process("kubelet") !== undefined || seesAllProcesses();
  }

  /** Whether a daemon is seen that should make a route to each node. With some backends, a cloud's router has those. */
  routesToNodes(): boolean {
    const daemon = this.process("flanneld");
    if (daemon === undefined) return this.isK3s();
    const config = daemon.file(daemon.option("--net-config-path") || NET_CONF);
    return !["alloc", "extension", "-vpc", "gce"].some((backend) => config.includes(`${backend}"`));
  }

  k3sService(): string {
    const unit = this.process("k3s")?.unit ?? "";
    if (unit.startsWith("k3s")) return unit;
    return this.#has(`${K3S_HOME}/server`) ? "k3s" : "k3s-agent";
  }

  /** Returns the service that runs flanneld, or "" if that is probably a pod. */
  flanneldService(): string {
    const unit = this.process("flanneld")?.unit ?? "";
    if (unit.includes("flannel")) return unit;
    const isInstalled = UNIT_DIRECTORIES.some((directory) => this.#has(`${directory}/flanneld.service`));
    return isInstalled || this.hasOtherRuntime ? "flanneld" : "";
  }

  nodeName(): string {
    const ofDaemon = this.process("flanneld")?.variable("NODE_NAME") ?? "";
    const ofKubelet = this.process("kubelet")?.option("--hostname-override") ?? "";
    return this.knownNodeName || ofDaemon || (ofKubelet || hostName()).toLowerCase();
  }
}
