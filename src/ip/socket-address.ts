// An address and a port, as the socket calls take them.
import type { Address } from "./address.ts";

// sys/socket.h
const AF_INET = 2;
const AF_INET6 = 10;

/** Builds a struct sockaddr_in or sockaddr_in6. */
export function socketAddress(address: Address, port: number): Buffer {
  const isV4 = address.family === 4;
  const bytes = Buffer.alloc(isV4 ? 16 : 28);
  bytes.writeUInt16LE(isV4 ? AF_INET : AF_INET6, 0);
  bytes.writeUInt16BE(port, 2);
  address.bytes.copy(bytes, isV4 ? 4 : 8);
  return bytes;
}
