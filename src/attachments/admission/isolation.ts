// Removes the rules of an ingress policy that no container of their bridge asks for any more.
import type { IngressPolicy } from "../../config/firewall.ts";
import { FAMILIES } from "../../ip/address.ts";
import { linkByIndex, linkByName, listLinksOfKind } from "../../netlink/route/link.ts";
import { FilterView } from "../../rules/admission/filter-view.ts";
import { parseAlias } from "../veths/alias.ts";
import { listInAlias } from "../veths/pod-records.ts";
import type { AdmissionHost } from "./host.ts";
import { listAdmissions } from "./records.ts";

/** Our alias lists this once the container's policy is withdrawn. Its veth stays until the next plugin's DEL. */
const WITHDRAWN = "policy-withdrawn";

/** Notes that the container needs no policy, or containers that are deleted together would keep it for each other. */
export function markWithdrawn(host: AdmissionHost, vethIndex: number): void {
  const veth = vethIndex > 0 ? linkByIndex(host.routes, vethIndex) : undefined;
  if (veth !== undefined) listInAlias(host.routes, veth, WITHDRAWN);
}

/** Whether the bridge has a container that is not among `known`, the indexes of veths. A list that is not whole may have one. */
function hasUnknownContainer(host: AdmissionHost, bridge: string, known: readonly number[]): boolean {
  const link = linkByName(host.routes, bridge);
  // After ptp, the policy applies to the container's own veth.
  if (link !== undefined && link.kind !== "bridge") return !known.includes(link.index);
  const veths = listLinksOfKind(host.routes, "veth");
  const master = link?.index ?? 0;
  // The veths of a deleted bridge have no master, and repair attaches them again.
  const ports = veths.links.filter((veth) => veth.master === master && (master !== 0 || veth.name.startsWith("veth")));
  const unknown = ports.filter((veth) => veth.peerNamespace !== undefined && !known.includes(veth.index));
  return !veths.isConsistent || unknown.some((veth) => parseAlias(veth.alias)?.rules.includes(WITHDRAWN) !== true);
}

/**
 * Returns the policy whose rules must stay: the strictest that a container on the bridge has. A container without a
 * record, such as one of upstream's, may have any. `leaving` lists the veths of containers that are being deleted.
 */
export function policyToKeep(host: AdmissionHost, bridge: string, leaving: readonly number[]): IngressPolicy {
  const all = listAdmissions();
  const isAsked = (policy: IngressPolicy): boolean =>
    all.some((entry) => entry.admission.bridge === bridge && entry.admission.policy === policy && host.isWanted(entry));
  const known = [...leaving, ...all.map(({ record }) => record.vethIndex)];
  if (isAsked("isolated") || hasUnknownContainer(host, bridge, known)) return "isolated";
  return isAsked("same-bridge") ? "same-bridge" : "open";
}

/** Removes the bridge's rules that are no longer needed. The caller knows that those of `least` are. */
export function relaxIsolation(
  host: AdmissionHost,
  bridge: string,
  least: IngressPolicy,
  leaving: readonly number[],
): void {
  const tables = FAMILIES.flatMap((family) => host.filterTables(family));
  const strict = tables.filter((table) => new FilterView(table).rulesBeyond(bridge, least).length > 0);
  const kept = strict.length === 0 ? "isolated" : policyToKeep(host, bridge, leaving);
  if (kept === "isolated" || (kept === "open" && least !== "open")) return;
  for (const table of strict) {
    const hadIsolated = new FilterView(table).rulesBeyond(bridge, "same-bridge").length > 0;
    const hasChanged = table.edit(`remove the ingress policy of ${bridge}`, (edit) => {
      const view = new FilterView(table);
      view.planRemoval(edit, view.rulesBeyond(bridge, kept));
    });
    // An ADD may have found the rules in place just before they went. Its veth or its record shows that by now.
    const now: IngressPolicy = hasChanged ? policyToKeep(host, bridge, leaving) : kept;
    if (now === kept) continue;
    const policy: IngressPolicy = now === "isolated" && !hadIsolated ? "same-bridge" : now;
    host.editShared(table, `restore the ingress policy of ${bridge}`, (edit, view) => {
      view.plan(edit, [{ addresses: [], adminChain: "", bridge, policy }], false);
    });
  }
}
