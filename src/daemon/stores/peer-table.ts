// The nodes that a store lists, each reduced to what the overlay needs. A change that leaves that the same, such as a
// Node's heartbeat, is no change here.
import { quoted } from "../../cni/messages.ts";
import type { Address } from "../../ip/address.ts";
import { choosePeers, type OwnClaims } from "../../overlay/choose-peers.ts";
import type { BackendType } from "../../overlay/network.ts";
import { type Candidate, describePeer, type Peer } from "../../overlay/peer.ts";
import { logDetail, logInfo, logsDetails, logWarning } from "../log.ts";

/** Ten times what Kubernetes supports. It bounds the memory that a broken server can take. */
const MAX_NODES = 50000;

/** No listing has this number. */
const NO_LISTING = -1;

class Row {
  readonly candidate: Candidate;
  /** The number of the latest listing that had this node. */
  listing: number;
  /** Whether it was chosen from a whole list, and has not changed since. */
  isIncumbent = false;
  isAcceptanceLogged = false;
  loggedRefusal: string;

  constructor(candidate: Candidate, listing: number, loggedRefusal: string) {
    this.candidate = candidate;
    this.listing = listing;
    this.loggedRefusal = loggedRefusal;
  }
}

function isSameCandidate(a: Candidate, b: Candidate): boolean {
  const isSameNode = a.createdAt === b.createdAt && a.hasOwnAddresses === b.hasOwnAddresses;
  return isSameNode && a.refusal === b.refusal && describePeer(a.peer) === describePeer(b.peer);
}

export class PeerTable {
  /** Whether a first listing has ended. Until then a conflict could be settled for the wrong node. */
  isLoaded = false;
  /** Whether the table has every node, and the store is in touch to keep it so. The store sets it. */
  isWhole = false;
  /** Whether any listing so far has had every node. */
  hasBeenWhole = false;
  /** It grows whenever `usableCandidates` may have changed. */
  revision = 0;
  /** Whether anything has changed since the last `choose`. */
  hasChanged = false;
  #ownName = "";
  readonly #rows = new Map<string, Row>();
  #listing = 0;
  #loggedCounts = "";
  /** The nodes whose entries have changed since the last `takeChangedNames`. */
  readonly #changedNames = new Set<string>();

  get size(): number {
    return this.#rows.size;
  }

  #noteChange(): void {
    this.hasChanged = true;
    this.revision++;
  }

  /** Names the entry that is this node's own, and so no peer. */
  setOwnName(name: string): void {
    if (name !== this.#ownName) this.#noteChange();
    this.#ownName = name;
  }

  /** Starts a listing of all nodes. What is known stays in use meanwhile. */
  beginListing(): void {
    this.#listing++;
    this.isWhole = false;
  }

  /** Ends a listing that is whole, and forgets the nodes that it did not have. */
  endListing(): void {
    const gone: string[] = [];
    for (const row of this.#rows.values()) if (row.listing !== this.#listing) gone.push(row.candidate.peer.name);
    for (const name of gone) this.remove(name);
    this.isLoaded = true;
    this.isWhole = true;
    this.hasBeenWhole = true;
  }

  /** Counts a known node as listed, and leaves its entry as it is. */
  keep(name: string): void {
    const row = this.#rows.get(name);
    if (row !== undefined) row.listing = this.#listing;
  }

  /** Adds a node from saved state, unless the store has told of it. The next whole listing has the last word. */
  restore(candidate: Candidate): void {
    const name = candidate.peer.name;
    if (this.#rows.has(name) || this.#rows.size >= MAX_NODES) return;
    this.#rows.set(name, new Row(candidate, NO_LISTING, ""));
    this.#noteChange();
  }

  /** Takes back every `restore` that the store has not confirmed. */
  dropRestored(): void {
    const restored: string[] = [];
    for (const row of this.#rows.values()) if (row.listing === NO_LISTING) restored.push(row.candidate.peer.name);
    for (const name of restored) this.remove(name);
    this.isLoaded = this.hasBeenWhole;
  }

  /** Returns an address of the first other node that announces one, even if that node is refused. */
  someAddress(): Address | undefined {
    for (const { candidate } of this.#rows.values()) {
      const path = candidate.peer.paths.at(0);
      if (path !== undefined && candidate.peer.name !== this.#ownName) return path.address;
    }
    return undefined;
  }

  /** Lists the other nodes that are not refused. */
  usableCandidates(): Candidate[] {
    const usable: Candidate[] = [];
    for (const row of this.#rows.values()) {
      const isRefused = row.candidate.refusal !== "" || row.loggedRefusal !== "";
      if (!isRefused && row.candidate.peer.name !== this.#ownName) usable.push(row.candidate);
    }
    return usable;
  }

  put(candidate: Candidate): void {
    const name = candidate.peer.name;
    const row = this.#rows.get(name);
    if (row !== undefined && isSameCandidate(row.candidate, candidate)) {
      row.listing = this.#listing;
      return;
    }
    if (row === undefined && this.#rows.size >= MAX_NODES) {
      this.#rows.clear();
      this.isLoaded = false;
      this.isWhole = false;
      throw new Error(`the store lists more than ${MAX_NODES} nodes`);
    }
    if (row !== undefined) this.#changedNames.add(name);
    this.#rows.set(name, new Row(candidate, this.#listing, row?.loggedRefusal ?? ""));
    if (name !== this.#ownName) this.#noteChange();
  }

  remove(name: string): void {
    this.#changedNames.delete(name);
    if (!this.#rows.delete(name) || name === this.#ownName) return;
    this.#noteChange();
    logDetail(`node ${quoted(name)} has left`);
  }

  /** Names the known nodes that have changed their entries since the last call. */
  takeChangedNames(): string[] {
    const names: string[] = [];
    for (const name of this.#changedNames) names.push(name);
    this.#changedNames.clear();
    return names;
  }

  /** Returns the peers that are safe to program, and logs each refusal once. */
  choose(backend: BackendType, own: OwnClaims): readonly Peer[] {
    const incumbents: Candidate[] = [];
    const newcomers: Candidate[] = [];
    for (const row of this.#rows.values()) {
      if (row.candidate.peer.name === this.#ownName) continue;
      if (row.isIncumbent) incumbents.push(row.candidate);
      else newcomers.push(row.candidate);
    }
    const { peers, refusals } = choosePeers(backend, own, incumbents, newcomers);
    for (const row of this.#rows.values()) {
      const name = row.candidate.peer.name;
      if (name !== this.#ownName) this.#noteVerdict(row, refusals.get(name) ?? "");
    }
    const counts = `peers: ${peers.length} accepted, ${refusals.size} refused`;
    if (counts !== this.#loggedCounts) logInfo(counts);
    this.#loggedCounts = counts;
    this.hasChanged = false;
    return peers;
  }

  #noteVerdict(row: Row, refusal: string): void {
    const peer = row.candidate.peer;
    const isAccepted = refusal === "";
    row.isIncumbent = isAccepted && (row.isIncumbent || this.isWhole);
    if (isAccepted && !row.isAcceptanceLogged && logsDetails()) {
      logDetail(`node ${quoted(peer.name)} is a peer: ${describePeer(peer)}`);
    }
    if (!isAccepted && refusal !== row.loggedRefusal) {
      logWarning(`node ${quoted(peer.name)} is refused as a peer: ${refusal}; mend or delete that node`);
    }
    if (refusal !== row.loggedRefusal) this.revision++;
    row.isAcceptanceLogged = isAccepted;
    row.loggedRefusal = refusal;
  }
}
