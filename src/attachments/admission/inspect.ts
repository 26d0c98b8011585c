// Says what a container has lost of its admission. CHECK, doctor and healing share this, and it changes nothing.
import type { Address, Family } from "../../ip/address.ts";
import { FilterView } from "../../rules/admission/filter-view.ts";
import { sourceText } from "../../rules/admission/firewalld.ts";
import { ACCEPT_CHAIN, FORWARD, STAGE_1 } from "../../rules/admission/layout.ts";
import type { RuleTable } from "../../rules/writer/rule-table.ts";
import type { IptablesRule } from "../../rules/writer/rule.ts";
import { bypassesFilter } from "./bridge-filtering.ts";
import type { AdmissionHost } from "./host.ts";
import { type Admission, familiesOf, needsOf } from "./records.ts";

/** Words the first missing rule as upstream does, or returns "" if there is none. */
function describeMissing(rules: readonly IptablesRule[]): string {
  const rule = rules.at(0);
  if (rule === undefined) return "";
  const words = rule.text().slice(rule.chain.length + 1);
  return `expected ${rule.target === "ACCEPT" ? "" : `${rule.chain} `}rule [${words}] not found`;
}

/** Reads each table and zone once. Each method that returns a text returns "" if nothing is lost. */
export class AdmissionInspector {
  readonly #host: AdmissionHost;
  readonly #viewsByTable = new Map<string, FilterView>();
  readonly #viewsByRecordedTable = new Map<string, FilterView>();
  readonly #readZones = new Set<string>();
  readonly #sources = new Set<string>();

  constructor(host: AdmissionHost) {
    this.#host = host;
  }

  view(table: RuleTable): FilterView {
    const key = `${table.backend} ${table.family}`;
    const view = this.#viewsByTable.get(key) ?? new FilterView(table);
    this.#viewsByTable.set(key, view);
    return view;
  }

  #viewOf(admission: Admission, family: Family): FilterView {
    const key = `${admission.table} ${family}`;
    const view = this.#viewsByRecordedTable.get(key) ?? this.view(this.#host.tableOf(admission, family));
    this.#viewsByRecordedTable.set(key, view);
    return view;
  }

  #firstLoss(admission: Admission, describe: (view: FilterView, family: Family) => string): string {
    for (const family of familiesOf(admission.addresses)) {
      const loss = describe(this.#viewOf(admission, family), family);
      if (loss !== "") return loss;
    }
    return "";
  }

  /** Lists the addresses that firewalld has forgotten. One that an administrator has moved to another zone is not. */
  lostSources({ addresses, zone }: Admission): Address[] {
    const firewalld = this.#host.firewalld;
    if (zone === "" || firewalld.state() === "absent") return [];
    if (!this.#readZones.has(zone)) for (const source of firewalld.sources(zone)) this.#sources.add(source);
    this.#readZones.add(zone);
    return addresses.filter((address) => !this.#sources.has(sourceText(address)) && !firewalld.isInAnyZone(address));
  }

  lostAccepts(admission: Admission): string {
    if (admission.zone === "")
      return this.#firstLoss(admission, (view, family) =>
        describeMissing(view.missingAccepts(needsOf(admission, family))),
      );
    const address = this.lostSources(admission).at(0);
    return address === undefined ? "" : `expected source ${sourceText(address)} not found in ${admission.zone} zone`;
  }

  lostPorts(admission: Admission): string {
    if (admission.zone !== "") return "";
    return this.#firstLoss(admission, (view, family) =>
      describeMissing(view.missingForPorts(needsOf(admission, family))),
    );
  }

  lostIsolation(admission: Admission): string {
    const { bridge, policy } = admission;
    if (policy === "open") return "";
    return this.#firstLoss(admission, (view, family) => {
      if (view.isIsolationBypassed()) return `${FORWARD} jumps to ${ACCEPT_CHAIN} before ${STAGE_1}`;
      if (policy === "isolated" && bypassesFilter(this.#host.routes, bridge, family))
        return `${bridge} forwards IPv${family} past the firewall`;
      return describeMissing(view.missingIsolation(needsOf(admission, family)));
    });
  }
}
