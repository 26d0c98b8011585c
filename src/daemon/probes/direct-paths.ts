// Decides, for DirectRouting, which peers on the same link are routed past the tunnel. Many networks drop packets whose
// addresses are not the host's own, so a route is direct only while packets with pods' addresses prove that it works.
//
// Each node keeps pinging each near peer straight over the link, whatever its routes say. Either of two things is proof:
// - The replies come back over the link. The peer then routes directly already, as upstream's daemon always does.
// - The peer's own pings arrive over the link, and their flags say that it hears ours. Two daemons of ours start that way.
//
// Pings show neither the FORWARD chain nor a switch that lets only pings through. So a node offers the direct way only
// if a trace of its firewall agrees, and if a datagram sent that way gets its refusal.
import type { Address } from "../../ip/address.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { logDetail, logInfo } from "../log.ts";
import { quoted } from "../../cni/messages.ts";
import type { Stance } from "./firewall-survey.ts";
import { type Arrival, DIRECT, HEARS, OFFERS, REFUSES } from "./packets.ts";
import type { ProbeSockets } from "./probe-sockets.ts";

const TICK_MS = 500;
/** With more near peers than this, each is pinged less often than every second. */
const PINGS_PER_SECOND = 256;
/** Proof lasts for this many periods, so two pings in a row may be lost. */
const PROOF_PERIODS = 3.2;

/** Datagrams are rarer than pings, since a peer counts each, and its firewall may log those that it drops. */
const DATAGRAM_PERIODS = 10;
const DROPPED_DATAGRAM_PERIODS = 60;
const DATAGRAM_MISSES = 3;

export class DirectPath {
  readonly peer: string;
  readonly subnet: string;
  /** The address of the peer's tunnel device, and that of its uplink. */
  readonly target: Address;
  readonly nextHop: Address;
  readonly linkIndex: number;
  isDirect: boolean;
  hasBeenProven = false;
  firstPingAt = Infinity;
  pingedAt = -Infinity;
  sentFlags = -1;
  /** When the peer's latest reply, and its latest ping, came over the link. */
  repliedAt = -Infinity;
  heardAt = -Infinity;
  /** The pings that the clock has sent since that reply, or since the route became direct. */
  missedPings = 0;
  peerFlags = 0;
  peerPeriod = 1;
  datagramDueAt = 0;
  /** The datagrams sent since the latest refusal. */
  datagramsSent = 0;
  hasRefusedDatagram = false;

  constructor(peer: string, subnet: string, target: Address, nextHop: Address, linkIndex: number, isDirect: boolean) {
    this.peer = peer;
    this.subnet = subnet;
    this.target = target;
    this.nextHop = nextHop;
    this.linkIndex = linkIndex;
    this.isDirect = isDirect;
  }
}

export interface DirectOwner {
  /** Whether the way that the routes take to this address is not working. */
  readonly isSilent: (address: Address) => boolean;
  readonly onSwitch: (path: DirectPath) => void;
}

export class DirectPaths {
  readonly #sockets: ProbeSockets;
  readonly #owner: DirectOwner;
  readonly #timer: Timer;
  #byTarget = new Map<string, DirectPath>();
  /** Nothing is sent or changed until the firewall has been traced. */
  #stance: Stance | "unknown" = "unknown";
  #dropsPings = false;

  constructor(loop: EventLoop, sockets: ProbeSockets, owner: DirectOwner) {
    this.#sockets = sockets;
    this.#owner = owner;
    this.#timer = new Timer(loop, () => this.#tick());
  }

  stop(): void {
    this.#timer.stop();
  }

  /** A new path that is direct already stays so for as long as a proof would last. */
  setPaths(paths: readonly DirectPath[]): void {
    const earlier = this.#byTarget;
    this.#byTarget = new Map<string, DirectPath>();
    let hasNew = false;
    for (const path of paths) {
      const known = earlier.get(path.target.text) ?? path;
      const kept = known.nextHop.equals(path.nextHop) && known.linkIndex === path.linkIndex ? known : path;
      if (kept === path) hasNew = true;
      this.#byTarget.set(path.target.text, kept);
    }
    if (hasNew) this.#timer.start(0);
  }

  setFirewall(stance: Stance, dropsPings: boolean): void {
    if (stance === this.#stance && dropsPings === this.#dropsPings) return;
    this.#stance = stance;
    this.#dropsPings = dropsPings;
    this.#timer.start(0);
  }

  directSubnets(): string[] {
    const subnets: string[] = [];
    for (const path of this.#byTarget.values()) if (path.isDirect) subnets.push(path.subnet);
    return subnets;
  }

  receive({ kind, peer, purpose, flags, period, linkIndex }: Arrival): void {
    const path = purpose === DIRECT ? this.#byTarget.get(peer) : undefined;
    if (path === undefined) return;
    const now = performance.now();
    if (kind === "refusal") {
      path.hasRefusedDatagram = true;
      path.datagramsSent = 0;
      path.datagramDueAt = now + DATAGRAM_PERIODS * this.#period() * 1000;
    } else if (linkIndex !== path.linkIndex) return;
    else if (kind === "reply") {
      path.repliedAt = now;
      path.missedPings = 0;
    } else {
      path.heardAt = now;
      path.peerFlags = flags;
      path.peerPeriod = period;
    }
    if (this.#stance === "unknown") return;
    if (this.#flagsFor(path, now) !== path.sentFlags) this.#ping(path, now);
    this.#sendDatagramIfDue(path, now);
    this.#decide(path, now);
  }

  /** The seconds between two pings to one peer. */
  #period(): number {
    return Math.ceil(this.#byTarget.size / PINGS_PER_SECOND);
  }

  #isRecent(path: DirectPath, time: number, now: number): boolean {
    const period = this.#period();
    // The peer may count a few more near nodes than this one does.
    return now - time < PROOF_PERIODS * 1000 * (path.peerPeriod > period ? period + 1 : period);
  }

  #flagsFor(path: DirectPath, now: number): number {
    const hasLostDatagrams = path.hasRefusedDatagram && path.datagramsSent > DATAGRAM_MISSES;
    const hears = this.#isRecent(path, path.heardAt, now) ? HEARS : 0;
    if (this.#stance === "blocked" || hasLostDatagrams) return hears | REFUSES;
    return this.#stance === "open" && path.hasRefusedDatagram ? hears | OFFERS : hears;
  }

  #isProven(path: DirectPath, now: number): boolean {
    const flags = this.#flagsFor(path, now);
    const isHeard = (flags & HEARS) !== 0;
    // Only a peer that runs our daemon falls back with us.
    if (this.#stance === "blocked" || (isHeard && ((flags | path.peerFlags) & REFUSES) !== 0)) return false;
    // A daemon that was kept from running has missed nothing.
    const wasHeldUp = path.isDirect && path.hasBeenProven && path.missedPings < Math.floor(PROOF_PERIODS);
    if (wasHeldUp || this.#isRecent(path, path.repliedAt, now)) return true;
    return (flags & path.peerFlags) === (OFFERS | HEARS);
  }

  #decide(path: DirectPath, now: number): void {
    const isProven = this.#isProven(path, now);
    // Where the nodes drop each other's pings, nothing can be learnt, and a route that was found in place stays.
    const isTooEarly = this.#dropsPings || this.#isRecent(path, path.firstPingAt, now);
    if (isProven && !(path.isDirect && path.hasBeenProven)) path.missedPings = 0;
    if (isProven) path.hasBeenProven = true;
    if (isProven === path.isDirect || (!path.hasBeenProven && isTooEarly && this.#stance !== "blocked")) return;
    path.isDirect = isProven;
    const subject = `${path.subnet} of node ${quoted(path.peer)}`;
    if (isProven) logDetail(`${subject} is routed directly`);
    else logInfo(`${subject} goes through the tunnel, since nothing proves the direct way any more`);
    this.#owner.onSwitch(path);
  }

  #ping(path: DirectPath, now: number): void {
    path.sentFlags = this.#flagsFor(path, now);
    path.pingedAt = now;
    path.firstPingAt = Math.min(path.firstPingAt, now);
    this.#sockets.pingDirectly(path.target, path.nextHop, path.sentFlags, this.#period());
  }

  /** Datagrams go only to a daemon of ours with which pings pass both ways, since no other can be offered anything. */
  #sendDatagramIfDue(path: DirectPath, now: number): void {
    if ((this.#flagsFor(path, now) & path.peerFlags & HEARS) === 0) {
      path.datagramsSent = 0;
      path.datagramDueAt = 0;
      return;
    }
    if (now < path.datagramDueAt) return;
    path.datagramsSent++;
    const isDropped = path.datagramsSent > DATAGRAM_MISSES;
    const periods = !isDropped ? 1 : path.hasRefusedDatagram ? DATAGRAM_PERIODS : DROPPED_DATAGRAM_PERIODS;
    path.datagramDueAt = now + periods * this.#period() * 1000 - TICK_MS / 2;
    this.#sockets.sendDatagramDirectly(path.target, path.nextHop);
  }

  #tick(): void {
    if (this.#stance === "unknown") return;
    const now = performance.now();
    const pingsDueBefore = now - this.#period() * 1000 + TICK_MS / 2;
    let pingsLeft = PINGS_PER_SECOND;
    let doubtedLink = 0;
    for (const path of this.#byTarget.values()) {
      const flags = this.#flagsFor(path, now);
      if (pingsLeft > 0 && (path.pingedAt <= pingsDueBefore || flags !== path.sentFlags)) {
        pingsLeft--;
        path.missedPings++;
        this.#ping(path, now);
      }
      this.#sendDatagramIfDue(path, now);
      this.#decide(path, now);
      if (!path.isDirect && this.#owner.isSilent(path.target)) doubtedLink = path.linkIndex;
    }
    // Under strict rp_filter, a peer that always routes directly cannot be heard until this node does so too.
    if (doubtedLink !== 0 && this.#stance === "unsure") this.#sockets.listenOnWire(doubtedLink);
    else this.#sockets.stopListeningOnWire();
    if (this.#byTarget.size > 0) this.#timer.start(TICK_MS);
  }
}
