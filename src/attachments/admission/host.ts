// One call's view of the places where containers are admitted.
import { openLocked } from "../../cni/lock.ts";
import type { Family } from "../../ip/address.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { FilterView } from "../../rules/admission/filter-view.ts";
import { Firewalld } from "../../rules/admission/firewalld.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { type FirewallBackend, type RuleTable, TableEdit } from "../../rules/writer/rule-table.ts";
import { SystemError } from "../../sys/errno.ts";
import type { File } from "../../sys/file.ts";
import { openWithDirectories } from "../../sys/files.ts";
import { type Admission, listAdmissions, type RecordedAdmission } from "./records.ts";

const LEGACY_LOCK = "/run/flannelette/firewall.lock";

/** Returns undefined if /run cannot be written. Without the lock, the worst outcome is a duplicate jump. */
function lockLegacy(): File | undefined {
  try {
    return openLocked(() => openWithDirectories(LEGACY_LOCK, "read-or-create", 0o600, 0o700));
  } catch (error) {
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

/** The caller owns the sockets, and this object the connection to firewalld. */
export class AdmissionHost {
  readonly tables: HostTables;
  readonly routes: Netlink;
  readonly firewalld: Firewalld;

  constructor(tables: HostTables, routes: Netlink) {
    this.tables = tables;
    this.routes = routes;
    this.firewalld = new Firewalld(tables.nft);
  }

  [Symbol.dispose](): void {
    this.firewalld.close();
  }

  /** Opens every filter table that may have rules. Reading that of iptables-legacy runs a program. */
  filterTables(family: Family): RuleTable[] {
    const found = [this.tables.open("iptables-nft", family, "filter"), this.tables.open("nftables", family, "filter")];
    if (this.tables.canReadLegacy(family, "filter")) found.push(this.tables.open("iptables-legacy", family, "filter"));
    return found;
  }

  /** Opens the table that an admission belongs in. A host that had no iptables may since have been given a policy of DROP. */
  tableOf(admission: Admission, family: Family): RuleTable {
    let backend: FirewallBackend = admission.table;
    if (backend === "nftables" && this.tables.open("iptables-nft", family, "filter").dropsForwarded())
      backend = "iptables-nft";
    return this.tables.open(backend, family, "filter");
  }

  /** Whether the container should have what its record says: no DEL has begun, and its pod is not proven gone. */
  isWanted({ record }: RecordedAdmission): boolean {
    return !record.isClosing && !record.isPodGone(this.routes);
  }

  wantedAdmissions(): RecordedAdmission[] {
    return listAdmissions().filter((entry) => this.isWanted(entry));
  }

  /**
   * Makes an edit that may add rules which containers share. nftables refuses an edit that another has overtaken, but
   * iptables-legacy would take both, so there such an edit is planned again under a lock.
   */
  editShared(table: RuleTable, operation: string, plan: (edit: TableEdit, view: FilterView) => void): void {
    let lock: File | undefined;
    if (table.backend === "iptables-legacy") {
      const trial = new TableEdit();
      plan(trial, new FilterView(table));
      if (trial.steps.some((step) => step.rule?.target !== "ACCEPT")) {
        lock = lockLegacy();
        this.tables.forget();
      }
    }
    try {
      table.edit(operation, (edit) => plan(edit, new FilterView(table)));
    } finally {
      lock?.close();
    }
  }
}
