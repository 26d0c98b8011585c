// Allocation hands out one address from each range set, in host-local's order, under the lease lock. It never reclaims
// a lease: it reports an obstacle, which the caller may clear before it tries again.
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
  /** The caller may ask for at most one address from each set. */
  readonly requested: readonly Address[];
  /**
   * host-local lets an owner that has a lease ask for a further address. bridge sets this to refuse that, since the
   * owner would end up with two veths.
   */
  readonly isExclusive: boolean;
}

/** An obstacle says why one of the range sets has no address to give. */
interface Obstacle {
  readonly code: number;
  readonly problem: string;
  readonly remedy: string;
  /** Tells whether reclaiming this lease would help. */
  readonly isInTheWay: (lease: Lease) => boolean;
}

export class Allocation {
  /** Each set has an address here, up to the set that has an obstacle. */
  readonly ips: IpConfig[] = [];
  /** No lease is written if there is an obstacle. */
  readonly written: WrittenLease[] = [];
  obstacle: Obstacle | undefined;
}

export function ipConfigOf(address: Address, set: RangeSet): IpConfig {
  const range = set.rangeOf(address);
  if (range === undefined) throw new Error(`${address.text} is outside ${set.text()}`);
  return { address: new Prefix(address, range.subnet.length), gateway: range.gateway, interfaceIndex: NO_INTERFACE };
}

/** Returns the owner's leases and its container's bare ones. */
export function earlierLeasesOf(store: LeaseStore, owner: Attachment): Lease[] {
  // The index caches the hash of the last owner asked for, and ADD needs this owner's again.
  const bare = store.bareLeasesOf(owner);
  return store.leasesOf(owner).concat(bare);
}

function duplicate(held: Lease): Obstacle {
  const problem = `${held.address.text} has been allocated to ${held.owner.containerId}, duplicate allocation is not allowed`;
  return { code: ALREADY_ATTACHED, problem, remedy: "DEL the earlier attachment first", isInTheWay: (_lease) => false };
}

/** Returns the obstacle to a requested address. The address counts as taken only after a rebuild. */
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

/** Returns the next free address in round-robin order. A set counts as full only after a rebuild. */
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
    const wanted = requested.find((address) => set.contains(address));
    const held = earlier.find((lease) => set.contains(lease.address) || (isExclusive && lease.owner.ifName !== ""));
    if (held !== undefined && (wanted === undefined || isExclusive)) allocation.obstacle = duplicate(held);
    else if (wanted !== undefined) allocation.obstacle = obstacleTo(store, set, wanted);
    if (allocation.obstacle !== undefined) break;

    const address = wanted ?? nextAddress(store, set, allocation.ips.length);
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
 * Advances the cursors of the sets before the obstacle, as upstream does, and returns the error. A caller that will try
 * again must not call this, or those sets would skip an address. `doubt` replaces the remedy, and says why the leases
 * in the way cannot be proven dead.
 */
export function abandonAllocation(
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
    let isDone = allocation.obstacle !== undefined;
    try {
      if (!isDone) isDone = writeLeases(store, request.owner, allocation, reservations);
    } finally {
      if (!isDone) releaseAllocation(store, request.owner, allocation);
    }
    if (isDone) return allocation;
    reservations.releaseAll();
  }
}

/** Allocates, or throws the obstacle. It serves callers that reclaim nothing and have no veth for reservations. */
export function allocateOrRefuse(store: LeaseStore, request: AllocationRequest): Allocation {
  const none: Reservations = { reserve: (_address) => true, releaseAll: () => {} };
  const allocation = allocate(store, request, earlierLeasesOf(store, request.owner), none);
  const obstacle = allocation.obstacle;
  if (obstacle !== undefined) throw abandonAllocation(store, allocation, obstacle, undefined);
  return allocation;
}
