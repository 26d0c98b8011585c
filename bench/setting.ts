// What a reader needs to know about the machine.
import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { availableParallelism, cpus, loadavg, machine, release, totalmem } from "node:os";
import { findProgram } from "../scripts/lib/paths.ts";

/** linux/proc_ns.h */
const PROC_PID_INIT_INO = 0xeffffffc;

function firstLine(program: string, ...args: string[]): string {
  return execFileSync(findProgram(program), args, { encoding: "utf8" }).split("\n")[0] ?? "";
}

const filesystemOf = (directory: string): string => firstLine("findmnt", "-no", "FSTYPE", "--target", directory);

export function describeMachine(workspace: string): Record<string, string> {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return {
    Hardware: `${availableParallelism()} × ${cpus()[0]?.model ?? "unknown CPU"} (${machine()}), ${memory}`,
    System: `Linux ${release()}, state on ${filesystemOf(workspace)}, ${firstLine("iptables", "--version")}`,
    "Load average at the start": (loadavg()[0] ?? 0).toFixed(2),
  };
}

/** Why figures from here would not be those of a node. */
export function objections(workspace: string): string[] {
  const found: string[] = [];
  if (["tmpfs", "ramfs"].includes(filesystemOf(workspace))) found.push("the checkout is in memory, not on a disk");
  if (statSync("/proc/self/ns/pid").ino !== PROC_PID_INIT_INO) found.push("this is not the initial PID namespace");
  return found;
}
