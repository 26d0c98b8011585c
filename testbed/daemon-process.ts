// A daemon on a throwaway node, for the demo and the benchmark. It starts on a signal, so entering the node is not timed.
import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { findProgram } from "../scripts/lib/paths.ts";
import type { ThrowawayNode } from "./throwaway-node.ts";

export const NET_CONF = "/run/kube-flannel/net-conf.json";

const TIMEOUT_MS = 120_000;
const KEPT_LOG_LENGTH = 20_000;

export class DaemonProcess {
  readonly #process: ChildProcessWithoutNullStreams;
  #startedAt = 0;
  /** The end of what it has logged. */
  log = "";

  constructor(process: ChildProcessWithoutNullStreams) {
    this.#process = process;
    process.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.log = (this.log + text).slice(-KEPT_LOG_LENGTH);
    });
  }

  get pid(): number {
    return this.#process.pid ?? 0;
  }

  start(): void {
    this.#startedAt = performance.now();
    this.#process.stdin.end("\n");
  }

  /** Waits until `holds` is true, and returns the milliseconds since the start. It throws if the daemon ends first. */
  async until(what: string, holds: () => boolean, intervalMs = 1): Promise<number> {
    const deadline = performance.now() + TIMEOUT_MS;
    while (!holds()) {
      const hasEnded = this.#process.exitCode !== null || this.#process.signalCode !== null;
      if (hasEnded || performance.now() > deadline) {
        throw new Error(`flanneld ${hasEnded ? "ended" : "timed out"} before ${what}:\n${this.log.slice(-2000)}`);
      }
      await setTimeout(intervalMs);
    }
    return performance.now() - this.#startedAt;
  }

  async stop(): Promise<void> {
    if (this.#process.kill()) await once(this.#process, "exit");
  }
}

/** Writes a net-conf.json for vxlan, and gets `command` ready to start with the stock --ip-masq. */
export async function prepareDaemon(
  node: ThrowawayNode,
  network: string,
  [program = "", ...args]: readonly string[],
  env: Readonly<Record<string, string>>,
): Promise<DaemonProcess> {
  node.write(NET_CONF, JSON.stringify({ Network: network, Backend: { Type: "vxlan" } }));
  const gate = ["sh", "-c", 'echo; read -r _ && exec "$@"', "sh"];
  const child = node.start([...gate, findProgram(program), ...args, "--ip-masq", `--net-config-path=${NET_CONF}`], {
    env,
  });
  const daemon = new DaemonProcess(child);
  await Promise.race([once(child.stdout, "data"), once(child, "exit")]);
  return daemon;
}
