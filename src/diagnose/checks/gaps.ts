// Keeps a report from calling an area ok of which a part could not be checked, where that is no fault and so no finding.
import type { Area } from "../../node/findings/areas.ts";

const GAP = "not checked: ";

export function noteGap(area: Area, what: string): void {
  area.notes.push(GAP + what);
}

export function areaStatus(area: Area): string {
  const status = area.status();
  return status === "ok" && area.notes.some((note) => note.startsWith(GAP)) ? "not checked" : status;
}
