// Publishes a pod's host ports. A live pod keeps its port, and a later pod's rules wait behind it. A dead pod loses it.
import type { Attachment } from "../../cni/attachment.ts";
import { CniError, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import { runAll } from "../../cni/steps.ts";
import type { PortOptions } from "../../config/firewall-options.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { type AddressTest, writePorts } from "../../rules/host-ports/edit.ts";
import { endFlowsBypassing } from "../../rules/host-ports/flows.ts";
import {
  guardLink,
  hasFilters,
  isOpenToLocalhost,
  linkToPod,
  openToLocalhost,
} from "../../rules/host-ports/localnet.ts";
import { Claims, describeForward, type Forward, forwardsMissing, forwardsTo } from "../../rules/host-ports/mapping.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import {
  describeHolder,
  findPublished,
  listPublished,
  portTables,
  type PublishedPorts,
} from "../../rules/host-ports/published.ts";
import { listHostPortRecords, activeRecordOf, samePublication } from "../../rules/host-ports/records.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { UnsupportedRules } from "../../rules/writer/netlink-table.ts";
import type { FirewallBackend, RuleTable, StoredRule } from "../../rules/writer/rule-table.ts";
import { publishesTo, isPodGone, type PortHost, PortJudge } from "./port-host.ts";
import { findPortsOf, removePorts, type SparedTest } from "./withdraw.ts";

/** How often a restore starts again because the pod's record has changed. */
const MAX_RESTORE_ROUNDS = 3;

interface PublishContext {
  /** Whether another interface of the container has this address, so that its ports must stay. */
  readonly isSibling: AddressTest;
  /** False if a plugin that comes later in the chain would fail on a veth that has a qdisc. */
  readonly mayAddQdisc: boolean;
  /** True if the pod has had these ports before, and its rules are only written again. */
  readonly isRestoring: boolean;
}

function overlapsRange(forwards: readonly Forward[], first: number, last: number): boolean {
  return forwards.some(({ hostPort, count }) => hostPort <= last && first < hostPort + count);
}

/** Finds the containers that have rules for some of these ports, oldest first in each table. */
function findClaimants(tables: readonly RuleTable[], forwards: readonly Forward[]): PublishedPorts[] {
  const claims = new Claims(forwards);
  const wanted = new Set<number>();
  for (const { hostPort, count } of forwards) {
    for (let i = 0; i < count; i++) wanted.add(hostPort + i);
  }
  const mayClaim = (stored: StoredRule): boolean => {
    const ranges = stored.quickPorts();
    for (const { first, last } of ranges) {
      if (first === last ? wanted.has(first) : overlapsRange(forwards, first, last)) return true;
    }
    return ranges.length === 0;
  };
  return tables
    .flatMap((table) => listPublished(table, mayClaim))
    .filter((ports) => ports.forwards().some((forward) => claims.overlap(forward)));
}

/**
 * Picks the claimants that get the ports before the owner: all others, except those behind its complete rules in a
 * table.
 */
function rivalsAhead(
  claimants: readonly PublishedPorts[],
  owner: Attachment,
  forwards: readonly Forward[],
): PublishedPorts[] {
  const ahead: PublishedPorts[] = [];
  const heldIn: RuleTable[] = [];
  for (const ports of claimants) {
    if (!ports.isOf(owner)) {
      if (!heldIn.some((table) => table === ports.table)) ahead.push(ports);
    } else if (forwardsMissing(forwards, ports.forwards()).length === 0) heldIn.push(ports.table);
  }
  return ahead;
}

/**
 * Removes ports that were judged dead. No lock keeps their containers from being added again meanwhile, but such an ADD
 * writes its record before its rules. So the records are read afterwards, and a pod that lives gets its ports back.
 */
export function evictPorts(host: PortHost, all: readonly PublishedPorts[], isSpared: SparedTest): void {
  if (all.length === 0) return;
  removePorts(host, all, isSpared);
  const records = listHostPortRecords();
  const judge = new PortJudge(host, records);
  for (const { publication } of records) {
    const ports = all.find((candidate) => candidate.isOf(publication.owner));
    if (ports === undefined || isPodGone(host.routes, publication)) continue;
    if (!publication.addresses.some(({ address }) => judge.isDead(ports, address))) restorePorts(host, publication);
  }
}

/** Removes the ports of the rivals that are proven dead, and returns the claimants that remain. */
function evictDead(host: PortHost, claimants: PublishedPorts[], owner: Attachment): PublishedPorts[] {
  const rivals = claimants.filter((ports) => !ports.isOf(owner));
  if (rivals.length === 0) return claimants;
  const judge = new PortJudge(host, listHostPortRecords());
  const dead = rivals.filter((ports) => judge.deadTargets(ports).length > 0);
  evictPorts(host, dead, (ports, target) => !judge.isDead(ports, target));
  return claimants.filter(
    (ports) => ports.isOf(owner) || ports.targets().some((target) => !judge.isDead(ports, target)),
  );
}

/**
 * Chooses where a pod's rules go. They follow a live rival's, unless options tie them to a backend, because rules keep
 * their order only within a table and our own table runs after all others.
 */
function chooseBackend(tables: HostTables, options: PortOptions, rivals: readonly PublishedPorts[]): FirewallBackend {
  const usual = tables.backendFor(options.backend);
  const isTied = options.markChain !== "" || options.conditionsV4.length + options.conditionsV6.length > 0;
  if (usual === "nftables" || isTied) return usual;
  return rivals.find((ports) => ports.table.backend !== usual)?.table.backend ?? usual;
}

function requireMarkChain(table: RuleTable, { masquerade, markChain }: PortOptions): void {
  if (masquerade === "none" || markChain === "" || table.hasChain(markChain)) return;
  const problem = `chain ${quoted(markChain)} does not exist in IPv${table.family}'s ${table.describe()}`;
  const remedy = "externalSetMarkChain: start the program that makes it, or remove the option";
  throw new CniError(TRY_AGAIN_LATER, problem, remedy);
}

/** Writes the rules, and returns their table. It falls back to our own table if the kernel lacks iptables' modules. */
function writeInto(
  tables: HostTables,
  backend: FirewallBackend,
  publication: Publication,
  address: Prefix,
  isSibling: AddressTest,
): RuleTable {
  const table = tables.open(backend, address.address.family, "nat");
  requireMarkChain(table, publication.options);
  try {
    writePorts(table, publication, address, isSibling);
    return table;
  } catch (error) {
    const mayFallBack = backend === "iptables-nft" && publication.options.backend === "automatic";
    if (!(error instanceof UnsupportedRules && mayFallBack)) throw error;
  }
  return writeInto(tables, "nftables", publication, address, isSibling);
}

/** Lets 127.0.0.1 reach the pod's ports. It leaves a link alone that does not lead straight to the pod. */
export function openLocalhost(
  host: PortHost,
  backend: FirewallBackend,
  publication: Publication,
  mayAddQdisc: boolean,
): void {
  const address = publication.addresses.find((prefix) => prefix.address.family === 4);
  if (address === undefined || publication.options.masquerade === "none") return;
  const link = linkToPod(host.routes, address.address, publication.vethIndex);
  // An open bridge that has its filters is done. An open veth is another plugin's choice, as with Calico.
  if (link === undefined || (isOpenToLocalhost(link) && (link.kind !== "bridge" || hasFilters(host.routes, link))))
    return;
  guardLink(host.routes, host.tables.open(backend, 4, "mangle"), link, mayAddQdisc || link.kind === "bridge");
  openToLocalhost(link);
}

/** Publishes the ports of one address. Returns descriptions of those that live rivals hold. */
function publishAddress(host: PortHost, publication: Publication, address: Prefix, context: PublishContext): string[] {
  const { owner, options } = publication;
  const forwards = forwardsTo(publication.mappings, address.address);
  const tables = portTables(host.tables, address.address.family, true);
  const rivals = rivalsAhead(evictDead(host, findClaimants(tables, forwards), owner), owner, forwards);
  const backend = chooseBackend(host.tables, options, rivals);
  const table = writeInto(host.tables, backend, publication, address, context.isSibling);

  const earlier: PublishedPorts[] = [];
  for (const other of tables) {
    const ports =
      other.backend === table.backend && other.name === table.name ? undefined : findPublished(other, owner);
    if (ports !== undefined) earlier.push(ports);
  }
  removePorts(host, earlier, (_ports, target) => !target.equals(address.address) && context.isSibling(target));

  if (address.address.family === 4) openLocalhost(host, table.backend, publication, context.mayAddQdisc);
  const held = rivals.flatMap((ports) => ports.forwards());
  endFlowsBypassing(host.tables.nft, host.routes, forwards, held, context.isRestoring);
  if (rivals.length === 0) return [];
  const claims = new Claims(forwards);
  return rivals.flatMap((ports) =>
    ports
      .forwards()
      .filter((forward) => claims.overlap(forward))
      .map((forward) => `${describeForward(forward)} of ${describeHolder(ports)}`),
  );
}

/** Gives the owner's addresses these ports and no others. Returns descriptions of the ports that it has to wait for. */
export function publishPorts(host: PortHost, publication: Publication, context: PublishContext): string[] {
  return publication.addresses.flatMap((address) => publishAddress(host, publication, address, context));
}

/** Publishes the ports of a pod that is running, and leaves those of its container's other interfaces alone. */
export function republish(host: PortHost, publication: Publication): void {
  publishPorts(host, publication, { isSibling: (_address) => true, mayAddQdisc: true, isRestoring: true });
}

/** Removes the ports that lead to the publication's addresses, whichever table has them by now. */
export function unpublish(host: PortHost, publication: Publication): void {
  host.tables.forget();
  const found = findPortsOf(host.tables, [publication.owner], true);
  removePorts(host, found, (_ports, target) => !publishesTo(publication, target));
}

/** Returns what the owner's record asks for, unless its DEL has begun or its pod is gone. */
export function wantedPorts(host: PortHost, owner: Attachment): Publication | undefined {
  const record = activeRecordOf(owner);
  return record === undefined || isPodGone(host.routes, record.publication) ? undefined : record.publication;
}

/** Publishes the ports. If the record has changed by then, it removes them and returns false, even after a failure. */
function restoreOnce(host: PortHost, publication: Publication): boolean {
  let isWanted = true;
  runAll([
    () => republish(host, publication),
    () => {
      const wanted = wantedPorts(host, publication.owner);
      if (wanted !== undefined && samePublication(wanted, publication)) return;
      isWanted = false;
      unpublish(host, publication);
    },
  ]);
  return isWanted;
}

/**
 * Gives a pod the ports in its record. The pod's own ADD and DEL do not wait for us, but both change the record before
 * the rules. So the record is read again after each change that we make.
 */
export function restorePorts(host: PortHost, publication: Publication): void {
  if (restoreOnce(host, publication)) return;
  for (let round = 0; round < MAX_RESTORE_ROUNDS; round++) {
    const wanted = wantedPorts(host, publication.owner);
    if (wanted === undefined || restoreOnce(host, wanted)) return;
  }
}
