// What the daemon's parts share: turning the entries that differ into drifts.
import { ChangeBatch } from "../../netlink/batch.ts";
import type { FdbEntry } from "../../netlink/route/neighbour.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { Drift, type Drifts, type Mend, type MendAction, MendStep } from "../findings/drift.ts";
import type { PeersSpec } from "../spec/wanted-overlay.ts";

/** The cause of a drift that comes from a change in the store, and not from damage. */
export const NEWS = "news";

/** Up to this many damaged entries of a kind get a drift each. Thousands may differ alike, and then one stands for all. */
const MAX_NAMED = 16;

/** Entries of one kind that have to be restored, or removed. */
export interface DifferingEntries {
  readonly action: MendAction;
  /** Names one entry, such as "route". */
  readonly noun: string;
  /** What each entry is about: a subnet, an address, a MAC or a key. */
  readonly subjects: readonly string[];
  /** Changes the entries of these subjects. It throws if any is refused, but only after it has tried all. */
  readonly change: (chosen: Set<string>) => void;
}

/** Sends the requests that `fill` adds, a few dozen at a time. */
export function changeInBatches(socket: Netlink, fill: (batch: ChangeBatch) => void): void {
  const batch = new ChangeBatch(socket);
  fill(batch);
  batch.finish();
}

function driftOf(entries: DifferingEntries, subjects: readonly string[], cause: string, isNamed: boolean): Drift {
  const { action, noun } = entries;
  const subject = isNamed ? subjects.join("") : "";
  const plural = noun.endsWith("y") ? `${noun.slice(0, -1)}ies` : `${noun}s`;
  const thing = isNamed ? `the ${noun} for ${subject}` : `${subjects.length} ${subjects.length === 1 ? noun : plural}`;
  const state = action === "remove" ? "no longer wanted" : "missing or different";
  const step = new MendStep(() => entries.change(new Set<string>(subjects)));
  const mend: Mend = { action, kind: "peer", thing, state, step };
  const summary = "the entries for other nodes differ from the store's";
  const drift = new Drift("overlay", "peer-broken", summary, `${thing}: ${state}`, undefined)
    .because(cause)
    .about(subject);
  return (action === "remove" ? drift.asWarning() : drift).mendedBy(mend);
}

export function addEntryDrifts(spec: PeersSpec, drifts: Drifts, entries: DifferingEntries): void {
  const { subjects, noun } = entries;
  if (subjects.length === 0) return;
  const news = new Set<string>(spec.news);
  const fresh: string[] = [];
  const damaged: string[] = [];
  for (const subject of subjects) {
    if (spec.isAllNews || news.has(subject)) fresh.push(subject);
    else damaged.push(subject);
  }
  if (fresh.length > 0) drifts.add(driftOf(entries, fresh, NEWS, false));
  if (damaged.length > MAX_NAMED) drifts.add(driftOf(entries, damaged, noun, false));
  else for (const subject of damaged) drifts.add(driftOf(entries, [subject], noun, true));
}

/** Says what an FDB entry has of its own in place of its device's port and VNI, if anything. */
export function fdbOverride(entry: FdbEntry, port: number | undefined, vni: number | undefined): string | undefined {
  if (entry.port !== undefined && entry.port !== port) return `another port, ${entry.port}`;
  return entry.vni !== undefined && entry.vni !== vni ? `another VNI, ${entry.vni}` : undefined;
}
