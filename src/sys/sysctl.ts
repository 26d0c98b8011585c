// Network sysctls, named by their path below /proc/sys/net, since an interface's name may hold dots.
import { openFile } from "./file.ts";
import { readText } from "./files.ts";

/** Undefined if this kernel has no such setting, or hides it. */
export function readSysctl(name: string): string | undefined {
  try {
    return readText(`/proc/sys/net/${name}`, 256).trim();
  } catch {
    return undefined;
  }
}

function writeSysctl(name: string, value: string): void {
  using file = openFile(`/proc/sys/net/${name}`, "write");
  file.writeAt(Buffer.from(value), 0);
}

/** It reads first: some writes spin on the kernel's network lock or visit every interface, even to change nothing. */
export function ensureSysctl(name: string, value: string): void {
  if (readSysctl(name) !== value) writeSysctl(name, value);
}

/** For a setting that a pod can do without. Those of IPv6 are missing where it is switched off. */
export function trySysctl(name: string, value: string): void {
  try {
    writeSysctl(name, value);
  } catch {
    // Best effort.
  }
}
