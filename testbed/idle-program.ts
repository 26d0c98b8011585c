// A process that only has a program's name, for tests of what looks for that program.
import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { readFileSync } from "node:fs";
import type { ThrowawayNode } from "./throwaway-node.ts";
import { waitUntil } from "./wait.ts";

/** Returns once the process has its name. It waits for input, and so ends with the node. */
export function startIdleProgram(
  node: ThrowawayNode,
  name: string,
  args: readonly string[] = [],
  env: Readonly<Record<string, string>> = {},
): ChildProcessWithoutNullStreams {
  const script = 'mkdir -p /run/idle; ln -sf /bin/sh "/run/idle/$0"; exec "/run/idle/$0" -c "read -r _" "$0" "$@"';
  const child = node.start(["sh", "-ec", script, name, ...args], { env });
  waitUntil(`${name} runs`, () => readFileSync(`/proc/${child.pid}/comm`, "utf8") === `${name}\n`);
  return child;
}
