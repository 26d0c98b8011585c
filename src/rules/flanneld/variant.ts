// Choosing the variant of iptables for flanneld's rules. In a container, PATH tells of the image and not of the host, so
// only what the kernel holds counts.
import { FAMILIES, type Family } from "../../ip/address.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { type HostTables, KUBERNETES_CHAINS } from "../writer/host-tables.ts";
import { findIptablesProgram, hasLegacyTable } from "../writer/programs.ts";
import type { FirewallBackend, RuleTable } from "../writer/rule-table.ts";
import { FORWARD_CHAIN, MASQUERADE_CHAIN } from "./chains.ts";

const NFT: FirewallBackend = "iptables-nft";
const LEGACY: FirewallBackend = "iptables-legacy";
const BUILT_IN_CHAINS: readonly string[] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/** A sign that the host uses a variant in a family. */
type Sign = (tables: HostTables, variant: FirewallBackend, family: Family) => boolean;

/** Whether a table can be read. A program runs only for a table of iptables-legacy that something has made. */
export function canRead(tables: HostTables, backend: FirewallBackend, family: Family, name: string): boolean {
  return backend !== LEGACY || tables.canReadLegacy(family, name);
}

function hasKubernetesChains(tables: HostTables, variant: FirewallBackend, family: Family): boolean {
  if (!canRead(tables, variant, family, "mangle")) return false;
  const mangle = tables.open(variant, family, "mangle");
  return KUBERNETES_CHAINS.some((chain) => mangle.hasChain(chain));
}

/** An accept in one variant cannot overrule the other's policy, which also outlasts a flush. */
function dropsForwarded(tables: HostTables, variant: FirewallBackend, family: Family): boolean {
  if (!canRead(tables, variant, family, "filter")) return false;
  if (variant === LEGACY) return tables.legacy(family, "filter").dropsForwarded();
  const chains = tables.nft.chains(nftFamily(family));
  return chains.some((chain) => chain.table === "filter" && chain.name === "FORWARD" && chain.dropsByDefault);
}

function hasFlanneldChains(tables: HostTables, variant: FirewallBackend, family: Family): boolean {
  return [FORWARD_CHAIN, MASQUERADE_CHAIN].some(
    ({ iptablesTable, iptablesChain }) =>
      canRead(tables, variant, family, iptablesTable) &&
      tables.open(variant, family, iptablesTable).hasChain(iptablesChain),
  );
}

function hasAnyRule(tables: HostTables, variant: FirewallBackend, family: Family): boolean {
  const isUsed = (table: RuleTable): boolean => BUILT_IN_CHAINS.some((chain) => table.rules(chain).length > 0);
  return ["filter", "nat"].some(
    (name) => canRead(tables, variant, family, name) && isUsed(tables.open(variant, family, name)),
  );
}

function hasLegacyTables(): boolean {
  return FAMILIES.some((family) => ["filter", "nat", "mangle"].some((name) => hasLegacyTable(family, name)));
}

/** Returns the variant with the strongest sign of use. iptables-nft wins a tie, and a host that has no sign. */
export function chooseVariant(tables: HostTables): FirewallBackend {
  const kernelLacksNftables = tables.nft.generation().length === 0;
  if (kernelLacksNftables) return LEGACY;
  if (!hasLegacyTables()) return NFT;
  const signs: Sign[] = [hasKubernetesChains, dropsForwarded, hasFlanneldChains, hasAnyRule];
  for (const sign of signs) {
    if (FAMILIES.some((family) => sign(tables, NFT, family))) return NFT;
    if (FAMILIES.some((family) => sign(tables, LEGACY, family))) return LEGACY;
  }
  return NFT;
}

/** Whether the host may well use iptables-legacy, though no program is here to tell. */
export function mayMissLegacy(tables: HostTables): boolean {
  if (!hasLegacyTable(4, "filter") || findIptablesProgram(4, "legacy", "save") !== undefined) return false;
  return !FAMILIES.some((family) => hasKubernetesChains(tables, NFT, family));
}
