// What doctor finds, and what install and uninstall warn of.
import { reasonOf } from "../wording.ts";
import type { FindingId } from "./ids.ts";

export const NOT_CHECKED = "not-checked";

/** A problem stops pods from starting, gives them the wrong network, or cuts a path of running pods. */
type Severity = "problem" | "warning";

export interface Finding {
  readonly severity: Severity;
  readonly id: FindingId;
  readonly summary: string;
  readonly evidence: string;
  readonly fix: string;
  readonly isRepairable: boolean;
}

export class Findings {
  readonly list: Finding[] = [];

  add(finding: Finding): void {
    // Two networks on one host may run into the same thing.
    const isKnown = this.list.some(
      ({ id, summary, evidence }) => id === finding.id && summary === finding.summary && evidence === finding.evidence,
    );
    if (!isKnown) this.list.push(finding);
  }

  problem(id: FindingId, summary: string, evidence: string, fix: string): void {
    this.add({ severity: "problem", id, summary, evidence, fix, isRepairable: false });
  }

  warning(id: FindingId, summary: string, evidence: string, fix: string): void {
    this.add({ severity: "warning", id, summary, evidence, fix, isRepairable: false });
  }

  notChecked(subject: string, reason: string): void {
    const fix = "remove that cause; most checks need root, in the node's own network namespace";
    this.warning(NOT_CHECKED, `${subject} could not be checked`, reason, fix);
  }

  /** Runs a check. One that throws is reported as not checked, and does not stop the others. */
  attempt(subject: string, check: () => void): void {
    try {
      check();
    } catch (error) {
      this.notChecked(subject, reasonOf(error));
    }
  }

  has(id: FindingId): boolean {
    return this.list.some((finding) => finding.id === id);
  }

  of(severity: Severity): Finding[] {
    return this.list.filter((finding) => finding.severity === severity);
  }
}
