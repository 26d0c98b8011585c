// What a daemon and its children use, as /proc tells it.
import { readdirSync, readFileSync, readlinkSync } from "node:fs";

/** /proc counts processor time in hundredths of a second on every architecture that we build for. */
const MS_PER_TICK = 10;

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, "utf8");

function bytesIn(text: string, field: string): number {
  return 1024 * Number(new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(text)?.[1] ?? 0);
}

/** Returns the processor time of a process and of the children that it has reaped. */
export function processorMs(pid: number): number {
  const fields = read(pid, "stat").split(") ").at(-1)?.split(" ") ?? [];
  return MS_PER_TICK * fields.slice(11, 15).reduce((total, ticks) => total + Number(ticks), 0);
}

export function residentBytes(pid: number): number {
  return bytesIn(read(pid, "status"), "VmRSS");
}

/** A process or a thread that ends while it is being read counts as nothing. */
function unlessGone(measure: () => number): number {
  try {
    return measure();
  } catch {
    return 0;
  }
}

function privateBytesOfDescendants(pid: number): number {
  const threads = readdirSync(`/proc/${pid}/task`);
  const ofChild = (child: number): number => {
    // Go starts a program with vfork, and until the exec the child shows all of its parent's memory as its own.
    if (threads.length > 1 && readlinkSync(`/proc/${child}/exe`) === readlinkSync(`/proc/${pid}/exe`)) return 0;
    const pages = read(child, "smaps_rollup");
    return bytesIn(pages, "Private_Clean") + bytesIn(pages, "Private_Dirty") + privateBytesOfDescendants(child);
  };
  const ofThread = (thread: string): number => {
    const children = read(pid, `task/${thread}/children`).split(" ").filter(Boolean);
    return children.reduce((total, child) => total + unlessGone(() => ofChild(Number(child))), 0);
  };
  return threads.reduce((total, thread) => total + unlessGone(() => ofThread(thread)), 0);
}

/** Returns the memory of all of a daemon's processes now, or the most that the first has ever had, if that is more. */
export function footprintBytes(pid: number): number {
  const status = read(pid, "status");
  return Math.max(
    bytesIn(status, "VmHWM"),
    bytesIn(status, "VmRSS") + unlessGone(() => privateBytesOfDescendants(pid)),
  );
}

/** Counts the IPv4 routes of all tables in the network namespace of a process, without a dump. */
export function routeCount(pid: number): number {
  return Number(/Prefixes:\s+(\d+)/.exec(read(pid, "net/fib_triestat"))?.[1]);
}
