// What doctor finds, and what install and uninstall warn of.
import { jsonList, jsonObject, jsonString } from "../../json/value.ts";
import type { Report } from "./report.ts";
import { reasonOf } from "./wording.ts";

/** A problem stops pods from starting, or gives them the wrong network. */
export type Severity = "problem" | "warning";

export interface Finding {
  readonly severity: Severity;
  /** Stable, for scripts. docs/tool.md lists them. */
  readonly id: string;
  readonly summary: string;
  readonly evidence: string;
  readonly fix: string;
}

export class Findings {
  readonly list: Finding[] = [];

  add(finding: Finding): void {
    // Two networks on one host may run into the same thing.
    if (!this.list.some((known) => known.id === finding.id && known.evidence === finding.evidence)) {
      this.list.push(finding);
    }
  }

  problem(id: string, summary: string, evidence: string, fix: string): void {
    this.add({ severity: "problem", id, summary, evidence, fix });
  }

  warning(id: string, summary: string, evidence: string, fix: string): void {
    this.add({ severity: "warning", id, summary, evidence, fix });
  }

  /** A check that cannot look says so, and does not hide what the others find. */
  attempt(subject: string, check: () => void): void {
    try {
      check();
    } catch (error) {
      const fix = "remove that cause; most checks need root, in the node's own network namespace";
      this.warning("not-checked", `${subject} could not be checked`, reasonOf(error), fix);
    }
  }

  of(severity: Severity): Finding[] {
    return this.list.filter((finding) => finding.severity === severity);
  }

  /** Problems first. */
  addTo(report: Report): void {
    const ordered = [...this.of("problem"), ...this.of("warning")];
    for (const { severity, id, summary, evidence, fix } of ordered) {
      report.gap();
      report.say(`${severity}: ${summary} [${id}]`, severity === "problem" ? "bad" : "warning");
      report.say(`  evidence: ${evidence}`);
      report.say(`  fix:      ${fix}`);
    }
    const items = ordered.map((finding) =>
      jsonObject()
        .add("severity", jsonString(finding.severity))
        .add("id", jsonString(finding.id))
        .add("summary", jsonString(finding.summary))
        .add("evidence", jsonString(finding.evidence))
        .add("fix", jsonString(finding.fix)),
    );
    report.set("findings", jsonList(items));
  }
}
