// Structs for the few system calls that take pointers to further memory.

import { POINTER_SIZE } from "../sys/c-memory.ts";

declare function cAddressOf(bytes: Uint8Array, same: Uint8Array, size: number, pointer: Uint8Array): void;

/** Writes the address of `target` into a struct. The caller keeps `target` alive for as long as the struct is in use. */
export function writePointer(struct: Buffer, offset: number, target: Buffer): void {
  cAddressOf(target, target, 0, struct.subarray(offset, offset + POINTER_SIZE));
}
