// Collects changes to files. Each is checked when it is added and made later, so a dry run finds the same errors.
import { dirname } from "node:path";
import { Findings } from "../../node/findings/findings.ts";
import { realPath, removeIfPresent } from "../../sys/files.ts";
import type { ChangeJson } from "../report-json.ts";
import type { Report } from "../report.ts";
import { requireWritable } from "./atomic-files.ts";

type FileAction = "keep" | "install" | "write" | "edit" | "restore" | "remove";

interface FileChange {
  readonly action: FileAction;
  readonly path: string;
  readonly purpose: string;
  readonly make: () => void;
}

function pastTense(action: FileAction): string {
  if (action === "keep") return "kept";
  if (action === "write") return "wrote";
  return action.endsWith("e") ? `${action}d` : `${action}ed`;
}

export class Plan {
  readonly findings = new Findings();
  readonly #report: Report;
  readonly #isDryRun: boolean;
  readonly #pending: FileChange[] = [];
  readonly #made: ChangeJson[] = [];

  constructor(report: Report, isDryRun: boolean) {
    this.#report = report;
    this.#isDryRun = isDryRun;
  }

  /** Adds a change, or throws if its directory is not writable. */
  add(action: FileAction, path: string, purpose: string, make: () => void): void {
    requireWritable(dirname(action === "edit" ? realPath(path) : path));
    this.#pending.push({ action, path, purpose, make });
  }

  remove(path: string, purpose: string): void {
    this.add("remove", path, purpose, () => removeIfPresent(path));
  }

  isEmpty(): boolean {
    return this.#pending.length + this.#made.length === 0;
  }

  /** Makes the pending changes. A failure drops the rest of them, and the report lists those that were made. */
  carryOut(): void {
    const report = this.#report;
    report.set("dryRun", this.#isDryRun);
    report.set("changes", this.#made);
    for (const { action, path, purpose, make } of this.#pending.splice(0)) {
      if (!this.#isDryRun) make();
      report.say(`${this.#isDryRun ? `would ${action}` : pastTense(action)} ${path} (${purpose})`);
      this.#made.push({ action, path });
      report.set("changes", this.#made);
    }
  }
}
