// Settles conflicts between nodes: two that claim the same subnet, address, MAC or key. This node wins over all others.
// A peer that is in use wins over a newcomer, so no node can take another's traffic by changing its own entry. Then the
// older node wins, so that daemons that start at different times agree.
import { quoted } from "../cni/messages.ts";
import type { Address } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import type { DeviceIdentity } from "./announcement.ts";
import type { BackendType } from "./network.ts";
import type { Candidate, Peer, PeerPath } from "./peer.ts";
import { SubnetSet } from "./subnet-set.ts";

/** What this node has, and so no peer may. */
export interface OwnClaims {
  readonly subnets: readonly Prefix[];
  /** Its local and its public addresses. */
  readonly addresses: readonly Address[];
  readonly identity: DeviceIdentity;
}

export interface PeerChoice {
  /** No two overlap or share a key. Two share a MAC only if they also share their address. */
  readonly peers: readonly Peer[];
  /** The reason for each node that is left out, by its name. */
  readonly refusals: Map<string, string>;
}

/** Stands for this node where a holder is named. No store has a node without a name. */
const SELF = "";

function holderText(name: string): string {
  return name === SELF ? "this node" : `node ${quoted(name)}`;
}

/** Each family has a VXLAN device of its own, so a MAC is claimed within a family. */
function macKey(family: number, mac: string): string {
  return family === 4 ? mac : `${mac} in IPv6`;
}

/** Who holds what so far. */
class Claims {
  /** WireGuard peers are told apart by their keys, and several may be behind one NAT. */
  readonly #sharesAddresses: boolean;
  readonly #subnets = new SubnetSet();
  /** The holder of each address, MAC and key. Their spellings cannot be confused. */
  readonly #holders = new Map<string, string>();
  /** The address that each peer's MAC leads to. */
  readonly #macAddresses = new Map<string, string>();

  constructor(backend: BackendType, own: OwnClaims) {
    this.#sharesAddresses = backend === "wireguard";
    for (const subnet of own.subnets) this.#subnets.add(subnet, SELF);
    for (const address of own.addresses) this.#hold(address.text, SELF);
    this.#hold(own.identity.mac, SELF);
    if (own.identity.v6Mac !== "") this.#hold(macKey(6, own.identity.v6Mac), SELF);
    this.#hold(own.identity.publicKey, SELF);
  }

  /** The first holder keeps its claim. */
  #hold(claim: string, holder: string): void {
    if (claim !== "" && !this.#holders.has(claim)) this.#holders.set(claim, holder);
  }

  /**
   * An address that a node's kubelet reports is that node's, whoever else announces it. Two kubelets report the same one
   * when a new machine takes over from a dead one whose Node still exists, and the new one must not be shut out.
   */
  holdReportedAddresses({ peer }: Candidate): void {
    for (const path of peer.paths) this.#hold(path.address.text, peer.name);
  }

  /** Returns why the candidate cannot have this path, or nothing. */
  #conflictOf(candidate: Candidate, path: PeerPath): string {
    const overlap = this.#subnets.findOverlap(path.subnet);
    if (overlap !== undefined) {
      return `its subnet ${path.subnet.text} overlaps ${overlap.subnet.text} of ${holderText(overlap.holder)}`;
    }
    const addressHolder = this.#sharesAddresses ? undefined : this.#holders.get(path.address.text);
    if (addressHolder !== undefined && (addressHolder === SELF || !candidate.hasOwnAddresses)) {
      return `its address ${path.address.text} belongs to ${holderText(addressHolder)}`;
    }
    const keyHolder = this.#holders.get(path.publicKey);
    if (keyHolder !== undefined) return `its key ${path.publicKey} belongs to ${holderText(keyHolder)}`;
    const mac = macKey(path.address.family, path.mac);
    const macHolder = this.#holders.get(mac);
    // A machine that joins again under a new name has the same device. Its MAC leads to the same place as before.
    if (macHolder === undefined || this.#macAddresses.get(mac) === path.address.text) return "";
    return `its MAC ${path.mac} belongs to ${holderText(macHolder)}`;
  }

  /** Gives the candidate all that it claims, or else nothing. Returns why not. */
  admit(candidate: Candidate): string {
    const { name, paths } = candidate.peer;
    for (const path of paths) {
      const conflict = this.#conflictOf(candidate, path);
      if (conflict !== "") return conflict;
    }
    for (const path of paths) {
      this.#subnets.add(path.subnet, name);
      this.#hold(path.address.text, name);
      this.#hold(path.publicKey, name);
      if (path.mac === "") continue;
      this.#hold(macKey(path.address.family, path.mac), name);
      this.#macAddresses.set(macKey(path.address.family, path.mac), path.address.text);
    }
    return "";
  }
}

function olderFirst(a: Candidate, b: Candidate): number {
  if (a.createdAt !== b.createdAt) return a.createdAt - b.createdAt;
  return a.peer.name < b.peer.name ? -1 : 1;
}

/** `incumbents` are the candidates that were chosen last time and have not changed since. `newcomers` are the rest. */
export function choosePeers(
  backend: BackendType,
  own: OwnClaims,
  incumbents: readonly Candidate[],
  newcomers: readonly Candidate[],
): PeerChoice {
  const candidates = incumbents.slice().sort(olderFirst).concat(newcomers.slice().sort(olderFirst));
  const claims = new Claims(backend, own);
  for (const candidate of candidates) if (candidate.hasOwnAddresses) claims.holdReportedAddresses(candidate);
  const peers: Peer[] = [];
  const refusals = new Map<string, string>();
  for (const candidate of candidates) {
    const refusal = candidate.refusal === "" ? claims.admit(candidate) : candidate.refusal;
    if (refusal === "") peers.push(candidate.peer);
    else refusals.set(candidate.peer.name, refusal);
  }
  return { peers, refusals };
}
