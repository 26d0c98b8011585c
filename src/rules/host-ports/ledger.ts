// The lock on a host namespace's host ports, and in the same file the stamp that says whether records and kernel agree.
// Its three lines are the format and the boot, the fingerprint of the rules as we left them, and "settled" or
// "changing". No program runs, and no table of flows is read, while the lock is held.
import { openLocked } from "../../cni/lock.ts";
import { type File, openIfPresent } from "../../sys/file.ts";
import { openWithDirectories } from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { decodeText } from "../../sys/outside-text.ts";
import { HOST_PORT_DIRECTORY, unlessShutOut } from "./records.ts";

const FORMAT_VERSION = 1;
const SIZE_LIMIT = 1024 * 1024;
const SETTLED = "settled";

export interface Stamp {
  /** Undefined if we have made no rules in this boot, or the file was lost. */
  readonly fingerprint: string | undefined;
  /** False after a call that was killed while it made the kernel agree with the records. */
  readonly isSettled: boolean;
}

function ledgerPath(): string {
  return `${HOST_PORT_DIRECTORY}/.ledger-${ownNamespaceInode()}`;
}

function heading(): string {
  return `${FORMAT_VERSION} ${bootId()}`;
}

function stampIn(file: File): Stamp {
  const lines = decodeText(file.readAll(SIZE_LIMIT)).split("\n");
  const isOurs = lines.length > 3 && lines[0] === heading();
  return { fingerprint: isOurs ? (lines[1] ?? "") : undefined, isSettled: isOurs && lines[2] === SETTLED };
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
  #write(fingerprint: string, state: string): void {
    this.#file.writeAt(Buffer.from(`${heading()}\n${fingerprint}\n${state}\n`), 0);
  }

  /** Says that records and kernel agree, under the rules with this fingerprint. */
  settle(fingerprint: string): void {
    this.#write(fingerprint, SETTLED);
  }

  /** Sends the next call down the slow path, should this one be killed. */
  unsettle(): void {
    const { fingerprint, isSettled } = this.stamp();
    if (fingerprint !== undefined && isSettled) this.#write(fingerprint, "changing");
  }
}
