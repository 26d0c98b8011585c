// A drift is one way in which the kernel differs from what the node's pods need. doctor prints drifts, metrics counts them,
// and repair applies those that have a mend.
import type { Pod } from "../spec/pods.ts";
import { reasonOf } from "../wording.ts";
import type { AreaName } from "./areas.ts";
import type { FindingId } from "./ids.ts";
import type { Remedy } from "./remedies.ts";

/** The words of `repair --json`, which scripts rely on. */
export type MendAction = "restore" | "remove";
// prettier-ignore
export type MendKind =
  | "bridge" | "gateway" | "route" | "forwarding" | "port" | "masquerade" | "spoof-check" | "host-port" | "bandwidth" | "lease" | "ifb"
  | "admission" | "isolation" | "tuning"
  // Only the daemon mends these.
  | "tunnel" | "peer";

/** One change to the node, which may mend several drifts. The node may have changed since, so it must be harmless to take in vain. */
export class MendStep {
  readonly #change: () => void;
  #isTaken = false;
  #failure: string | undefined = undefined;

  constructor(change: () => void) {
    this.#change = change;
  }

  /** Makes the change, unless an earlier call has. Returns why it failed, if it did. */
  apply(): string | undefined {
    if (this.#isTaken) return this.#failure;
    this.#isTaken = true;
    try {
      this.#change();
    } catch (error) {
      this.#failure = reasonOf(error);
    }
    return this.#failure;
  }
}

/** What repair does about a drift. */
export interface Mend {
  readonly action: MendAction;
  readonly kind: MendKind;
  /** Names the thing that is restored or removed. */
  readonly thing: string;
  /** Says what was found in its place. */
  readonly state: string;
  readonly step: MendStep;
}

export function restoring(kind: MendKind, thing: string, state: string, step: MendStep): Mend {
  return { action: "restore", kind, thing, state, step };
}

export function removing(kind: MendKind, thing: string, step: MendStep): Mend {
  return { action: "remove", kind, thing, state: "its pod is gone", step };
}

/** Stands for the container of a drift that any running plugin call may explain. */
export const ANY_CONTAINER = "*";

export class Drift {
  readonly area: AreaName;
  readonly id: FindingId;
  readonly summary: string;
  readonly evidence: string;
  /** What the operator can do by hand. Undefined if `flannelette repair` is the fix. */
  readonly remedy: Remedy | undefined;
  /** Tells apart the causes that share an id. The drifts of one cause make one finding. */
  cause = "";
  /** Identifies the thing that has drifted: a link's name, an address, a subnet or a port. */
  subject = "";
  pod: Pod | undefined = undefined;
  /** The container whose ADD or DEL would explain the drift while it runs, or "". */
  containerId = "";
  /** True if the drift may be intended, or does no harm yet. */
  isWarning = false;
  /** Only the parts make mends. A drift is "repairable" exactly if it has one. */
  mend: Mend | undefined = undefined;

  constructor(area: AreaName, id: FindingId, summary: string, evidence: string, remedy: Remedy | undefined) {
    this.area = area;
    this.id = id;
    this.summary = summary;
    this.evidence = evidence;
    this.remedy = remedy;
  }

  because(cause: string): Drift {
    this.cause = cause;
    return this;
  }

  about(subject: string): Drift {
    this.subject = subject;
    return this;
  }

  /** Places the drift in a pod, whose veth is the subject unless there is one already. */
  in(pod: Pod): Drift {
    this.pod = pod;
    return this.of(pod.owner?.containerId ?? "").about(this.subject || pod.port.link.name);
  }

  of(containerId: string): Drift {
    this.containerId = containerId;
    return this;
  }

  asWarning(): Drift {
    this.isWarning = true;
    return this;
  }

  mendedBy(mend: Mend | undefined): Drift {
    this.mend = mend;
    return this;
  }

  /** Returns a further drift of the same cause, which joins this one's finding. */
  consequence(evidence: string): Drift {
    return new Drift(this.area, this.id, this.summary, evidence, this.remedy).because(this.cause);
  }
}

/** The drifts of one network, in the order in which they are mended. */
export class Drifts {
  readonly list: Drift[] = [];
  readonly #bySubject = new Map<string, Drift[]>();

  add(drift: Drift | undefined): void {
    if (drift === undefined) return;
    this.list.push(drift);
    this.#bySubject.set(drift.subject, [...(this.#bySubject.get(drift.subject) ?? []), drift]);
  }

  /** Returns the first drift of a subject that has one of these ids. */
  find(subject: string, ids: readonly FindingId[]): Drift | undefined {
    return this.#bySubject.get(subject)?.find((drift) => ids.includes(drift.id));
  }

  /** Like `find`, but passes over warnings, which cut no path. */
  findProblem(subject: string, ids: readonly FindingId[]): Drift | undefined {
    return this.#bySubject.get(subject)?.find((drift) => ids.includes(drift.id) && !drift.isWarning);
  }
}
