// Gives running containers what their records say, and takes addresses out of every place that admits them.
import { runAll } from "../../cni/steps.ts";
import { type Address, FAMILIES } from "../../ip/address.ts";
import { FilterView } from "../../rules/admission/filter-view.ts";
import { answersRule, publishedRule, senderRule } from "../../rules/admission/layout.ts";
import { filterBridge } from "./bridge-filtering.ts";
import type { AdmissionHost } from "./host.ts";
import { AdmissionInspector } from "./inspect.ts";
import { type Admission, familiesOf, needsOf, type RecordedAdmission } from "./records.ts";

const MAX_ROUNDS = 3;

/** Removes the addresses' rules, whichever plugin wrote them. `isSpared` is asked only of those that have rules. */
export function removeAccepts(
  host: AdmissionHost,
  addresses: readonly Address[],
  isSpared: (address: Address) => boolean,
): boolean {
  const distinct = new Map<string, Address>();
  for (const address of addresses) distinct.set(address.text, address);
  let hasRemoved = false;
  for (const family of familiesOf(addresses)) {
    for (const table of host.filterTables(family)) {
      const hasChanged = table.edit("remove the firewall's accepts", (edit) => {
        const view = new FilterView(table);
        for (const address of distinct.values()) {
          if (address.family !== family) continue;
          const rules = [answersRule(address), senderRule(address), publishedRule(address)];
          for (const rule of rules) {
            for (const stored of view.copiesOf(rule)) if (!isSpared(address)) edit.delete(rule.chain, stored);
          }
        }
      });
      if (hasChanged) hasRemoved = true;
    }
  }
  return hasRemoved;
}

/** Removes the addresses from a zone of firewalld, unless the zone is "" or firewalld has stopped. */
export function removeSources(host: AdmissionHost, zone: string, addresses: readonly Address[]): void {
  if (zone === "" || addresses.length === 0 || host.firewalld.state() === "absent") return;
  for (const address of addresses) host.firewalld.removeSource(zone, address);
}

/** Writes what the filter tables lack, in one edit of each, so that no container is accepted before it is isolated. */
function restoreRules(host: AdmissionHost, all: readonly Admission[]): void {
  const withRules = all.filter(({ zone, policy }) => zone === "" || policy !== "open");
  const filtered = new Set<string>();
  for (const family of FAMILIES) {
    const inFamily = withRules.filter(({ addresses }) => addresses.some((address) => address.family === family));
    for (const { bridge, policy } of inFamily) {
      if (policy === "isolated" && !filtered.has(`${family} ${bridge}`)) filterBridge(host.routes, bridge, [family]);
      if (policy === "isolated") filtered.add(`${family} ${bridge}`);
    }
    for (const backend of new Set<string>(inFamily.map((admission) => admission.table))) {
      const group = inFamily.filter((admission) => admission.table === backend);
      const first = group.at(0);
      if (first === undefined) continue;
      const needs = group.map((admission) => needsOf(admission, family));
      host.editShared(host.tableOf(first, family), "restore the firewall's rules", (edit, view) =>
        view.plan(edit, needs, false),
      );
    }
  }
}

function restoreSources(host: AdmissionHost, all: readonly Admission[]): void {
  const inspector = new AdmissionInspector(host);
  const steps: (() => void)[] = [];
  for (const admission of all) {
    steps.push(() => {
      for (const address of inspector.lostSources(admission)) host.firewalld.addSource(admission.zone, address);
    });
  }
  runAll(steps);
}

/**
 * Restores the wanted admissions that `isSelected` picks. A container's DEL does not wait for us, but it closes the
 * record first. So what was restored from a record that has closed meanwhile is taken back, and since that may hit the
 * address's next holder, the holder is restored in turn.
 */
export function restoreAdmissions(host: AdmissionHost, isSelected: (entry: RecordedAdmission) => boolean): void {
  const takenBack = new Set<string>();
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const entries = host
      .wantedAdmissions()
      .filter((entry) =>
        round === 0 ? isSelected(entry) : entry.admission.addresses.some(({ text }) => takenBack.has(text)),
      );
    if (entries.length === 0) return;
    const all = entries.map((entry) => entry.admission);
    const closed: Admission[] = [];
    runAll([
      () => {
        restoreRules(host, all);
        restoreSources(host, all);
      },
      () => {
        for (const entry of entries) if (!entry.record.isStillActive()) closed.push(entry.admission);
        const addresses = closed.flatMap((admission) => [...admission.addresses]);
        for (const address of addresses) takenBack.add(address.text);
        removeAccepts(host, addresses, (_address) => false);
        for (const admission of closed) removeSources(host, admission.zone, admission.addresses);
      },
    ]);
    if (closed.length === 0) return;
  }
}
