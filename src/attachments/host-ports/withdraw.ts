// Removes host ports, whichever portmap made them. The record is closed first, so that nobody restores the ports
// meanwhile. The rules and flows go next, and the record last, so that a call which is killed can be repeated.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import { type Address, FAMILIES } from "../../ip/address.ts";
import { planRemoval } from "../../rules/host-ports/edit.ts";
import { endFlowsThrough, hasLastingFlows } from "../../rules/host-ports/flows.ts";
import { type Forward, forwardsMissing } from "../../rules/host-ports/mapping.ts";
import { forwardsOf, type Publication } from "../../rules/host-ports/publication.ts";
import { findPublished, listAllPublished, portTables, type PublishedPorts } from "../../rules/host-ports/published.ts";
import {
  type HostPortRecord,
  listRecordFiles,
  readRecordFile,
  type RecordFile,
  removeRecordFile,
  removeRecordUnlessReplaced,
  writeHostPortRecord,
} from "../../rules/host-ports/records.ts";
import type { OwnerFilter } from "../../rules/owner-filter.ts";
import { dnatChainOf } from "../../rules/upstream-names.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import type { RuleTable } from "../../rules/writer/rule-table.ts";
import { SystemError } from "../../sys/errno.ts";
import { publishesTo, type PortHost } from "./port-host.ts";

/** Whether a container's ports that lead to this address must stay. */
export type SparedTest = (ports: PublishedPorts, target: Address) => boolean;

/** Removes the ports with one edit of each table, and ends their flows. */
export function removePorts(host: PortHost, all: readonly PublishedPorts[], isSpared: SparedTest): void {
  const byTable = new Map<string, PublishedPorts[]>();
  const removed: Forward[] = [];
  const spared = new Set<string>();
  const keyOf = (ports: PublishedPorts, target: Address): string =>
    `${ports.chain} ${ports.containerId} ${target.text}`;
  for (const ports of all) {
    const { backend, family, name } = ports.table;
    const table = `${backend} ${family} ${name}`;
    byTable.set(table, [...(byTable.get(table) ?? []), ports]);
    for (const target of ports.targets()) {
      if (isSpared(ports, target)) spared.add(keyOf(ports, target));
    }
    for (const forward of ports.forwards()) {
      if (hasLastingFlows(forward.protocol) && !spared.has(keyOf(ports, forward.target))) removed.push(forward);
    }
  }
  for (const group of byTable.values()) {
    group.at(0)?.table.edit("remove host ports", (edit) => {
      for (const ports of group) planRemoval(edit, ports, (target) => spared.has(keyOf(ports, target)));
    });
  }
  endFlowsThrough(host.tables.nft, removed);
}

/** Finds the owners' ports in all tables. iptables-legacy is skipped if a single owner's were found in nftables. */
export function findPortsOf(
  tables: HostTables,
  owners: readonly Attachment[],
  includesLegacy: boolean,
): PublishedPorts[] {
  const found: PublishedPorts[] = [];
  const search = (table: RuleTable): void => {
    for (const owner of owners) {
      const ports = findPublished(table, owner);
      if (ports !== undefined && !found.some((known) => known.table === table && known.isOf(owner))) found.push(ports);
    }
  };
  for (const family of FAMILIES) {
    for (const table of portTables(tables, family, false)) search(table);
  }
  if (!includesLegacy || (owners.length === 1 && found.length > 0)) return found;
  for (const family of FAMILIES) {
    if (tables.canReadLegacy(family, "nat")) search(tables.open("iptables-legacy", family, "nat"));
  }
  return found;
}

interface Withdrawal {
  readonly filter: OwnerFilter;
  /** Whether an owner that has no record may have ports in iptables-legacy. */
  readonly mayBeInLegacy: boolean;
  /** Decides on ports that match no record. They may be those of another interface of the container. */
  readonly isSpared: SparedTest;
  /**
   * Whether a record's veth shows that its owner has been added again. Only a caller that has deleted the owners' links
   * can tell, so portmap passes undefined.
   */
  readonly isAddedAgain: ((vethIndex: number) => boolean) | undefined;
}

function selectRecordFiles(filter: OwnerFilter): RecordFile[] {
  if (filter.isAllBut) {
    const isSelected = filter.matcher(filter.network, (owner) => attachmentTag(owner));
    return listRecordFiles().filter((file) => isSelected(file.record?.publication.owner.network ?? "", file.tag));
  }
  const files: RecordFile[] = [];
  for (const owner of filter.owners) {
    const file = readRecordFile(attachmentTag(owner));
    if (file !== undefined) files.push(file);
  }
  return files;
}

/** Lists the network's ports whose container is not in the filter. Upstream's nftables backend names no network. */
function listUnlisted(tables: HostTables, filter: OwnerFilter): PublishedPorts[] {
  const listed = new Set<string>(filter.owners.map((owner) => dnatChainOf(owner.network, owner.containerId)));
  return listAllPublished(tables, true).filter((ports) => ports.network === filter.network && !listed.has(ports.chain));
}

/** Marks the record as closing. If the write fails, the record is removed, and a retry has less to go by. */
function closeRecord(tag: string, { publication, addedAt }: HostPortRecord): void {
  try {
    writeHostPortRecord({ publication, addedAt, isClosing: true });
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    removeRecordFile(tag);
  }
}

export function withdrawPorts(host: PortHost, withdrawal: Withdrawal): void {
  const { filter, isAddedAgain } = withdrawal;
  const closed: Publication[] = [];
  const kept: Publication[] = [];
  const files: RecordFile[] = [];
  for (const file of selectRecordFiles(filter)) {
    const record = file.record;
    if (record !== undefined && isAddedAgain !== undefined && isAddedAgain(record.publication.vethIndex)) {
      kept.push(record.publication);
      continue;
    }
    files.push(file);
    if (record === undefined) continue;
    // Nobody restores the ports of a veth that is gone, and closing its record could overwrite that of a new ADD.
    const isVethGone = isAddedAgain !== undefined && record.publication.vethIndex !== 0;
    if (!record.isClosing && !isVethGone) closeRecord(file.tag, record);
    closed.push(record.publication);
  }
  // Another call may have restored these ports since this one last read iptables-legacy.
  if (closed.length > 0) host.tables.forget();

  const owners: readonly Attachment[] = filter.isAllBut
    ? closed.map((publication) => publication.owner)
    : filter.owners;
  const found = findPortsOf(host.tables, owners, withdrawal.mayBeInLegacy || files.length > 0);
  if (filter.isAllBut) {
    for (const ports of listUnlisted(host.tables, filter)) {
      if (!owners.some((owner) => ports.isOf(owner))) found.push(ports);
    }
  }
  const matches = (publication: Publication, ports: PublishedPorts, target: Address): boolean =>
    publishesTo(publication, target) && ports.isOf(publication.owner);
  removePorts(host, found, (ports, target) => {
    if (kept.some((publication) => matches(publication, ports, target))) return true;
    return !closed.some((publication) => matches(publication, ports, target)) && withdrawal.isSpared(ports, target);
  });
  // Flows outlast their rules, which a flush or a call that was killed may have removed.
  for (const publication of closed) {
    const own = found.filter((ports) => ports.isOf(publication.owner)).flatMap((ports) => ports.forwards());
    const lasting = forwardsOf(publication).filter((forward) => hasLastingFlows(forward.protocol));
    if (lasting.length > 0) endFlowsThrough(host.tables.nft, forwardsMissing(lasting, own));
  }
  for (const file of files) removeRecordUnlessReplaced(file.tag, file.record);
}
