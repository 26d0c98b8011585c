// Network sysctls, named by their path below /proc/sys/net, since an interface's name may hold dots.
import { openFile } from "./file.ts";
import { readText } from "./files.ts";
import { NETWORK_SYSCTLS } from "./host-proc.ts";

/** Returns undefined if this kernel has no such setting, or hides it. */
export function readSysctl(name: string): string | undefined {
  try {
    return readText(`${NETWORK_SYSCTLS}/${name}`, 256).trim();
  } catch {
    return undefined;
  }
}

function writeSysctl(name: string, value: string): void {
  using file = openFile(`${NETWORK_SYSCTLS}/${name}`, "write");
  file.writeAt(Buffer.from(value), 0);
}

/** Writes a value only if it differs. Some writes spin on the kernel's network lock or visit every interface. */
export function ensureSysctl(name: string, value: string): void {
  if (readSysctl(name) !== value) writeSysctl(name, value);
}

/** Writes a setting that a pod can do without, and ignores a failure. A host without IPv6 lacks IPv6's settings. */
export function trySysctl(name: string, value: string): void {
  try {
    writeSysctl(name, value);
  } catch {
    // Best effort.
  }
}
