// The ports on which programs listen, as /proc lists them for the current network namespace.
import { isOutOfReach } from "../../attachments/veths/namespace-finder.ts";
import { Address, type Family } from "../../ip/address.ts";
import { parseHex } from "../../ip/digits.ts";
import { namespaceId, NO_NAMESPACE } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { openIfPresent } from "../../sys/file.ts";
import { listDirectory } from "../../sys/files.ts";
import { openNamespace } from "../../sys/namespace.ts";
import { streamReader } from "../../sys/process.ts";

export interface Listener {
  readonly protocol: "tcp" | "udp";
  /** The address is unspecified for a socket that listens on all. */
  readonly address: Address;
  readonly port: number;
}

const MOUNTED_NAMESPACES = "/run/netns";

/** linux/tcp_states.h. A UDP socket without a peer counts as closed. */
const TCP_LISTEN = "0A";
const TCP_CLOSE = "07";

/** From here on, a UDP socket without a peer is probably a client's. */
const FIRST_EPHEMERAL_PORT = 32768;

/** A busy node lists megabytes of connections, but its listeners come first. */
const MAX_READ_BYTES = 32768;
const READ_TIMEOUT_MS = 5000;

function firstLines(path: string): string[] {
  const opened = openIfPresent(path, "read");
  if (opened === undefined) return [];
  using file = opened;
  const read = streamReader(file.fd, path, READ_TIMEOUT_MS);
  const bytes = Buffer.alloc(MAX_READ_BYTES);
  let length = 0;
  for (let count = 1; count > 0 && length < MAX_READ_BYTES; length += count) count = read(bytes.subarray(length));
  return bytes.toString("latin1", 0, length).split("\n").slice(1, -1);
}

/** Reads an address that is written as words of four bytes in the host's order. */
function addressIn(hex: string): Address {
  const bytes = Buffer.from(hex, "hex");
  for (let offset = 0; offset < bytes.length; offset += 4) bytes.writeUInt32BE(bytes.readUInt32LE(offset), offset);
  const isMappedIpv4 = hex.startsWith("0000000000000000FFFF0000");
  return new Address(isMappedIpv4 ? bytes.subarray(12) : bytes);
}

function addListeners(listeners: Listener[], protocol: "tcp" | "udp", file: string): void {
  for (const line of firstLines(`/proc/thread-self/net/${file}`)) {
    // The row's number, the local end, the remote end and the state.
    const words = line.trim().split(" ", 4);
    const local = (words[1] ?? "").split(":");
    const port = parseHex(local[1] ?? "");
    const state = words[3] ?? "";
    if (protocol === "tcp" ? state !== TCP_LISTEN : state !== TCP_CLOSE || port >= FIRST_EPHEMERAL_PORT) continue;
    const address = addressIn(local[0] ?? "");
    if (port > 0 && !address.isLoopback()) listeners.push({ protocol, address, port });
  }
}

/** Lists the listeners that another namespace could reach, with the lowest port first. */
export function readListeners(): Listener[] {
  const listeners: Listener[] = [];
  for (const file of ["tcp", "tcp6"]) addListeners(listeners, "tcp", file);
  for (const file of ["udp", "udp6"]) addListeners(listeners, "udp", file);
  return listeners.sort((a, b) => a.port - b.port);
}

/** Whether the listener takes packets of this family. One on IPv6's unspecified address normally takes both. */
export function listensIn({ address }: Listener, family: Family): boolean {
  return address.family === family || (address.family === 6 && address.isUnspecified());
}

/** Returns the listeners of each namespace that a runtime has mounted, by the id that the host knows it under. */
export function readPodListeners(host: Netlink): Map<number, Listener[]> {
  const byNamespace = new Map<number, Listener[]>();
  for (const name of listDirectory(MOUNTED_NAMESPACES)) {
    try {
      using namespace = openNamespace(`${MOUNTED_NAMESPACES}/${name}`);
      const id = namespaceId(host, namespace.file.fd);
      if (id !== NO_NAMESPACE)
        byNamespace.set(
          id,
          namespace.enter(() => readListeners()),
        );
    } catch (error) {
      if (!isOutOfReach(error)) throw error;
    }
  }
  return byNamespace;
}
