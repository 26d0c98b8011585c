// What the churn knows of the node: the pods that the runtime has asked for, and what other programs did to them.
import { createHash } from "node:crypto";
import { DUAL_STACK, type CallOptions } from "../../support/index.ts";
import type { Random } from "../../support/random.ts";
import type { Host } from "./host.ts";

/** Small, so that the range is often full and dead pods' leases are in the way. */
export const SUBNET = { ...DUAL_STACK, FLANNEL_SUBNET: "10.244.1.1/28" };
export const CAPACITY = 13;

const HISTORY_LINES = 150;

/** One plugin of a pod's chain. Upstream's have `options`. */
export interface ChainLink {
  config: Record<string, any>;
  options?: CallOptions;
}

/** A pod that the runtime knows of: no DEL has succeeded for it, and no GC has left it out. */
export interface Sandbox {
  /** The container id. It is a serial number, which messages show without its padding. */
  id: string;
  netns: string;
  /** "unsettled" is after a call that was killed, failed or was refused. */
  state: "attached" | "unsettled" | "vanished";
  addedBy: "us" | "upstream";
  chain: ChainLink[];
  result?: any;
  /** What the kernel last showed on its eth0, if it has one. */
  addresses?: string[];
  /** Another program has taken something from it that need not come back, so CHECK may fail. */
  isDisturbed?: boolean;
  /** It lost its lease to another program, and has ended since. Nothing then ties its rules to its address. */
  endedUnleased?: boolean;
  /** A backup has brought back a lease in its name for an address that it does not hold. That stays until its DEL. */
  hasEarlierLease?: boolean;
}

/** Its random choices are made already, so that they do not depend on which call of a round ends first. */
export type Operation = () => Promise<unknown>;

export function shortened(text: string) {
  return text.replace(/f0{50,}(?=[1-9])/g, "pod");
}

export class Model {
  readonly host: Host;
  readonly random: Random;
  /** The names of the actors that take part. */
  readonly cast: string[];
  readonly sandboxes = new Set<Sandbox>();
  /** Those that the current round works on, deleted ones included. A runtime sends one call at a time for a pod. */
  readonly busy = new Set<Sandbox>();
  /** The ids of deleted pods whose files or rules another program has left or brought back. GC with a list ends that. */
  readonly ghosts = new Set<string>();
  /** What another program has broken, and no ADD of ours has had the chance to mend. */
  readonly damage = new Set<"leases" | "rules" | "bridge">();
  /** The lease files after the last round. They cannot be read as a whole while calls run. */
  leases: Record<string, string> = {};
  readonly counts: Record<string, number> = {};
  readonly history: string[] = [];
  readonly #idsByHash = new Map<string, string>();
  #serial = 0;

  constructor(host: Host, random: Random, cast: string[]) {
    this.host = host;
    this.random = random;
    this.cast = cast;
  }

  note(event: string, detail = "") {
    this.counts[event] = (this.counts[event] ?? 0) + 1;
    this.history.push(`${event} ${detail}`);
    if (this.history.length > HISTORY_LINES) this.history.shift();
  }

  nextSerial() {
    return ++this.#serial;
  }

  newSandbox(addedBy: Sandbox["addedBy"]) {
    const id = `f${String(this.nextSerial()).padStart(63, "0")}`;
    const sandbox: Sandbox = { id, netns: "", state: "unsettled", addedBy, chain: [] };
    this.#idsByHash.set(createHash("sha512").update(`cbr0${id}`).digest("hex").slice(0, 12), id);
    this.sandboxes.add(sandbox);
    this.busy.add(sandbox);
    return sandbox;
  }

  inState(...states: Sandbox["state"][]) {
    return [...this.sandboxes].filter((sandbox) => states.includes(sandbox.state));
  }

  /** Picks one of them that is idle, for the current round. */
  claim(candidates: Sandbox[]): Sandbox | undefined {
    const sandbox = this.random.pick(candidates.filter((each) => !this.busy.has(each)));
    if (sandbox) this.busy.add(sandbox);
    return sandbox;
  }

  ids() {
    return [...this.sandboxes].map((sandbox) => sandbox.id);
  }

  /** The container id in a file, rule or link name. Upstream's chains and ifb devices have only a hash of it. */
  ownerOf(text: string) {
    return /f\d{63}/.exec(text)?.[0] ?? this.#idsByHash.get(/(?:CNI-|CNI-DN-|bwp)([0-9a-f]{12})/.exec(text)?.[1] ?? "");
  }

  /** Those of the pods that hold an address with no lease, or with one that names someone else. */
  unleased(sandboxes: Iterable<Sandbox> = this.sandboxes, files = this.leases) {
    return [...sandboxes].filter(({ id, addresses }) => addresses?.some((each) => files[each] !== `${id}\r\neth0`));
  }
}
