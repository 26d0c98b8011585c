// The files that install puts into the plugin directory.
import { SIGNATURE } from "../../cni/banner.ts";
import { readBytes, statusIfPresent } from "../../sys/files.ts";

export const TOOL = "flannelette";
/** The Node build is the largest, at about 150 MB. */
const MAX_BINARY_BYTES = 512 * 1024 * 1024;

/** Returns a regular file's bytes, and none for anything else. */
export function readBinary(path: string): Buffer {
  return statusIfPresent(path)?.isRegular === true ? readBytes(path, MAX_BINARY_BYTES) : Buffer.alloc(0);
}

/** Recognises our binary by its content, since running an unknown file as root would be reckless. */
export function isOurs(binary: Buffer): boolean {
  return binary.includes(Buffer.from(SIGNATURE));
}

export function isOursAt(path: string): boolean {
  return isOurs(readBinary(path));
}
