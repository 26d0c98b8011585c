// Random bytes straight from the kernel. A generator in this process would repeat itself in every forked child.
import { checked } from "./errno.ts";

declare function cGetrandom(into: Uint8Array, flags: number): number;

/** Waits until the kernel's generator is seeded. Up to 256 bytes always come at once. */
export function kernelRandomBytes(count: number): Buffer {
  const bytes = Buffer.alloc(count);
  if (checked(cGetrandom(bytes, 0), "get random bytes") !== count) throw new Error("get random bytes: too few came");
  return bytes;
}
