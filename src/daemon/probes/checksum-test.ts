// Finds out whether checksum offload spoils the tunnel's packets. A VXLAN device leaves the inner checksum to the link that
// finally sends the packet. A port forwarder in user space copies the packet before that, and some drivers get it wrong.
// Pings pass, since the kernel always sums them itself. So each peer gets two datagrams, one summed and one left to the
// device, and its kernel refuses only those whose checksum is right.
import type { Address } from "../../ip/address.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { type Arrival, OFFLOADED, SUMMED } from "./packets.ts";
import type { ProbeSockets } from "./probe-sockets.ts";

/** A host refuses six datagrams at once, and then one a second. */
const QUICK_ROUNDS = 4;
const QUICK_PAUSE_MS = 250;
const SLOW_PAUSE_MS = 2000;
/** This many answers to summed datagrams, with none to the others, are no chance loss. */
const PROOF = 4;
/** After this many more, switching the offload off has not helped. */
const DESPAIR = PROOF + 4;
/** A firewall that has dropped this many pairs will drop the rest too. */
const UNANSWERED_ROUNDS = 5;
const TRIALS_AT_ONCE = 16;

class Trial {
  readonly peer: string;
  readonly address: Address;
  rounds = 0;
  summedAnswers = 0;
  dueAt = 0;

  constructor(peer: string, address: Address) {
    this.peer = peer;
    this.address = address;
  }
}

export interface ChecksumOwner {
  readonly onSpoilt: (peer: string) => void;
  /** Called if a peer answers neither kind of datagram. */
  readonly onNoVerdict: () => void;
  readonly onChange: () => void;
}

export class ChecksumTest {
  readonly #sockets: ProbeSockets;
  readonly #owner: ChecksumOwner;
  readonly #timer: Timer;
  #trials: Trial[] = [];

  constructor(loop: EventLoop, sockets: ProbeSockets, owner: ChecksumOwner) {
    this.#sockets = sockets;
    this.#owner = owner;
    this.#timer = new Timer(loop, () => this.#round());
  }

  stop(): void {
    this.#timer.stop();
  }

  /** Tests the way to a peer that answers pings. */
  add(peer: string, address: Address): void {
    if (this.#trials.some((trial) => trial.address.equals(address))) return;
    this.#trials.push(new Trial(peer, address));
    if (!this.#timer.isRunning()) this.#timer.start(0);
  }

  forget(isGone: (peer: string) => boolean): void {
    this.#trials = this.#trials.filter((trial) => !isGone(trial.peer));
  }

  receive({ kind, peer, purpose }: Arrival): void {
    const trial = kind === "refusal" ? this.#trials.find((candidate) => candidate.address.text === peer) : undefined;
    if (trial === undefined) return;
    if (purpose === OFFLOADED) {
      this.#trials = this.#trials.filter((other) => other !== trial);
      if (trial.summedAnswers >= DESPAIR) this.#owner.onChange();
    } else if (purpose === SUMMED) {
      trial.summedAnswers++;
      if (trial.summedAnswers === PROOF) this.#owner.onSpoilt(trial.peer);
      if (trial.summedAnswers === DESPAIR) this.#owner.onChange();
    }
  }

  /** Names the peers that TCP and UDP still do not reach. */
  spoiltPeers(): string[] {
    return this.#trials.filter((trial) => trial.summedAnswers >= DESPAIR).map((trial) => trial.peer);
  }

  #round(): void {
    const now = performance.now();
    const isInVain = (trial: Trial): boolean =>
      trial.dueAt <= now && trial.rounds >= UNANSWERED_ROUNDS && trial.summedAnswers === 0;
    if (this.#trials.some((trial) => isInVain(trial))) this.#owner.onNoVerdict();
    this.#trials = this.#trials.filter((trial) => !isInVain(trial));
    for (const trial of this.#trials.slice(0, TRIALS_AT_ONCE)) {
      if (trial.dueAt > now) continue;
      trial.rounds++;
      trial.dueAt = now + (trial.rounds < QUICK_ROUNDS ? 0 : SLOW_PAUSE_MS);
      this.#sockets.sendDatagramPair(trial.address);
    }
    if (this.#trials.length > 0) this.#timer.start(QUICK_PAUSE_MS);
  }
}
