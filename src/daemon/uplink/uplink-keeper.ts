// Holds on to the chosen uplink, and waits for one while the host has none. It follows that link's addresses and MTU. It
// moves to another link only for a reason, since a VPN's default route or a flap must not move the tunnel.
import type { Address } from "../../ip/address.ts";
import type { NetworkConfig } from "../../overlay/network.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { logInfo, Obstacle } from "../log.ts";
import type { Options } from "../options.ts";
import { describeUplink, isBehindNat, type Uplink, UplinkChoice, type UplinkHints } from "./choose-uplink.ts";
import { isLinkLocal } from "./host-links.ts";

const WAITING_PAUSE_MS = 1000;
/** The events of one change come within this time. */
const SETTLING_MS = 50;
/** A link that has lost its address gets this long to have one again, before another link takes over. */
const PATIENCE_MS = 10000;

/** What the store says of this node's addresses, and of the first peer's. */
export interface StoredAddresses {
  readonly publicAddresses: readonly Address[];
  readonly announcedAddresses: readonly Address[];
  readonly internalAddresses: readonly Address[];
  readonly peerAddress: Address | undefined;
}

function spell(addresses: readonly Address[]): string {
  return addresses.map((address) => address.text).join(" ");
}

function shareAny(some: readonly Address[], others: readonly Address[]): boolean {
  return some.some((address) => others.some((other) => other.equals(address)));
}

/** A link that is down or renewing its lease may have only a link-local address for a while. */
function unlessDemoted(uplink: Uplink | undefined, earlier: Uplink): Uplink | undefined {
  const count = (addresses: readonly Address[]): number => addresses.filter((address) => isLinkLocal(address)).length;
  return uplink !== undefined && count(uplink.localAddresses) > count(earlier.localAddresses) ? undefined : uplink;
}

export class UplinkKeeper {
  readonly #options: Options;
  readonly #nextLook: Timer;
  readonly #obstacle = new Obstacle("there is an uplink now");
  #uplink: Uplink | undefined;
  /** The name of the link that was chosen first, which is returned to after a failover. */
  #firstName = "";
  #publicAddresses = "";
  #otherAddresses = "";
  #prefersInternal = false;
  #isDue = true;
  /** When the uplink was first found without an address, or 0. */
  #lostAt = 0;

  /** `onDue` is called when `uplinkFor` may have another answer. */
  constructor(loop: EventLoop, options: Options, onDue: () => void) {
    this.#options = options;
    this.#nextLook = new Timer(loop, () => {
      this.#isDue = true;
      onDue();
    });
  }

  /** Call this when the host's links, addresses or default routes have changed. */
  lookAgain(): void {
    if (this.#nextLook.dueAt > performance.now() + SETTLING_MS) this.#nextLook.start(SETTLING_MS);
  }

  /** Returns undefined while there is no uplink. The kernel is read only when a look is due, and not while paused. */
  uplinkFor(config: NetworkConfig, stored: StoredAddresses, isPaused: boolean): Uplink | undefined {
    const publicAddresses = spell(stored.publicAddresses);
    const otherAddresses = `${spell(stored.internalAddresses)} ${stored.peerAddress?.text ?? ""}`;
    if (publicAddresses !== this.#publicAddresses) this.#uplink = undefined;
    if (publicAddresses !== this.#publicAddresses || otherAddresses !== this.#otherAddresses) this.#isDue = true;
    this.#publicAddresses = publicAddresses;
    this.#otherAddresses = otherAddresses;
    if (this.#isDue && (!isPaused || this.#uplink === undefined)) this.#look(config, stored);
    return this.#uplink;
  }

  #look(config: NetworkConfig, stored: StoredAddresses): void {
    const earlier = this.#uplink;
    this.#isDue = false;
    this.#nextLook.stop();
    try {
      const uplink = this.#choose(config, stored);
      this.#uplink = uplink;
      this.#lostAt = 0;
      this.#obstacle.clear();
      const description = describeUplink(uplink);
      if (earlier === undefined || describeUplink(earlier) !== description) logInfo(`the uplink is ${description}`);
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      if (this.#lostAt === 0) this.#lostAt = performance.now();
      this.#obstacle.report(`waiting for an uplink: ${error.message}`);
      this.#nextLook.start(Math.min(WAITING_PAUSE_MS, this.#options.timing.longestPauseMs));
    }
  }

  #choose(config: NetworkConfig, stored: StoredAddresses): Uplink {
    const { publicAddresses, announcedAddresses, internalAddresses, peerAddress } = stored;
    const earlier = this.#uplink;
    // A node that has moved to its InternalIP stays there over a restart.
    const prefersInternal = this.#prefersInternal || shareAny(announcedAddresses, internalAddresses);
    const hints: UplinkHints = { publicAddresses, announcedAddresses, internalAddresses, prefersInternal };
    using choice = new UplinkChoice(this.#options.uplink, config, hints);
    const uplink = earlier === undefined ? choice.afresh() : this.#follow(choice, earlier);
    if (earlier === undefined) this.#firstName = uplink.name;
    if (this.#prefersInternal || peerAddress === undefined || !choice.isBehindInternalLink(uplink, peerAddress))
      return uplink;
    this.#prefersInternal = true;
    this.#uplink = undefined;
    return this.#choose(config, stored);
  }

  /** Throws while the uplink has no address, and no other link may take over. */
  #follow(choice: UplinkChoice, earlier: Uplink): Uplink {
    const same = unlessDemoted(choice.again(earlier), earlier);
    const isIntact = same !== undefined && spell(same.localAddresses) === spell(earlier.localAddresses);
    // What looks like NAT at boot may be an interface that has not got its address yet.
    const isProvisional = isBehindNat(earlier) || earlier.name !== this.#firstName;
    if (same !== undefined && isIntact && !isProvisional) return same;
    const fresh = unlessDemoted(tryAfresh(choice), earlier);
    if (fresh !== undefined) {
      const isSameLink = fresh.name === earlier.name;
      const isBetter = (isBehindNat(earlier) && !isBehindNat(fresh)) || (!isSameLink && fresh.name === this.#firstName);
      // The address moves along when the link joins a bridge or a bond.
      const isSuccessor = !isIntact && (isSameLink || shareAny(fresh.localAddresses, earlier.localAddresses));
      const hasWaited = same === undefined && this.#lostAt > 0 && performance.now() - this.#lostAt > PATIENCE_MS;
      if (isBetter || isSuccessor || hasWaited) return fresh;
    }
    if (same !== undefined) return same;
    throw new Error(`${earlier.name} is gone, or has lost its address; bring it back`);
  }
}

function tryAfresh(choice: UplinkChoice): Uplink | undefined {
  try {
    return choice.afresh();
  } catch {
    return undefined;
  }
}
