// Takes admissions back, whichever plugin gave them. The record is closed first and removed last, so that nobody
// restores from it meanwhile, and a call that is killed can be repeated.
import { warn } from "../../cni/messages.ts";
import { bestEffort } from "../../cni/steps.ts";
import { DEFAULT_ZONE } from "../../config/firewall.ts";
import type { Address } from "../../ip/address.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { FirewalldFailure, sourceText } from "../../rules/admission/firewalld.ts";
import type { OwnerFilter } from "../../rules/owner-filter.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { addressesHeldBy, VethInventory } from "../veths/inventory.ts";
import { type PodRecord, selectPodRecords } from "../veths/pod-records.ts";
import { AdmissionHost } from "./host.ts";
import { markWithdrawn, relaxIsolation } from "./isolation.ts";
import { admissionIn, ADMISSIONS, type RecordedAdmission } from "./records.ts";
import { removeAccepts, removeSources, restoreAdmissions } from "./restore.ts";

/**
 * Tells whether an address has gone to another container. Rules name only the address, and a DEL can come long after
 * its pod has vanished. It looks at the node on first use, and so after the rules were read.
 */
class Successors {
  readonly #host: AdmissionHost;
  readonly #leaving: readonly number[];
  readonly #addresses = new Set<string>();
  #hasLooked = false;

  constructor(host: AdmissionHost, leaving: readonly number[]) {
    this.#host = host;
    this.#leaving = leaving;
  }

  has(address: Address): boolean {
    if (!this.#hasLooked) {
      const ports = new VethInventory(this.#host.routes, 0).ports.filter(
        (port) => !this.#leaving.includes(port.link.index),
      );
      for (const port of ports) for (const held of addressesHeldBy(port)) this.#addresses.add(held.text);
      for (const { admission } of this.#host.wantedAdmissions())
        for (const own of admission.addresses) this.#addresses.add(own.text);
      this.#hasLooked = true;
    }
    return this.#addresses.has(address.text);
  }
}

/** What to take back. The caller fills it in. */
export class Withdrawal {
  readonly records: readonly PodRecord[];
  /** Addresses that no record may name, as those of upstream's containers, and the zone to look in for them, or "". */
  addresses: readonly Address[] = [];
  zone = "";
  /** A further link whose ingress policy may have lost its last container, or "". */
  bridge = "";
  /** The veths of the containers that are being deleted. */
  leaving: number[] = [];
  /** Whether the container's veth lives, so that nobody else can have its addresses. */
  isAttached = false;

  constructor(records: readonly PodRecord[]) {
    this.records = records;
  }
}

export interface WithdrawalOutcome {
  /** Whether a filter table had any of the rules. */
  readonly foundRules: boolean;
  /** Why firewalld still has some of the sources, or "". Their records stay, closed, for a later call to finish. */
  readonly firewalldFailure: string;
}

/** Runs a step that talks to firewalld, and returns why it failed, or "". */
function tryFirewalld(step: () => void): string {
  try {
    step();
    return "";
  } catch (error) {
    if (error instanceof FirewalldFailure) return error.text();
    throw error;
  }
}

export function withdraw(host: AdmissionHost, withdrawal: Withdrawal): WithdrawalOutcome {
  const { leaving, isAttached, zone } = withdrawal;
  const closed = withdrawal.records.filter((record) => record.close());
  const entries = closed.map((record): RecordedAdmission => ({ record, admission: admissionIn(record) }));
  const recorded = entries.flatMap(({ admission }) => [...admission.addresses]);
  const recordedTexts = new Set<string>(recorded.map((address) => address.text));
  const unrecorded = withdrawal.addresses.filter((address) => !recordedTexts.has(address.text));
  const successors = new Successors(host, leaving);
  const isSpared = (address: Address): boolean => !isAttached && successors.has(address);

  // Another call may have restored rules since this one last read iptables-legacy.
  if (closed.length > 0) host.tables.forget();
  const foundRules = removeAccepts(host, [...recorded, ...unrecorded], isSpared);
  let firewalldFailure = tryFirewalld(() => {
    if (zone === "" || unrecorded.length === 0 || host.firewalld.state() !== "running") return;
    const sources = new Set<string>(host.firewalld.sources(zone));
    removeSources(
      host,
      zone,
      unrecorded.filter((address) => sources.has(sourceText(address)) && !isSpared(address)),
    );
  });
  const finished: PodRecord[] = [];
  for (const { record, admission } of entries) {
    const sources = admission.addresses.filter((address) => admission.zone !== "" && !isSpared(address));
    const failure = sources.length === 0 ? "" : removalFailure(host, admission.zone, sources);
    if (failure === "") finished.push(record);
    else firewalldFailure = failure;
  }

  const withPolicy = entries.filter(({ admission }) => admission.policy !== "open");
  for (const entry of withPolicy) markWithdrawn(host, entry.record.vethIndex);
  const bridges = withPolicy.map(({ admission }) => admission.bridge);
  for (const bridge of new Set<string>([...bridges, withdrawal.bridge])) {
    if (bridge !== "") relaxIsolation(host, bridge, "open", leaving);
  }
  for (const record of finished) record.remove();

  // A new ADD of one of the addresses may have found it admitted just before we took that back.
  if (!isAttached && (foundRules || closed.length > 0)) {
    const all = new Set<string>([...recordedTexts, ...unrecorded.map((address) => address.text)]);
    bestEffort("admit the next holder of an address", () => {
      restoreAdmissions(host, ({ admission }) => admission.addresses.some(({ text }) => all.has(text)));
    });
  }
  return { foundRules, firewalldFailure };
}

function removalFailure(host: AdmissionHost, zone: string, addresses: readonly Address[]): string {
  return tryFirewalld(() => removeSources(host, zone, addresses));
}

/** Withdraws for a DEL or a teardown, which must not keep a container from ending because firewalld does not answer. */
export function withdrawOrWarn(host: AdmissionHost, withdrawal: Withdrawal): boolean {
  const outcome = withdraw(host, withdrawal);
  if (outcome.firewalldFailure !== "") warn(outcome.firewalldFailure);
  return outcome.foundRules;
}

/** Removes the admissions of pods that are torn down. Upstream's are found by `addresses`, and in the default zone. */
export function removeAdmissions(
  tables: HostTables,
  routes: Netlink,
  filter: OwnerFilter,
  addresses: readonly Address[],
): void {
  const withdrawal = new Withdrawal(selectPodRecords(ADMISSIONS, routes, filter));
  if (withdrawal.records.length === 0 && addresses.length === 0) return;
  withdrawal.addresses = addresses;
  withdrawal.zone = DEFAULT_ZONE;
  withdrawal.leaving = withdrawal.records.map((record) => record.vethIndex);
  using host = new AdmissionHost(tables, routes);
  withdrawOrWarn(host, withdrawal);
}
