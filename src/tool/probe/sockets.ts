// Opens a probe's IP sockets. They do not block, and each stays in the namespace in which it was opened.
import { libc } from "#libc";
import type { Family } from "../../ip/address.ts";
import { IPPROTO_ICMP, IPPROTO_ICMPV6 } from "../../ip/protocol.ts";
import { addressFamily } from "../../netlink/route/address.ts";
import { checked } from "../../sys/errno.ts";
import { File } from "../../sys/file.ts";
import { throwIfInterrupted } from "../../sys/interruption.ts";
import type { Namespace } from "../../sys/namespace.ts";

// sys/socket.h
const SOCK_STREAM = 1;
const SOCK_DGRAM = 2;
const SOCK_RAW = 3;
const SOCK_NONBLOCK = 0x800;
const SOCK_CLOEXEC = 0x80000;
const SOL_SOCKET = 1;
const SO_RCVBUF = 8;

// netinet/in.h
const IPPROTO_IP = 0;
const IPPROTO_IPV6 = 41;
const IP_TTL = 2;
const IP_MTU_DISCOVER = 10;
const IP_PMTUDISC_PROBE = 3;
const IPV6_UNICAST_HOPS = 16;
const IPV6_MTU_DISCOVER = 23;
const IPV6_PMTUDISC_PROBE = 3;
const IPV6_DONTFRAG = 62;

// poll.h
export const POLLIN = 1;
export const POLLOUT = 4;

/** The buffer holds the answers that arrive while we are not running. The kernel caps it at net.core.rmem_max. */
const RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024;

function openSocket(namespace: Namespace, family: Family, type: number, protocol: number): File {
  const operation = `open an IPv${family} socket`;
  const flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
  const fd = namespace.enter(() => checked(libc.socket(addressFamily(family), type | flags, protocol), operation));
  return new File(fd, "a socket");
}

function setOption(socket: File, level: number, option: number, value: number): void {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32LE(value, 0);
  checked(libc.setsockopt(socket.fd, level, option, bytes), "set a socket option");
}

export function openTcpSocket(namespace: Namespace, family: Family): File {
  return openSocket(namespace, family, SOCK_STREAM, 0);
}

export function openUdpSocket(namespace: Namespace, family: Family): File {
  return openSocket(namespace, family, SOCK_DGRAM, 0);
}

/** Opens a raw socket that never fragments, and that ignores the path MTU that the kernel has learnt. */
export function openIcmpSocket(namespace: Namespace, family: Family): File {
  const socket = openSocket(namespace, family, SOCK_RAW, family === 4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
  setOption(socket, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER_BYTES);
  if (family === 4) {
    setOption(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  } else {
    setOption(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    setOption(socket, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
  }
  return socket;
}

export function setHopLimit(socket: File, family: Family, hops: number): void {
  if (family === 4) setOption(socket, IPPROTO_IP, IP_TTL, hops);
  else setOption(socket, IPPROTO_IPV6, IPV6_UNICAST_HOPS, hops);
}

/** A wait is this short so that Ctrl-C seems immediate. */
const MAX_WAIT_MS = 100;

/** Waits until a socket has its event, by default input, but may return sooner. Throws if the operator has asked us to stop. */
export function awaitAny(sockets: readonly File[], events: readonly number[], deadline: number): void {
  const pollfds = Buffer.alloc(sockets.length * 8);
  sockets.forEach((socket, position) => {
    pollfds.writeInt32LE(socket.fd, position * 8);
    pollfds.writeUInt16LE(events[position] ?? POLLIN, position * 8 + 4);
  });
  const waitMs = Math.min(Math.max(Math.ceil(deadline - performance.now()), 0), MAX_WAIT_MS);
  libc.poll(pollfds.subarray(0, sockets.length), waitMs);
  throwIfInterrupted();
}
