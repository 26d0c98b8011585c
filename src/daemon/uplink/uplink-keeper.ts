// Holds on to the chosen uplink, and waits for one while the host has none. As upstream does, it chooses once. It
// chooses again only if the store gives other public addresses, or if a public address may yet appear on the host.
import type { Address } from "../../ip/address.ts";
import type { NetworkConfig } from "../../overlay/network.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { logInfo, Obstacle } from "../log.ts";
import type { Options } from "../options.ts";
import { chooseUplink, describeUplink, isBehindNat, type Uplink } from "./choose-uplink.ts";

const WAITING_PAUSE_MS = 1000;

export class UplinkKeeper {
  readonly #options: Options;
  readonly #lookAgain: Timer;
  readonly #obstacle = new Obstacle("there is an uplink now");
  #uplink: Uplink | undefined;
  #storedAddresses = "";
  #isDue = true;

  /** `onDue` is called when `uplinkFor` may have another answer. */
  constructor(loop: EventLoop, options: Options, onDue: () => void) {
    this.#options = options;
    this.#lookAgain = new Timer(loop, () => {
      this.#isDue = true;
      onDue();
    });
  }

  /** Returns undefined while there is no uplink. The kernel is read only when a new choice is due. */
  uplinkFor(config: NetworkConfig, storedAddresses: readonly Address[]): Uplink | undefined {
    const stored = storedAddresses.map((address) => address.text).join(" ");
    if (stored !== this.#storedAddresses) this.#uplink = undefined;
    if (this.#isDue || stored !== this.#storedAddresses) this.#choose(config, storedAddresses);
    this.#storedAddresses = stored;
    return this.#uplink;
  }

  #choose(config: NetworkConfig, storedAddresses: readonly Address[]): void {
    const earlier = this.#uplink;
    const { longestPauseMs } = this.#options.timing;
    this.#isDue = false;
    this.#lookAgain.stop();
    try {
      const uplink = chooseUplink(this.#options.uplink, config, storedAddresses);
      this.#uplink = uplink;
      this.#obstacle.clear();
      const description = describeUplink(uplink);
      if (earlier === undefined || describeUplink(earlier) !== description) logInfo(`the uplink is ${description}`);
      // What looks like NAT at boot may be an interface that has not got its address yet.
      if (isBehindNat(uplink)) this.#lookAgain.start(longestPauseMs);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      if (earlier === undefined) this.#obstacle.report(`waiting for an uplink: ${error.message}`);
      this.#lookAgain.start(Math.min(WAITING_PAUSE_MS, longestPauseMs));
    }
  }
}
