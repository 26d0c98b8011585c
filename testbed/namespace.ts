import { spawn, spawnSync, type ChildProcessWithoutNullStreams, type SpawnOptions } from "node:child_process";
import type { Holder } from "./holder.ts";
import { findProgram, TOOLS_PATH } from "../scripts/lib/paths.ts";

/** Sanitizer reports go to files, so that one from a grandchild or a forked child is not lost with its stderr. */
export const SANITIZER_LOG = "/run/sanitizer-report";

const TIMEOUT_MS = 120_000;
const MAX_OUTPUT_BYTES = 256 << 20;

export interface RunOptions {
  readonly input?: string | Uint8Array;
  /** Added to a minimal environment; `undefined` removes a variable. Nothing is inherited. */
  readonly env?: Readonly<Record<string, string | undefined>>;
  readonly timeoutMs?: number;
}

export interface Outcome {
  readonly status: number | null;
  readonly signal: NodeJS.Signals | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** A network namespace of a throwaway node, in which commands run. All of a node's namespaces share its files. */
export class Namespace {
  protected readonly holder: Holder;
  /** The namespace's path as seen inside the node; absent for the node's own. */
  readonly #mountedAt: string | undefined;

  constructor(holder: Holder, mountedAt?: string) {
    this.holder = holder;
    this.#mountedAt = mountedAt;
  }

  run(argv: readonly string[], options: RunOptions = {}): Outcome {
    const { status, signal, stdout, stderr, error } = spawnSync(findProgram("nsenter"), this.#enter(argv), {
      ...this.#spawnOptions(options),
      input: options.input ?? "",
      encoding: "utf8",
      timeout: options.timeoutMs ?? TIMEOUT_MS,
      maxBuffer: MAX_OUTPUT_BYTES,
    });
    // A command is free to exit without reading its input.
    if (error && !("code" in error && error.code === "EPIPE")) throw new Error(`${argv.join(" ")}: ${error.message}`);
    return { status, signal, stdout, stderr };
  }

  runAsync(argv: readonly string[], options: RunOptions = {}): Promise<Outcome> {
    const child = this.start(argv, { timeoutMs: TIMEOUT_MS, ...options });
    let stdout = "";
    let stderr = "";
    child.stdout.setEncoding("utf8").on("data", (text: string) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text));
    child.stdin.on("error", () => {}).end(options.input);
    return new Promise((resolve, reject) => {
      child.once("error", reject);
      child.once("close", (status, signal) => resolve({ status, signal, stdout, stderr }));
    });
  }

  /** Starts a command in the background. It is killed when the node closes or this process dies. */
  start(argv: readonly string[], options: RunOptions = {}): ChildProcessWithoutNullStreams {
    const [program = "", ...args] = argv;
    const tethered = ["setpriv", "--pdeathsig", "KILL", findProgram(program), ...args];
    const child = spawn(findProgram("nsenter"), this.#enter(tethered), {
      ...this.#spawnOptions(options),
      timeout: options.timeoutMs ?? 0,
    });
    this.holder.children.add(child);
    child.once("exit", () => this.holder.children.delete(child));
    return child;
  }

  /** Runs a command that has to succeed, and returns its stdout. */
  must(argv: readonly string[], options: RunOptions = {}): string {
    const { status, signal, stdout, stderr } = this.run(argv, options);
    if (status !== 0) throw new Error(`${argv.join(" ")} ended with ${signal ?? status}: ${stderr}${stdout}`);
    return stdout;
  }

  /** Runs a shell script that stops at its first failure; `args` become $1, $2 and so on. */
  sh(script: string, ...args: string[]): string {
    return this.must(["sh", "-ec", script, "sh", ...args]);
  }

  /** Runs each line as an `ip` command, all in one process. */
  ip(...lines: string[]): string {
    return this.must(["ip", "-batch", "-"], { input: lines.join("\n") + "\n" });
  }

  #enter([program = "", ...args]: readonly string[]): string[] {
    const { isolation, process } = this.holder;
    // The holder's pid may belong to another process by now.
    if (process.stdin.destroyed) throw new Error(`cannot run ${program}: the node is closed`);
    const proc = `/proc/${process.pid}`;
    return [
      `--mount=${proc}/ns/mnt`,
      `--net=${proc}/${this.#mountedAt === undefined ? "ns/net" : `root${this.#mountedAt}`}`,
      ...(isolation.userNamespace === false ? [] : [`--user=${proc}/ns/user`, "--preserve-credentials"]),
      ...(isolation.pidNamespace ? [`--pid=${proc}/ns/pid_for_children`] : []),
      ...(isolation.hostname === undefined ? [] : [`--uts=${proc}/ns/uts`, `--ipc=${proc}/ns/ipc`]),
      findProgram(program),
      ...args,
    ];
  }

  #spawnOptions(options: RunOptions): Omit<SpawnOptions, "stdio"> {
    const { user } = this.holder.isolation;
    // Leak detection is off: the plugin exits within milliseconds, and the detector cannot work under strace.
    const env = { PATH: TOOLS_PATH, ASAN_OPTIONS: `log_path=${SANITIZER_LOG}:detect_leaks=0`, ...options.env };
    return { cwd: "/", env, uid: user, gid: user, killSignal: "SIGKILL" };
  }
}
