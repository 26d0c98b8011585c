// Changes to files. All are decided and checked before the first is made, so a dry run takes the same path.
import { dirname } from "node:path";
import { jsonBoolean, jsonList, jsonObject, jsonString } from "../../json/value.ts";
import { realPath, removeIfPresent } from "../../sys/files.ts";
import type { Report } from "../report.ts";
import { requireWritable } from "./atomic-files.ts";

export type Action = "keep" | "install" | "write" | "edit" | "restore" | "remove";

interface Change {
  readonly action: Action;
  readonly path: string;
  readonly purpose: string;
  readonly make: () => void;
}

function pastTense(action: Action): string {
  if (action === "keep") return "kept";
  if (action === "write") return "wrote";
  return action.endsWith("e") ? `${action}d` : `${action}ed`;
}

export class Plan {
  #changes: Change[] = [];
  readonly #made = jsonList([]);
  #isReported = false;

  /** Throws if the change is bound to fail. */
  add(action: Action, path: string, purpose: string, make: () => void): void {
    requireWritable(dirname(action === "edit" ? realPath(path) : path));
    this.#changes.push({ action, path, purpose, make });
  }

  remove(path: string, purpose: string): void {
    this.add("remove", path, purpose, () => {
      removeIfPresent(path);
    });
  }

  isEmpty(): boolean {
    return this.#changes.length === 0;
  }

  /** Forgets the changes that have not been made, so that the plan can go on after a failure. */
  dropPending(): void {
    this.#changes = this.#changes.slice(0, this.#made.items.length);
  }

  /** Makes the changes that have not been made yet. After a failure, the report holds those that were. */
  carryOut(report: Report, isDryRun: boolean): void {
    const made = this.#made;
    if (!this.#isReported) {
      report.set("dryRun", jsonBoolean(isDryRun));
      report.set("changes", made);
      this.#isReported = true;
    }
    for (const change of this.#changes.slice(made.items.length)) {
      const { action, path, purpose } = change;
      if (!isDryRun) change.make();
      report.say(`${isDryRun ? `would ${action}` : pastTense(action)} ${path} (${purpose})`);
      made.items.push(jsonObject().add("action", jsonString(action)).add("path", jsonString(path)));
    }
  }
}
