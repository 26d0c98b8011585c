// flannelette repair
import type { HostNetwork } from "../../attachments/host-network.ts";
import { diagnose, NO_CLUSTER_VIEW } from "../../diagnose/diagnosis.ts";
import { Findings } from "../../node/findings/findings.ts";
import type { Directories } from "../../node/spec/directories.ts";
import type { Network } from "../../node/spec/network.ts";
import { counted, reasonOf } from "../../node/wording.ts";
import { printFindings } from "../print-findings.ts";
import type { Defect, Repair, RepairPlan } from "../repair/plan.ts";
import { planRepairs } from "../repair/survey.ts";
import type { ChangeJson } from "../report-json.ts";
import type { Report } from "../report.ts";

function defectJson(network: Network, { action, kind, subject, state }: Defect): ChangeJson {
  return { action, kind, network: network.conf.name, subject, state };
}

function nameOf(defect: Defect): string {
  return `${defect.kind.split("-").join(" ")} ${defect.subject}`;
}

/** Returns why the step failed. */
function failureOf(host: HostNetwork, step: Repair): string | undefined {
  try {
    step.mend(host);
    return undefined;
  } catch (error) {
    const first = step.defects.at(0);
    return `could not ${first === undefined ? "finish" : `${first.action} ${nameOf(first)}`}: ${reasonOf(error)}`;
  }
}

/** Goes on after a step has failed, and returns the failures. */
function carryOut(report: Report, plan: RepairPlan, isDryRun: boolean, changes: ChangeJson[]): string[] {
  const failures = [...plan.blindSpots];
  using host = plan.network.openHostNetwork();
  for (const step of plan.repairs) {
    const failure = isDryRun ? undefined : failureOf(host, step);
    if (failure !== undefined) {
      failures.push(failure);
      continue;
    }
    for (const defect of step.defects) {
      report.say(`${isDryRun ? `would ${defect.action}` : `${defect.action}d`} ${nameOf(defect)} (${defect.state})`);
      changes.push(defectJson(plan.network, defect));
      report.set("changes", changes);
    }
  }
  return failures;
}

/** What doctor finds now. A dry run leaves out what it would have mended. */
function remainingFindings(directories: Directories, isDryRun: boolean): Findings {
  const remaining = new Findings();
  for (const finding of diagnose(directories, NO_CLUSTER_VIEW).findings.list) {
    if (!isDryRun || !finding.isRepairable) remaining.add(finding);
  }
  return remaining;
}

export function repair(report: Report, directories: Directories, isDryRun: boolean): void {
  const changes: ChangeJson[] = [];
  report.set("dryRun", isDryRun);
  report.set("changes", changes);
  const failures = planRepairs(directories).flatMap((plan) => carryOut(report, plan, isDryRun, changes));
  report.set("failures", failures);
  for (const failure of failures) report.say(failure, "bad");

  const findings = remainingFindings(directories, isDryRun);
  const problems = findings.of("problem").length;
  if (changes.length + failures.length === 0) {
    if (problems === 0) report.say("nothing to repair", "good");
    else report.say("nothing here is for repair to mend");
  }
  printFindings(report, findings);
  report.isFine = failures.length === 0 && (isDryRun || problems === 0);
  if (problems === 0) return;
  report.gap();
  report.say(`${counted(problems, "problem")} ${isDryRun ? "would be " : ""}left for you to fix`, "bad");
}
