// flannelette repair: applies the mends of the drifts that doctor reports.
import { diagnose, NO_CLUSTER_FACTS } from "../../diagnose/diagnosis.ts";
import { Findings } from "../../node/findings/findings.ts";
import { planRepairs, type RepairPlan } from "../../node/repair.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { counted } from "../../node/wording.ts";
import { printFindings, printSkippedPods } from "../print-findings.ts";
import type { ChangeJson } from "../report-json.ts";
import type { Report } from "../report.ts";

/** Goes on after a step has failed, and returns the failures. */
function carryOut(report: Report, plan: RepairPlan, isDryRun: boolean, changes: ChangeJson[]): string[] {
  const failures = [...plan.failures];
  const reasons = new Set<string>();
  for (const { mend } of plan.drifts) {
    if (mend === undefined) continue;
    const name = `${mend.kind.split("-").join(" ")} ${mend.thing}`;
    const reason = isDryRun ? undefined : mend.step.apply();
    if (reason === undefined) {
      report.say(`${isDryRun ? `would ${mend.action}` : `${mend.action}d`} ${name} (${mend.state})`);
      const { action, kind, thing, state } = mend;
      changes.push({ action, kind, network: plan.network.conf.name, subject: thing, state });
    } else if (!reasons.has(reason)) {
      // One step may fail for thousands of host ports.
      reasons.add(reason);
      failures.push(`could not ${mend.action} ${name}: ${reason}`);
    }
  }
  return failures;
}

export function repair(report: Report, directories: Directories, isDryRun: boolean): void {
  const changes: ChangeJson[] = [];
  report.set("dryRun", isDryRun);
  const failures = planRepairs(directories).flatMap((plan) => carryOut(report, plan, isDryRun, changes));
  report.set("changes", changes);
  report.set("failures", failures);
  for (const failure of failures) report.say(failure, "bad");

  // A dry run leaves out the findings that it would have mended.
  const diagnosis = diagnose(directories, NO_CLUSTER_FACTS);
  const findings = new Findings();
  for (const finding of diagnosis.findings.list) if (!isDryRun || !finding.isRepairable) findings.add(finding);
  const problems = findings.of("problem").length;
  if (changes.length + failures.length === 0) {
    if (problems === 0) report.say("nothing to repair", "good");
    else report.say("nothing here is for repair to mend");
  }
  printFindings(report, findings);
  printSkippedPods(report, diagnosis.skippedPods);
  report.isFine = failures.length === 0 && (isDryRun || problems === 0);
  if (problems === 0) return;
  report.gap();
  report.say(`${counted(problems, "problem")} ${isDryRun ? "would be " : ""}left for you to fix`, "bad");
}
