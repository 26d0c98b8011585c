// Finds and removes what the firewall plugin, ours or upstream's, has left of containers and networks that are gone.
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { type Address, FAMILIES } from "../../ip/address.ts";
import type { FilterView } from "../../rules/admission/filter-view.ts";
import { AddressHolders, noKnownOwners } from "../veths/address-holders.ts";
import type { AdmissionHost } from "./host.ts";
import { AdmissionInspector } from "./inspect.ts";
import { policyToKeep, relaxIsolation } from "./isolation.ts";
import { listAdmissions, type RecordedAdmission } from "./records.ts";
import { withdraw, Withdrawal } from "./withdraw.ts";

export interface Remains {
  /** The records of pods that are gone. */
  readonly entries: readonly RecordedAdmission[];
  /** The addresses that have rules and no record, and that no container has. Loading a saved ruleset brings such back. */
  readonly addresses: readonly Address[];
  /** The links that have rules of a stricter ingress policy than any of their containers. */
  readonly bridges: readonly string[];
  /** The tables in which the jump to CNI-PUBLISHED could overrule the administrator. */
  readonly misplacedJumps: readonly FilterView[];
}

/** Reads the rules before the records and the veths, since a container gets those first. */
export function findRemains(host: AdmissionHost, inspector: AdmissionInspector): Remains {
  const views = FAMILIES.flatMap((family) => host.filterTables(family)).map((table) => inspector.view(table));
  const admitted = views.flatMap((view) => view.admittedAddresses());
  const isolated = new Set<string>(views.flatMap((view) => view.isolatedBridges()));
  const all = listAdmissions();

  const seen = new Set<string>(all.flatMap(({ admission }) => admission.addresses.map((address) => address.text)));
  const holders = new AddressHolders(host.routes, noKnownOwners());
  const addresses: Address[] = [];
  for (const address of admitted) {
    if (!seen.has(address.text) && holders.isGone(address, (_owner) => true)) addresses.push(address);
    seen.add(address.text);
  }
  const bridges = [...isolated].filter((bridge) => {
    const kept = policyToKeep(host, bridge, []);
    return views.some((view) => view.rulesBeyond(bridge, kept).length > 0);
  });
  const entries = all.filter(({ record }) => record.isPodGone(host.routes));
  return { entries, addresses, bridges, misplacedJumps: views.filter((view) => view.isPublishedJumpMisplaced()) };
}

/** Looks again, and removes what is still stale. */
export function removeRemains(host: AdmissionHost): void {
  const remains = findRemains(host, new AdmissionInspector(host));
  const withdrawal = new Withdrawal(remains.entries.map((entry) => entry.record));
  withdrawal.addresses = remains.addresses;
  const failure = withdraw(host, withdrawal).firewalldFailure;
  for (const bridge of remains.bridges) relaxIsolation(host, bridge, "open", []);
  for (const { table } of remains.misplacedJumps) {
    host.editShared(table, "move the accept of published ports", (edit, view) => view.plan(edit, [], false));
  }
  if (failure !== "") throw new CniError(IO_FAILURE, failure, "");
}
