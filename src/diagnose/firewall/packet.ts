// The packet that the firewall is asked about, and where it is when a hook sees it.
import { Address } from "../../ip/address.ts";

/** "icmp" is ICMPv6 in an IPv6 packet. */
export type Protocol = "tcp" | "udp" | "sctp" | "icmp" | "ipip";

export type HookName = "prerouting" | "input" | "forward" | "output" | "postrouting";

/** The hooks are in the order of the kernel's numbers, which IP and bridges share. */
export const HOOK_NAMES: readonly HookName[] = ["prerouting", "input", "forward", "output", "postrouting"];

export type ConnectionState = "new" | "established" | "untracked" | "invalid";

export interface Hop {
  /** The IP layer sees these two interfaces. For a bridged frame, both are the bridge. */
  readonly incoming: string | undefined;
  readonly outgoing: string | undefined;
  readonly incomingPort: string | undefined;
  readonly outgoingPort: string | undefined;
  /** Masquerading would give the packet this source. */
  readonly masqueradeAs: Address | undefined;
}

export interface HostFacts {
  readonly isLocal: (address: Address) => boolean;
  readonly linkIndex: (name: string) => number | undefined;
  /** Returns the link by which the host would send to an address. */
  readonly routeLink: (address: Address) => string | undefined;
}

export interface Tuple {
  readonly source: Address;
  readonly destination: Address;
  readonly sourcePort: number;
  readonly destinationPort: number;
}

export interface Endpoint {
  readonly address: Address;
  readonly port: number;
}

const EPHEMERAL_PORT = 50123;
const NEIGHBOUR_SOLICITATION = 135;
const NEIGHBOUR_ADVERTISEMENT = 136;

function reversed(tuple: Tuple): Tuple {
  const { source, destination, sourcePort, destinationPort } = tuple;
  return { source: destination, destination: source, sourcePort: destinationPort, destinationPort: sourcePort };
}

/** A packet includes its conntrack state. The tracer changes only copies, so a packet can be traced again. */
export class Packet {
  readonly protocol: Protocol;
  source: Address;
  destination: Address;
  sourcePort: number;
  destinationPort: number;
  icmpType = 0;
  isReply = false;
  /** Whether this is one of the caller's packets after the reply. */
  isAcknowledgement = false;
  state: ConnectionState = "new";
  mark = 0;
  connectionMark = 0;
  /** The marks become unknown once a rule that we could not judge may have changed either. */
  areMarksKnown = true;
  /** The original tuple is that of the connection's first packet, before any NAT. */
  original: Tuple;
  /** From the reply on, this is the tuple that the reply arrived with, before any NAT was undone. */
  #arrived: Tuple | undefined;
  /** NAT runs once for each end of a connection, even if the packet passes a hook twice. */
  isSourceNatDone = false;
  isDestinationNatDone = false;
  /** Where NAT picks one of several destinations by chance, the trace follows this one. */
  chosen: Endpoint | undefined = undefined;

  constructor(protocol: Protocol, tuple: Tuple) {
    this.protocol = protocol;
    this.source = tuple.source;
    this.destination = tuple.destination;
    this.sourcePort = tuple.sourcePort;
    this.destinationPort = tuple.destinationPort;
    this.original = tuple;
  }

  /** Sets the source or the destination. An undefined port stays as it is. */
  setEnd(isSource: boolean, address: Address, port: number | undefined): void {
    if (isSource) {
      this.source = address;
      this.sourcePort = port ?? this.sourcePort;
    } else {
      this.destination = address;
      this.destinationPort = port ?? this.destinationPort;
    }
  }

  tuple(): Tuple {
    const { source, destination, sourcePort, destinationPort } = this;
    return { source, destination, sourcePort, destinationPort };
  }

  /** Returns the tuple that conntrack expects of a reply, after the NAT so far. */
  replyTuple(): Tuple {
    return this.#arrived ?? reversed(this.tuple());
  }

  hasSourceNat(): boolean {
    const reply = this.replyTuple();
    return !reply.destination.equals(this.original.source) || reply.destinationPort !== this.original.sourcePort;
  }

  hasDestinationNat(): boolean {
    const reply = this.replyTuple();
    return !reply.source.equals(this.original.destination) || reply.sourcePort !== this.original.destinationPort;
  }

  #withSameConnection(tuple: Tuple): Packet {
    const packet = new Packet(this.protocol, tuple);
    packet.original = this.original;
    packet.connectionMark = this.connectionMark;
    packet.areMarksKnown = this.areMarksKnown;
    return packet;
  }

  copy(): Packet {
    const copy = this.#withSameConnection(this.tuple());
    copy.#arrived = this.#arrived;
    copy.chosen = this.chosen;
    copy.icmpType = this.icmpType;
    copy.isReply = this.isReply;
    copy.isAcknowledgement = this.isAcknowledgement;
    copy.state = this.state;
    copy.mark = this.mark;
    copy.isSourceNatDone = this.isSourceNatDone;
    copy.isDestinationNatDone = this.isDestinationNatDone;
    return copy;
  }

  reply(): Packet {
    const reply = this.#withSameConnection(reversed(this.tuple()));
    reply.#arrived = reply.tuple();
    reply.icmpType = this.source.family === 4 ? 0 : 129;
    reply.isReply = true;
    // A SYN-ACK or an echo reply starts no connection of its own.
    if (this.state !== "untracked") reply.state = "established";
    else if (this.protocol !== "udp" && this.protocol !== "ipip") reply.state = "invalid";
    return reply;
  }

  /** Returns the caller's next packet, which acknowledges this reply to `request`. */
  acknowledgement(request: Packet): Packet {
    const next = this.#withSameConnection(this.original);
    next.#arrived = this.#arrived;
    next.isAcknowledgement = true;
    // Conntrack refuses the acknowledgement of a reply that it has not seen.
    if (request.state === "untracked") next.state = "untracked";
    else next.state = this.state === "established" ? "established" : "invalid";
    return next;
  }
}

/** Returns the packet that opens a connection, such as a SYN. ICMP and IPIP ignore `destinationPort`. */
export function firstPacket(
  protocol: Protocol,
  source: Address,
  destination: Address,
  destinationPort: number,
): Packet {
  const hasPorts = protocol !== "icmp" && protocol !== "ipip";
  const packet = new Packet(protocol, {
    source,
    destination,
    sourcePort: hasPorts ? EPHEMERAL_PORT : 0,
    destinationPort: hasPorts ? destinationPort : 0,
  });
  packet.icmpType = source.family === 4 ? 8 : 128;
  return packet;
}

/** Returns the reply to a packet as it left its last hook. Tracing the reply undoes the connection's NAT. */
export function replyTo(delivered: Packet): Packet {
  return delivered.reply();
}

function solicitedNodeGroup(address: Address): Address {
  return new Address(Buffer.concat([Buffer.from("ff0200000000000000000001ff", "hex"), address.bytes.subarray(13)]));
}

/** Returns a neighbour solicitation or advertisement. Unlike ARP, these pass the IP hooks. */
export function neighbourDiscovery(source: Address, neighbour: Address, isAnswer: boolean): Packet {
  const packet = firstPacket("icmp", source, isAnswer ? neighbour : solicitedNodeGroup(neighbour), 0);
  packet.icmpType = isAnswer ? NEIGHBOUR_ADVERTISEMENT : NEIGHBOUR_SOLICITATION;
  packet.state = "untracked";
  return packet;
}

export function isNeighbourDiscovery(packet: Packet): boolean {
  return packet.protocol === "icmp" && packet.icmpType >= NEIGHBOUR_SOLICITATION;
}
