// A throwaway node in which a container runtime can run. Its PID namespace ends every daemon, shim and pod with it.
import { onTestFailed, onTestFinished } from "vitest";
import { openNode, type NodeOptions, type TestNode, TOOLS_PATH } from "../../support/index.ts";
import { PrivateCgroups } from "./cgroups.ts";

const FURNISH = `
  for directory in /var/log /var/cache /dev/shm; do mount -n -t tmpfs tmpfs $directory; done
  mkdir /run/tmp /run/logs
  rm -f /etc/resolv.conf /etc/containers /etc/containerd
  echo 'nameserver 127.0.0.1' >/etc/resolv.conf
  mount -n --make-rshared /`;

const ENV = { TMPDIR: "/run/tmp", HOME: "/run/tmp" };

export class Sandbox {
  readonly node: TestNode;
  readonly #cgroups: PrivateCgroups;

  constructor(node: TestNode, cgroups: PrivateCgroups) {
    this.node = node;
    this.#cgroups = cgroups;
  }

  /** Runs a runtime's command, within the sandbox's cgroups. */
  run(argv: string[], env = {}) {
    return this.node.run(this.#cgroups.confine(argv), { env: { ...ENV, ...env } });
  }

  /** The same, for a command that has to succeed; returns its stdout. */
  must(argv: string[], env = {}) {
    return this.node.must(this.#cgroups.confine(argv), { env: { ...ENV, ...env } });
  }

  /** Starts a daemon, with its output in /run/logs. */
  daemon(...argv: string[]) {
    this.daemonWithPath(TOOLS_PATH, ...argv);
  }

  daemonWithPath(path: string, ...argv: string[]) {
    const logged = ["sh", "-c", 'PATH=$0; exec "$@" >"/run/logs/$1" 2>&1', path, ...argv];
    this.node.start(this.#cgroups.confine(logged), { env: ENV });
  }

  /** The end of each daemon's log, without the lines that match `noise`. */
  logs(noise?: RegExp) {
    const tails = this.node.list("/run/logs").map((name) => {
      const lines = this.node.read(`/run/logs/${name}`).split("\n");
      return [`==> ${name} <==`, ...lines.filter((line) => !noise?.test(line)).slice(-30)];
    });
    return tails.flat().join("\n");
  }

  /** Returns once every daemon and container has ended. */
  close() {
    this.node.close();
    this.#cgroups.remove();
  }
}

/** Starts a sandbox that the caller closes. Its CNI_PATH and /etc/cni/net.d are empty. */
export async function openSandbox(options: NodeOptions = {}) {
  if (process.getuid!() !== 0) throw new Error("containerd, podman and kubelet need root");
  const node = await openNode({ ...options, pidNamespace: true, userNamespace: false });
  const cgroups = new PrivateCgroups();
  const sandbox = new Sandbox(node, cgroups);
  try {
    node.sh(FURNISH);
    cgroups.mountIn(node);
  } catch (error) {
    sandbox.close();
    throw error;
  }
  return sandbox;
}

/** Starts a sandbox that lasts until the current test ends, and prints its logs if that fails. */
export async function newSandbox(options: NodeOptions = {}) {
  const sandbox = await openSandbox(options);
  let logs = "";
  onTestFailed(() => console.error(logs));
  onTestFinished(() => {
    logs = sandbox.logs();
    sandbox.close();
  });
  return sandbox;
}
