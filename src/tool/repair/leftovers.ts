// Removing what dead pods left, apart from host ports.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { masqueradedPods } from "../../attachments/masquerade.ts";
import { reclaimDead } from "../../attachments/reclaim.ts";
import { deleteIfbs, findIfb, strayIfbs, unusedIfbs } from "../../attachments/shaping/ifb.ts";
import { iptablesNatTables, removeJumps, staleJumps } from "../../attachments/stale-masquerade.ts";
import { AddressHolders, noKnownOwners } from "../../attachments/veths/address-holders.ts";
import { Churn } from "../../diagnose/checks/churn.ts";
import { Address, FAMILIES } from "../../ip/address.ts";
import { type LeaseReport, reportLeases } from "../../node/snapshot/lease-report.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import type { Network } from "../../node/spec/network.ts";
import { listMasqueradeJumps, type MasqueradeJump } from "../../rules/masquerade/iptables.ts";
import {
  listMasqueradeEntries,
  type MasqueradeEntry,
  removeMasqueradeElement,
} from "../../rules/masquerade/nftables.ts";
import { staleMasqueradeEntries } from "../../rules/masquerade/restore.ts";
import type { RuleTable } from "../../rules/writer/rule-table.ts";
import { leftOver, type RepairPlan } from "./plan.ts";

/** The report only nominates. Each lease is read and judged again under the lock that ADD takes. */
export function takeBack(network: Network, dead: readonly LeaseReport[]): LeaseReport[] {
  const nominated = new Set<string>(dead.map((entry) => entry.lease.address.text));
  using host = network.openHostNetwork();
  const reclaimed = reclaimDead(host, (lease) => nominated.has(lease.address.text));
  const taken = new Set<string>(reclaimed.map((lease) => lease.address.text));
  return dead.filter((entry) => taken.has(entry.lease.address.text));
}

export function planDeadLeases(plan: RepairPlan): void {
  const dead = reportLeases(plan.network).filter((entry) => entry.state === "dead");
  const defects = dead.map((entry) => {
    const { address, owner } = entry.lease;
    return leftOver("lease", entry.pod === "" ? address.text : `${address.text} of ${entry.pod}`, owner.containerId);
  });
  plan.add(defects, (_host) => {
    takeBack(plan.network, dead);
  });
}

function staleEntries(host: HostNetwork): MasqueradeEntry[] {
  const entries = listMasqueradeEntries(host.nft);
  return entries.length === 0 ? [] : staleMasqueradeEntries(entries, masqueradedPods(host.inventory()));
}

function planStaleJumps(plan: RepairPlan, looking: HostNetwork): void {
  for (const table of FAMILIES.flatMap((family) => iptablesNatTables(looking.tables, family, true))) {
    const find = (host: HostNetwork, inTable: RuleTable): MasqueradeJump[] =>
      staleJumps(
        listMasqueradeJumps(inTable, (_stored) => true),
        new AddressHolders(host.socket, noKnownOwners()),
      );
    const defects = find(looking, table).map(({ source, containerId }) =>
      leftOver("masquerade", `of ${source.address.text}`, containerId === "" ? undefined : containerId),
    );
    plan.add(defects, (host) => {
      const current = host.tables.open(table.backend, table.family, "nat");
      removeJumps(current, find(host, current));
    });
  }
}

/** Of every network. Loading a saved ruleset brings them back. */
export function planStaleMasquerade(plan: RepairPlan): void {
  using looking = plan.network.openHostNetwork();
  planStaleJumps(plan, looking);
  const defects = staleEntries(looking).map((entry) =>
    leftOver("masquerade", `of ${new Address(entry.key).text}`, undefined),
  );
  plan.add(defects, (host) => {
    for (const { table, set, key, tag } of staleEntries(host)) removeMasqueradeElement(host.nft, table, set, key, tag);
  });
}

/** Of every network. Upstream makes an ifb before anything refers to it, so nothing is stray while a plugin runs. */
export function planStrayIfbs(plan: RepairPlan, snapshot: NetworkSnapshot): void {
  const suspects = strayIfbs(snapshot.host.socket);
  if (suspects.length === 0 || !new Churn(plan.network).isQuiet()) return;
  for (const ifb of suspects) {
    plan.add([leftOver("ifb", ifb.name, undefined)], (host) => {
      // It may have gone with its pod's lease.
      if (findIfb(host.socket, ifb.name)?.index === ifb.index) deleteIfbs(host.socket, unusedIfbs(host.socket, [ifb]));
    });
  }
}
