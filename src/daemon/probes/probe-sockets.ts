// The sockets through which the daemon probes its peers in one family. A packet that cannot be sent is lost like any other.
import { libc } from "#libc";
import { Address, type Family } from "../../ip/address.ts";
import { IPPROTO_UDP } from "../../ip/protocol.ts";
import { socketAddress } from "../../ip/socket-address.ts";
import { addressFamily } from "../../netlink/route/address.ts";
import { O_CLOEXEC, O_NONBLOCK } from "../../sys/descriptor.ts";
import { checked } from "../../sys/errno.ts";
import { type EventLoop, POLLIN, type Watch } from "../../sys/event-loop.ts";
import { kernelRandomBytes } from "../../sys/kernel-random.ts";
import { writePointer } from "../c-struct.ts";
import { keepProbesAndRefusals, keepProbesOnWire } from "./filters.ts";
import {
  type Arrival,
  datagram,
  DIRECT,
  type Echo,
  echoRequest,
  FIRST_PORT,
  icmpProtocol,
  ipPacket,
  OFFLOADED,
  parseIcmp,
  parseIpPacket,
  SUMMED,
} from "./packets.ts";

declare function cRecvmsg(fd: number, header: Uint8Array, flags: number): number;

// sys/socket.h, netinet/in.h and linux/if_ether.h
const AF_PACKET = 17;
const SOCK_DGRAM = 2;
const SOCK_RAW = 3;
const IPPROTO_IP = 0;
const IPPROTO_IPV6 = 41;
const IPPROTO_RAW = 255;
const IP_PKTINFO = 8;
const IPV6_RECVPKTINFO = 49;
const ETH_P_IP = 0x0800;
const ETH_P_IPV6 = 0x86dd;
const CMSG_HEADER_SIZE = 16;

/** This holds the headers of a probe, or of a refusal and the datagram that it quotes. */
const READ_BYTES = 192;
const PACKETS_PER_TURN = 256;

/** Conntrack keeps its first verdict on an identifier, such as a NAT, for as long as that is in use. */
const IDENTIFIER_LIFE_MS = 30000;

/** A struct msghdr with the buffers that it points to. */
class Receiver {
  readonly data: Buffer = Buffer.alloc(READ_BYTES);
  readonly sender: Buffer = Buffer.alloc(28);
  readonly control: Buffer = Buffer.alloc(64);
  readonly #vector: Buffer = Buffer.alloc(16);
  readonly #header: Buffer = Buffer.alloc(56);

  constructor() {
    writePointer(this.#vector, 0, this.data);
    this.#vector.writeUInt32LE(READ_BYTES, 8);
    writePointer(this.#header, 0, this.sender);
    writePointer(this.#header, 16, this.#vector);
    this.#header.writeUInt32LE(1, 24);
    writePointer(this.#header, 32, this.control);
  }

  /** Returns the length of the packet, or -1. */
  receive(fd: number): number {
    this.#header.writeUInt32LE(this.sender.length, 8);
    this.#header.writeUInt32LE(this.control.length, 40);
    return cRecvmsg(fd, this.#header, 0);
  }
}

export class ProbeSockets {
  /** The address of this node that probes come from. */
  readonly source: Address;
  /** The flags that every request has. */
  commonFlags = 0;
  onArrival: (arrival: Arrival) => void = (_arrival) => {};
  readonly #loop: EventLoop;
  readonly #family: Family;
  readonly #token: number = kernelRandomBytes(4).readUInt32LE(0);
  readonly #receiver = new Receiver();
  readonly #watches: Watch[] = [];
  #icmp = -1;
  #udp = -1;
  /** Sends packets with a header of our own, and so with any next hop. */
  #raw = -1;
  #wire: Watch | undefined;

  constructor(loop: EventLoop, source: Address) {
    this.#loop = loop;
    this.source = source;
    this.#family = source.family;
  }

  /** Throws without CAP_NET_RAW, and while the host lacks the source address. Call `close` even then. */
  open(): void {
    const family = this.#family;
    const own = socketAddress(this.source, 0);
    this.#icmp = this.#openSocket(SOCK_RAW, icmpProtocol(family), () => this.#readIcmp());
    keepProbesAndRefusals(this.#icmp, family);
    const on = Buffer.from([1, 0, 0, 0]);
    const level = family === 4 ? IPPROTO_IP : IPPROTO_IPV6;
    checked(
      libc.setsockopt(this.#icmp, level, family === 4 ? IP_PKTINFO : IPV6_RECVPKTINFO, on),
      "set a socket option",
    );
    checked(libc.bind(this.#icmp, own), `bind a socket to ${this.source.text}`);
    this.#udp = this.#openSocket(SOCK_DGRAM, 0, () => void this.#receiver.receive(this.#udp));
    checked(libc.bind(this.#udp, own), `bind a socket to ${this.source.text}`);
    this.#raw = this.#openSocket(SOCK_RAW, IPPROTO_RAW, () => void this.#receiver.receive(this.#raw));
  }

  #openSocket(type: number, protocol: number, onReady: () => void): number {
    const fd = checked(
      libc.socket(addressFamily(this.#family), type | O_NONBLOCK | O_CLOEXEC, protocol),
      "open a socket",
    );
    this.#watches.push(this.#loop.watch(fd, POLLIN, onReady));
    return fd;
  }

  close(): void {
    for (const watch of this.#watches) watch.close();
    this.stopListeningOnWire();
  }

  #echo(purpose: number, flags: number, period: number, size: number): Buffer {
    const identifier = (this.#token + Math.floor(performance.now() / IDENTIFIER_LIFE_MS) * 4 + purpose) % 0x10000;
    const echo: Echo = { purpose, flags: flags | this.commonFlags, period, token: this.#token, identifier };
    return echoRequest(this.#family, echo, size);
  }

  /** Sends an echo request wherever the routes lead. Like a pod's packet, it follows a path MTU that the kernel has learnt. */
  ping(target: Address, purpose: number, size: number): void {
    libc.sendto(this.#icmp, this.#echo(purpose, 0, 0, size), 0, socketAddress(target, 0));
  }

  /** Sends a datagram whose checksum is left to the device, and then one whose checksum is done. */
  sendDatagramPair(target: Address): void {
    libc.sendto(this.#udp, Buffer.alloc(2), 0, socketAddress(target, FIRST_PORT + OFFLOADED));
    this.#sendVia(target, target, IPPROTO_UDP, datagram(SUMMED, FIRST_PORT));
  }

  /** Sends an echo request straight to the neighbour `nextHop`, whatever the route to the target is. */
  pingDirectly(target: Address, nextHop: Address, flags: number, period: number): void {
    this.#sendVia(target, nextHop, icmpProtocol(this.#family), this.#echo(DIRECT, flags, period, 0));
  }

  sendDatagramDirectly(target: Address, nextHop: Address): void {
    this.#sendVia(target, nextHop, IPPROTO_UDP, datagram(DIRECT, FIRST_PORT));
  }

  #sendVia(target: Address, nextHop: Address, protocol: number, message: Buffer): void {
    libc.sendto(this.#raw, ipPacket(this.source, target, protocol, message), 0, socketAddress(nextHop, 0));
  }

  #pass(arrival: Arrival | undefined): void {
    if (arrival !== undefined && (arrival.kind !== "reply" || arrival.token === this.#token)) this.onArrival(arrival);
  }

  #readIcmp(): void {
    const { data, sender, control } = this.#receiver;
    for (let count = 0; count < PACKETS_PER_TURN; count++) {
      const length = this.#receiver.receive(this.#icmp);
      if (length < 0) return;
      // The one control message is a struct in_pktinfo or in6_pktinfo.
      const linkIndex = control.readUInt32LE(CMSG_HEADER_SIZE + (this.#family === 4 ? 0 : 16));
      if (this.#family === 4) this.#pass(parseIpPacket(4, data.subarray(0, length), linkIndex));
      else this.#pass(parseIcmp(new Address(Buffer.from(sender.subarray(8, 24))), data.subarray(0, length), linkIndex));
    }
  }

  /** Also takes replies from a link before rp_filter can drop them. Every packet on that link pays a little meanwhile. */
  listenOnWire(linkIndex: number): void {
    if (this.#wire !== undefined) return;
    const fd = libc.socket(AF_PACKET, SOCK_DGRAM | O_NONBLOCK | O_CLOEXEC, 0);
    if (fd < 0) return;
    this.#wire = this.#loop.watch(fd, POLLIN, () => {
      const length = this.#receiver.receive(fd);
      const arrival =
        length < 0 ? undefined : parseIpPacket(this.#family, this.#receiver.data.subarray(0, length), linkIndex);
      if (arrival !== undefined && arrival.kind === "reply") this.#pass(arrival);
    });
    keepProbesOnWire(fd, this.#family);
    const address = Buffer.alloc(20); // struct sockaddr_ll
    address.writeUInt16LE(AF_PACKET, 0);
    address.writeUInt16BE(this.#family === 4 ? ETH_P_IP : ETH_P_IPV6, 2);
    address.writeUInt32LE(linkIndex, 4);
    libc.bind(fd, address);
  }

  stopListeningOnWire(): void {
    this.#wire?.close();
    this.#wire = undefined;
  }
}
