// Keeping pods that are being added or deleted out of the report. doctor takes no lock, so it may catch one half made.
// What looks wrong is therefore reported only if a second look finds it too, and no plugin is at work on that pod.
import { linkMessage } from "../../netlink/route/link.ts";
import { typeOf } from "../../node/spec/conf-dir.ts";
import type { HostSnapshot } from "../../node/snapshot/host.ts";
import type { Network } from "../../node/spec/network.ts";
import { containersBeingChanged } from "../../node/snapshot/plugin-calls.ts";
import type { Pod } from "../../node/snapshot/pods.ts";

export class Look {
  /** The subnets of peers that are within reach. The second look need not trace those again. */
  readonly openPeers: Set<string>;
  readonly #seen = new Set<string>();
  readonly #isSecond: boolean;
  readonly #seenEarlier: Set<string>;

  constructor(earlier: Look | undefined) {
    this.openPeers = earlier === undefined ? new Set<string>() : earlier.openPeers;
    this.#isSecond = earlier !== undefined;
    this.#seenEarlier = earlier === undefined ? new Set<string>() : earlier.#seen;
  }

  /** Notes what was seen, and says whether to report it. */
  confirms(sighting: string): boolean {
    this.#seen.add(sighting);
    return !this.#isSecond || this.#seenEarlier.has(sighting);
  }

  sawAnything(): boolean {
    return this.#seen.size > 0;
  }
}

/** Make it after seeing what is wrong: a call that has ended by then has also finished its change. */
export class Churn {
  readonly #busy: Set<string>;
  readonly #isGone = new Map<number, boolean>();

  constructor(network: Network) {
    const plugins = [
      ...network.file.entries().map((entry) => typeOf(entry)),
      network.delegateType(),
      network.ipamType(),
    ];
    this.#busy = containersBeingChanged(plugins);
  }

  isQuiet(): boolean {
    return this.#busy.size === 0;
  }

  touchesContainer(id: string): boolean {
    return this.#busy.has(id);
  }

  touches(host: HostSnapshot, pod: Pod): boolean {
    const index = pod.port.link.index;
    const isGone = this.#isGone.get(index) ?? linkMessage(host.socket, index) === undefined;
    this.#isGone.set(index, isGone);
    return isGone || this.#busy.has(pod.owner?.containerId ?? "");
  }
}
