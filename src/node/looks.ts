// Keeps pods that are being added or deleted out of a report. A look at the node takes no lock, so it may catch one half made.
// A drift therefore counts only if two looks in a row find it, and no plugin is working on its pod.
import { sleep } from "../sys/poll.ts";
import { ANY_CONTAINER, type Drift } from "./findings/drift.ts";
import { listRunningCalls, MAX_START_SECONDS } from "./snapshot/running-calls.ts";
import type { Snapshot } from "./snapshot/snapshot.ts";
import { typeOf } from "./spec/conf-dir.ts";
import type { Network } from "./spec/network.ts";
import { describeContainer, describePod, type Pod } from "./spec/pods.ts";
import { distinct } from "./wording.ts";

/** This is long enough for a runtime to start the next plugin of a chain, or for flanneld to write a peer's next entry. */
const PAUSE_MS = 200;

/** One look at the node, with what it remembers of the look before. */
export class Look {
  /** The subnets of peers that a look has found within reach. Later looks need not trace those again. */
  readonly openPeers: Set<string>;
  /** The names of the pods whose drifts were passed over because a plugin is working on them. */
  readonly skippedPods = new Set<string>();
  /** True once the look has found a drift, or has failed to read something. */
  needsRepeat = false;
  readonly #earlier: Look | undefined;
  readonly #seen = new Set<string>();
  readonly #awaited = new Set<string>();
  #plugins: string[] = [];
  #busy = new Set<string>();

  constructor(earlier: Look | undefined) {
    this.#earlier = earlier;
    this.openPeers = earlier === undefined ? new Set<string>() : earlier.openPeers;
  }

  /** Notes which calls are running. Call it after reading the kernel, so that a call which is not listed has finished. */
  readRunningCalls(network: Network): void {
    const named = [...network.file.entries().map((entry) => typeOf(entry)), network.delegateType(), network.ipamType()];
    this.#plugins = distinct([...this.#plugins, ...named]);
    this.#busy = new Set<string>(listRunningCalls(this.#plugins).map((call) => call.containerId));
  }

  /** Notes a sighting under a key that identifies it. Returns false if the look before this one did not make it too. */
  recordSighting(key: string): boolean {
    const earlier = this.#earlier;
    this.#seen.add(key);
    this.needsRepeat = true;
    return earlier === undefined || earlier.#seen.has(key);
  }

  #skipIfBusy(containerId: string, name: string): boolean {
    // A call that the first look saw may have ended just after the second read the kernel. A third look tells.
    const earlier = this.#earlier;
    const wasBusy = earlier !== undefined && earlier.#earlier === undefined && earlier.#busy.has(containerId);
    if (!wasBusy && !this.#busy.has(containerId)) return false;
    this.#awaited.add(containerId);
    this.skippedPods.add(name);
    return true;
  }

  /** Notes a drift, and returns whether it counts. `others` are further pods that it was found with, such as a path's ends. */
  confirm(snapshot: Snapshot, drift: Drift, others: readonly Pod[]): boolean {
    const own = drift.pod;
    const pods: readonly Pod[] = own === undefined ? others : [own];
    const veths = pods.map((pod) => pod.port.link.name).join(" ");
    if (!this.recordSighting(`${drift.id} ${drift.cause} ${drift.subject} ${drift.containerId} ${veths}`)) return false;
    for (const pod of [...pods, ...others]) {
      if (snapshot.hasVanished(pod.port.link) || this.#skipIfBusy(pod.owner?.containerId ?? "", describePod(pod)))
        return false;
    }
    const suspects: string[] = drift.containerId === ANY_CONTAINER ? [...this.#busy] : [drift.containerId];
    return !suspects.some((id) => this.#skipIfBusy(id, describeContainer(id)));
  }

  /** Waits until the calls on the skipped pods have ended, unless that would take long. */
  awaitSkippedPods(): void {
    const deadline = performance.now() + MAX_START_SECONDS * 1000;
    const isAnyBusy = (): boolean =>
      listRunningCalls(this.#plugins).some((call) => call.mayEndSoon && this.#awaited.has(call.containerId));
    do sleep(PAUSE_MS);
    while (performance.now() < deadline && isAnyBusy());
  }
}

/** Returns the outcome of the last look. A sound node takes one look, a broken one two, and one with a skipped pod three. */
export function lookUntilSure<T>(lookOnce: (look: Look) => T): T {
  let look = new Look(undefined);
  for (let count = 1; ; count++) {
    const outcome = lookOnce(look);
    if (count === 1 ? !look.needsRepeat : count === 3 || look.skippedPods.size === 0) return outcome;
    if (count === 1) sleep(PAUSE_MS);
    else look.awaitSkippedPods();
    look = new Look(look);
  }
}
