import type { Pod } from "../../node/snapshot/pods.ts";
import type { AreaName } from "../../node/findings/areas.ts";
import type { Remedy } from "../../node/findings/remedies.ts";

/** One thing that is wrong in the kernel's state. Faults with the same id and summary make one finding. */
export class Fault {
  readonly area: AreaName;
  readonly id: string;
  readonly summary: string;
  readonly evidence: string;
  readonly remedy: Remedy;
  /** The pod that it lies in, and that the evidence names. */
  pod: Pod | undefined;
  /** It may be intended, or does no harm yet. */
  isWarning = false;

  constructor(area: AreaName, id: string, summary: string, evidence: string, remedy: Remedy) {
    this.area = area;
    this.id = id;
    this.summary = summary;
    this.evidence = evidence;
    this.remedy = remedy;
  }

  in(pod: Pod): Fault {
    this.pod = pod;
    return this;
  }

  asWarning(): Fault {
    this.isWarning = true;
    return this;
  }
}
