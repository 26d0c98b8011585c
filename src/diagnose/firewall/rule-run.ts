// One run of a rule on a packet: what the rule can see, and what it has decided so far.
import type { Address } from "../../ip/address.ts";
import { IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_IPIP } from "../../ip/protocol.ts";
import { multicastPrefix } from "../../rules/masquerade/nftables.ts";
import { PROTOCOLS, TCP_FLAGS } from "./names.ts";
import { type ConnectionState, type Hop, type HostFacts, isNeighbourDiscovery, type Packet } from "./packet.ts";

/** "translate" accepts, after NAT. "unknown" hands the packet to something that we cannot follow, such as a queue. */
export type RuleAction = "accept" | "drop" | "return" | "jump" | "goto" | "translate" | "unknown";

export interface RuleDecision {
  readonly action: RuleAction;
  /** Only jump and goto have a chain. */
  readonly chain: string | undefined;
}

/** A HookState is what all rules under one base chain see alike. */
export interface HookState {
  readonly hop: Hop;
  readonly host: HostFacts;
  /** In the bridge family, a rule's interfaces are the bridge's ports. */
  readonly isOnBridge: boolean;
  readonly sourceMac: string | undefined;
  readonly isBeforeConntrack: boolean;
}

export class RuleRun {
  readonly hookState: HookState;
  packet: Packet;
  /** A run is doubtful once it has taken a condition that we cannot judge as met. */
  isDoubtful = false;
  /** There is no decision if the next rule is due, and several if a verdict map's key is unknown. */
  readonly decisions: RuleDecision[] = [];

  constructor(hookState: HookState, packet: Packet) {
    this.hookState = hookState;
    this.packet = packet;
  }

  /** Takes a condition's answer, undefined if unknown, and returns whether the rule goes on. */
  applyAnswer(answer: boolean | undefined): boolean {
    if (answer === undefined) this.isDoubtful = true;
    return answer ?? true;
  }

  /** Replaces the packet with a copy, for the caller to change. */
  changePacket(): Packet {
    const copy = this.packet.copy();
    this.packet = copy;
    return copy;
  }

  decide(action: RuleAction): void {
    this.decisions.push({ action, chain: undefined });
  }

  /** Gives the packet a new source or destination. An address that we do not know ends the trace as unknown. */
  translate(isSource: boolean, address: Address | undefined, port: number | undefined): void {
    if (address !== undefined) this.changePacket().setEnd(isSource, address, port);
    this.decide(address === undefined ? "unknown" : "translate");
  }

  masquerade(): void {
    this.translate(true, this.hookState.hop.masqueradeAs ?? this.packet.source, undefined);
  }

  state(): ConnectionState {
    const state = this.packet.state;
    // `notrack` takes effect at once, but neighbour discovery is untracked only once conntrack has seen it.
    if (state === "untracked" && !isNeighbourDiscovery(this.packet)) return state;
    return this.hookState.isBeforeConntrack ? "invalid" : state;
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
    const { isReply, isAcknowledgement } = this.packet;
    return TCP_FLAGS.bitsOf(isReply ? "syn,ack" : isAcknowledgement ? "ack" : "syn") ?? 0;
  }

  /** Returns "" if there is no such interface, which is what the kernel compares with. */
  interfaceName(isIncoming: boolean): string {
    const { hop, isOnBridge } = this.hookState;
    if (isOnBridge) return (isIncoming ? hop.incomingPort : hop.outgoingPort) ?? "";
    return (isIncoming ? hop.incoming : hop.outgoing) ?? "";
  }

  addressType(address: Address): string {
    if (multicastPrefix(address.family).contains(address)) return "multicast";
    return this.hookState.host.isLocal(address) ? "local" : "unicast";
  }

  /** Tells whether the host has a route back to the source: by the link that the packet came in on, if `isStrict`. */
  hasReversePath(isStrict: boolean): boolean {
    const incoming = this.hookState.hop.incoming;
    const back = this.hookState.host.routeLink(this.packet.source);
    return incoming === "lo" || (back !== undefined && (!isStrict || back === incoming));
  }
}
