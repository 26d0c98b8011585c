// Namespaces end with the test's process, but cgroups and files do not. A janitor removes those after Ctrl-C or a crash.
import { spawn } from "node:child_process";

// It has to try again while the node's processes are still dying.
const SCRIPT = 'read dismissed || for try in $(seq 100); do sleep 0.2; "$@" && break; done';

/** Has `argv` run if this process ends before the function that is returned has been called. */
export function hireJanitor(...argv: string[]) {
  const janitor = spawn("sh", ["-c", SCRIPT, "sh", ...argv], { detached: true, stdio: ["pipe", "ignore", "ignore"] });
  janitor.unref();
  return () => void janitor.stdin.end("\n");
}
