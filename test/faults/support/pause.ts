import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { toolPath } from "../../../scripts/tools/paths.ts";
import type { CallOptions, Reply, TestNode } from "../../support/index.ts";
import { strace, TRACE_FILE, type Step } from "./injection.ts";

const PID_FILE = "/run/paused-pid";

function holdsLock(pid: number) {
  const directory = `/proc/${pid}/fdinfo`;
  return readdirSync(directory).some((fd) => readFileSync(`${directory}/${fd}`, "utf8").includes("lock:"));
}

/**
 * Stops a call just after one of its steps, as a busy scheduler might, and runs `meanwhile`. If the call holds a lock
 * by then, or never gets there, `meanwhile` runs after it instead.
 */
export async function pausing<T>(
  node: TestNode,
  { call, ordinal }: Step,
  start: (options: CallOptions) => Promise<Reply>,
  meanwhile: () => T,
) {
  node.remove(TRACE_FILE);
  // With -D, the plugin keeps the shell's process id.
  const [name, ...options] = strace([call], "-D", "-e", `inject=${call}:signal=STOP:when=${ordinal}`);
  const tracer = [toolPath(name), ...options];
  let hasEnded = false;
  const running = start({
    wrapper: ["/bin/sh", "-c", `echo $$ >${PID_FILE}; exec "$@"`, "sh", ...tracer],
  });
  const ending = running.finally(() => (hasEnded = true));
  const isStopped = () => node.exists(TRACE_FILE) && node.read(TRACE_FILE).includes("stopped by SIGSTOP");
  while (!hasEnded && !isStopped()) await Promise.race([ending, sleep(2)]);
  if (hasEnded) return { reply: await ending, rival: meanwhile(), overlapped: false };

  const pid = Number(node.read(PID_FILE));
  const overlapped = !holdsLock(pid);
  const early = overlapped ? meanwhile() : undefined;
  process.kill(pid, "SIGCONT");
  return { reply: await ending, rival: overlapped ? (early as T) : meanwhile(), overlapped };
}
