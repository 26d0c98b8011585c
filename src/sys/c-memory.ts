// Values as C has them. Only the daemon's build binds the call in this file.

declare function cCopyFromPointer(into: Uint8Array, pointer: Uint8Array, size: number): void;

export const POINTER_SIZE = 8;

export function cString(text: string): Buffer {
  return Buffer.from(`${text}\0`);
}

/** The text that C has written to the start of a buffer. */
export function fromCString(buffer: Buffer): string {
  const end = buffer.indexOf(0);
  return buffer.toString("utf8", 0, end < 0 ? buffer.length : end);
}

/** Copies the start of the struct that a C function returned a pointer to. Returns undefined for a null pointer. */
export function dereference(pointer: Buffer, size: number): Buffer | undefined {
  if (pointer.readUInt32LE(0) === 0 && pointer.readUInt32LE(4) === 0) return undefined;
  const copy = Buffer.alloc(size);
  cCopyFromPointer(copy, pointer, size);
  return copy;
}
