// The files that install puts into the plugin directory.
import { SIGNATURE } from "../../cni/banner.ts";
import { readBytes, statusIfPresent } from "../../sys/files.ts";

export const TOOL = "flannelette";
/** The Node build is the largest, at about 150 MB. */
const SIZE_LIMIT = 512 * 1024 * 1024;

/** Empty for anything but a regular file. */
export function readBinary(path: string): Buffer {
  return statusIfPresent(path)?.isRegular === true ? readBytes(path, SIZE_LIMIT) : Buffer.alloc(0);
}

/** By content: running an unknown file as root, to ask it, would be reckless. */
export function isOurs(binary: Buffer): boolean {
  return binary.includes(Buffer.from(SIGNATURE));
}

export function isOursAt(path: string): boolean {
  return isOurs(readBinary(path));
}
