// Masquerades a pod, through iptables or our own nftables table, and restores all pods' masquerade after a flush.
import { type Attachment, attachmentTag, sameAttachment } from "../cni/attachment.ts";
import type { NetConf } from "../cni/call.ts";
import { type Address, FAMILIES, type Family } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import { recordMatches } from "../ipam/liveness.ts";
import { readRecord } from "../ipam/store/records.ts";
import { linkByIndex } from "../netlink/route/link.ts";
import {
  hasSealedJump,
  type MasqueradeJump,
  missingMasqueradeRules,
  planIptablesMasquerade,
  planMasqueradeRemoval,
} from "../rules/masquerade/iptables.ts";
import { isMasqueraded } from "../rules/masquerade/nftables.ts";
import {
  enableMasquerade,
  type MasqueradedPod,
  type MasqueradedPods,
  restoreMasquerade,
} from "../rules/masquerade/restore.ts";
import type { OwnerFilter } from "../rules/owner-filter.ts";
import { masqueradeChainOf } from "../rules/upstream-names.ts";
import type { HostTables } from "../rules/writer/host-tables.ts";
import { hasLegacyTable } from "../rules/writer/programs.ts";
import type { FirewallBackend, RuleTable, TableEdit } from "../rules/writer/rule-table.ts";
import type { HostNetwork } from "./host-network.ts";
import { allJumps, planJumpRemoval, removeJumps, staleJumps } from "./stale-masquerade.ts";
import { AddressHolders, noKnownOwners } from "./veths/address-holders.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, type VethAlias } from "./veths/alias.ts";
import { tagOfVeth } from "./veths/identity.ts";
import type { VethInventory } from "./veths/inventory.ts";

/** Lists the pods, of all networks, whose alias says that our own table masquerades them. */
export function masqueradedPods(inventory: VethInventory): MasqueradedPods {
  const pods: MasqueradedPod[] = [];
  const undecided: Address[] = [];
  for (const { link, alias, addresses } of inventory.ports) {
    if (alias === undefined) {
      for (const { address } of addresses) undecided.push(address);
    } else if (alias.rules.includes(NFT_MASQUERADE)) {
      const owner = alias.owner;
      const tag = owner === undefined ? tagOfVeth(link) : attachmentTag(owner);
      pods.push({ tag, owner, addresses: alias.listsAddresses ? alias.addresses : addresses });
    }
  }
  return { pods, undecided, isComplete: inventory.isComplete };
}

function inFamily(addresses: readonly Prefix[], family: Family): Prefix[] {
  return addresses.filter((address) => address.address.family === family);
}

/** Whether the address has every masquerade rule that the pod's alias lists. */
export function hasFullMasquerade(tables: HostTables, owner: Attachment, alias: VethAlias, address: Prefix): boolean {
  if (alias.rules.includes(NFT_MASQUERADE)) return isMasqueraded(tables.nft, owner, address);
  if (!alias.rules.includes(IPTABLES_MASQUERADE)) return true;
  const family = address.address.family;
  const isCompleteIn = (backend: FirewallBackend): boolean =>
    missingMasqueradeRules(tables.open(backend, family, "nat"), owner, [address]).length === 0;
  if (isCompleteIn("iptables-nft")) return true;
  // Without the iptables-legacy program its rules cannot be read, so they count as present.
  return hasLegacyTable(family, "nat") && (!tables.canReadLegacy(family, "nat") || isCompleteIn("iptables-legacy"));
}

/** The addresses of one container that share a chain. */
interface MasqueradedContainer {
  readonly owner: Attachment;
  readonly addresses: Prefix[];
}

/** Plans the changes that make an iptables table match the live pods, after a flush or a reload. */
class TableHealing {
  readonly inventory: VethInventory;
  /** The veth indexes of the pods whose rules were put back. */
  readonly restoredVeths: number[] = [];
  readonly #table: RuleTable;
  readonly #stale: MasqueradeJump[];

  constructor(host: HostNetwork, table: RuleTable) {
    const jumps = allJumps(table);
    const holders = new AddressHolders(host.socket, noKnownOwners());
    this.#table = table;
    this.#stale = staleJumps(jumps, holders);
    this.inventory = holders.inventory();
  }

  /** Adds to `edit` the changes for all pods, and the rules of the pod that is being added. */
  plan(edit: TableEdit, newOwner: Attachment, addresses: readonly Prefix[]): void {
    const table = this.#table;
    const present = new Set<string>(allJumps(table).map(({ chain, source }) => `${chain} ${source.address.text}`));
    const containers = new Map<string, MasqueradedContainer>();
    const ownChain = masqueradeChainOf(newOwner.network, newOwner.containerId);
    const own: MasqueradedContainer = { owner: newOwner, addresses: [...addresses] };
    containers.set(ownChain, own);
    for (const { link, alias } of this.inventory.ports) {
      const owner = alias?.owner;
      if (alias === undefined || owner === undefined || !alias.rules.includes(IPTABLES_MASQUERADE)) continue;
      if (sameAttachment(owner, newOwner)) continue;
      const chain = masqueradeChainOf(owner.network, owner.containerId);
      for (const address of inFamily(alias.addresses, table.family)) {
        if (present.has(`${chain} ${address.address.text}`)) continue;
        const container: MasqueradedContainer = containers.get(chain) ?? { owner, addresses: [] };
        container.addresses.push(address);
        containers.set(chain, container);
        this.restoredVeths.push(link.index);
      }
    }
    planJumpRemoval(edit, table, this.#stale, [...containers.keys()]);
    // The sealed jump goes last. A long edit takes several batches, and a killed call must leave no seal.
    containers.delete(ownChain);
    for (const other of containers.values()) planIptablesMasquerade(edit, table, other.owner, other.addresses, false);
    planIptablesMasquerade(edit, table, newOwner, own.addresses, this.inventory.isComplete);
  }
}

function removeStaleJumps(host: HostNetwork, table: RuleTable): void {
  removeJumps(table, staleJumps(allJumps(table), new AddressHolders(host.socket, noKnownOwners())));
}

/** Adds a pod's rules. If no jump is sealed, it also heals the table for all pods, and returns the inventory. */
function masqueradeInTable(
  host: HostNetwork,
  table: RuleTable,
  owner: Attachment,
  addresses: readonly Prefix[],
): VethInventory | undefined {
  const healings: TableHealing[] = [];
  table.edit(`masquerade ${owner.containerId}`, (edit) => {
    if (hasSealedJump(table)) {
      planIptablesMasquerade(edit, table, owner, addresses, true);
      return;
    }
    // The edit may be planned several times, but the slow inventory is taken only once.
    if (healings.length === 0) healings.push(new TableHealing(host, table));
    for (const healing of healings) healing.plan(edit, owner, addresses);
  });
  // A DEL may have looked for a pod's rules before they were back.
  if (healings.some((healing) => healing.restoredVeths.some((index) => linkByIndex(host.socket, index) === undefined)))
    removeStaleJumps(host, table);
  return healings.at(0)?.inventory;
}

/** Masquerades a pod. Returns the inventory if all pods' rules had to be healed, as after a flush or an upgrade. */
export function masqueradeThroughIptables(
  host: HostNetwork,
  backend: FirewallBackend,
  owner: Attachment,
  addresses: readonly Prefix[],
): VethInventory | undefined {
  let seen: VethInventory | undefined;
  for (const family of FAMILIES) {
    const own = inFamily(addresses, family);
    if (own.length > 0) seen = masqueradeInTable(host, host.tables.open(backend, family, "nat"), owner, own) ?? seen;
  }
  return seen;
}

/** Masquerades a pod, and returns the inventory if all pods had to be healed. */
export function masqueradeThroughOwnTable(
  host: HostNetwork,
  owner: Attachment,
  addresses: readonly Prefix[],
): VethInventory | undefined {
  const inventories: VethInventory[] = [];
  enableMasquerade(host.nft, owner, addresses, () => {
    const inventory = host.inventory();
    inventories.push(inventory);
    return masqueradedPods(inventory);
  });
  return inventories.at(-1);
}

function lacksMasquerade(host: HostNetwork, alias: VethAlias | undefined, rule: string): boolean {
  const owner = alias?.owner;
  if (alias === undefined || owner === undefined || !alias.rules.includes(rule)) return false;
  return !alias.addresses.every((address) => hasFullMasquerade(host.tables, owner, alias, address));
}

/** Heals our own table after iptables was healed, since the same flush may have hit both. */
export function restoreOwnTable(host: HostNetwork, seen: VethInventory): void {
  if (seen.ports.some((port) => lacksMasquerade(host, port.alias, NFT_MASQUERADE)))
    restoreMasquerade(host.nft, [], () => masqueradedPods(host.inventory()));
}

/** Heals iptables after our own table was healed. The flush may have erased every sign that the host uses iptables. */
export function restoreIptables(host: HostNetwork, seen: VethInventory): void {
  for (const { link, alias } of seen.ports) {
    const owner = alias?.owner;
    if (alias === undefined || owner === undefined || !lacksMasquerade(host, alias, IPTABLES_MASQUERADE)) continue;
    const backend = host.tables.backendFor("iptables");
    masqueradeThroughIptables(host, backend, owner, alias.addresses);
    if (linkByIndex(host.socket, link.index) !== undefined) continue;
    for (const family of FAMILIES) removeStaleJumps(host, host.tables.open(backend, family, "nat"));
  }
}

/** Installs whatever is missing of the masquerade that a live pod's alias lists. */
export function ensureMasquerade(host: HostNetwork, owner: Attachment, alias: VethAlias): void {
  if (alias.rules.includes(NFT_MASQUERADE)) masqueradeThroughOwnTable(host, owner, alias.addresses);
  if (alias.rules.includes(IPTABLES_MASQUERADE)) {
    masqueradeThroughIptables(host, host.tables.backendFor("iptables"), owner, alias.addresses);
  }
}

/** Removes the rules of the filter's containers. A jump stays if `isSpared` says that another interface is using it. */
export function sweepIptablesMasquerade(
  tables: HostTables,
  filter: OwnerFilter,
  includesLegacy: boolean,
  isSpared: (jump: MasqueradeJump) => boolean,
): void {
  const listed = filter.owners.map((owner) => masqueradeChainOf(owner.network, owner.containerId));
  const unlisted = (table: RuleTable): string[] =>
    allJumps(table)
      .filter(
        ({ chain, network, containerId }) =>
          network === filter.network && chain === masqueradeChainOf(network, containerId),
      )
      .map((jump) => jump.chain)
      .filter((chain) => !listed.includes(chain));
  const sweep = (table: RuleTable): boolean =>
    table.edit("remove masquerade", (edit) =>
      planMasqueradeRemoval(edit, table, filter.isAllBut ? unlisted(table) : listed, (jump) => !isSpared(jump), []),
    );
  let isDone = false;
  for (const family of FAMILIES) {
    // A single pod whose rules were in iptables-nft has none in iptables-legacy.
    if (sweep(tables.open("iptables-nft", family, "nat")) && !filter.isAllBut && listed.length === 1) isDone = true;
  }
  if (isDone || !includesLegacy) return;
  for (const family of FAMILIES) {
    if (tables.canReadLegacy(family, "nat")) sweep(tables.open("iptables-legacy", family, "nat"));
  }
}

/**
 * Whether a pod that has no alias may have rules in iptables, going by the config that it was added with. Without a
 * saved config or a record, that may have been any config.
 */
export function mayHaveIptablesMasquerade(
  host: HostNetwork,
  owner: Attachment,
  leased: readonly Address[],
  hasLinkOrLease: boolean,
): boolean {
  const files = host.files;
  const record = files === undefined ? undefined : readRecord(files, owner);
  const wasAddedByUs =
    files !== undefined &&
    record !== undefined &&
    record.kind === "bridge" &&
    leased.every((address) => recordMatches(files, record, address));
  // We use iptables whenever we can, unless ipMasqBackend says nftables. Upstream's older releases ignore that option.
  const mayHaveUsed = ({ root }: NetConf): boolean =>
    root.peek("ipMasq").isTrue() && !(wasAddedByUs && root.peek("ipMasqBackend").stringOr("") === "nftables");
  const saved: NetConf[] = host.savedConfigs?.allConfigs(owner) ?? [];
  if (saved.length > 0) return saved.some((conf) => mayHaveUsed(conf));
  return (hasLinkOrLease && !wasAddedByUs) || mayHaveUsed(host.conf);
}
