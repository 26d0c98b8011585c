// The lock on a host namespace's host ports, and in the same file the stamp that says whether records and kernel agree.
// Its four lines are the format and the boot, the fingerprint of the rules as we left them, "settled" or "changing",
// and the host addresses that ports may be bound to. No program runs, and no table of flows is read, while the
// lock is held.
import { openLocked } from "../../cni/lock.ts";
import { type File, openIfPresent } from "../../sys/file.ts";
import { openWithDirectories } from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { decodeText } from "../../sys/outside-text.ts";
import type { HostPort } from "./elements.ts";
import { HOST_PORT_DIRECTORY, unlessShutOut } from "./records.ts";

const FORMAT_VERSION = 1;
const SIZE_LIMIT = 1024 * 1024;
export const HOST_IP_LIMIT = 16;
const SETTLED = "settled";

export interface Stamp {
  /** Undefined if we have made no rules in this boot, or the file was lost. */
  readonly fingerprint: string | undefined;
  /** False after a call that was killed while it made the kernel agree with the records. */
  readonly isSettled: boolean;
  /** Every hostIP of a port, and perhaps some of deleted ones. A list that is longer than HOST_IP_LIMIT is incomplete. */
  readonly hostIPs: readonly string[];
}

function ledgerPath(): string {
  return `${HOST_PORT_DIRECTORY}/.ledger-${ownNamespaceInode()}`;
}

function heading(): string {
  return `${FORMAT_VERSION} ${bootId()}`;
}

function stampIn(file: File): Stamp {
  const lines = decodeText(file.readAll(SIZE_LIMIT)).split("\n");
  const isOurs = lines.length > 4 && lines[0] === heading();
  const hostIPs = (lines[3] ?? "").split(" ").filter((text) => text !== "");
  return { hostIPs, fingerprint: isOurs ? (lines[1] ?? "") : undefined, isSettled: isOurs && lines[2] === SETTLED };
}

/** Takes no lock. Undefined if no port was ever published here. */
export function peekAtStamp(): Stamp | undefined {
  const opened = unlessShutOut<File | undefined>(undefined, () => openIfPresent(ledgerPath(), "read"));
  if (opened === undefined) return undefined;
  using file = opened;
  return stampIn(file);
}

export function vouchesFor(stamp: Stamp, fingerprint: string): boolean {
  return stamp.isSettled && stamp.fingerprint === fingerprint;
}

/** Holds the lock until it is disposed of. */
export class Ledger {
  readonly #file: File;

  constructor() {
    this.#file = openLocked(() => openWithDirectories(ledgerPath(), "update-or-create", 0o600, 0o700));
  }

  [Symbol.dispose](): void {
    this.#file.close();
  }

  stamp(): Stamp {
    return stampIn(this.#file);
  }

  /** What a longer stamp leaves behind this one is never read. */
  #write(fingerprint: string, state: string, hostIPs: readonly string[]): void {
    const addresses = hostIPs.slice(0, HOST_IP_LIMIT + 1).join(" ");
    this.#file.writeAt(Buffer.from(`${heading()}\n${fingerprint}\n${state}\n${addresses}\n`), 0);
  }

  /** Says that records and kernel agree, under the rules with this fingerprint. */
  settle(fingerprint: string, hostIPs: readonly string[]): void {
    this.#write(fingerprint, SETTLED, hostIPs);
  }

  /** Sends the next call down the slow path, should this one be killed. */
  unsettle(): void {
    const { fingerprint, isSettled } = this.stamp();
    if (fingerprint !== undefined && isSettled) this.#write(fingerprint, "changing", []);
  }
}

/** Those that are `known` already, and then those of `ports`, each once. */
export function hostIPsOf(known: readonly string[], ports: readonly HostPort[]): string[] {
  const all = new Set<string>(known);
  for (const { forward } of ports) {
    const hostIP = forward.hostIP;
    if (hostIP !== undefined) all.add(hostIP.text);
  }
  return [...all];
}
