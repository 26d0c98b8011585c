// TCP sockets that never block. The plugin's build does not bind the calls in this file.
import { libc } from "#libc";
import type { Address } from "../ip/address.ts";
import { endpoint, IPPROTO_TCP } from "../ip/protocol.ts";
import { socketAddress } from "../ip/socket-address.ts";
import { checked, EINPROGRESS, lastErrno, SystemError } from "../sys/errno.ts";
import { closeDescriptor } from "../sys/file.ts";

declare function cAccept4(fd: number, flags: number): number;
declare function cListen(fd: number, backlog: number): number;
declare function cGetsockopt(fd: number, level: number, option: number, value: Uint8Array, size: Uint8Array): number;

// sys/socket.h
export const AF_INET = 2;
export const AF_INET6 = 10;
export const SOCK_STREAM = 1;
const SOCK_NONBLOCK = 0x800;
const SOCK_CLOEXEC = 0x80000;
const SOL_SOCKET = 1;
const SO_REUSEADDR = 2;
const SO_ERROR = 4;
const SO_KEEPALIVE = 9;

// netinet/in.h
const IPPROTO_IPV6 = 41;
const IPV6_V6ONLY = 26;

// netinet/tcp.h
const TCP_NODELAY = 1;
const TCP_KEEPIDLE = 4;
const TCP_KEEPINTVL = 5;
const TCP_USER_TIMEOUT = 18;

const BACKLOG = 128;

function openSocket(address: Address, operation: string): number {
  const family = address.family === 4 ? AF_INET : AF_INET6;
  return checked(libc.socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), operation);
}

/** A kernel that lacks an option still gives a working socket, so a failure is ignored. */
function trySetOption(fd: number, level: number, option: number, value: number): void {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32LE(value, 0);
  libc.setsockopt(fd, level, option, bytes);
}

function closeAndFail(fd: number, operation: string, errno: number): SystemError {
  closeDescriptor(fd);
  return new SystemError(operation, errno, "");
}

/**
 * Starts to connect. The socket becomes writable once that has succeeded or failed. The kernel probes the connection
 * while it is idle, and ends it when the other side has acknowledged nothing for `timeoutMs`.
 */
export function startConnecting(address: Address, port: number, timeoutMs: number): number {
  const operation = `connect to ${endpoint(address, port)}`;
  const fd = openSocket(address, operation);
  trySetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  trySetOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  trySetOption(fd, IPPROTO_TCP, TCP_KEEPIDLE, Math.ceil(timeoutMs / 2000));
  trySetOption(fd, IPPROTO_TCP, TCP_KEEPINTVL, Math.ceil(timeoutMs / 6000));
  trySetOption(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, timeoutMs);
  const target = socketAddress(address, port);
  const errno = libc.connect(fd, target) === 0 ? EINPROGRESS : lastErrno();
  if (errno !== EINPROGRESS) throw closeAndFail(fd, operation, errno);
  return fd;
}

/** Returns the errno with which connecting has failed, or 0. */
export function connectErrno(fd: number): number {
  const errno = Buffer.alloc(4);
  checked(cGetsockopt(fd, SOL_SOCKET, SO_ERROR, errno, Buffer.from([4, 0, 0, 0])), "getsockopt");
  return errno.readInt32LE(0);
}

/** Opens a listening socket. On "::" it takes IPv4 connections too. */
export function listenOn(address: Address, port: number): number {
  const operation = `listen on ${endpoint(address, port)}`;
  const fd = openSocket(address, operation);
  trySetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family === 6) trySetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  const local = socketAddress(address, port);
  if (libc.bind(fd, local) === 0 && cListen(fd, BACKLOG) === 0) return fd;
  const errno = lastErrno();
  throw closeAndFail(fd, operation, errno);
}

/** Returns the next connection's socket, or -1 if none can be had now. */
export function acceptConnection(listener: number): number {
  return cAccept4(listener, SOCK_NONBLOCK | SOCK_CLOEXEC);
}
