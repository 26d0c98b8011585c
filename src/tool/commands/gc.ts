// `flannelette gc` frees the leases of pods that are proven dead.
import type { Directories } from "../../node/spec/directories.ts";
import { reportLeases, requireNetworks, reclaimLeases } from "../../node/spec/leases.ts";
import { counted } from "../../node/wording.ts";
import type { LeaseJson } from "../report-json.ts";
import type { Report } from "../report.ts";
import { leaseJson, sayLeases, unknownReasons } from "./leases.ts";

export function gc(report: Report, directories: Directories, isDryRun: boolean): void {
  const networks = requireNetworks(directories);
  const reclaimed: LeaseJson[] = [];
  const reasons = new Set<string>();
  let unknown = 0;
  report.set("dryRun", isDryRun);
  report.set("reclaimed", reclaimed);
  for (const network of networks) {
    const entries = reportLeases(network);
    const dead = entries.filter((entry) => entry.state === "dead");
    const taken = isDryRun || dead.length === 0 ? dead : reclaimLeases(network, dead);
    const unsure = entries.filter((entry) => entry.state === "unknown").length;
    const outcome = `${isDryRun ? "would take" : "took"} back ${counted(taken.length, "lease")}`;
    report.gap();
    report.say(`network ${network.conf.name}: ${taken.length === 0 ? "no lease is proven dead" : outcome}`);
    sayLeases(report, taken, []);
    if (unsure > 0) report.say(`keeping ${counted(unsure, "lease")} in the state unknown, which a pod may still use`);
    for (const reason of unknownReasons(entries)) {
      report.say(`  because ${reason}`);
      reasons.add(reason);
    }
    for (const entry of taken) reclaimed.push(leaseJson(entry, undefined));
    report.set("reclaimed", reclaimed);
    unknown += unsure;
  }
  report.set("unknown", unknown);
  report.set("reasons", [...reasons]);
}
