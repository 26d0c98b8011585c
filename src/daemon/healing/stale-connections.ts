// Ends the daemon's own connections from an address that the host has lost. The kernel keeps them, and they would hang
// until their timeout, just when the store has to hear of the new address. Their owners see an end like any other.
import type { Address } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { addressFamily } from "../../netlink/route/address.ts";
import { listUnsorted } from "../../sys/files.ts";

declare function cGetsockname(fd: number, address: Uint8Array, size: Uint8Array): number;
declare function cGetpeername(fd: number, address: Uint8Array, size: Uint8Array): number;
declare function cShutdown(fd: number, how: number): number;

// sys/socket.h and netinet/in.h
const SHUT_RDWR = 2;
const NAME_BYTES = 28;

function isConnectedFrom(fd: number, address: Address): boolean {
  const name = Buffer.alloc(NAME_BYTES);
  const size = (): Buffer => Buffer.from([NAME_BYTES, 0, 0, 0]);
  if (cGetpeername(fd, name, size()) !== 0 || cGetsockname(fd, name, size()) !== 0) return false;
  const start = address.family === 4 ? 4 : 8;
  return (
    name.readUInt16LE(0) === addressFamily(address.family) &&
    name.subarray(start, start + address.bytes.length).equals(address.bytes)
  );
}

export function endConnectionsFrom(address: Address): void {
  try {
    for (const name of listUnsorted("/proc/self/fd")) {
      const fd = parseDecimal(name);
      if (isConnectedFrom(fd, address)) cShutdown(fd, SHUT_RDWR);
    }
  } catch {
    // Without a descriptor to spare for the list, the timeout has to do.
  }
}
