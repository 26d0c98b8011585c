// All that the daemon does beside its syncs. It repairs the pods, probes the peers, inspects the node and reports on it.
// It also says what may be healed: nothing during a pause, and nothing that another program contests.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Notice } from "../../node/spec/daemon-state.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { Contests } from "../healing/contests.ts";
import type { Concerns } from "../healing/kernel-events.ts";
import { PodRepair } from "../healing/pod-repair.ts";
import type { Outcome, Restraint } from "../mender.ts";
import type { Options } from "../options.ts";
import { Prober } from "../probes/prober.ts";
import type { Store } from "../stores/store.ts";
import type { SyncReport, WantedNode, WantedPeers } from "../sync.ts";
import { Inspection } from "./inspection.ts";
import { type Facts, NodeStatus } from "./node-status.ts";
import { StateFile } from "./state-file.ts";

export interface CaretakerOwner {
  /** Undefined until the node is up. */
  readonly node: () => WantedNode | undefined;
  readonly isReady: () => boolean;
  readonly peerCount: () => number;
  /** Asks for a sync of everything. */
  readonly requestSync: () => void;
}

export class Caretaker {
  readonly prober: Prober;
  readonly #store: Store;
  readonly #owner: CaretakerOwner;
  readonly #pauseFile: string;
  readonly #contests: Contests;
  readonly #repair: PodRepair;
  readonly #inspection: Inspection;
  readonly #status: NodeStatus;
  readonly #stateFile: StateFile;
  #isPaused = false;
  /** What the latest sync has failed to do, and what it was not allowed to. */
  #failures: readonly Notice[] = [];
  #withheld: readonly Notice[] = [];

  constructor(loop: EventLoop, options: Options, store: Store, owner: CaretakerOwner) {
    const stateFile = new StateFile(loop, options);
    const status = new NodeStatus(loop, {
      facts: () => this.#facts(),
      publish: (health, notices) => {
        store.reportHealth(health);
        // doctor finds the rest for itself.
        stateFile.setNotices(notices.filter((notice) => !this.#inspection.notices.includes(notice)));
      },
    });
    this.#store = store;
    this.#owner = owner;
    this.#status = status;
    this.#stateFile = stateFile;
    this.#pauseFile = join(dirname(options.subnetFile), "paused");
    this.prober = new Prober(loop, options, { onWish: owner.requestSync, onChange: () => status.refresh() });
    this.#contests = new Contests(loop, () => this.#resume());
    this.#repair = new PodRepair(loop, options, {
      restraint: () => this.restraint(),
      onOutcome: (outcome) => this.#noteChanges(outcome),
    });
    this.#inspection = new Inspection(loop, options, {
      node: owner.node,
      onRepairable: () => this.#repair.request(),
      onChange: () => status.refresh(),
    });
  }

  /** Reads the pause anew, so an operator who pauses and then changes something is never too late. */
  isPaused(): boolean {
    const wasPaused = this.#isPaused;
    this.#isPaused = this.#store.isPaused || existsSync(this.#pauseFile);
    if (this.#isPaused !== wasPaused) this.#resume();
    return this.#isPaused;
  }

  restraint(): Restraint {
    return { isPaused: this.isPaused(), heldKeys: this.#contests.heldKeys() };
  }

  #resume(): void {
    this.#owner.requestSync();
    this.lookAtPods();
    this.#status.refresh();
  }

  lookAtPods(): void {
    if (this.#owner.node() === undefined) return;
    this.#repair.request();
    this.#inspection.request();
  }

  /** Call this when the node has been given another subnet. */
  noteMove(): void {
    this.#inspection.hasMoved = true;
  }

  noteEvents(concerns: Concerns): void {
    if (concerns.uplink) this.#contests.forgive();
    if (concerns.firewall || concerns.settings || concerns.uplink) this.prober.onFirewallChange();
    if (concerns.firewall || concerns.pods) this.lookAtPods();
    else if (this.#owner.node() !== undefined) this.#inspection.request();
  }

  noteSync(outcome: Outcome): void {
    this.#failures = outcome.failures;
    this.#withheld = outcome.withheld;
    this.#noteChanges(outcome);
  }

  /** Takes the outcome of a sync that had the peers. */
  notePeers(node: WantedNode, peers: WantedPeers, havePeersChanged: boolean, report: SyncReport): void {
    this.prober.follow(node, peers, havePeersChanged, report);
    this.#stateFile.setBuilt(node, peers, havePeersChanged);
  }

  #noteChanges({ changes }: Outcome): void {
    this.#status.noteChanges(changes);
    this.#contests.note(changes);
    if (changes.length > 0) this.#inspection.request();
  }

  refresh(): void {
    this.#status.refresh();
  }

  metrics(): string {
    return this.#status.metrics();
  }

  #facts(): Facts {
    const isReady = this.#owner.isReady();
    const loggedNotices = this.#failures.slice();
    for (const text of this.#contests.describe()) loggedNotices.push({ id: "contested", text, isWarning: false });
    if (!isReady && this.#failures.length === 0) {
      loggedNotices.push({
        id: "sync-failed",
        text: "flanneld is not ready; its log says what it waits for",
        isWarning: false,
      });
    }
    return {
      isReady,
      isPaused: this.#isPaused,
      isStoreWhole: this.#store.peers.isWhole,
      peerCount: this.#owner.peerCount(),
      directCount: this.prober.directSubnets().length,
      unreachable: this.prober.unreachable(),
      loggedNotices,
      notices: this.#withheld.concat(this.prober.notices(), this.#inspection.notices),
      networkGauges: this.#inspection.gauges,
    };
  }
}
