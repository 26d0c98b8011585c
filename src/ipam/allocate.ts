// Handing out one address from each range set, in host-local's order.
import type { Attachment } from "../cni/attachment.ts";
import { ALREADY_ATTACHED, CniError, INVALID_CONFIG, TRY_AGAIN_LATER } from "../cni/errors.ts";
import { type IpConfig, NO_INTERFACE } from "../cni/result.ts";
import { withContext } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import { Prefix } from "../ip/prefix.ts";
import type { RangeSet } from "./range.ts";
import type { Lease } from "./store/lease-files.ts";
import type { WrittenLease } from "./store/records.ts";
import type { LeaseStore } from "./store/store.ts";

/** Takes back those leases among the selected whose pods are proven dead. */
export type Reclaim = (isInTheWay: (lease: Lease) => boolean) => void;

export function ipConfigOf(address: Address, set: RangeSet): IpConfig {
  const range = set.rangeOf(address);
  if (range === undefined) throw new Error(`${address.text} is outside ${set.text()}`);
  return { address: new Prefix(address, range.subnet.length), gateway: range.gateway, interfaceIndex: NO_INTERFACE };
}

/** One owner's allocation, under the lease lock. */
export class Allocation {
  readonly ips: IpConfig[] = [];
  readonly written: WrittenLease[] = [];
  readonly #store: LeaseStore;
  readonly #owner: Attachment;
  readonly #reclaim: Reclaim;
  readonly #isExclusive: boolean;

  /** host-local lets an owner that has a lease ask for another. An `isExclusive` one would then have two veths. */
  constructor(store: LeaseStore, owner: Attachment, reclaim: Reclaim, isExclusive: boolean = false) {
    this.#isExclusive = isExclusive;
    this.#store = store;
    this.#owner = owner;
    this.#reclaim = reclaim;
  }

  /** Allocates, then lets `record` note the outcome. If anything fails, only the leases made here are released. */
  run(sets: readonly RangeSet[], requests: readonly Address[], record: () => void): void {
    try {
      const earlier = this.#earlierLeases();
      sets.forEach((set, number) => {
        withContext(`failed to allocate for range ${number}`, () => {
          const requested = requests.find((address) => set.contains(address));
          if (requested === undefined || this.#isExclusive) this.#refuseDuplicate(set, earlier);
          const address = requested === undefined ? this.#takeNext(set, number) : this.#takeRequested(set, requested);
          this.#store.files.writeCursor(number, address);
          this.ips.push(ipConfigOf(address, set));
        });
      });
      record();
    } catch (error) {
      for (const { address } of this.written) this.#store.remove({ address, owner: this.#owner, isEmpty: false });
      throw error;
    }
  }

  /** Our own new leases have no record yet, and must not be mistaken for a dead pod's. */
  #makeRoom(isInTheWay: (lease: Lease) => boolean): void {
    this.#store.refresh();
    this.#reclaim((lease) => isInTheWay(lease) && !this.written.some((own) => own.address.equals(lease.address)));
  }

  #earlierLeases(): Lease[] {
    const find = (): Lease[] => {
      // These first: the index remembers only the last owner that it hashed, and ours is needed again.
      const bare = this.#store.bareLeasesOf(this.#owner);
      return this.#store.leasesOf(this.#owner).concat(bare);
    };
    const found = find();
    if (found.length === 0) return found;
    this.#reclaim((lease) => found.some((earlier) => earlier.address.equals(lease.address)));
    return find();
  }

  #refuseDuplicate(set: RangeSet, earlier: readonly Lease[]): void {
    const held = earlier.find(
      (lease) => set.contains(lease.address) || (this.#isExclusive && lease.owner.ifName !== ""),
    );
    if (held === undefined) return;
    const id = this.#owner.containerId;
    const problem = `${held.address.text} has been allocated to ${id}, duplicate allocation is not allowed`;
    throw new CniError(ALREADY_ATTACHED, problem, "DEL the earlier attachment first");
  }

  #tryToTake(address: Address): boolean {
    const identity = this.#store.create(address, this.#owner);
    if (identity !== "") this.written.push({ address, identity });
    return identity !== "";
  }

  #takeRequested(set: RangeSet, address: Address): Address {
    if (set.rangeOf(address)?.gateway.text === address.text) {
      throw new CniError(INVALID_CONFIG, `requested ip ${address.text} is subnet's gateway`, "ask for another address");
    }
    if (this.#store.isTaken(address)) this.#makeRoom((lease) => lease.address.equals(address));
    if (!this.#store.isTaken(address) && this.#tryToTake(address)) return address;
    const problem = `requested IP address ${address.text} is not available in range set ${set.text()}`;
    throw new CniError(TRY_AGAIN_LATER, problem, "another pod has it: `flannelette leases` shows which");
  }

  #nextFree(set: RangeSet, cursor: Address | undefined): Address | undefined {
    for (const { range, first, last } of set.lapAfter(cursor)) {
      const free = this.#store.firstFree(first, last);
      if (free === undefined) continue;
      if (!free.equals(range.gateway)) return free;
      const beyond = free.equals(last) ? undefined : this.#store.firstFree(free.next(), last);
      if (beyond !== undefined) return beyond;
    }
    return undefined;
  }

  #takeNext(set: RangeSet, number: number): Address {
    const cursor = this.#store.files.readCursor(number);
    let hasMadeRoom = false;
    for (;;) {
      const address = this.#nextFree(set, cursor);
      if (address !== undefined) {
        if (this.#tryToTake(address)) return address;
      } else if (hasMadeRoom) {
        const remedy = "no lease is proven dead: `flannelette leases` lists them; remove pods, or use a larger subnet";
        throw new CniError(TRY_AGAIN_LATER, `no IP addresses available in range set: ${set.text()}`, remedy);
      } else {
        this.#makeRoom((lease) => set.contains(lease.address));
        hasMadeRoom = true;
      }
    }
  }
}
