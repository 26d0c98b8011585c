// The plugin calls that are under way on the node. Their pods are half made or half removed, and that is no fault.
import { parseDecimal } from "../../ip/digits.ts";
import { SystemError } from "../../sys/errno.ts";
import { listDirectory, readText } from "../../sys/files.ts";

const VARIABLE = "CNI_CONTAINERID=";
const SIZE_LIMIT = 1024 * 1024;

/** The kernel keeps this many bytes of a program's name. */
const PROCESS_NAME_MAX = 15;

function containerOf(pid: string, programs: readonly string[]): string | undefined {
  try {
    const name = readText(`/proc/${pid}/comm`, SIZE_LIMIT).trim();
    if (!programs.some((program) => program.slice(0, PROCESS_NAME_MAX) === name)) return undefined;
    const variables = readText(`/proc/${pid}/environ`, SIZE_LIMIT).split("\0");
    return variables.find((variable) => variable.startsWith(VARIABLE))?.slice(VARIABLE.length);
  } catch (error) {
    // The process has ended, or is another user's.
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

/** The ids of the containers for which one of these plugins is running. From inside a container, none are seen. */
export function containersBeingChanged(plugins: readonly string[]): Set<string> {
  const containers = new Set<string>();
  for (const name of listDirectory("/proc")) {
    const container = parseDecimal(name) < 0 ? undefined : containerOf(name, plugins);
    if (container !== undefined) containers.add(container);
  }
  return containers;
}
