// Handing out one address from each range set, in host-local's order. All of it runs under the lease lock. It never
// takes a lease back: it says what is in the way, and the caller may clear that and try again.
import type { Attachment } from "../cni/attachment.ts";
import { ALREADY_ATTACHED, CniError, INVALID_CONFIG, TRY_AGAIN_LATER } from "../cni/errors.ts";
import { type IpConfig, NO_INTERFACE } from "../cni/result.ts";
import { withContext } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import { Prefix } from "../ip/prefix.ts";
import type { RangeSet } from "../config/range.ts";
import type { Lease } from "./store/lease-files.ts";
import type { WrittenLease } from "./store/records.ts";
import type { LeaseStore } from "./store/store.ts";

/** Keeps addresses from the node's other networks, which have leases and locks of their own. */
export interface Reservations {
  /** Returns false if a pod of another network has the address. */
  readonly reserve: (address: Prefix) => boolean;
  readonly releaseAll: () => void;
}

export interface AllocationRequest {
  readonly owner: Attachment;
  readonly sets: readonly RangeSet[];
  /** Addresses that the caller asks for, at most one from each set. */
  readonly requested: readonly Address[];
  /**
   * host-local lets an owner that has a lease ask for a further address. bridge sets this to refuse that, since the
   * owner would end up with two veths.
   */
  readonly isExclusive: boolean;
}

/** Why one of the range sets has no address to give. */
export interface Obstacle {
  readonly code: number;
  readonly problem: string;
  readonly remedy: string;
  /** Whether it would help to take this lease back. */
  readonly isInTheWay: (lease: Lease) => boolean;
}

export class Allocation {
  /** An address for each set, up to the set that has an obstacle. */
  readonly ips: IpConfig[] = [];
  /** Empty if there is an obstacle. */
  readonly written: WrittenLease[] = [];
  obstacle: Obstacle | undefined;
}

export function ipConfigOf(address: Address, set: RangeSet): IpConfig {
  const range = set.rangeOf(address);
  if (range === undefined) throw new Error(`${address.text} is outside ${set.text()}`);
  return { address: new Prefix(address, range.subnet.length), gateway: range.gateway, interfaceIndex: NO_INTERFACE };
}

/** The leases that the owner has already, and those of its container in the oldest format. */
export function earlierLeasesOf(store: LeaseStore, owner: Attachment): Lease[] {
  // The bare ones are read first, because the index remembers the hash of the last owner, and ADD needs that again.
  const bare = store.bareLeasesOf(owner);
  return store.leasesOf(owner).concat(bare);
}

function duplicate(held: Lease): Obstacle {
  const problem = `${held.address.text} has been allocated to ${held.owner.containerId}, duplicate allocation is not allowed`;
  return { code: ALREADY_ATTACHED, problem, remedy: "DEL the earlier attachment first", isInTheWay: (_lease) => false };
}

/** Of an address that the caller asks for. It counts as taken only after a fresh look at the files. */
function obstacleTo(store: LeaseStore, set: RangeSet, address: Address): Obstacle | undefined {
  if (set.rangeOf(address)?.gateway.text === address.text) {
    const problem = `requested ip ${address.text} is subnet's gateway`;
    return { code: INVALID_CONFIG, problem, remedy: "ask for another address", isInTheWay: (_lease) => false };
  }
  if (store.isTaken(address)) store.refresh();
  if (!store.isTaken(address)) return undefined;
  return {
    code: TRY_AGAIN_LATER,
    problem: `requested IP address ${address.text} is not available in range set ${set.text()}`,
    remedy: "another pod has it: `flannelette leases` shows which",
    isInTheWay: (lease) => lease.address.equals(address),
  };
}

function fullRange(set: RangeSet): Obstacle {
  return {
    code: TRY_AGAIN_LATER,
    problem: `no IP addresses available in range set: ${set.text()}`,
    remedy: "no lease is proven dead: `flannelette leases` lists them; remove pods, or use a larger subnet",
    isInTheWay: (lease) => set.contains(lease.address),
  };
}

function firstFreeAfter(store: LeaseStore, set: RangeSet, cursor: Address | undefined): Address | undefined {
  for (const { range, first, last } of set.lapAfter(cursor)) {
    const free = store.firstFree(first, last);
    if (free === undefined) continue;
    if (!free.equals(range.gateway)) return free;
    const beyond = free.equals(last) ? undefined : store.firstFree(free.next(), last);
    if (beyond !== undefined) return beyond;
  }
  return undefined;
}

/** Round robin. A set counts as full only after a fresh look at the files. */
function nextAddress(store: LeaseStore, set: RangeSet, setNumber: number): Address | undefined {
  const cursor = store.files.readCursor(setNumber);
  const free = firstFreeAfter(store, set, cursor);
  if (free !== undefined) return free;
  store.refresh();
  return firstFreeAfter(store, set, cursor);
}

/** Picks the addresses, and writes nothing. */
function choose(store: LeaseStore, request: AllocationRequest, earlier: readonly Lease[]): Allocation {
  const { sets, requested, isExclusive } = request;
  const allocation = new Allocation();
  for (const set of sets) {
    const wish = requested.find((address) => set.contains(address));
    const held = earlier.find((lease) => set.contains(lease.address) || (isExclusive && lease.owner.ifName !== ""));
    if (held !== undefined && (wish === undefined || isExclusive)) allocation.obstacle = duplicate(held);
    else if (wish !== undefined) allocation.obstacle = obstacleTo(store, set, wish);
    if (allocation.obstacle !== undefined) break;

    const address = wish ?? nextAddress(store, set, allocation.ips.length);
    if (address === undefined) {
      allocation.obstacle = fullRange(set);
      break;
    }
    allocation.ips.push(ipConfigOf(address, set));
  }
  return allocation;
}

function advanceCursors(store: LeaseStore, allocation: Allocation): void {
  let setNumber = 0;
  for (const ip of allocation.ips) store.files.writeCursor(setNumber++, ip.address.address);
}

/**
 * Returns the error for a caller that will not try again. As upstream does, it moves round robin on in the sets before
 * the obstacle. A caller that does try again must not, or those sets would skip an address.
 * `doubt` takes the place of the remedy, if the caller cannot tell whether the leases in the way are in use.
 */
export function giveUp(
  store: LeaseStore,
  allocation: Allocation,
  obstacle: Obstacle,
  doubt: string | undefined,
): CniError {
  advanceCursors(store, allocation);
  const problem = `failed to allocate for range ${allocation.ips.length}: ${obstacle.problem}`;
  return new CniError(obstacle.code, problem, doubt ?? obstacle.remedy);
}

export function releaseAllocation(store: LeaseStore, owner: Attachment, allocation: Allocation): void {
  for (const { address } of allocation.written) store.remove({ address, owner, isEmpty: false });
}

/** Returns false if one of the addresses turns out to be taken. The index knows that afterwards. */
function writeLeases(
  store: LeaseStore,
  owner: Attachment,
  allocation: Allocation,
  reservations: Reservations,
): boolean {
  for (const ip of allocation.ips) {
    const address = ip.address.address;
    const context = `failed to allocate for range ${allocation.written.length}`;
    const identity = withContext(context, () => store.create(ip.address, owner, reservations.reserve));
    if (identity === "") return false;
    allocation.written.push({ address, identity });
  }
  advanceCursors(store, allocation);
  return true;
}

/** Leases an address from every set, or from none. `earlier` is what `earlierLeasesOf` gave. */
export function allocate(
  store: LeaseStore,
  request: AllocationRequest,
  earlier: readonly Lease[],
  reservations: Reservations,
): Allocation {
  for (;;) {
    const allocation = choose(store, request, earlier);
    let isSettled = allocation.obstacle !== undefined;
    try {
      if (!isSettled) isSettled = writeLeases(store, request.owner, allocation, reservations);
    } finally {
      if (!isSettled) releaseAllocation(store, request.owner, allocation);
    }
    if (isSettled) return allocation;
    reservations.releaseAll();
  }
}

/** For a caller that takes no lease back, and has no veth to reserve addresses on. An obstacle is thrown. */
export function allocateOrRefuse(store: LeaseStore, request: AllocationRequest): Allocation {
  const none: Reservations = { reserve: (_address) => true, releaseAll: () => {} };
  const allocation = allocate(store, request, earlierLeasesOf(store, request.owner), none);
  const obstacle = allocation.obstacle;
  if (obstacle !== undefined) throw giveUp(store, allocation, obstacle, undefined);
  return allocation;
}
