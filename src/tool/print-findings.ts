// Adds findings to a report.
import type { Findings } from "../node/findings/findings.ts";
import { someOf } from "../node/wording.ts";
import type { ReportJson } from "./report-json.ts";
import type { Report } from "./report.ts";

/** Adds the problems first, and then the warnings. */
export function printFindings(report: Report, findings: Findings): void {
  const items: ReportJson["findings"] = [];
  for (const finding of [...findings.of("problem"), ...findings.of("warning")]) {
    const { severity, id, summary, evidence, fix, isRepairable } = finding;
    items.push({ severity, id, summary, evidence, fix, repairable: isRepairable });
    report.gap();
    report.say(`${severity}: ${summary} [${id}]`, severity === "problem" ? "bad" : "warning");
    report.say(`  evidence: ${evidence}`);
    report.say(`  fix:      ${fix}`);
  }
  report.set("findings", items);
}

export function printSkippedPods(report: Report, pods: string[]): void {
  report.set("skipped", pods);
  if (pods.length === 0) return;
  report.gap();
  report.say(`skipped ${someOf(pods)}, which a plugin is still adding or deleting: run this again`, "warning");
}
