// One packet tried against one rule: what the rule can see, and what it has decided so far.
import type { Address } from "../../ip/address.ts";
import { IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_IPIP } from "../../ip/protocol.ts";
import { multicastPrefix } from "../../rules/masquerade/nftables.ts";
import { PROTOCOLS, TCP_FLAGS } from "./names.ts";
import { type ConnectionState, type Hop, type HostFacts, isNeighbourDiscovery, type Packet } from "./packet.ts";

/** "translate" accepts, after NAT. "unknown" hands the packet to something that we cannot follow, such as a queue. */
export type Action = "accept" | "drop" | "return" | "jump" | "goto" | "translate" | "unknown";

export interface Decision {
  readonly action: Action;
  /** Of a jump or a goto. */
  readonly chain: string | undefined;
}

/** What is the same for every rule under one base chain. */
export interface Scene {
  readonly hop: Hop;
  readonly host: HostFacts;
  /** In the bridge family, a rule's interfaces are the bridge's ports. */
  readonly isOnBridge: boolean;
  readonly sourceMac: string | undefined;
  readonly isBeforeConntrack: boolean;
}

export class Trial {
  readonly scene: Scene;
  packet: Packet;
  /** Whether the rule has a condition that we could not judge, and took as met. */
  isDoubtful = false;
  /** Several, if a verdict map was asked for a key that we do not know. None, if the next rule's turn comes. */
  readonly decisions: Decision[] = [];

  constructor(scene: Scene, packet: Packet) {
    this.scene = scene;
    this.packet = packet;
  }

  /** Returns whether the rule goes on after a condition with this answer. Undefined stands for "cannot tell". */
  passes(answer: boolean | undefined): boolean {
    if (answer === undefined) this.isDoubtful = true;
    return answer ?? true;
  }

  /** Replaces the packet with a copy, for the caller to change. */
  changePacket(): Packet {
    const copy = this.packet.copy();
    this.packet = copy;
    return copy;
  }

  decide(action: Action): void {
    this.decisions.push({ action, chain: undefined });
  }

  /** Gives the packet a new source or destination. An address that we do not know ends the trace as unknown. */
  translate(isSource: boolean, address: Address | undefined, port: number | undefined): void {
    if (address === undefined) {
      this.decide("unknown");
      return;
    }
    const packet = this.changePacket();
    if (isSource) {
      packet.source = address;
      packet.sourcePort = port ?? packet.sourcePort;
    } else {
      packet.destination = address;
      packet.destinationPort = port ?? packet.destinationPort;
    }
    this.decide("translate");
  }

  masquerade(): void {
    this.translate(true, this.scene.hop.masqueradeAs ?? this.packet.source, undefined);
  }

  state(): ConnectionState {
    const state = this.packet.state;
    // An untracked packet is so from the rule that says `notrack`; neighbour discovery, only once conntrack has seen it.
    if (state === "untracked" && !isNeighbourDiscovery(this.packet)) return state;
    return this.scene.isBeforeConntrack ? "invalid" : state;
  }

  isTracked(): boolean {
    const state = this.state();
    return state === "new" || state === "established";
  }

  mark(): number | undefined {
    return this.packet.areMarksKnown ? this.packet.mark : undefined;
  }

  connectionMark(): number | undefined {
    return this.packet.areMarksKnown ? this.packet.connectionMark : undefined;
  }

  protocolNumber(): number {
    const protocol = this.packet.protocol;
    if (protocol === "icmp") return this.packet.source.family === 4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    return protocol === "ipip" ? IPPROTO_IPIP : (PROTOCOLS.numberOf(protocol) ?? 0);
  }

  tcpFlags(): number {
    return TCP_FLAGS.bitsOf(this.packet.isReply ? "syn,ack" : "syn") ?? 0;
  }

  /** The empty name is what the kernel compares with when there is no such interface. */
  interfaceName(isIncoming: boolean): string {
    const { hop, isOnBridge } = this.scene;
    if (isOnBridge) return (isIncoming ? hop.incomingPort : hop.outgoingPort) ?? "";
    return (isIncoming ? hop.incoming : hop.outgoing) ?? "";
  }

  addressType(address: Address): string {
    if (multicastPrefix(address.family).contains(address)) return "multicast";
    return this.scene.host.isLocal(address) ? "local" : "unicast";
  }

  /** Whether the host has a route back to the source: by the link that the packet came in on, if `isStrict`. */
  hasReversePath(isStrict: boolean): boolean {
    const incoming = this.scene.hop.incoming;
    const back = this.scene.host.routeLink(this.packet.source);
    return incoming === "lo" || (back !== undefined && (!isStrict || back === incoming));
  }
}
