// What the daemon's parts share. Thousands of entries may differ alike, so one drift stands for all entries of a kind.
import { ChangeBatch } from "../../netlink/batch.ts";
import type { FdbEntry } from "../../netlink/route/neighbour.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { Drift, type Mend, type MendAction, MendStep } from "../findings/drift.ts";

/** Returns a step that sends the changes that `fill` adds. It fails if any is refused, but only after it has tried all. */
export function batchStep(socket: Netlink, fill: (batch: ChangeBatch) => void): MendStep {
  return new MendStep(() => {
    const batch = new ChangeBatch(socket);
    fill(batch);
    batch.finish();
  });
}

/** Returns the drift of `count` entries, or undefined for none. `noun` names one of them. */
export function entriesDrift(action: MendAction, count: number, noun: string, step: MendStep): Drift | undefined {
  if (count === 0) return undefined;
  const thing = count === 1 ? `1 ${noun}` : `${count} ${noun.endsWith("y") ? `${noun.slice(0, -1)}ie` : noun}s`;
  const state = action === "remove" ? "no longer wanted" : "missing or different";
  const mend: Mend = { action, kind: "peer", thing, state, step };
  const summary = "the entries for other nodes differ from the store's";
  return new Drift("overlay", "peer-broken", summary, `${thing}: ${state}`, undefined).because(noun).mendedBy(mend);
}

/** Says what an FDB entry has of its own in place of its device's port and VNI, if anything. */
export function fdbOverride(entry: FdbEntry, port: number | undefined, vni: number | undefined): string | undefined {
  if (entry.port !== undefined && entry.port !== port) return `another port, ${entry.port}`;
  return entry.vni !== undefined && entry.vni !== vni ? `another VNI, ${entry.vni}` : undefined;
}
