// Network sysctls, named by their path below /proc/sys/net, since an interface's name may hold dots.
import { openFile } from "./file.ts";
import { readText } from "./paths.ts";

/** Undefined if this kernel has no such setting, or hides it. */
export function readSysctl(name: string): string | undefined {
  try {
    return readText(`/proc/sys/net/${name}`, 256).trim();
  } catch {
    return undefined;
  }
}

/** Where /proc/sys is read-only, it is enough that the value is right already. */
export function setSysctl(name: string, value: string): void {
  try {
    using file = openFile(`/proc/sys/net/${name}`, "write");
    file.writeAt(Buffer.from(value), 0);
  } catch (error) {
    if (readSysctl(name) !== value) throw error;
  }
}

/** For a setting that a pod can do without. Those of IPv6 are missing where it is switched off. */
export function trySysctl(name: string, value: string): void {
  try {
    setSysctl(name, value);
  } catch {
    // Best effort.
  }
}
