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
/** A call that has run for longer than this is stuck, and no longer excuses what is wrong with its pod. */
export const MAX_CALL_SECONDS = 5;

function secondsSinceStart(pid: string): number {
  // The fields are counted from the end of the program's name, which may hold spaces. The start time is the 22nd.
  const fields = (readText(`/proc/${pid}/stat`, MAX_PROC_FILE_BYTES).split(") ").pop() ?? "").split(" ");
  const uptime = Number(readText("/proc/uptime", MAX_PROC_FILE_BYTES).split(" ")[0] ?? "");
  return uptime - parseDecimal(fields[19] ?? "") / TICKS_PER_SECOND;
}

/** Returns the container that a process is adding to this node or deleting from it, if it is such a call. */
function containerChangedBy(pid: string, programs: readonly string[]): string | undefined {
  try {
    const name = readText(`/proc/${pid}/comm`, MAX_PROC_FILE_BYTES).trim();
    if (!programs.some((program) => program.slice(0, PROCESS_NAME_MAX) === name)) return undefined;
    const variables = readText(`/proc/${pid}/environ`, MAX_PROC_FILE_BYTES).split("\0");
    const valueOf = (key: string): string => variables.find((entry) => entry.startsWith(key))?.slice(key.length) ?? "";
    if (!["ADD", "DEL"].includes(valueOf("CNI_COMMAND="))) return undefined;
    // A call steps into its pod's namespace for a moment. In any other but ours, it works on another node.
    const place = `/proc/${pid}/ns/net`;
    const isInPod = statusIfPresent(place)?.inode === statusIfPresent(valueOf("CNI_NETNS="))?.inode;
    const isHere = isInPod || isOwnNamespace(place);
    return isHere && secondsSinceStart(pid) < MAX_CALL_SECONDS ? valueOf("CNI_CONTAINERID=") : undefined;
  } catch (error) {
    // The process has ended, or is another user's.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

/** Returns the ids of the containers that one of these plugins is working on. From inside a container, none are seen. */
export function containersBeingChanged(plugins: readonly string[]): Set<string> {
  const containers = new Set<string>();
  for (const name of listDirectory("/proc")) {
    const container = parseDecimal(name) < 0 ? undefined : containerChangedBy(name, plugins);
    if (container !== undefined) containers.add(container);
  }
  return containers;
}
