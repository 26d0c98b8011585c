// An admission is what the firewall plugin gives one attachment. These are the settings in its record:
//
//   {"addresses":["10.88.0.2"],"table":"iptables-nft","zone":"","adminChain":"CNI-ADMIN","bridge":"cni-podman0","policy":"open"}
import { CniError } from "../../cni/errors.ts";
import { type IngressPolicy, isPlainIptablesWord, parseAdminChain, parsePolicy } from "../../config/firewall.ts";
import { type Address, FAMILIES, type Family } from "../../ip/address.ts";
import type { FilterNeeds } from "../../rules/admission/filter-view.ts";
import type { FirewallBackend } from "../../rules/writer/rule-table.ts";
import { listPodRecords, type PodRecord } from "../veths/pod-records.ts";

/** The kind of these records. */
export const ADMISSIONS = "firewall";

export interface Admission {
  readonly addresses: readonly Address[];
  /** The backend whose filter table has the rules. An ingress policy is there under firewalld too. */
  readonly table: FirewallBackend;
  /** firewalld's zone, or "" if the filter table accepts the addresses. */
  readonly zone: string;
  readonly adminChain: string;
  /** The link that the policy applies to. It may be "" if the policy is "open". */
  readonly bridge: string;
  readonly policy: IngressPolicy;
}

export interface RecordedAdmission {
  readonly record: PodRecord;
  readonly admission: Admission;
}

export function familiesOf(addresses: readonly Address[]): Family[] {
  return FAMILIES.filter((family) => addresses.some((address) => address.family === family));
}

export function needsOf({ addresses, zone, adminChain, bridge, policy }: Admission, family: Family): FilterNeeds {
  return {
    addresses: addresses.filter((address) => zone === "" && address.family === family),
    adminChain,
    bridge,
    policy,
  };
}

export function formatAdmission({ addresses, table, zone, adminChain, bridge, policy }: Admission): string {
  return JSON.stringify({
    addresses: addresses.map((address) => address.text),
    table,
    zone,
    adminChain,
    bridge,
    policy,
  });
}

/** Reads the settings. Damaged ones admit nothing, so that the record can still be removed. */
export function admissionIn({ settings }: PodRecord): Admission {
  try {
    const addresses: Address[] = [];
    for (const item of settings.get("addresses").items()) {
      const address = item.address();
      if (address !== undefined) addresses.push(address);
    }
    const table = settings.get("table").string();
    const bridge = settings.get("bridge").string();
    return {
      addresses,
      table: table === "nftables" ? "nftables" : table === "iptables-legacy" ? "iptables-legacy" : "iptables-nft",
      zone: settings.get("zone").string(),
      adminChain: parseAdminChain(settings.get("adminChain")),
      bridge,
      policy: isPlainIptablesWord(bridge) ? parsePolicy(settings.get("policy")) : "open",
    };
  } catch (error) {
    if (!(error instanceof CniError)) throw error;
    return { addresses: [], table: "nftables", zone: "", adminChain: "", bridge: "", policy: "open" };
  }
}

export function listAdmissions(): RecordedAdmission[] {
  return listPodRecords(ADMISSIONS).map((record): RecordedAdmission => ({ record, admission: admissionIn(record) }));
}
