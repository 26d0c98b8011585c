// Reading a node whose files are mounted at another place, as in a debugging container. Only chroot(2) makes the node's
// absolute symbolic links, such as k3s's plugins, lead to the node's files.
import { libc } from "#libc";
import { checked } from "./errno.ts";

let isInOtherRoot = false;

/** Returns the path to give the kernel. /proc and /sys describe our own namespaces, so they stay in the old root. */
export function pathToOpen(path: string): string {
  // The working directory stays at the original root, where a relative path starts.
  return isInOtherRoot && ["/proc/", "/sys/"].some((top) => `${path}/`.startsWith(top)) ? path.slice(1) : path;
}

function changeRoot(directory: string): void {
  checked(libc.chroot(Buffer.from(`${directory}\0`)), `chroot ${directory}`);
}

/** Makes an absolute directory the root. The working directory is lost, so make other paths absolute first. */
export function enterRoot(directory: string): void {
  process.chdir("/");
  changeRoot(directory);
  isInOtherRoot = true;
}

/** Does nothing unless `enterRoot` came before. */
export function leaveRoot(): void {
  if (isInOtherRoot) changeRoot(".");
  isInOtherRoot = false;
}
