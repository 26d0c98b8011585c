// The areas of a node that doctor reports on, each with a line of its own.
import { distinct } from "../wording.ts";
import { Findings, NOT_CHECKED } from "./findings.ts";

export type AreaName =
  "config" | "plugins" | "subnet" | "bridge" | "routes" | "overlay" | "firewall" | "leases" | "host ports";

// prettier-ignore
const AREA_NAMES: readonly AreaName[] =
  ["config", "plugins", "subnet", "bridge", "routes", "overlay", "firewall", "leases", "host ports"];

export class Area {
  readonly name: AreaName;
  readonly findings = new Findings();
  /** Notes say what was seen. An area without any was not checked. */
  readonly notes: string[] = [];

  constructor(name: AreaName) {
    this.name = name;
  }

  status(): "ok" | "warning" | "problem" | "not checked" {
    if (this.findings.of("problem").length > 0) return "problem";
    if (this.findings.has(NOT_CHECKED)) return "not checked";
    if (this.findings.list.length > 0) return "warning";
    return this.notes.length === 0 ? "not checked" : "ok";
  }

  summary(): string {
    return distinct(this.notes).join("; ");
  }
}

export class Areas {
  readonly list: readonly Area[] = AREA_NAMES.map((name) => new Area(name));

  get(name: AreaName): Area {
    return this.list.find((area) => area.name === name) ?? new Area(name);
  }

  findings(): Findings {
    const all = new Findings();
    for (const area of this.list) {
      for (const finding of area.findings.list) all.add(finding);
    }
    return all;
  }
}
