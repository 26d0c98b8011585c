import { Address, parseAddress } from "./address.ts";
import { parseDecimal } from "./digits.ts";

/** An address with a prefix length. Host bits are kept: 10.244.1.2/24 is a pod's address, 10.244.1.0/24 its subnet. */
export class Prefix {
  readonly address: Address;
  readonly length: number;
  readonly text: string;

  constructor(address: Address, length: number) {
    this.address = address;
    this.length = length;
    this.text = `${address.text}/${length}`;
  }

  hostBits(): number {
    return this.address.bytes.length * 8 - this.length;
  }

  #maskByte(position: number): number {
    const bits = Math.min(Math.max(this.length - position * 8, 0), 8);
    return (0xff00 >> bits) & 0xff;
  }

  #mapBytes(combine: (byte: number, mask: number) => number): Buffer {
    const bytes = Buffer.alloc(this.address.bytes.length);
    for (let i = 0; i < bytes.length; i++) {
      bytes.writeUInt8(combine(this.address.bytes.readUInt8(i), this.#maskByte(i)), i);
    }
    return bytes;
  }

  mask(): Buffer {
    return this.#mapBytes((_byte, mask) => mask);
  }

  first(): Address {
    return new Address(this.#mapBytes((byte, mask) => byte & mask));
  }

  /** For IPv4, the broadcast address. */
  last(): Address {
    return new Address(this.#mapBytes((byte, mask) => byte | (mask ^ 0xff)));
  }

  /** The same prefix without its host bits. */
  network(): Prefix {
    return new Prefix(this.first(), this.length);
  }

  contains(address: Address): boolean {
    if (address.family !== this.address.family) return false;
    for (let i = 0; i < address.bytes.length; i++) {
      if (((address.bytes.readUInt8(i) ^ this.address.bytes.readUInt8(i)) & this.#maskByte(i)) !== 0) return false;
    }
    return true;
  }

  covers(other: Prefix): boolean {
    return this.length <= other.length && this.contains(other.address);
  }

  overlaps(other: Prefix): boolean {
    return this.contains(other.address) || other.contains(this.address);
  }
}

export function parsePrefix(text: string): Prefix | undefined {
  const slash = text.indexOf("/");
  const address = slash < 0 ? undefined : parseAddress(text.slice(0, slash));
  if (address === undefined) return undefined;
  const mapped = address.family === 4 && text.includes(":");
  const length = parseDecimal(text.slice(slash + 1)) - (mapped ? 96 : 0);
  return length < 0 || length > address.bytes.length * 8 ? undefined : new Prefix(address, length);
}
