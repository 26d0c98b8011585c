// The plugin calls that are changing the node. Their pods are half made or half removed, which is no drift.
import { parseDecimal } from "../../ip/digits.ts";
import { SystemError } from "../../sys/errno.ts";
import { listDirectory, readText, statusIfPresent } from "../../sys/files.ts";
import { isOwnNamespace } from "../../sys/namespace.ts";

const MAX_PROC_FILE_BYTES = 1024 * 1024;
/** The kernel keeps this many bytes of a program's name. */
const PROCESS_NAME_MAX = 15;
/** /proc counts time in hundredths of a second on every architecture that we build for. */
const TICKS_PER_SECOND = 100;
/** A call that has run for longer than this, and has not yet spoken to the kernel, is only waiting for its input. */
export const MAX_START_SECONDS = 5;

export interface RunningCall {
  readonly containerId: string;
  /** False for a call that is stopped, or has taken long already, so that waiting for it is in vain. */
  readonly mayEndSoon: boolean;
}

/** The kernel lists the netlink sockets of our namespace, and gives a process's first one the process's id. */
function hasNetlinkSocket(pid: string): boolean {
  const rows = readText("/proc/self/net/netlink", MAX_PROC_FILE_BYTES).split("\n");
  return rows.some((row) => row.split(" ").filter((word) => word !== "")[2] === pid);
}

/** Describes a process, if it is a call that adds a container to this node or deletes one from it. */
function callOf(pid: string, programs: readonly string[]): RunningCall | undefined {
  const name = readText(`/proc/${pid}/comm`, MAX_PROC_FILE_BYTES).trim();
  if (!programs.some((program) => program.slice(0, PROCESS_NAME_MAX) === name)) return undefined;
  const variables = readText(`/proc/${pid}/environ`, MAX_PROC_FILE_BYTES).split("\0");
  const valueOf = (key: string): string => variables.find((entry) => entry.startsWith(key))?.slice(key.length) ?? "";
  if (!["ADD", "DEL"].includes(valueOf("CNI_COMMAND="))) return undefined;
  // A call steps into its pod's namespace for a moment. In any other but ours, it works on another node.
  const place = `/proc/${pid}/ns/net`;
  if (!isOwnNamespace(place) && statusIfPresent(place)?.inode !== statusIfPresent(valueOf("CNI_NETNS="))?.inode)
    return undefined;
  // These fields follow the program's name, which may hold spaces. The first is the state, and the 20th the start time.
  const fields = (readText(`/proc/${pid}/stat`, MAX_PROC_FILE_BYTES).split(") ").pop() ?? "").split(" ");
  const uptime = Number(readText("/proc/uptime", MAX_PROC_FILE_BYTES).split(" ")[0] ?? "");
  const isYoung = uptime - parseDecimal(fields[19] ?? "") / TICKS_PER_SECOND < MAX_START_SECONDS;
  if (!isYoung && !hasNetlinkSocket(pid)) return undefined;
  return { containerId: valueOf("CNI_CONTAINERID="), mayEndSoon: isYoung && (fields[0] ?? "").toUpperCase() !== "T" };
}

/** Returns the calls of these plugins that are changing the node. From inside a container, none are seen. */
export function listRunningCalls(plugins: readonly string[]): RunningCall[] {
  const calls: RunningCall[] = [];
  for (const name of listDirectory("/proc")) {
    try {
      const call = parseDecimal(name) < 0 ? undefined : callOf(name, plugins);
      if (call !== undefined) calls.push(call);
    } catch (error) {
      // The process has ended, or is another user's.
      if (!(error instanceof SystemError)) throw error;
    }
  }
  return calls;
}
