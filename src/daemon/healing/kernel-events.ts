// Listens to the kernel's routing and nftables events, and says which of the daemon's jobs each may concern. It never
// says what has changed: the jobs read the kernel themselves, so an event that is lost or misread costs only time.
import { libc } from "#libc";
import type { Address } from "../../ip/address.ts";
import { decodeMessages, type Message, Payload } from "../../netlink/codec.ts";
import { NFT_MSG_DELCHAIN, NFT_MSG_DELRULE, NFT_MSG_NEWCHAIN, NFT_MSG_NEWRULE } from "../../netlink/nftables/abi.ts";
import {
  IFLA_IFNAME,
  RT_TABLE_MAIN,
  RTM_DELADDR,
  RTM_DELLINK,
  RTM_DELNEIGH,
  RTM_DELROUTE,
  RTM_NEWADDR,
  RTM_NEWLINK,
  RTM_NEWNEIGH,
  RTM_NEWROUTE,
} from "../../netlink/route/abi.ts";
import { decodeAddress } from "../../netlink/route/address.ts";
import { IFINFOMSG_SIZE } from "../../netlink/route/link.ts";
import { decodeRoute } from "../../netlink/route/route.ts";
import { NETLINK_NETFILTER, NETLINK_ROUTE } from "../../netlink/socket.ts";
import { O_CLOEXEC, O_NONBLOCK } from "../../sys/descriptor.ts";
import { checked, EAGAIN, lastErrno } from "../../sys/errno.ts";
import { type EventLoop, POLLIN } from "../../sys/event-loop.ts";
import { scratch } from "../../sys/scratch.ts";
import { logWarning } from "../log.ts";
import type { WantedNode } from "../sync.ts";

// sys/socket.h, linux/rtnetlink.h, linux/neighbour.h and linux/netfilter/{nfnetlink,nf_tables}.h
const AF_NETLINK = 16;
const SOCK_RAW = 3;
/** RTNLGRP_ LINK, NEIGH, TC, IPV4_IFADDR, IPV4_ROUTE, IPV6_IFADDR, IPV6_ROUTE, IPV4_NETCONF and IPV6_NETCONF. */
const ROUTING_GROUPS: readonly number[] = [1, 3, 4, 5, 7, 9, 11, 24, 25];
const NFNLGRP_NFTABLES = 7;
const NUD_NOARP = 0x40;
const NFT_MSG_NEWGEN = 15;
const NFGENMSG_SIZE = 4;
const NFTA_TABLE_NAME = 1;
const NFTA_RULE_CHAIN = 2;
const NFTA_CHAIN_NAME = 3;

/** A flood of events must leave the loop time for its other work. */
const DATAGRAMS_PER_TURN = 256;

/** What the events of one turn of the loop may have changed. */
export class Concerns {
  /** The host's links, addresses or default routes, and so the choice of the uplink. */
  uplinkChoice = false;
  /** The state of the uplink itself. When it goes down, the kernel drops its routes without a word. */
  uplink = false;
  /** flannel's devices, or the entries for peers. */
  overlay = false;
  firewall = false;
  /** Sysctls such as rp_filter. */
  settings = false;
  /** The bridge, or anything else that the plugin makes. */
  pods = false;
  readonly lostAddresses: Address[] = [];

  isEmpty(): boolean {
    return !(this.uplinkChoice || this.uplink || this.overlay || this.firewall || this.settings || this.pods);
  }
}

/** Kubernetes rewrites its own rules all day, and they hold nothing of flannel's. */
function isNewsInFirewall({ type, body }: Message): boolean {
  const kind = type & 0xff;
  if (kind === NFT_MSG_NEWGEN) return false;
  const attributes = new Payload(body, NFGENMSG_SIZE);
  if (attributes.string(NFTA_TABLE_NAME) === "kube-proxy") return false;
  if (kind === NFT_MSG_NEWRULE || kind === NFT_MSG_DELRULE)
    return !attributes.string(NFTA_RULE_CHAIN).startsWith("KUBE-");
  if (kind === NFT_MSG_NEWCHAIN || kind === NFT_MSG_DELCHAIN)
    return !attributes.string(NFTA_CHAIN_NAME).startsWith("KUBE-");
  return true;
}

export class KernelEvents {
  /** What the daemon has made so far, by which events are judged. */
  node: WantedNode | undefined;
  deviceIndexes: readonly number[] = [];
  readonly #onConcerns: (concerns: Concerns) => void;

  constructor(loop: EventLoop, onConcerns: (concerns: Concerns) => void) {
    this.#onConcerns = onConcerns;
    this.#subscribe(loop, NETLINK_ROUTE, ROUTING_GROUPS);
    this.#subscribe(loop, NETLINK_NETFILTER, [NFNLGRP_NFTABLES]);
  }

  #subscribe(loop: EventLoop, protocol: number, groups: readonly number[]): void {
    const address = Buffer.alloc(12); // struct sockaddr_nl
    address.writeUInt16LE(AF_NETLINK, 0);
    for (const group of groups) address.writeUInt32LE(address.readUInt32LE(8) | (1 << (group - 1)), 8);
    try {
      const fd = checked(libc.socket(AF_NETLINK, SOCK_RAW | O_NONBLOCK | O_CLOEXEC, protocol), "open a netlink socket");
      loop.watch(fd, POLLIN, () => this.#drain(fd, protocol));
      checked(libc.bind(fd, address), "subscribe to the kernel's events");
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      logWarning(`${error.message}; some damage is mended only every --iptables-resync seconds`);
    }
  }

  #drain(fd: number, protocol: number): void {
    const concerns = new Concerns();
    for (let count = 0; count < DATAGRAMS_PER_TURN; count++) {
      const length = libc.recv(fd, scratch, 0);
      if (length < 0 && lastErrno() === EAGAIN) break;
      if (length < 0 || !this.#read(Buffer.from(scratch.subarray(0, length)), protocol, concerns))
        assumeTheWorst(protocol, concerns);
    }
    if (!concerns.isEmpty()) this.#onConcerns(concerns);
  }

  /** Returns false for a datagram that was cut short. */
  #read(datagram: Buffer, protocol: number, concerns: Concerns): boolean {
    if (concerns.firewall) return true;
    try {
      for (const message of decodeMessages(datagram)) {
        if (protocol === NETLINK_ROUTE) this.#judge(message, concerns);
        else if (isNewsInFirewall(message)) concerns.firewall = true;
      }
      return true;
    } catch {
      return false;
    }
  }

  #judge({ type, body }: Message, concerns: Concerns): void {
    // The messages of links, addresses and neighbours all have the link's index here.
    const index = body.length < 8 ? 0 : body.readUInt32LE(4);
    if (type === RTM_NEWLINK || type === RTM_DELLINK) {
      const name = new Payload(body, IFINFOMSG_SIZE).string(IFLA_IFNAME);
      this.#judgeLink(index, name.startsWith("veth") && index !== this.node?.uplink.index, concerns);
      if (name.startsWith("flannel")) concerns.overlay = true;
    } else if (type === RTM_NEWADDR || type === RTM_DELADDR) {
      const isGlobal = body.readUInt8(3) === 0;
      const lost = isGlobal && type === RTM_DELADDR ? decodeAddress(body) : undefined;
      if (lost !== undefined) concerns.lostAddresses.push(lost.prefix.address);
      if (isGlobal) this.#judgeLink(index, false, concerns);
      else if (type === RTM_DELADDR) concerns.pods = true;
    } else if (type === RTM_NEWNEIGH || type === RTM_DELNEIGH) {
      const isMulticast = body.readUInt16LE(8) === NUD_NOARP;
      if (this.deviceIndexes.includes(index) && !isMulticast) concerns.overlay = true;
    } else if (type === RTM_NEWROUTE || type === RTM_DELROUTE) this.#judgeRoute(body, concerns);
    else {
      concerns.settings = true;
      concerns.pods = true;
    }
  }

  #judgeLink(index: number, isPods: boolean, concerns: Concerns): void {
    if (this.deviceIndexes.includes(index)) concerns.overlay = true;
    else if (isPods) concerns.pods = true;
    else {
      concerns.uplinkChoice = true;
      if (index === this.node?.uplink.index) concerns.uplink = true;
      else concerns.pods = true;
    }
  }

  #judgeRoute(body: Buffer, concerns: Concerns): void {
    const node = this.node;
    for (const { dst, table, linkIndex, gateway } of decodeRoute(body)) {
      if (table !== RT_TABLE_MAIN) continue;
      if (dst.length === 0) concerns.uplinkChoice = true;
      if (node === undefined) continue;
      const own = node.subnets.find((subnet) => subnet.covers(dst));
      if (own !== undefined) concerns.pods = true;
      // A route on the uplink's link decides which peers are near. Others route single pods of this node.
      const isOnUplink = linkIndex === node.uplink.index && gateway === undefined;
      const isToPeers =
        node.config.networks.some((network) => network.covers(dst)) && dst.length <= (own?.length ?? 128);
      if (isToPeers || isOnUplink) concerns.overlay = true;
    }
  }
}

/** The kernel drops events when the socket's buffer is full. */
function assumeTheWorst(protocol: number, concerns: Concerns): void {
  if (protocol === NETLINK_NETFILTER) {
    concerns.firewall = true;
    return;
  }
  concerns.uplinkChoice = true;
  concerns.overlay = true;
  concerns.settings = true;
  concerns.pods = true;
}
