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
import { iptablesEnvironment } from "./iptables.ts";
import type { Row } from "./results.ts";
import { Rig, STATE } from "./rig.ts";

export type Scenario = (session: Session) => Promise<Row[]>;

/** `fewerPods` are for slow calls, `trials` for work that takes a second or so, and `repeats` for single calls. */
const FULL = { pods: 110, fewerPods: 50, trials: 5, repeats: 100, crowd: 1000, leaseBits: 16, leases: 60_000 };
const QUICK = { pods: 6, fewerPods: 4, trials: 1, repeats: 8, crowd: 50, leaseBits: 11, leases: 1800 };

const SETTLE_MS = 1000;

export class Session {
  readonly driver: Driver;
  readonly isQuick: boolean;
  readonly size: typeof FULL;
  readonly progress: (text: string) => void;
  readonly #workspace: string;
  readonly #contenders: readonly Contender[];
  readonly #open: Rig[] = [];

  constructor(workspace: string, contenders: readonly Contender[], quick: boolean, progress: (text: string) => void) {
    this.driver = new Driver(workspace);
    this.isQuick = quick;
    this.size = quick ? QUICK : FULL;
    this.progress = progress;
    this.#workspace = workspace;
    this.#contenders = contenders;
  }

  async #rig(contender: Contender, network: Network, isolation?: Isolation): Promise<Rig> {
    const node = await startNode(isolation);
    const rig = new Rig(
      node,
      contender,
      network,
      this.driver,
      iptablesEnvironment(this.#workspace, network.legacy ? "legacy" : "nft"),
    );
    this.#open.push(rig);
    node.sh('mkdir "$2"; mount -n --bind "$1" "$2"', mkdtempSync(join(this.#workspace, "state-")), STATE);
    node.write(SUBNET_FILE, subnetEnvOf(network));
    return rig;
  }

  /** A new node for us and one for the peer. They last until the scenario ends. */
  rigs(network: Network = {}, isolation?: Isolation): Promise<Rig[]> {
    const contenders = this.#contenders.filter(({ side }) => side === "ours" || side === "peer");
    return Promise.all(contenders.map((contender) => this.#rig(contender, network, isolation)));
  }

  /** The same, and one for the earlier build. The newer peer takes as long as the peer, so it runs only where asked. */
  allRigs(network: Network, withNewerPeer: boolean): Promise<Rig[]> {
    const contenders = this.#contenders.filter(({ side }) => withNewerPeer || side !== "newer");
    return Promise.all(contenders.map((contender) => this.#rig(contender, network)));
  }

  ourRig(network: Network = {}, isolation?: Isolation): Promise<Rig> {
    const ours = this.#contenders.find(({ side }) => side === "ours");
    if (ours === undefined) throw new Error("there is no binary to measure");
    return this.#rig(ours, network, isolation);
  }

  /** Lets the disk and the kernel finish with the set-up, and with the namespaces of the last scenario. */
  async settle(times = 1): Promise<void> {
    if (this.isQuick) return;
    execFileSync("sync", ["--file-system", this.#workspace]);
    await setTimeout(times * SETTLE_MS);
  }

  /** Each player acts once in each turn. None acts twice in a row, which would find the caches as it left them. */
  async takeTurns<T>(
    what: string,
    turns: number,
    players: readonly T[],
    act: (player: T, turn: number) => Promise<void> | void,
  ): Promise<void> {
    for (let turn = 0; turn < turns; turn++) {
      this.progress(`${what} ${turn + 1}/${turns}`);
      for (const player of players) await act(player, turn);
    }
  }

  closeNodes(): void {
    for (const rig of this.#open.splice(0)) rig.node.close();
  }
}
