// Pings the peers of one family in turn, with a small and a full-size packet each, and keeps track of who does not answer.
// The rate is the same in a cluster of any size. In a large one, it is the other nodes together that soon find a dead peer.
import type { Address } from "../../ip/address.ts";
import type { Unreachable } from "../../overlay/health.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { type Arrival, DROPS_PINGS, LARGE, SMALL } from "./packets.ts";
import type { ProbeSockets } from "./probe-sockets.ts";

const ROUND_MS = 1000;
/** A round probes at most this many peers, of which only some may be known to be lost, or known to be fine. */
const PEERS_PER_ROUND = 16;
const LOST_PER_ROUND = 8;
const FINE_PER_ROUND = 4;
const FINE_REST_MS = 4500;

/** A peer is lost after this many rounds in a row without its answers. A new one may still be building its side. */
const MISSES = 4;
const MISSES_OF_NEWCOMER = 10;

/** In a large cluster, this many silent peers and no answer for a while mean that the node itself is cut off. */
const SILENT_FOR_ISOLATION = 8;
const QUIET_FOR_ISOLATION_MS = 15000;

export class Target {
  readonly peer: string;
  readonly address: Address;
  probedAt = -Infinity;
  hasSmallAnswer = false;
  hasLargeAnswer = false;
  hasEverAnswered = false;
  misses = 0;
  loss: "" | "all" | "large" = "";
  /** Whether its daemon has said that its firewall drops pings. That daemon then does the reporting. */
  dropsPings = false;

  constructor(peer: string, address: Address) {
    this.peer = peer;
    this.address = address;
  }
}

export interface ReachabilityOwner {
  readonly onFirstAnswer: (target: Target) => void;
  readonly onChange: () => void;
}

export class Reachability {
  readonly #sockets: ProbeSockets;
  readonly #mtu: number;
  readonly #owner: ReachabilityOwner;
  readonly #timer: Timer;
  #byAddress = new Map<string, Target>();
  /** Every target, in the order of their turns. */
  #all: Target[] = [];
  #nextTurn = 0;
  #unprobed: Target[] = [];
  /** The next to be tried again comes first. */
  #lost: Target[] = [];
  #awaited: Target[] = [];
  #answeredAt = 0;

  constructor(loop: EventLoop, sockets: ProbeSockets, mtu: number, owner: ReachabilityOwner) {
    this.#sockets = sockets;
    this.#mtu = mtu;
    this.#owner = owner;
    this.#timer = new Timer(loop, () => this.#round());
  }

  stop(): void {
    this.#timer.stop();
  }

  /** What is known of a target stays, unless its peer is among `changedPeers`. */
  setTargets(targets: readonly Target[], changedPeers: readonly string[]): void {
    const earlier = this.#byAddress;
    const changed = new Set<string>(changedPeers);
    this.#byAddress = new Map<string, Target>();
    const all: Target[] = [];
    for (const target of targets) {
      const known = earlier.get(target.address.text) ?? target;
      const kept = known.peer === target.peer && !changed.has(target.peer) ? known : target;
      this.#byAddress.set(kept.address.text, kept);
      all.push(kept);
    }
    // Nodes that all began with the same peer would flood it.
    const start = Math.floor(Math.random() * all.length);
    this.#all = all.slice(start).concat(all.slice(0, start));
    const isCurrent = (target: Target): boolean => this.#byAddress.get(target.address.text) === target;
    this.#unprobed = this.#all.filter((target) => target.probedAt === -Infinity);
    this.#lost = this.#lost.filter((target) => isCurrent(target));
    this.#awaited = this.#awaited.filter((target) => isCurrent(target));
    if (!this.#timer.isRunning()) this.#round();
    this.#owner.onChange();
  }

  /** Whether the peer with this address has let its latest probe go unanswered. */
  isSilent(address: Address): boolean {
    const target = this.#byAddress.get(address.text);
    return target !== undefined && target.misses > 0 && !target.hasSmallAnswer;
  }

  receive({ kind, peer, purpose, flags }: Arrival): void {
    const target = this.#byAddress.get(peer);
    if (target === undefined) return;
    if (kind === "request") target.dropsPings = (flags & DROPS_PINGS) !== 0;
    if (kind !== "reply" || (purpose !== SMALL && purpose !== LARGE)) return;
    this.#answeredAt = performance.now();
    target.hasSmallAnswer = true;
    if (purpose === LARGE) target.hasLargeAnswer = true;
    if (purpose === LARGE && target.loss !== "") {
      target.loss = "";
      this.#lost = this.#lost.filter((other) => other !== target);
      this.#owner.onChange();
    }
    if (target.hasEverAnswered) return;
    target.hasEverAnswered = true;
    target.misses = 0;
    this.#owner.onFirstAnswer(target);
  }

  /** Returns whether the verdict on the target has changed. */
  #conclude(target: Target): boolean {
    const before = target.loss;
    target.misses = target.hasLargeAnswer ? 0 : target.misses + 1;
    if (target.misses === 0) target.loss = "";
    else if (before !== "" || target.misses >= (target.hasEverAnswered ? MISSES : MISSES_OF_NEWCOMER)) {
      target.loss = target.hasSmallAnswer ? "large" : "all";
    }
    if (target.loss !== "") this.#lost.push(target);
    return target.loss !== before;
  }

  #round(): void {
    const now = performance.now();
    const awaited = this.#awaited;
    this.#lost = this.#lost.filter((target) => !awaited.includes(target));
    let hasChanged = false;
    for (const target of awaited) if (this.#conclude(target)) hasChanged = true;

    const chosen = awaited.filter((target) => target.misses > 0 && target.loss === "");
    const room = (): number => PEERS_PER_ROUND - chosen.length;
    for (const target of this.#lost.slice(0, Math.min(LOST_PER_ROUND, room()))) chosen.push(target);
    for (const target of this.#unprobed.splice(0, room())) chosen.push(target);
    for (let count = 0; count < Math.min(FINE_PER_ROUND, this.#all.length) && room() > 0; count++) {
      this.#nextTurn = (this.#nextTurn + 1) % this.#all.length;
      const target = this.#all.at(this.#nextTurn);
      if (target === undefined || target.loss !== "" || chosen.includes(target)) continue;
      if (now - target.probedAt >= FINE_REST_MS) chosen.push(target);
    }

    this.#awaited = chosen;
    for (const target of chosen) this.#probe(target, now);
    if (this.#all.length > 0) this.#timer.start(ROUND_MS);
    if (hasChanged) this.#owner.onChange();
  }

  #probe(target: Target, now: number): void {
    target.probedAt = now;
    target.hasSmallAnswer = false;
    target.hasLargeAnswer = false;
    this.#sockets.ping(target.address, SMALL, 0);
    this.#sockets.ping(target.address, LARGE, this.#mtu);
  }

  #silentCount(): number {
    return this.#lost.filter((target) => target.loss === "all").length;
  }

  /** Whether no peer answers at all. */
  isAllSilent(): boolean {
    const silent = this.#silentCount();
    const isQuiet = performance.now() - this.#answeredAt > QUIET_FOR_ISOLATION_MS;
    return silent > 0 && (silent === this.#all.length || (silent >= SILENT_FOR_ISOLATION && isQuiet));
  }

  /** One silent peer may well be dead itself. */
  isIsolated(): boolean {
    return this.isAllSilent() && this.unreachable().length > 1;
  }

  unreachable(): Unreachable[] {
    const list: Unreachable[] = [];
    for (const { peer, loss, dropsPings } of this.#lost) {
      if (!dropsPings) list.push({ peer, loss: loss === "large" ? "large" : "all" });
    }
    return list;
  }
}
