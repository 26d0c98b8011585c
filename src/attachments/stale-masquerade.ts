// Finds and removes iptables' masquerade rules of pods that are gone.
import { FAMILIES, type Family } from "../ip/address.ts";
import { listMasqueradeJumps, type MasqueradeJump, planMasqueradeRemoval } from "../rules/masquerade/iptables.ts";
import { masqueradeChainOf } from "../rules/upstream-names.ts";
import type { HostTables } from "../rules/writer/host-tables.ts";
import type { RuleTable, TableEdit } from "../rules/writer/rule-table.ts";
import type { AddressHolders } from "./veths/address-holders.ts";

/** Opens a family's nat tables. iptables-legacy is optional, because reading it runs a program. */
export function iptablesNatTables(tables: HostTables, family: Family): RuleTable[] {
  const found = [tables.open("iptables-nft", family, "nat")];
  if (tables.canReadLegacy(family, "nat")) found.push(tables.open("iptables-legacy", family, "nat"));
  return found;
}

export function allJumps(table: RuleTable): MasqueradeJump[] {
  return listMasqueradeJumps(table, (_stored) => true);
}

/** Picks the jumps whose container no longer has their address. A jump for a whole subnet cannot be judged. */
export function staleJumps(jumps: readonly MasqueradeJump[], holders: AddressHolders): MasqueradeJump[] {
  return jumps.filter(
    ({ source, chain }) =>
      source.hostBits() === 0 &&
      holders.isGone(source.address, (owner) => masqueradeChainOf(owner.network, owner.containerId) === chain),
  );
}

/** Adds to `edit` the removal of the jumps, and of each chain that loses its last jump and is not in `keptChains`. */
export function planJumpRemoval(
  edit: TableEdit,
  table: RuleTable,
  jumps: readonly MasqueradeJump[],
  keptChains: readonly string[],
): void {
  const keys = new Set<string>(jumps.map(({ chain, source }) => `${chain} ${source.text}`));
  const chains = [...new Set<string>(jumps.map((jump) => jump.chain))];
  planMasqueradeRemoval(edit, table, chains, ({ chain, source }) => keys.has(`${chain} ${source.text}`), keptChains);
}

export function removeJumps(table: RuleTable, jumps: readonly MasqueradeJump[]): void {
  table.edit("remove the masquerade of pods that are gone", (edit) => planJumpRemoval(edit, table, jumps, []));
}

interface TableJumps {
  readonly table: RuleTable;
  readonly jumps: readonly MasqueradeJump[];
}

/** Finds deleted pods' masquerade in all of iptables' tables. Loading a saved ruleset can bring it back. */
export function findStaleMasquerade(tables: HostTables, holders: AddressHolders): TableJumps[] {
  const natTables = FAMILIES.flatMap((family) => iptablesNatTables(tables, family));
  // All rules are read before `holders` looks at the veths.
  const found = natTables.map((table) => ({ table, jumps: allJumps(table) }));
  return found.map(({ table, jumps }): TableJumps => ({ table, jumps: staleJumps(jumps, holders) }));
}

export function removeStaleMasquerade(tables: HostTables, holders: AddressHolders): void {
  for (const { table, jumps } of findStaleMasquerade(tables, holders)) {
    if (jumps.length > 0) removeJumps(table, jumps);
  }
}
