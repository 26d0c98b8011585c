// A daemon running on a node: ours, or upstream's.
import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { expect, onTestFailed, onTestFinished, vi } from "vitest";
import { CHECKOUT } from "../../../scripts/lib/paths.ts";
import { SANITIZER_LOG } from "../../../testbed/namespace.ts";
import { SUBNET_FILE } from "../../../testbed/network.ts";
import { eventually, type LanNode } from "./lan.ts";
import { request } from "./request.ts";

/** FLANNELETTE_DAEMON=dist/flanneld-sanitize runs every test on that build. */
export const DAEMON = resolve(CHECKOUT, process.env.FLANNELETTE_DAEMON ?? "dist/flanneld");
export const SANITIZED_DAEMON = join(CHECKOUT, "dist/flanneld-sanitize");
export const UPSTREAM_DAEMON = process.env.FLANNELETTE_UPSTREAM_FLANNELD;

export const HEALTH_PORT = 8081;
export const NET_CONF = "/run/kube-flannel/net-conf.json";

export const ALLOC = { Network: "10.244.0.0/16", Backend: { Type: "alloc" } };
export const VXLAN = { Network: "10.244.0.0/16", Backend: { Type: "vxlan" } };
export const DUAL_STACK = { EnableIPv6: true, IPv6Network: "fd00:10:244::/48" };

/** What a store gives a daemon, and what a test may add. */
export interface Launch {
  args?: string[];
  env?: Record<string, string | undefined>;
  /** The content of net-conf.json. Text and bytes are written as they are. Default: ALLOC. */
  config?: object | string | Uint8Array;
  binary?: string;
  /** A command that runs the daemon, such as an emulator. */
  wrapper?: string[];
}

export class Flanneld {
  readonly node: LanNode;
  readonly process: ChildProcessWithoutNullStreams;
  /** Gives the exit status, or the name of the signal. */
  readonly ended: Promise<number | string>;
  log = "";
  #hasEnded = false;

  constructor(node: LanNode, argv: string[], env: Launch["env"]) {
    this.node = node;
    this.process = node.start(argv, { env });
    this.process.stderr.setEncoding("utf8").on("data", (text) => (this.log += text));
    this.ended = new Promise((resolve) => this.process.once("close", (status, signal) => resolve(status ?? signal!)));
    this.ended.then(() => (this.#hasEnded = true));
  }

  get pid() {
    return this.process.pid!;
  }

  lines(pattern: string | RegExp) {
    return this.log
      .split("\n")
      .filter((line) => (pattern instanceof RegExp ? pattern.test(line) : line.includes(pattern)));
  }

  /** Waits for a condition, but not for a daemon that has ended. */
  async until<T>(attempt: () => T | Promise<T>) {
    await vi
      .waitUntil(
        async () =>
          this.#hasEnded ||
          (await Promise.try(attempt).then(
            () => true,
            () => false,
          )),
        {
          timeout: 120_000,
          interval: 10,
        },
      )
      .catch(() => {});
    return attempt();
  }

  /** Waits until `count` lines of the log match, and returns the last of those. */
  logs(pattern: string | RegExp, count = 1) {
    return this.until(() => this.lines(pattern)[count - 1] ?? expect.fail(`the log lacks ${pattern} (${count})`));
  }

  async get(path: string, host = this.node.address) {
    return request({ socketPath: await this.node.lan.wayTo(host, HEALTH_PORT), path });
  }

  async ready() {
    await this.until(async () => expect((await this.get("/readyz")).status).toBe(200));
  }

  /** Each series of /metrics with its value, without the prefix that all names share. */
  async metrics(host = this.node.address) {
    const lines = (await this.get("/metrics", host)).body.split("\n").filter((line) => /^\w/.test(line));
    const samples = lines.map((line) => /^flannelette_(.*) (\S+)$/.exec(line)!);
    return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
  }

  /** The ids of its present findings of one severity. */
  async findings(severity: "problem" | "warning") {
    const pattern = new RegExp(`^findings\\{id="(.*)",severity="${severity}"`);
    return Object.keys(await this.metrics()).flatMap((series) => pattern.exec(series)?.[1] ?? []);
  }

  /** Waits until the daemon is alive but not ready. */
  async unready() {
    await this.until(async () => expect((await this.get("/readyz")).status).toBe(503));
    expect((await this.get("/healthz")).status).toBe(200);
  }

  /** Waits until the latest choice of peers has this outcome. */
  async hasPeers(accepted: number, refused = 0) {
    await this.until(() => expect(this.lines("peers: ").at(-1)).toContain(` ${accepted} accepted, ${refused} refused`));
  }

  /** The number of syncs that have started. */
  get syncs() {
    return this.lines("sync starts").length;
  }

  subnetFile() {
    return this.node.read(SUBNET_FILE);
  }

  stop(signal: NodeJS.Signals = "SIGTERM") {
    this.process.kill(signal);
    return this.ended;
  }

  /** A figure of /proc/PID/status in kB, such as VmRSS. */
  memory(field: string) {
    return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${this.pid}/status`, "utf8"))![1]);
  }

  descriptors() {
    return readdirSync(`/proc/${this.pid}/fd`).length;
  }

  children() {
    return readFileSync(`/proc/${this.pid}/task/${this.pid}/children`, "utf8").split(" ").filter(Boolean).map(Number);
  }

  /** Throws if the daemon or one of its children has crashed. */
  async assertNoCrash() {
    const reports = this.node.list("/run").filter((name) => name.startsWith(basename(SANITIZER_LOG)));
    // The sanitizer warns of the engine's coroutines whenever YAML is read.
    const text = reports.map((name) => this.node.read(`/run/${name}`)).join("");
    expect(text.replace(/^.*support makecontext.*\n/gm, "")).toBe("");
    if (this.#hasEnded) expect([0, 1, "SIGKILL", "SIGHUP"]).toContain(await this.ended);
  }
}

/**
 * Starts a daemon that lasts until the current test ends, with /healthz, a detailed log, and short pauses between
 * attempts. Later launches add to earlier ones. A failed test prints the log.
 */
export function startFlanneld(node: LanNode, ...launches: Launch[]) {
  const { binary = DAEMON, config = ALLOC, wrapper = [] }: Launch = Object.assign({}, ...launches);
  if (!existsSync(binary)) throw new Error(`${binary} is missing; "npm test" builds it`);
  node.write(NET_CONF, typeof config === "string" || config instanceof Uint8Array ? config : JSON.stringify(config));
  const args = [`--net-config-path=${NET_CONF}`, `--healthz-port=${HEALTH_PORT}`, "-v=1"];
  const daemon = new Flanneld(
    node,
    [...wrapper, binary, ...args, ...launches.flatMap((launch) => launch.args ?? [])],
    Object.assign({ FLANNELETTE_RETRY_MAX_MS: "50" }, ...launches.map((launch) => launch.env)),
  );
  onTestFailed(() => console.log(`${node.name}: ${binary}\n${daemon.log.slice(-6000)}`));
  // Some releases of upstream panic as they stop.
  if (binary !== UPSTREAM_DAEMON) onTestFinished(() => daemon.assertNoCrash());
  return daemon;
}

export async function startUpstream(node: LanNode, ...launches: Launch[]) {
  const daemon = startFlanneld(node, ...launches, { binary: UPSTREAM_DAEMON });
  await daemon.logs("Running backend");
  return daemon;
}

/** Runs a daemon that has to refuse to start, and returns its log. */
export async function refusalOf(node: LanNode, ...launches: Launch[]) {
  const daemon = startFlanneld(node, ...launches);
  await eventually(() => expect(daemon.log).toMatch(/ error: | starts, with /));
  expect(daemon.log).not.toContain(" starts, with ");
  expect(await daemon.ended).toBe(1);
  expect(node.exists(SUBNET_FILE)).toBe(false);
  return daemon.log;
}

export const NODES_FILE = "/run/flannel-nodes";

/** Writes the file store of a node, and says how to use it. By default it lists just that node. */
export function fileStore(
  node: LanNode,
  text: string | Uint8Array = `${node.name} ${node.address} ${node.subnet}\n`,
): Launch {
  node.write(NODES_FILE, text);
  return { env: { FLANNELETTE_NODES_FILE: NODES_FILE } };
}
