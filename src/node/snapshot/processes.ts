// The programs of a cluster that run in this network namespace: flanneld, the kubelet, kube-proxy and k3s.
import { parseDecimal } from "../../ip/digits.ts";
import { SystemError } from "../../sys/errno.ts";
import { listDirectory, readText, statusIfPresent } from "../../sys/files.ts";

const MAX_PROC_FILE_BYTES = 1024 * 1024;

/** Releases add to these names, as in flanneld-amd64 and k3s-agent. MicroK8s runs its kubelet inside kubelite. */
const PROGRAMS: readonly string[] = ["flanneld", "kubelet", "kubelite", "kube-proxy", "k3s"];

/** Returns "" if the process has ended, or is another user's. */
function readOf(pid: string, file: string): string {
  try {
    return readText(`/proc/${pid}/${file}`, MAX_PROC_FILE_BYTES);
  } catch (error) {
    if (error instanceof SystemError) return "";
    throw error;
  }
}

export class HostProcess {
  readonly name: string;
  readonly #pid: string;
  readonly #arguments: readonly string[];
  readonly #variables: readonly string[];
  /** The systemd service that it runs in, or "". */
  readonly unit: string;

  constructor(pid: string, name: string) {
    const groups = readOf(pid, "cgroup").split("\n").join("/").split("/");
    this.name = name;
    this.#pid = pid;
    this.#arguments = readOf(pid, "cmdline").split("\0");
    this.#variables = readOf(pid, "environ").split("\0");
    this.unit = groups.filter((group) => group.endsWith(".service")).pop() ?? "";
  }

  /** Returns "" for a variable that is not set. */
  variable(key: string): string {
    return this.#variables.find((entry) => entry.startsWith(`${key}=`))?.slice(key.length + 1) ?? "";
  }

  /** Reads a file as the process sees it, which may be in a container. Returns "" if that cannot be done. */
  file(path: string): string {
    return readOf(this.#pid, `root/${path}`);
  }

  /** Returns the value of `--name=value` or `--name value`, or "". */
  option(name: string): string {
    const position = this.#arguments.findIndex((word) => word === name || word.startsWith(`${name}=`));
    if (position < 0) return "";
    return (this.#arguments[position] ?? "").slice(name.length + 1) || (this.#arguments[position + 1] ?? "");
  }
}

/** Identifies a process's network namespace by one of its files in /proc, which unlike ns/net every user may look at. */
function networkOf(pid: string): number {
  try {
    return statusIfPresent(`/proc/${pid}/net/dev`)?.inode ?? -1;
  } catch (error) {
    if (error instanceof SystemError) return -1;
    throw error;
  }
}

export function listClusterProcesses(): HostProcess[] {
  const own = networkOf("self");
  const processes: HostProcess[] = [];
  for (const pid of listDirectory("/proc")) {
    const name = parseDecimal(pid) < 0 ? "" : readOf(pid, "comm").trim();
    if (PROGRAMS.some((program) => name.startsWith(program)) && networkOf(pid) === own)
      processes.push(new HostProcess(pid, name));
  }
  return processes;
}

/** Whether /proc shows every process of the machine. Only then does it show the kernel's first thread. */
export function seesAllProcesses(): boolean {
  return readOf("2", "comm").trim() === "kthreadd";
}
