// Cgroups outlive namespaces, so a runtime under test gets a subtree of its own, sees nothing above it, and loses it after.
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { waitUntil, type TestNode } from "../../support/index.ts";
import { hireJanitor } from "./janitor.ts";

interface Hierarchy {
  /** Where it is mounted, on the machine and in the node alike. */
  mountPoint: string;
  mountOptions: string;
  /** Our subtree, below the mount point. */
  subtree: string;
}

const fields = (file: string, separator: string) =>
  readFileSync(file, "utf8")
    .trim()
    .split("\n")
    .map((line) => line.split(separator));

function hierarchies(name: string): Hierarchy[] {
  const mounts = fields("/proc/self/mounts", " ").filter(([, path]) => path.startsWith("/sys/fs/cgroup"));
  return fields("/proc/self/cgroup", ":").flatMap(([, controllers, current]) => {
    const type = controllers === "" ? "cgroup2" : "cgroup";
    const wanted = controllers.split(",").filter(Boolean);
    const mount = mounts.find((entry) => entry[2] === type && wanted.every((one) => entry[3].split(",").includes(one)));
    if (!mount) return [];
    return { mountPoint: mount[1], mountOptions: `-t ${type} -o ${mount[3]}`, subtree: join(current, name) };
  });
}

function removeTree(directory: string) {
  for (const entry of readdirSync(directory, { withFileTypes: true })) {
    if (entry.isDirectory()) removeTree(join(directory, entry.name));
  }
  waitUntil(`${directory} has no processes`, () => {
    try {
      rmdirSync(directory);
      return true;
    } catch (error) {
      if (error.code !== "EBUSY") throw error;
      return false;
    }
  });
}

const REMOVE_TREES = 'for tree; do [ ! -e "$tree" ] || find "$tree" -type d -delete || exit; done';

export class PrivateCgroups {
  readonly #hierarchies = hierarchies(`flannelette-test-${randomUUID()}`);
  readonly #directories = this.#hierarchies.map(({ mountPoint, subtree }) => join(mountPoint, subtree));
  readonly #dismissJanitor = hireJanitor("sh", "-c", REMOVE_TREES, "sh", ...this.#directories);

  /** Makes the subtrees, and mounts them as the node's /sys/fs/cgroup. */
  mountIn(node: TestNode) {
    for (const directory of this.#directories) {
      mkdirSync(directory);
      // A new version 1 cpuset has no CPUs, and takes no process until it has.
      for (const file of ["cpuset.cpus", "cpuset.mems"].filter((name) => existsSync(join(directory, name)))) {
        writeFileSync(join(directory, file), readFileSync(join(directory, "..", file)));
      }
    }
    const each = (line: (hierarchy: Hierarchy) => string) => this.#hierarchies.map(line).join("\n");
    const mountAll = each((h) => `mkdir -p ${h.mountPoint}; mount -n ${h.mountOptions} cgroup ${h.mountPoint}`);
    node.sh(
      `mount -n -t tmpfs tmpfs /sys/fs/cgroup
      ${mountAll}
      ${each((h) => `echo 0 >'${h.mountPoint}${h.subtree}/cgroup.procs'; umount -n ${h.mountPoint}`)}
      unshare --cgroup sh -ec "$1"`,
      mountAll,
    );
  }

  /** The same command, run at the root of the subtrees. */
  confine(argv: string[]) {
    const join = this.#hierarchies.map(({ mountPoint }) => `echo 0 >${mountPoint}/cgroup.procs`).join("; ");
    return ["sh", "-ec", `${join}; exec unshare --cgroup "$@"`, "sh", ...argv];
  }

  /** Waits for their processes to be gone, so close the node first. */
  remove() {
    for (const directory of this.#directories.filter(existsSync)) removeTree(directory);
    this.#dismissJanitor();
  }
}
