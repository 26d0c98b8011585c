// Does what `flannelette repair` does, whenever the kernel tells of a change that may concern the pods.
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { leaseFilesOf } from "../../ipam/store/lease-files.ts";
import type { Json } from "../../json/value.ts";
import { planRepairs } from "../../node/repair.ts";
import { readConfDir } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { networkOf, ownConfigs } from "../../node/spec/network.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { nameExists } from "../../sys/files.ts";
import { Job } from "../job.ts";
import { Obstacle } from "../log.ts";
import { decodeOutcome, failedOutcome, Mender, type Outcome, type Restraint } from "../mender.ts";
import type { Options } from "../options.ts";

/**
 * Whether this process sees flannel's CNI config, and the place of its leases. In a container that lacks those mounts,
 * every pod would seem to have lost its files.
 */
export function seesPluginState(directories: Directories): boolean {
  const files = ownConfigs(readConfDir(directories.conf)).filter((file) => file.isFlannel());
  return (
    files.length > 0 &&
    files.every((file) => {
      const network = networkOf(file, undefined);
      return (
        network === undefined || !network.hasLeases() || nameExists(dirname(leaseFilesOf(network.delegate).dataDir))
      );
    })
  );
}

export interface RepairOwner {
  readonly restraint: () => Restraint;
  readonly onOutcome: (outcome: Outcome) => void;
}

export class PodRepair extends Job {
  readonly #directories: Directories;
  readonly #owner: RepairOwner;
  readonly #obstacle = new Obstacle("the pods' networks can be repaired again");
  #restraint: Restraint = { isPaused: false, heldKeys: [] };

  constructor(loop: EventLoop, options: Options, owner: RepairOwner) {
    super(loop, { delayMs: 50, restMs: 100, share: 0.1, timeoutMs: options.timing.timeoutMs * 2 });
    this.#directories = options.cni;
    this.#owner = owner;
  }

  protected prepare(_isRoutine: boolean): boolean {
    this.#restraint = this.#owner.restraint();
    return !this.#restraint.isPaused && existsSync(this.#directories.conf);
  }

  protected work(): string {
    const mender = new Mender(this.#restraint);
    if (seesPluginState(this.#directories)) {
      for (const plan of planRepairs(this.#directories)) {
        for (const failure of plan.failures) mender.fail(failure);
        for (const drift of plan.drifts) mender.apply(drift, false);
      }
    }
    return JSON.stringify({ outcome: mender.outcome() });
  }

  /** A failure is only logged. The inspection reports the drift that remains, and asks for another try. */
  protected finish(answer: Json, failure: string): void {
    const outcome = failure === "" ? decodeOutcome(answer) : failedOutcome(failure);
    for (const { text } of outcome.failures) this.#obstacle.report(`cannot repair the pods' networks: ${text}`);
    if (outcome.failures.length === 0) this.#obstacle.clear();
    this.#owner.onOutcome(outcome);
  }
}
