// A connection to the system's D-Bus, on which each call waits for its reply.
import { libc } from "#libc";
import { parseHex } from "../ip/digits.ts";
import { checked, EACCES, EBADMSG, EIO, ETIMEDOUT, SystemError } from "../sys/errno.ts";
import { closeDescriptor } from "../sys/file.ts";
import { environment } from "../sys/outside-text.ts";
import { awaitReadable } from "../sys/poll.ts";
import { encodeCall, FIXED_HEADER_SIZE, messageSize, type MethodCall, Reply } from "./message.ts";

// sys/socket.h
const AF_UNIX = 1;
const SOCK_STREAM = 1;
const SOCK_NONBLOCK = 0x800;
const SOCK_CLOEXEC = 0x80000;
const MSG_NOSIGNAL = 0x4000;

const DEFAULT_SOCKET = "/var/run/dbus/system_bus_socket";
const MAX_SOCKET_PATH_BYTES = 107;
/** The bus itself answers at once. A service gets as long as other clients of D-Bus give it. */
const BUS_TIMEOUT_MS = 5000;
const SERVICE_TIMEOUT_MS = 25000;
const READ_SIZE = 16384;

/**
 * Asks to be known by the socket's credentials, with no user id of our own claiming, which would be wrong in a user
 * namespace. The bus answers with the lines "DATA" and "OK".
 */
const AUTHENTICATION = "\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n";
const BUS_NAME = "org.freedesktop.DBus";

/** Decodes a value of a bus address, in which any byte may be written as %xx. */
function unescaped(value: string): Buffer {
  const pieces: Buffer[] = [];
  for (const piece of value.split("%")) {
    const byte = pieces.length === 0 ? -1 : parseHex(piece.slice(0, 2));
    if (byte >= 0) pieces.push(Buffer.from([byte]));
    pieces.push(Buffer.from(byte < 0 ? piece : piece.slice(2)));
  }
  return Buffer.concat(pieces);
}

/** Returns the name of the first Unix socket in the bus's address. An abstract name begins with a zero byte. */
function socketName(): Buffer {
  const addresses = environment("DBUS_SYSTEM_BUS_ADDRESS");
  if (addresses === "") return Buffer.from(DEFAULT_SOCKET);
  for (const address of addresses.split(";").filter((entry) => entry.startsWith("unix:"))) {
    for (const pair of address.slice("unix:".length).split(",")) {
      if (pair.startsWith("path=")) return unescaped(pair.slice("path=".length));
      if (pair.startsWith("abstract=")) return unescaped(`%00${pair.slice("abstract=".length)}`);
    }
  }
  return Buffer.alloc(0);
}

function busCall(member: string, args: readonly string[]): MethodCall {
  return { destination: BUS_NAME, path: "/org/freedesktop/DBus", interfaceName: BUS_NAME, member, args };
}

/** Make one with `openSystemBus`. After a method has thrown, the connection can only be closed. */
export class SystemBus {
  readonly #fd: number;
  #received: Buffer = Buffer.alloc(0);
  #serial = 0;

  constructor(fd: number) {
    this.#fd = fd;
  }

  close(): void {
    closeDescriptor(this.#fd);
  }

  /** Our messages are far smaller than a socket's buffer, and each is answered before the next is sent. */
  #send(bytes: Buffer): void {
    const sent = checked(libc.send(this.#fd, bytes, MSG_NOSIGNAL), "write to the system bus");
    if (sent < bytes.length) throw new SystemError("write to the system bus", EIO, "it takes no more");
  }

  #receiveMore(deadline: number): void {
    const operation = "read from the system bus";
    if (performance.now() > deadline || !awaitReadable(this.#fd, deadline))
      throw new SystemError(operation, ETIMEDOUT, "no answer came");
    const buffer = Buffer.alloc(READ_SIZE);
    const count = checked(libc.recv(this.#fd, buffer, 0), operation);
    if (count === 0) throw new SystemError(operation, EIO, "it closed the connection");
    this.#received = Buffer.concat([this.#received, buffer.subarray(0, count)]);
  }

  #take(size: number, deadline: number): Buffer {
    while (this.#received.length < size) this.#receiveMore(deadline);
    const taken = this.#received.subarray(0, size);
    this.#received = this.#received.subarray(size);
    return taken;
  }

  #expectLine(start: string, deadline: number): void {
    while (this.#received.indexOf(0x0a) < 0) {
      if (this.#received.length > READ_SIZE) throw new SystemError("join the system bus", EBADMSG, "");
      this.#receiveMore(deadline);
    }
    const line = this.#take(this.#received.indexOf(0x0a) + 1, deadline);
    if (!line.subarray(0, start.length).equals(Buffer.from(start)))
      throw new SystemError("join the system bus", EACCES, "");
  }

  /** Authenticates, and sends the greeting that must come first. Nothing needs the greeting's reply. */
  join(): void {
    const deadline = performance.now() + BUS_TIMEOUT_MS;
    this.#send(Buffer.concat([Buffer.from(AUTHENTICATION), encodeCall(++this.#serial, busCall("Hello", []))]));
    this.#expectLine("DATA", deadline);
    this.#expectLine("OK ", deadline);
  }

  /** Returns the reply, which may be an error. Signals and other messages are dropped. */
  call(call: MethodCall): Reply {
    const deadline = performance.now() + (call.destination === BUS_NAME ? BUS_TIMEOUT_MS : SERVICE_TIMEOUT_MS);
    this.#send(encodeCall(++this.#serial, call));
    for (;;) {
      while (this.#received.length < FIXED_HEADER_SIZE) this.#receiveMore(deadline);
      const reply = new Reply(this.#take(messageSize(this.#received), deadline));
      if (reply.answers === this.#serial) return reply;
    }
  }

  /** Returns the id of the process that has a name on the bus: 0 if that is unknown, and undefined if none has it. */
  processOf(name: string): number | undefined {
    const reply = this.call(busCall("GetConnectionUnixProcessID", [name]));
    if (reply.errorName === `${BUS_NAME}.Error.NameHasNoOwner`) return undefined;
    return reply.errorName === "" ? reply.number() : 0;
  }
}

/** Connects to the bus. Returns undefined if nothing takes the connection, as on a host without D-Bus. */
export function openSystemBus(): SystemBus | undefined {
  const name = socketName();
  if (name.length === 0 || name.length > MAX_SOCKET_PATH_BYTES) return undefined;
  const fd = checked(libc.socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a socket");
  if (libc.connect(fd, Buffer.concat([Buffer.from([AF_UNIX, 0]), name])) === 0) return new SystemBus(fd);
  closeDescriptor(fd);
  return undefined;
}
