// flannelette gc
import { jsonBoolean, jsonList, jsonNumber, jsonStrings } from "../../json/value.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { reportLeases, requireNetworks, takeBack } from "../../node/spec/leases.ts";
import { counted } from "../../node/wording.ts";
import type { Report } from "../report.ts";
import { doubtsOf, leaseJson, sayLeases } from "./leases.ts";

export function gc(report: Report, directories: Directories, isDryRun: boolean): void {
  const networks = requireNetworks(directories);
  const items = jsonList([]);
  const reasons = new Set<string>();
  let unknown = 0;
  report.set("dryRun", jsonBoolean(isDryRun));
  report.set("reclaimed", items);
  for (const network of networks) {
    const entries = reportLeases(network);
    const dead = entries.filter((entry) => entry.state === "dead");
    const taken = isDryRun || dead.length === 0 ? dead : takeBack(network, dead);
    const unsure = entries.filter((entry) => entry.state === "unknown").length;
    const outcome = `${isDryRun ? "would take" : "took"} back ${counted(taken.length, "lease")}`;
    report.gap();
    report.say(`network ${network.conf.name}: ${taken.length === 0 ? "no lease is proven dead" : outcome}`);
    sayLeases(report, taken);
    if (unsure > 0) report.say(`keeping ${counted(unsure, "lease")} in the state unknown, which a pod may still use`);
    for (const doubt of doubtsOf(entries)) {
      report.say(`  because ${doubt}`);
      reasons.add(doubt);
    }
    for (const entry of taken) items.items.push(leaseJson(entry));
    unknown += unsure;
  }
  report.set("unknown", jsonNumber(unknown));
  report.set("reasons", jsonStrings([...reasons]));
}
