// What repair has found on one network, and how it will mend it. Planning only reads, so a dry run takes the same path.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { Churn, type Look } from "../../diagnose/checks/churn.ts";
import type { Network } from "../../node/spec/network.ts";
import { reasonOf } from "../../node/wording.ts";

export type RepairAction = "restore" | "remove";

/** Stable, for scripts. */
export type DefectKind =
  "bridge" | "gateway" | "route" | "forwarding" | "port" | "masquerade" | "spoof-check" | "host-port" | "lease" | "ifb";

export interface Defect {
  readonly action: RepairAction;
  readonly kind: DefectKind;
  /** Names the thing. */
  readonly subject: string;
  /** What is wrong with it. */
  readonly state: string;
  /** The pod that it belongs to, if it is known to belong to one. */
  readonly containerId: string | undefined;
}

export function lost(kind: DefectKind, subject: string, state: string, containerId: string | undefined): Defect {
  return { action: "restore", kind, subject, state, containerId };
}

export function leftOver(kind: DefectKind, subject: string, containerId: string | undefined): Defect {
  return { action: "remove", kind, subject, state: "its pod is gone", containerId };
}

/** One step, which mends all of its defects. The node may have changed since, so a step must be safe to take in vain. */
export interface Repair {
  readonly defects: readonly Defect[];
  readonly mend: (host: HostNetwork) => void;
}

export class RepairPlan {
  readonly network: Network;
  readonly repairs: Repair[] = [];
  /** Why some part of the node could not be looked at. */
  readonly blindSpots: string[] = [];
  readonly #look: Look;
  /** Read once for each part, when that has seen something wrong. */
  #churn: Churn | undefined = undefined;

  constructor(network: Network, look: Look) {
    this.network = network;
    this.#look = look;
  }

  /** False for what may be an ADD or a DEL under way: a plugin is at work on its pod, or an earlier look did not see it. */
  #isConfirmed(defect: Defect): boolean {
    const churn = this.#churn ?? new Churn(this.network);
    this.#churn = churn;
    const containerId = defect.containerId;
    if (containerId !== undefined && churn.touchesContainer(containerId)) return false;
    return this.#look.confirms(`${defect.action} ${defect.kind} ${defect.subject}`);
  }

  /** Adds the step, unless none of its suspects is confirmed. */
  add(suspects: readonly Defect[], mend: (host: HostNetwork) => void): void {
    const defects = suspects.filter((suspect) => this.#isConfirmed(suspect));
    if (defects.length > 0) this.repairs.push({ defects, mend });
  }

  /** A part that cannot be looked at does not keep the others from being mended. */
  attempt(subject: string, planPart: () => void): void {
    this.#churn = undefined;
    try {
      planPart();
    } catch (error) {
      this.blindSpots.push(`could not look at ${subject}: ${reasonOf(error)}`);
    }
  }
}
