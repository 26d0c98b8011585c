// This node's key in etcd: finds it or takes a free subnet, keeps the announcement in it, and renews it. Every round
// starts from a fresh read and writes in a transaction on what it read, so it can be cut off and repeated at any point.
import { parsePrefix, type Prefix } from "../../../ip/prefix.ts";
import { at, textAt } from "../../../json/members.ts";
import { type Announcement, identityIn, isSameAnnouncement, NO_ANNOUNCEMENT } from "../../../overlay/announcement.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { logInfo, logWarning, Obstacle } from "../../log.ts";
import type { Options } from "../../options.ts";
import { Retry } from "../../retry.ts";
import { readPreviousSubnets } from "../../subnet-file.ts";
import type { OwnNode } from "../store.ts";
import { base64, endOfDirectory, type EtcdGateway, type KeyValue, numberAt } from "./gateway.ts";
import { decodeLeaseValue, encodeLeaseValue, leaseName, subnetsInName } from "./lease-format.ts";
import { fitsPools, pickSubnets, type SubnetPool } from "./subnet-pool.ts";

const LEASE_SECONDS = 86400;
/** The lease is looked at this often at least, since our clock stands still while the machine is suspended. */
const LONGEST_REST_SECONDS = 3600;

/** Builds the condition that a key was last changed at `modRevision`, which is 0 for no key. */
function ifUnchanged(key: string, modRevision: number): string {
  return JSON.stringify({ key: base64(key), target: "MOD", result: "EQUAL", mod_revision: modRevision });
}

/** Builds the condition that no key has been added to a directory after `revision`. */
function ifNoneAdded(directory: string, revision: number): string {
  const key = base64(directory);
  const end = base64(endOfDirectory(directory));
  return JSON.stringify({ key, range_end: end, target: "CREATE", result: "LESS", create_revision: revision + 1 });
}

function transaction(condition: string, operation: string): string {
  return `{"compare":[${condition}],"success":[${operation}]}`;
}

/** Whether both name the same VXLAN device or WireGuard key. The other backends have nothing to tell nodes apart by. */
function hasSameDevice(a: Announcement, b: Announcement): boolean {
  const one = identityIn(a);
  const other = identityIn(b);
  return one.mac + one.publicKey !== "" && one.mac === other.mac && one.publicKey === other.publicKey;
}

function announcementIn(kv: KeyValue): Announcement {
  return decodeLeaseValue(kv.value) ?? NO_ANNOUNCEMENT;
}

export class OwnLease {
  /** The subnets that this node holds, or held last. They are empty before its first lease. */
  subnets: readonly Prefix[] = [];
  /** What the key held when it was last seen to be ours. */
  announcement: Announcement = NO_ANNOUNCEMENT;
  readonly #gateway: EtcdGateway;
  readonly #directory: string;
  readonly #pools: readonly SubnetPool[];
  readonly #renewMarginSeconds: number;
  readonly #onChange: () => void;
  readonly #retry: Retry;
  readonly #renewal: Timer;
  readonly #obstacle = new Obstacle("this node's lease in etcd is in order again");
  readonly #twinObstacle = new Obstacle("");
  /** The subnets to try first: those in subnet.env or the saved state, and then those last held. */
  #preferred: readonly Prefix[];
  #wanted: Announcement = NO_ANNOUNCEMENT;
  /** The revision at which the key was seen to hold `announcement`. It is 0 while this node has no key. */
  #modRevision = 0;
  /** What a key held that this node has taken only for its address. It may have been a twin's, which has that too. */
  #displaced: Announcement = NO_ANNOUNCEMENT;
  /** The announcement of the twin to which this node has given its key back. */
  #twin: Announcement = NO_ANNOUNCEMENT;
  /** What this node has sent to etcd without learning whether it was written. */
  #unconfirmed: Announcement = NO_ANNOUNCEMENT;
  #isBusy = false;
  #isCheckOwed = false;

  constructor(
    loop: EventLoop,
    options: Options,
    gateway: EtcdGateway,
    directory: string,
    pools: readonly SubnetPool[],
    onChange: () => void,
  ) {
    this.#gateway = gateway;
    this.#directory = directory;
    this.#pools = pools;
    this.#renewMarginSeconds = options.etcd.renewMarginSeconds;
    this.#onChange = onChange;
    this.#preferred = readPreviousSubnets(options.subnetFile);
    this.#retry = new Retry(loop, options.timing.longestPauseMs, () => this.#checkIfOwed());
    this.#renewal = new Timer(loop, () => this.check());
  }

  /** Takes what this node had before a restart, by which it knows its key though its address has changed. */
  remember(earlier: OwnNode): void {
    if (this.#preferred.length === 0) this.#preferred = earlier.subnets;
    this.announcement = earlier.announcement;
  }

  isAnnounced(): boolean {
    return this.#modRevision > 0 && isSameAnnouncement(this.announcement, this.#wanted);
  }

  announce(announcement: Announcement): void {
    if (isSameAnnouncement(announcement, this.#wanted)) return;
    this.#wanted = announcement;
    this.check();
  }

  /** Takes note of a change to a key, which another program may have made to ours. */
  onKeyChanged(name: string, modRevision: number): void {
    if (name === leaseName(this.subnets) && modRevision > this.#modRevision) this.check();
  }

  /** Asks for a round. Rounds have pauses between them, in case another program keeps undoing ours. */
  check(): void {
    this.#isCheckOwed = this.#wanted.publicIp !== "";
    if (!this.#retry.isWaiting()) this.#checkIfOwed();
  }

  #checkIfOwed(): void {
    if (!this.#isCheckOwed || this.#isBusy) return;
    this.#isCheckOwed = false;
    this.#isBusy = true;
    if (!fitsPools(this.#pools, this.#preferred)) return this.#search();
    this.#gateway.get(this.#directory + leaseName(this.#preferred), (found, failure) => {
      if (failure !== "") return this.#fail(failure);
      for (const kv of found) {
        this.#lookForTwin(kv);
        if (this.#hasOurAddress(kv) || this.#isUnchangedSinceOurs(kv)) return this.#maintain(kv, false);
      }
      if (this.#modRevision > 0) logWarning(`this node's lease ${leaseName(this.subnets)} is gone from etcd`);
      this.#modRevision = 0;
      this.#onChange();
      this.#search();
    });
  }

  #endRound(): void {
    this.#isBusy = false;
    this.#retry.schedule(0);
  }

  /** Ends the round, and asks for another. */
  #repeat(): void {
    this.#isCheckOwed = true;
    this.#endRound();
  }

  #fail(failure: string): void {
    this.#obstacle.report(`cannot take or renew this node's lease; ${failure}`);
    this.#repeat();
  }

  /** As for upstream, the public address is what makes a key a node's own. */
  #hasOurAddress(kv: KeyValue): boolean {
    const held = announcementIn(kv);
    return held.publicIp === this.#wanted.publicIp && !hasSameDevice(held, this.#twin);
  }

  /** Whether the key of this node's subnets holds what the node wrote there, under an address that it had before. */
  #isUnchangedSinceOurs(kv: KeyValue): boolean {
    const held = announcementIn(kv);
    const isKnown = isSameAnnouncement(held, this.announcement) || isSameAnnouncement(held, this.#unconfirmed);
    return (held.publicIp !== "" && isKnown) || hasSameDevice(held, this.#wanted);
  }

  /**
   * Reports a daemon that has written this node's key under this node's address. If that daemon had the key first, it
   * gets it back. A key without a lease is an operator's work.
   */
  #lookForTwin(kv: KeyValue): void {
    const held = announcementIn(kv);
    const isRewritten = this.#modRevision > 0 && kv.modRevision > this.#modRevision && kv.lease !== "";
    if (!isRewritten || held.publicIp !== this.#wanted.publicIp || isSameAnnouncement(held, this.#unconfirmed)) return;
    if (hasSameDevice(held, this.#displaced)) this.#twin = held;
    const problem = `another node announces this node's address ${held.publicIp} too, and has written ${kv.key}`;
    this.#twinObstacle.report(`${problem}; give each node an address of its own, with --iface or --public-ip`);
  }

  #subnetsOf(key: string): Prefix[] {
    const subnets: Prefix[] = [];
    for (const text of subnetsInName(key.slice(this.#directory.length))) {
      const subnet = parsePrefix(text);
      if (subnet !== undefined) subnets.push(subnet);
    }
    return subnets;
  }

  /** Looks through all keys for this node's, and takes a free subnet if there is none. */
  #search(): void {
    const taken: Prefix[] = [];
    const ours: KeyValue[] = [];
    const onKey = (kv: KeyValue): void => {
      const subnets = this.#subnetsOf(kv.key);
      for (const subnet of subnets) taken.push(subnet.network());
      if (subnets.length === 0 || !this.#hasOurAddress(kv)) return;
      if (hasSameDevice(announcementIn(kv), this.#wanted)) ours.unshift(kv);
      else ours.push(kv);
    };
    this.#gateway.list(this.#directory, onKey, (revision, failure) => {
      if (failure !== "") return this.#fail(failure);
      for (const kv of ours) {
        const subnets = this.#subnetsOf(kv.key);
        if (fitsPools(this.#pools, subnets) && kv.key === this.#directory + leaseName(subnets))
          return this.#maintain(kv, !hasSameDevice(announcementIn(kv), this.#wanted));
      }
      for (const kv of ours) return this.#deleteMisfit(kv);
      this.#takeFreeSubnets(taken, revision);
    });
  }

  #deleteMisfit({ key, modRevision }: KeyValue): void {
    logWarning(`deleting this node's key ${key}, whose subnets do not fit the network config`);
    const deletion = JSON.stringify({ request_delete_range: { key: base64(key) } });
    this.#gateway.call("kv/txn", transaction(ifUnchanged(key, modRevision), deletion), ({ failure }) => {
      if (failure === "") this.#repeat();
      else this.#fail(failure);
    });
  }

  /** `taken` is what was in use at `revision`. */
  #takeFreeSubnets(taken: readonly Prefix[], revision: number): void {
    try {
      const key = this.#directory + leaseName(pickSubnets(this.#pools, taken, this.#preferred));
      // In dual stack, two nodes that have picked alike in only one family would both find their key free.
      const isDualStack = this.#pools.length > 1;
      this.#putUnderNewLease(key, isDualStack ? ifNoneAdded(this.#directory, revision) : ifUnchanged(key, 0));
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      this.#fail(error.message);
    }
  }

  /**
   * Brings this node's key up to date. One without a lease is a reservation, and stays one. A key that is ours only by
   * its address is written in any case, so that a twin that holds it takes notice.
   */
  #maintain(kv: KeyValue, isOnlyByAddress: boolean): void {
    if (isOnlyByAddress) this.#displaced = announcementIn(kv);
    const wanted = this.#wanted;
    const condition = ifUnchanged(kv.key, kv.modRevision);
    const isCurrent = kv.value.equals(Buffer.from(encodeLeaseValue(wanted)));
    if (!isCurrent && kv.lease === "") return this.#put(kv.key, condition, "");
    if (!isCurrent || (isOnlyByAddress && kv.lease !== "")) return this.#putUnderNewLease(kv.key, condition);
    this.#hold(kv.key, kv.modRevision, wanted);
    if (kv.lease === "") return this.#rest(Infinity);
    this.#gateway.call("lease/timetolive", JSON.stringify({ ID: kv.lease }), ({ failure, document }) => {
      const secondsLeft = numberAt(document, "TTL");
      if (failure !== "") this.#fail(failure);
      else if (secondsLeft > this.#renewMarginSeconds) this.#rest(secondsLeft);
      else this.#putUnderNewLease(kv.key, condition);
    });
  }

  /** Upstream renews in this way too. The old lease then has no key, and runs out. */
  #putUnderNewLease(key: string, condition: string): void {
    this.#gateway.call("lease/grant", JSON.stringify({ TTL: LEASE_SECONDS }), ({ failure, document }) => {
      const lease = textAt(document, "ID");
      if (failure === "" && lease !== "") this.#put(key, condition, lease);
      else this.#fail(failure === "" ? "etcd has granted no lease" : failure);
    });
  }

  #put(key: string, condition: string, lease: string): void {
    const wanted = this.#wanted;
    const value = encodeLeaseValue(wanted);
    const put = JSON.stringify({
      request_put: { key: base64(key), value: base64(value), lease: lease === "" ? "0" : lease },
    });
    this.#unconfirmed = wanted;
    this.#gateway.call("kv/txn", transaction(condition, put), ({ failure, document }) => {
      if (failure !== "") return this.#fail(failure);
      // Another node was quicker, or a repeated request has met its own first attempt. The next round sees which, so
      // the lease is not revoked here: that would delete the key in the second case.
      if (at(document, "succeeded").text !== "true") return this.#repeat();
      logInfo(`wrote ${key}${lease === "" ? ", a reservation" : ` with a lease of ${LEASE_SECONDS} s`}: ${value}`);
      this.#hold(key, numberAt(at(document, "header"), "revision"), wanted);
      this.#rest(lease === "" ? Infinity : LEASE_SECONDS);
    });
  }

  #hold(key: string, modRevision: number, announcement: Announcement): void {
    this.subnets = this.#subnetsOf(key);
    this.announcement = announcement;
    this.#unconfirmed = NO_ANNOUNCEMENT;
    this.#preferred = this.subnets;
    this.#modRevision = modRevision;
    this.#onChange();
  }

  /** Ends a round that has left the key in order, with this long to live. */
  #rest(secondsLeft: number): void {
    this.#obstacle.clear();
    this.#renewal.start(Math.min(secondsLeft - this.#renewMarginSeconds, LONGEST_REST_SECONDS) * 1000);
    this.#endRound();
  }
}
