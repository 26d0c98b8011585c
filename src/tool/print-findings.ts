// Prints findings, and the areas of the node that doctor has looked at.
import { jsonBoolean, jsonList, jsonObject, jsonString } from "../json/value.ts";
import type { Areas } from "../node/findings/areas.ts";
import type { Findings } from "../node/findings/findings.ts";
import { type Report, tabulate } from "./report.ts";

/** Prints problems first, and then warnings. */
export function printFindings(report: Report, findings: Findings): void {
  const ordered = [...findings.of("problem"), ...findings.of("warning")];
  for (const { severity, id, summary, evidence, fix, isRepairable } of ordered) {
    report.gap();
    report.say(`${severity}: ${summary} [${id}]`, severity === "problem" ? "bad" : "warning");
    report.say(`  evidence: ${evidence}`);
    report.say(`  fix:      ${fix}`);
    if (isRepairable && !fix.startsWith("flannelette repair"))
      report.say("            flannelette repair mends this too");
  }
  const items = ordered.map((finding) =>
    jsonObject()
      .add("severity", jsonString(finding.severity))
      .add("id", jsonString(finding.id))
      .add("summary", jsonString(finding.summary))
      .add("evidence", jsonString(finding.evidence))
      .add("fix", jsonString(finding.fix))
      .add("repairable", jsonBoolean(finding.isRepairable)),
  );
  report.set("findings", jsonList(items));
}

export function printAreas(report: Report, areas: Areas): void {
  for (const line of tabulate(areas.list.map((area) => [area.name, area.status(), area.summary()]))) report.say(line);
  const items = areas.list.map((area) =>
    jsonObject()
      .add("name", jsonString(area.name))
      .add("status", jsonString(area.status()))
      .add("summary", jsonString(area.summary())),
  );
  report.set("areas", jsonList(items));
}
