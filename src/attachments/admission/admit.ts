// Admits a container, and heals the others if the firewall has been flushed or reloaded.
import { type Attachment, sameAttachment } from "../../cni/attachment.ts";
import { describeError } from "../../cni/errors.ts";
import { warn } from "../../cni/messages.ts";
import { bestEffort, runAll } from "../../cni/steps.ts";
import type { Family } from "../../ip/address.ts";
import { listPodRecords } from "../veths/pod-records.ts";
import { filterBridge } from "./bridge-filtering.ts";
import type { AdmissionHost } from "./host.ts";
import { relaxIsolation } from "./isolation.ts";
import { type Admission, ADMISSIONS, familiesOf, needsOf } from "./records.ts";
import { restoreAdmissions } from "./restore.ts";
import { Withdrawal, withdrawOrWarn } from "./withdraw.ts";

/** Takes back the admissions of pods that are gone, and restores those of all others but `caller`. */
export function healAdmissions(host: AdmissionHost, caller: Attachment): void {
  const others = listPodRecords(ADMISSIONS).filter((record) => !sameAttachment(record.owner, caller));
  if (others.length === 0) return;
  const dead = others.filter((record) => record.isPodGone(host.routes));
  runAll([
    () => restoreAdmissions(host, ({ record }) => !sameAttachment(record.owner, caller)),
    () => {
      if (dead.length > 0) withdrawOrWarn(host, new Withdrawal(dead));
    },
  ]);
}

/** Heals for a call that another container's trouble must not fail. Returns whether that succeeded. */
export function tryHealing(host: AdmissionHost, caller: Attachment): boolean {
  try {
    healAdmissions(host, caller);
    return true;
  } catch (error) {
    warn(`could not admit the other containers again: ${describeError(error)}`);
    return false;
  }
}

/** One ADD. It heals at most once, and seals its rules only if all containers have theirs. */
class Admitter {
  readonly #host: AdmissionHost;
  readonly #owner: Attachment;
  readonly #admission: Admission;
  #hasTriedHealing = false;
  #maySeal = true;
  sawIsolation = false;

  constructor(host: AdmissionHost, owner: Attachment, admission: Admission) {
    this.#host = host;
    this.#owner = owner;
    this.#admission = admission;
  }

  heal(): void {
    if (!this.#hasTriedHealing) this.#maySeal = tryHealing(this.#host, this.#owner);
    this.#hasTriedHealing = true;
  }

  /** Writes the container's rules. If the table looks disturbed and has not been healed, it writes none and returns false. */
  #tryWriting(family: Family): boolean {
    const needs = needsOf(this.#admission, family);
    const table = this.#host.tables.open(this.#admission.table, family, "filter");
    let isDisturbed = false;
    this.#host.editShared(table, "admit the container", (edit, view) => {
      // Healing costs nothing on a node without other containers, but reading the table again would.
      isDisturbed = !this.#hasTriedHealing && view.looksDisturbed(needs) && hasOtherRecords(this.#owner);
      if (view.hasIsolationJump()) this.sawIsolation = true;
      if (!isDisturbed) view.plan(edit, [needs], this.#maySeal);
    });
    return !isDisturbed;
  }

  writeRules(family: Family): void {
    if (this.#tryWriting(family)) return;
    this.heal();
    this.#tryWriting(family);
  }
}

function hasOtherRecords(owner: Attachment): boolean {
  return listPodRecords(ADMISSIONS).some((record) => !sameAttachment(record.owner, owner));
}

/** Admits a container, whose record has been written. The ingress policy comes before anything that lets packets pass. */
export function admit(host: AdmissionHost, owner: Attachment, admission: Admission): void {
  const { addresses, zone, bridge, policy } = admission;
  const families = familiesOf(addresses);
  const admitter = new Admitter(host, owner, admission);
  if (policy === "isolated") filterBridge(host.routes, bridge, families);
  for (const family of families) admitter.writeRules(family);
  if (zone !== "") {
    for (const address of addresses) host.firewalld.addSource(zone, address);
    // Nothing tells of a reload of firewalld but the sources that it has lost.
    admitter.heal();
  }
  // The bridge may have had a stricter policy, under an earlier config or as an earlier network's.
  if (admitter.sawIsolation && policy !== "isolated" && bridge !== "")
    bestEffort(`remove the earlier ingress policy of ${bridge}`, () => relaxIsolation(host, bridge, policy, []));
}
