// The ports on which programs listen in the current network namespace.
import { isOutOfReach } from "../../attachments/veths/namespace-finder.ts";
import { Address, addressSize, FAMILIES, type Family } from "../../ip/address.ts";
import { parseHex } from "../../ip/digits.ts";
import { IPPROTO_TCP } from "../../ip/protocol.ts";
import { NLM_F_DUMP, Request, requireSize } from "../../netlink/codec.ts";
import { addressFamily } from "../../netlink/route/address.ts";
import { namespaceId, NO_NAMESPACE } from "../../netlink/route/link.ts";
import { type Netlink, openNetlink } from "../../netlink/socket.ts";
import { SystemError } from "../../sys/errno.ts";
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

/** Takes an IPv4 address out of its IPv6 form. */
function unmapped(bytes: Buffer): Address {
  return new Address(bytes.toString("hex").startsWith("00000000000000000000ffff") ? bytes.subarray(12) : bytes);
}

/** Reads an address that is written as words of four bytes in the host's order. */
function addressIn(hex: string): Address {
  const bytes = Buffer.from(hex, "hex");
  for (let offset = 0; offset < bytes.length; offset += 4) bytes.writeUInt32BE(bytes.readUInt32LE(offset), offset);
  return unmapped(bytes);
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

// linux/sock_diag.h and linux/inet_diag.h
const NETLINK_SOCK_DIAG = 4;
const SOCK_DIAG_BY_FAMILY = 20;
const DIAG_REQUEST_SIZE = 56;
const DIAG_PORT_OFFSET = 4;
const DIAG_ADDRESS_OFFSET = 8;

/** Asks by netlink. /proc would walk the connections of the whole machine, which takes milliseconds for each pod. */
function askForTcpListeners(): Listener[] {
  using socket = openNetlink(NETLINK_SOCK_DIAG);
  const listeners: Listener[] = [];
  for (const family of FAMILIES) {
    const header = Buffer.alloc(DIAG_REQUEST_SIZE);
    header.writeUInt8(addressFamily(family), 0);
    header.writeUInt8(IPPROTO_TCP, 1);
    header.writeUInt32LE(1 << parseHex(TCP_LISTEN), 4);
    const end = DIAG_ADDRESS_OFFSET + addressSize(family);
    for (const body of socket.dump("list listeners", new Request(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, header)).bodies) {
      const address = unmapped(Buffer.from(requireSize(body, end).subarray(DIAG_ADDRESS_OFFSET, end)));
      if (!address.isLoopback())
        listeners.push({ protocol: "tcp", address, port: body.readUInt16BE(DIAG_PORT_OFFSET) });
    }
  }
  return listeners;
}

function tcpListeners(): Listener[] {
  try {
    return askForTcpListeners();
  } catch (error) {
    // The kernel was built without that interface.
    if (!(error instanceof SystemError)) throw error;
  }
  const listeners: Listener[] = [];
  for (const file of ["tcp", "tcp6"]) addListeners(listeners, "tcp", file);
  return listeners;
}

/** Lists the listeners that another namespace could reach, with the lowest port first. */
export function readListeners(): Listener[] {
  const listeners = tcpListeners();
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
