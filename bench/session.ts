// What all scenarios share: the contenders, the nodes that they run in, and whose turn it is.
import { execFileSync } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { Isolation } from "../testbed/holder.ts";
import { SUBNET_FILE } from "../testbed/network.ts";
import { startNode } from "../testbed/throwaway-node.ts";
import { type Contender, type Network, subnetEnvOf } from "./contender.ts";
import { Driver } from "./driver.ts";
import type { Findings } from "./results.ts";
import { Rig, STATE } from "./rig.ts";

export type Scenario = (session: Session) => Promise<Findings>;

/** `rounds` fill and empty a node; `trials` are for work that takes a second or so, and `repeats` for single calls. */
const FULL = { pods: 110, rounds: 2, trials: 5, repeats: 100, crowd: 1000, leaseBits: 16, leases: 60_000 };
const QUICK = { pods: 20, rounds: 1, trials: 1, repeats: 8, crowd: 50, leaseBits: 11, leases: 1800 };

const SETTLE_MS = 1000;

export class Session {
  readonly driver: Driver;
  readonly size: typeof FULL;
  readonly progress: (text: string) => void;
  readonly #workspace: string;
  readonly #contenders: readonly Contender[];
  readonly #open: Rig[] = [];

  constructor(workspace: string, contenders: readonly Contender[], quick: boolean, progress: (text: string) => void) {
    this.driver = new Driver(workspace);
    this.size = quick ? QUICK : FULL;
    this.progress = progress;
    this.#workspace = workspace;
    this.#contenders = contenders;
  }

  async #rig(contender: Contender, network: Network, isolation?: Isolation): Promise<Rig> {
    const node = await startNode(isolation);
    const rig = new Rig(node, contender, network, this.driver);
    this.#open.push(rig);
    node.sh('mkdir "$2"; mount -n --bind "$1" "$2"', mkdtempSync(join(this.#workspace, "state-")), STATE);
    node.write(SUBNET_FILE, subnetEnvOf(network));
    return rig;
  }

  /** A new node for each contender. They last until the scenario ends. */
  rigs(network: Network = {}, isolation?: Isolation): Promise<Rig[]> {
    return Promise.all(this.#contenders.map((contender) => this.#rig(contender, network, isolation)));
  }

  ourRig(network: Network = {}, isolation?: Isolation): Promise<Rig> {
    const ours = this.#contenders.find(({ side }) => side === "ours");
    if (ours === undefined) throw new Error("there is no binary to measure");
    return this.#rig(ours, network, isolation);
  }

  /** Lets the disk and the kernel finish with the set-up, and with the namespaces of the last scenario. */
  async settle(times = 1): Promise<void> {
    if (this.size === QUICK) return;
    execFileSync("sync", ["--file-system", this.#workspace]);
    await setTimeout(times * SETTLE_MS);
  }

  /** Each player acts once in each turn, and the order is reversed from turn to turn. */
  async takeTurns<T>(
    what: string,
    turns: number,
    players: readonly T[],
    act: (player: T, turn: number) => Promise<void> | void,
  ): Promise<void> {
    for (let turn = 0; turn < turns; turn++) {
      this.progress(`${what} ${turn + 1}/${turns}`);
      for (const player of turn % 2 === 0 ? players : players.toReversed()) await act(player, turn);
    }
  }

  closeNodes(): void {
    for (const rig of this.#open.splice(0)) rig.node.close();
  }
}
