// The system calls of a netlink socket.
import { libc } from "#libc";
import { checked, EAGAIN, EBADMSG, EINTR, lastErrno, SystemError } from "../sys/errno.ts";
import { closeDescriptor } from "../sys/file.ts";
import { awaitReadable } from "../sys/poll.ts";
import { scratch } from "../sys/scratch.ts";

// sys/socket.h
const AF_NETLINK = 16;
const SOCK_RAW = 3;
const SOCK_CLOEXEC = 0x80000;
const SOL_NETLINK = 270;
const MSG_TRUNC = 0x20;
const MSG_DONTWAIT = 0x40;

/** Carries datagrams to and from the kernel. Tests script one to make the kernel's side misbehave. */
export abstract class Transport {
  /** Switches a SOL_NETLINK option on. Returns false if this kernel does not know it. */
  abstract enable(option: number): boolean;
  abstract subscribe(groups: number): void;
  abstract send(datagram: Buffer): void;
  /** Returns undefined if nothing has come by the deadline. */
  abstract receive(deadline: number): Buffer | undefined;
  abstract close(): void;
}

/** A netlink socket. It belongs for life to the network namespace that it was opened in. */
export class KernelTransport extends Transport {
  readonly #fd: number;

  constructor(protocol: number) {
    super();
    this.#fd = checked(libc.socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol), "open a netlink socket");
  }

  enable(option: number): boolean {
    return libc.setsockopt(this.#fd, SOL_NETLINK, option, Buffer.from([1, 0, 0, 0])) === 0;
  }

  subscribe(groups: number): void {
    const address = Buffer.alloc(12); // struct sockaddr_nl
    address.writeUInt16LE(AF_NETLINK, 0);
    address.writeUInt32LE(groups, 8);
    checked(libc.bind(this.#fd, address), "subscribe to netlink events");
  }

  send(datagram: Buffer): void {
    checked(libc.send(this.#fd, datagram, 0), "send to netlink");
  }

  receive(deadline: number): Buffer | undefined {
    for (;;) {
      const length = libc.recv(this.#fd, scratch, MSG_DONTWAIT | MSG_TRUNC);
      if (length > scratch.length) throw new SystemError("receive from netlink", EBADMSG, `${length} bytes at once`);
      if (length >= 0) return Buffer.from(scratch.subarray(0, length));
      const errno = lastErrno();
      if (errno !== EAGAIN && errno !== EINTR) throw new SystemError("receive from netlink", errno, "");
      if (!awaitReadable(this.#fd, deadline)) return undefined;
    }
  }

  close(): void {
    closeDescriptor(this.#fd);
  }
}
