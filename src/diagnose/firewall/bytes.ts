// Arithmetic on the bytes that rules compare.
import { unspecifiedAddress } from "../../ip/address.ts";
import { Prefix } from "../../ip/prefix.ts";

export function allOnes(length: number): Buffer {
  return Buffer.alloc(length).fill(0xff);
}

export function isAllZero(bytes: Buffer): boolean {
  return bytes.equals(Buffer.alloc(bytes.length));
}

/** Returns undefined if the mask has holes. */
export function prefixLengthOf(mask: Buffer): number | undefined {
  let length = 0;
  for (let i = 0; i < mask.length && length === i * 8; i++) length += Math.clz32(mask.readUInt8(i) ^ 0xff) - 24;
  const whole = Buffer.concat([mask, Buffer.alloc(16)]).subarray(0, 16);
  return new Prefix(unspecifiedAddress(6), length).mask().equals(whole) ? length : undefined;
}

/** Returns (bytes & mask) ^ xor, at the length of `mask`. Missing bytes count as zeros. */
export function masked(bytes: Buffer, mask: Buffer, xor: Buffer): Buffer {
  const result = Buffer.alloc(mask.length);
  for (let i = 0; i < mask.length; i++) {
    const kept = i < bytes.length ? bytes.readUInt8(i) & mask.readUInt8(i) : 0;
    result.writeUInt8(i < xor.length ? kept ^ xor.readUInt8(i) : kept, i);
  }
  return result;
}

export function reversedBytes(bytes: Buffer): Buffer {
  const result = Buffer.alloc(bytes.length);
  for (let i = 0; i < bytes.length; i++) result.writeUInt8(bytes.readUInt8(bytes.length - 1 - i), i);
  return result;
}

export function isWithin(value: Buffer, first: Buffer, last: Buffer): boolean {
  return Buffer.compare(value, first) >= 0 && Buffer.compare(value, last) <= 0;
}

/** Reads up to four bytes in host order. */
export function hostNumber(bytes: Buffer): number {
  return Buffer.concat([bytes, Buffer.alloc(4)]).readUInt32LE(0);
}
