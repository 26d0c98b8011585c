// Finds and repairs what a flush, a reloaded ruleset or a vanished pod has done to the host ports. That reads every
// rule and record, so an ADD does it only when the rules differ from the ledger's fingerprint.
import { attachmentTag } from "../../cni/attachment.ts";
import { bestEffort, runAll } from "../../cni/steps.ts";
import { type Address, FAMILIES, type Family } from "../../ip/address.ts";
import { findDamage } from "../../rules/host-ports/edit.ts";
import { endFlowsThrough } from "../../rules/host-ports/flows.ts";
import { DISPATCH_CHAIN } from "../../rules/host-ports/layout.ts";
import {
  fingerprintRules,
  mentionsLegacy,
  NO_RULES,
  readLedger,
  UNKNOWN_RULES,
  writeLedger,
} from "../../rules/host-ports/ledger.ts";
import { guardedBridges, guardLink } from "../../rules/host-ports/localnet.ts";
import { describeForward, forwardsTo } from "../../rules/host-ports/mapping.ts";
import { forwardsOf, type Publication } from "../../rules/host-ports/publication.ts";
import { listAllPublished, type PublishedPorts } from "../../rules/host-ports/published.ts";
import {
  type HostPortRecord,
  listRecordFiles,
  readRecordFile,
  removeRecordUnlessReplaced,
} from "../../rules/host-ports/records.ts";
import { dnatChainOf } from "../../rules/upstream-names.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { removeStaleMasquerade } from "../stale-masquerade.ts";
import { AddressHolders } from "../veths/address-holders.ts";
import { migrateOldPorts } from "./migrate.ts";
import { publishesTo, isPodGone, type PortHost, PortJudge } from "./port-host.ts";
import { openLocalhost, evictPorts, restorePorts } from "./publish.ts";
import { findPortsOf } from "./withdraw.ts";

/** The comparison is repeated if the rules change under it. */
const MAX_HEAL_ROUNDS = 3;

/** Ports of a container that lead to an address which it no longer has. */
interface DeadPorts {
  readonly ports: PublishedPorts;
  readonly targets: readonly Address[];
}

/** A live pod whose rules are not as its record has them. */
export interface DamagedPorts {
  readonly publication: Publication;
  readonly problem: string;
}

/** How the kernel's rules differ from what live pods asked for. Comparing changes nothing, and takes no lock. */
export class PortComparison {
  readonly published: readonly PublishedPorts[];
  readonly dead: DeadPorts[] = [];
  /** The oldest pod comes first. */
  readonly damaged: DamagedPorts[] = [];
  readonly live: Publication[] = [];
  /** The tags of records whose pods are gone. */
  readonly obsoleteTags: string[] = [];

  constructor(host: PortHost) {
    // The rules are read first, since a pod gets its veth and its record before its rules.
    this.published = listAllPublished(host.tables, true);
    for (const ports of this.published) ports.forwards();
    const records: HostPortRecord[] = [];
    for (const { tag, state, record } of listRecordFiles()) {
      if (record !== undefined) records.push(record);
      if (state === "expired" || (record !== undefined && isPodGone(host.routes, record.publication)))
        this.obsoleteTags.push(tag);
    }
    const judge = new PortJudge(host, records);
    for (const ports of this.published) {
      const targets = judge.deadTargets(ports);
      if (targets.length > 0) this.dead.push({ ports, targets });
    }
    for (const { publication, isClosing } of records.sort((a, b) => a.addedAt - b.addedAt)) {
      if (isClosing || this.obsoleteTags.includes(attachmentTag(publication.owner))) continue;
      this.live.push(publication);
      const problem = describeDamage(this.published, publication)?.problem;
      if (problem !== undefined) this.damaged.push({ publication, problem });
    }
  }
}

interface PortDamage {
  readonly family: Family;
  readonly problem: string;
}

/** Says what is wrong with a publication's rules, if anything is. `published` must hold its container's ports. */
export function describeDamage(published: readonly PublishedPorts[], publication: Publication): PortDamage | undefined {
  const { network, containerId } = publication.owner;
  const chain = dnatChainOf(network, containerId);
  for (const address of publication.addresses) {
    const family = address.address.family;
    const first = forwardsTo(publication.mappings, address.address).at(0);
    if (first === undefined) continue;
    let problem: string | undefined = `host port ${describeForward(first)} is missing`;
    for (const ports of published) {
      const isOwn = ports.chain === "" ? ports.containerId === containerId : ports.chain === chain;
      if (problem !== undefined && isOwn && ports.table.family === family)
        problem = findDamage(ports, publication, address);
    }
    if (problem !== undefined) return { family, problem };
  }
  return undefined;
}

/** Removes a dead pod's chain and flows when a flush has deleted the jump to them. Only its record names them. */
function removeUnreachable(host: PortHost, publication: Publication): void {
  const unreachable = findPortsOf(host.tables, [publication.owner], true).filter(
    (ports) => ports.chain !== "" && ports.table.jumps(DISPATCH_CHAIN, ports.chain).length === 0,
  );
  evictPorts(host, unreachable, (_ports, target) => !publishesTo(publication, target));
  endFlowsThrough(host.tables.nft, forwardsOf(publication));
}

/** Removes dead pods' ports and records. A chain of the other family goes too if it has no address to be judged by. */
function removeDeadPorts(host: PortHost, comparison: PortComparison): void {
  const keyOf = (ports: PublishedPorts): string => `${ports.chain} ${ports.containerId}`;
  const chains = new Set<string>(comparison.dead.map(({ ports }) => keyOf(ports)));
  const dead = new Set<string>();
  for (const { ports, targets } of comparison.dead) {
    for (const target of targets) dead.add(`${keyOf(ports)} ${target.text}`);
  }
  const affected = comparison.published.filter((ports) => chains.has(keyOf(ports)));
  evictPorts(host, affected, (ports, target) => !dead.has(`${keyOf(ports)} ${target.text}`));
  for (const tag of comparison.obsoleteTags) {
    const record = readRecordFile(tag)?.record;
    if (record !== undefined && !isPodGone(host.routes, record.publication)) continue;
    if (record !== undefined) removeUnreachable(host, record.publication);
    removeRecordUnlessReplaced(tag, record);
  }
}

/** Restores the rules that guard 127.0.0.1. A bridge needs one even after its last host port has gone. */
function restoreGuards(host: PortHost, live: readonly Publication[]): void {
  const backend = host.tables.backendFor(live.at(0)?.options.backend ?? "automatic");
  for (const publication of live) openLocalhost(host, backend, publication, true);
  for (const bridge of guardedBridges(host.routes))
    guardLink(host.routes, host.tables.open(backend, 4, "mangle"), bridge, true);
}

function hasLegacyPorts(tables: HostTables): boolean {
  return FAMILIES.some(
    (family) =>
      tables.canReadLegacy(family, "nat") && tables.open("iptables-legacy", family, "nat").hasChain(DISPATCH_CHAIN),
  );
}

/** Writes the ledger. NO_RULES stops all comparing, so it must not stand while an ADD has a record and no rules yet. */
function noteHealed(fingerprint: string): void {
  const isPremature = (): boolean => fingerprint === NO_RULES && listRecordFiles().length > 0;
  if (isPremature()) return;
  writeLedger(fingerprint);
  if (isPremature()) writeLedger(UNKNOWN_RULES);
}

/** Gives every live pod its ports back, and removes those of pods that are proven dead. */
export function healHostPorts(host: PortHost): void {
  migrateOldPorts(host);
  const tables = host.tables;
  for (let round = 0; round < MAX_HEAL_ROUNDS; round++) {
    const before = fingerprintRules(tables, hasLegacyPorts(tables));
    const ledger = readLedger();
    const comparison = new PortComparison(host);
    removeDeadPorts(host, comparison);
    const steps: (() => void)[] = [];
    for (const damaged of comparison.damaged) steps.push(() => restorePorts(host, damaged.publication));
    if (ledger !== before || steps.length > 0) steps.push(() => restoreGuards(host, comparison.live));
    runAll(steps);
    // An ADD without masquerade never reads those rules, but its pod may have been given the address in a stale one.
    if (ledger !== before) removeStaleMasquerade(tables, new AddressHolders(host.routes, host.knownOwner));
    if (fingerprintRules(tables, hasLegacyPorts(tables)) !== before) continue;
    if (before !== ledger) noteHealed(before);
    return;
  }
}

/** Whether the rules may have been flushed or reloaded since their last healing. Most nodes only read the ledger. */
function mayHaveChanged(tables: HostTables, suspectsLegacy: boolean): boolean {
  const ledger = readLedger();
  if (ledger === NO_RULES) return false;
  if (ledger === UNKNOWN_RULES || (suspectsLegacy && mentionsLegacy(ledger))) return true;
  return ledger !== fingerprintRules(tables, mentionsLegacy(ledger));
}

/**
 * Heals the host ports if the rules may have changed. Every ADD calls it, since a reloaded ruleset may lead a deleted
 * pod's port to the new pod. `suspectsLegacy` forces that if iptables-legacy has had host ports. A failure only warns.
 */
export function healIfChanged(tables: HostTables, suspectsLegacy: boolean, openHost: () => PortHost): void {
  bestEffort("put the host ports of other pods right", () => {
    if (mayHaveChanged(tables, suspectsLegacy)) healHostPorts(openHost());
  });
}
