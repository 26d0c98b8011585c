// Masquerading a pod, through iptables or through our own table, and restoring all pods' masquerade after a flush.
import { type Attachment, attachmentTag, sameAttachment } from "../cni/attachment.ts";
import type { NetConf } from "../cni/call.ts";
import { type Address, FAMILIES, type Family } from "../ip/address.ts";
import type { Prefix } from "../ip/prefix.ts";
import { recordMatches } from "../ipam/liveness.ts";
import { readRecord } from "../ipam/store/records.ts";
import { linkByIndex } from "../netlink/route/link.ts";
import {
  hasSealedJump,
  listMasqueradeJumps,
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
import type { Backend, RuleTable, TableEdit } from "../rules/writer/rule-table.ts";
import type { HostNetwork } from "./host-network.ts";
import { planJumpRemoval, removeJumps, staleJumps } from "./stale-masquerade.ts";
import { AddressHolders, noKnownOwners } from "./veths/address-holders.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, type VethAlias } from "./veths/alias.ts";
import { tagOfVeth } from "./veths/identity.ts";
import type { HostVeth, VethInventory } from "./veths/inventory.ts";

/** The pods of every network on the node whose alias announces masquerade through our own table. */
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

/** Whether a pod with this alias has all of its masquerade. */
export function isMasqueradeWhole(tables: HostTables, owner: Attachment, alias: VethAlias, address: Prefix): boolean {
  if (alias.rules.includes(NFT_MASQUERADE)) return isMasqueraded(tables.nft, owner, address);
  if (!alias.rules.includes(IPTABLES_MASQUERADE)) return true;
  const family = address.address.family;
  const isWholeIn = (backend: Backend): boolean =>
    missingMasqueradeRules(tables.open(backend, family, "nat"), owner, [address]).length === 0;
  // Without the program, rules in iptables-legacy cannot be seen, and not seeing is no proof.
  if (isWholeIn("iptables-nft")) return true;
  return hasLegacyTable(family, "nat") && (!tables.canReadLegacy(family, "nat") || isWholeIn("iptables-legacy"));
}

/** The addresses of one container that share a chain. */
interface MasqueradedContainer {
  readonly owner: Attachment;
  readonly addresses: Prefix[];
}

/** What it takes to make a table agree with the live pods, after a flush or a reload. */
class TableHealing {
  readonly inventory: VethInventory;
  /** The veths of the other pods that were given rules. */
  readonly restoredVeths: number[] = [];
  readonly #table: RuleTable;
  readonly #stale: MasqueradeJump[];
  readonly #ports: HostVeth[];

  constructor(host: HostNetwork, table: RuleTable) {
    const jumps = listMasqueradeJumps(table, (_stored) => true);
    const holders = new AddressHolders(host.socket, noKnownOwners());
    this.#table = table;
    this.#stale = staleJumps(jumps, holders);
    this.#ports = holders.inventory().ports.filter((port) => port.alias?.rules.includes(IPTABLES_MASQUERADE) === true);
    this.inventory = holders.inventory();
  }

  /** Adds to `edit` the changes for all pods, and the rules of the newcomer. */
  plan(edit: TableEdit, newcomer: Attachment, addresses: readonly Prefix[]): void {
    const table = this.#table;
    const present = new Set<string>();
    for (const { chain, source } of listMasqueradeJumps(table, (_stored) => true))
      present.add(`${chain} ${source.address.text}`);
    const containers = new Map<string, MasqueradedContainer>();
    const ownChain = masqueradeChainOf(newcomer.network, newcomer.containerId);
    const own: MasqueradedContainer = { owner: newcomer, addresses: [...addresses] };
    containers.set(ownChain, own);
    for (const { link, alias } of this.#ports) {
      const owner = alias?.owner;
      if (alias === undefined || owner === undefined || sameAttachment(owner, newcomer)) continue;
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
    // A long edit takes several batches. The seal is in the last, so that a call which is killed before it vouches for nothing.
    containers.delete(ownChain);
    for (const other of containers.values()) planIptablesMasquerade(edit, table, other.owner, other.addresses, false);
    planIptablesMasquerade(edit, table, newcomer, own.addresses, this.inventory.isComplete);
  }
}

function removeStaleJumps(host: HostNetwork, table: RuleTable): void {
  const jumps = listMasqueradeJumps(table, (_stored) => true);
  removeJumps(table, staleJumps(jumps, new AddressHolders(host.socket, noKnownOwners())));
}

/** Unless a seal vouches for the table, the same edit heals it for all pods. Returns the pods, if it had to look at them. */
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
    // Looking at every pod takes long, so a plan that is made again does not look again.
    if (healings.length === 0) healings.push(new TableHealing(host, table));
    for (const healing of healings) healing.plan(edit, owner, addresses);
  });
  // A DEL may have looked for a pod's rules before they were back.
  if (healings.some((healing) => healing.restoredVeths.some((index) => linkByIndex(host.socket, index) === undefined)))
    removeStaleJumps(host, table);
  return healings.at(0)?.inventory;
}

/** Returns all pods if their rules had to be looked at too, as they do on the first ADD after a flush or an upgrade. */
export function masqueradeThroughIptables(
  host: HostNetwork,
  backend: Backend,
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

/** Returns the same as `masqueradeThroughIptables`. */
export function masqueradeThroughOwnTable(
  host: HostNetwork,
  owner: Attachment,
  addresses: readonly Prefix[],
): VethInventory | undefined {
  const looks: VethInventory[] = [];
  enableMasquerade(host.nft, owner, addresses, () => {
    const inventory = host.inventory();
    looks.push(inventory);
    return masqueradedPods(inventory);
  });
  return looks.at(-1);
}

function lacksMasquerade(host: HostNetwork, alias: VethAlias | undefined, rule: string): boolean {
  const owner = alias?.owner;
  if (alias === undefined || owner === undefined || !alias.rules.includes(rule)) return false;
  return !alias.addresses.every((address) => isMasqueradeWhole(host.tables, owner, alias, address));
}

/** For an ADD that has healed iptables. The same flush may have hit older pods, whose masquerade is in our own table. */
export function restoreOwnTable(host: HostNetwork, seen: VethInventory): void {
  if (seen.ports.some((port) => lacksMasquerade(host, port.alias, NFT_MASQUERADE)))
    restoreMasquerade(host.nft, [], () => masqueradedPods(host.inventory()));
}

/** For an ADD that has healed our own table. A flush may have taken the only sign that the host uses iptables. */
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

/** Installs the masquerade that a live pod's alias announces. It can be repeated. */
export function masqueradeAgain(host: HostNetwork, owner: Attachment, alias: VethAlias): void {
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
    listMasqueradeJumps(table, (_stored) => true)
      .filter(
        ({ chain, network, containerId }) =>
          network === filter.network && chain === masqueradeChainOf(network, containerId),
      )
      .map((jump) => jump.chain)
      .filter((chain) => !listed.includes(chain));
  const sweep = (table: RuleTable): boolean =>
    table.edit("remove masquerade", (edit) => {
      planMasqueradeRemoval(edit, table, filter.isAllBut ? unlisted(table) : listed, (jump) => !isSpared(jump), []);
    });
  let isDone = false;
  for (const family of FAMILIES) {
    // A single pod that was found here is not in iptables-legacy too.
    if (sweep(tables.open("iptables-nft", family, "nat")) && !filter.isAllBut && listed.length === 1) isDone = true;
  }
  if (isDone || !includesLegacy) return;
  for (const family of FAMILIES) {
    if (tables.canReadLegacy(family, "nat")) sweep(tables.open("iptables-legacy", family, "nat"));
  }
}

/** Upstream uses iptables whenever it can, and so do we, unless the config asks for nftables. */
function mayUseIptables(conf: NetConf): boolean {
  return conf.root.peek("ipMasq").isTrue() && conf.root.peek("ipMasqBackend").stringOr("") !== "nftables";
}

/**
 * For a pod whose alias is gone: goes by the config that it was added with. `addresses` are those that are leased to it,
 * and `hasTrace` says that it has a link or a lease. A pod with no saved config and no record may have had any config.
 */
export function mayHaveIptablesMasquerade(
  host: HostNetwork,
  owner: Attachment,
  addresses: readonly Address[],
  hasTrace: boolean,
): boolean {
  const files = host.files;
  const record = files === undefined ? undefined : readRecord(files, owner);
  const wasAddedByUs =
    files !== undefined &&
    record !== undefined &&
    record.kind === "bridge" &&
    addresses.every((address) => recordMatches(files, record, address));
  // Upstream's older releases do not know ipMasqBackend.
  const mayHaveUsed = (conf: NetConf): boolean =>
    wasAddedByUs ? mayUseIptables(conf) : conf.root.peek("ipMasq").isTrue();
  const saved: NetConf[] = host.savedConfigs?.allConfigs(owner) ?? [];
  if (saved.length > 0) return saved.some((conf) => mayHaveUsed(conf));
  return (hasTrace && !wasAddedByUs) || mayHaveUsed(host.conf);
}
