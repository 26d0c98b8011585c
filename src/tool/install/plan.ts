// Changes to files. All are decided and checked before the first is made, so a dry run takes the same path.
import { jsonBoolean, jsonList, jsonObject, jsonString } from "../../json/value.ts";
import { parentOf, realPath } from "../../sys/files.ts";
import type { Report } from "../report/report.ts";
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
  readonly #changes: Change[] = [];

  /** Throws if the change is bound to fail. */
  add(action: Action, path: string, purpose: string, make: () => void): void {
    requireWritable(parentOf(action === "edit" ? realPath(path) : path));
    this.#changes.push({ action, path, purpose, make });
  }

  isEmpty(): boolean {
    return this.#changes.length === 0;
  }

  /** After a failure, the report holds the changes that were made. */
  carryOut(report: Report, isDryRun: boolean): void {
    const made = jsonList([]);
    report.set("dryRun", jsonBoolean(isDryRun));
    report.set("changes", made);
    for (const change of this.#changes) {
      const { action, path, purpose } = change;
      if (!isDryRun) change.make();
      report.say(`${isDryRun ? `would ${action}` : pastTense(action)} ${path} (${purpose})`);
      made.items.push(jsonObject().add("action", jsonString(action)).add("path", jsonString(path)));
    }
  }
}
