// The part of the node that is the masquerade of single pods. flanneld's rules for the whole network are not ours.
import { ensureMasquerade, hasFullMasquerade, masqueradedPods } from "../../attachments/masquerade.ts";
import { findStaleMasquerade, iptablesNatTables, removeStaleMasquerade } from "../../attachments/stale-masquerade.ts";
import { AddressHolders, noKnownOwners } from "../../attachments/veths/address-holders.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE } from "../../attachments/veths/alias.ts";
import { VethInventory } from "../../attachments/veths/inventory.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { Address } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { Netlink } from "../../netlink/socket.ts";
import {
  listMasqueradeEntries,
  type MasqueradeEntry,
  removeMasqueradeElement,
} from "../../rules/masquerade/nftables.ts";
import { staleMasqueradeEntries } from "../../rules/masquerade/restore.ts";
import { hasUpstreamNftMasquerade } from "../../rules/masquerade/upstream-nftables.ts";
import { masqueradeChainOf } from "../../rules/upstream-names.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { hasLegacyTable } from "../../rules/writer/programs.ts";
import type { RuleTable } from "../../rules/writer/rule-table.ts";
import { Drift, type Drifts, removing, restoring } from "../findings/drift.ts";
import type { Remedy } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describePod, type Pod } from "../spec/pods.ts";
import { networkStep, remedyUnlessMendable, whileAlive } from "./mending.ts";

export const UNMASQUERADED = "nothing masquerades pod traffic, so the outside cannot answer it";

/** Upstream's releases differ in the rules that they write, so any jump to a chain that has rules counts. Not seeing is no proof. */
function mayHaveUpstreamRules(tables: HostTables, owner: Attachment, address: Address): boolean {
  const family = address.family;
  if (hasLegacyTable(family, "nat") && !tables.canReadLegacy(family, "nat")) return true;
  const chain = masqueradeChainOf(owner.network, owner.containerId);
  const isIn = (table: RuleTable): boolean =>
    table.jumps("POSTROUTING", chain).length > 0 && table.rules(chain).length > 0;
  return iptablesNatTables(tables, family).some((table) => isIn(table)) || hasUpstreamNftMasquerade(tables.nft, owner);
}

function isLost(spec: NetworkSpec, tables: HostTables, pod: Pod, owner: Attachment): boolean {
  const alias = pod.port.alias;
  if (alias !== undefined) return !pod.addresses.every((address) => hasFullMasquerade(tables, owner, alias, address));
  if (pod.port.isOurs || (spec.configOf(pod)?.masquerade ?? "none") === "none") return false;
  return !pod.addresses.every(({ address }) => mayHaveUpstreamRules(tables, owner, address));
}

export function lostMasqueradeDrift(pod: Pod, remedy: Remedy | undefined): Drift {
  const evidence = `the plugin should masquerade ${describePod(pod)}, but has no rule for it`;
  return new Drift("firewall", "no-masquerade", UNMASQUERADED, evidence, remedy).in(pod);
}

function comparePod(spec: NetworkSpec, tables: HostTables, pod: Pod, owner: Attachment): Drift | undefined {
  if (!isLost(spec, tables, pod, owner)) return undefined;
  const drift = lostMasqueradeDrift(pod, remedyUnlessMendable(spec, pod));
  if (!spec.mayMend(pod)) return drift;
  // Upstream's pods get rules in iptables, which its DEL removes as well as ours.
  const rules = [pod.port.alias?.rules.includes(NFT_MASQUERADE) === true ? NFT_MASQUERADE : IPTABLES_MASQUERADE];
  const step = whileAlive(spec, pod, owner, (host) => {
    ensureMasquerade(host, owner, { rules, addresses: pod.addresses, listsAddresses: true, owner });
  });
  return drift.mendedBy(restoring("masquerade", `of ${describePod(pod)}`, "missing", step));
}

/** Reads the entries before the veths, since a pod gets its veth before its entry. */
function staleEntries(nft: Nftables, routes: Netlink): MasqueradeEntry[] {
  const entries = listMasqueradeEntries(nft);
  return entries.length === 0 ? [] : staleMasqueradeEntries(entries, masqueradedPods(new VethInventory(routes, 0)));
}

/** Finds the masquerade of deleted pods, in all networks. Loading a saved ruleset can bring it back. */
function compareStale(spec: NetworkSpec, { socket, tables }: Snapshot, drifts: Drifts): void {
  const step = networkStep(spec, (host) => {
    removeStaleMasquerade(host.tables, new AddressHolders(host.socket, noKnownOwners()));
    for (const { table, set, key, tag } of staleEntries(host.nft, host.socket))
      removeMasqueradeElement(host.nft, table, set, key, tag);
  });
  const add = (address: string, containerId: string): void => {
    const summary = "pods that are gone still have masquerade rules";
    const drift = new Drift(
      "firewall",
      "stale-masquerade",
      summary,
      `a rule masquerades ${address}`,
      undefined,
    ).asWarning();
    drifts.add(
      drift
        .about(address)
        .of(containerId)
        .mendedBy(removing("masquerade", `of ${address}`, step)),
    );
  };
  for (const { jumps } of findStaleMasquerade(tables, new AddressHolders(socket, noKnownOwners()))) {
    for (const jump of jumps) add(jump.source.address.text, jump.containerId);
  }
  for (const entry of staleEntries(tables.nft, socket)) {
    // An entry does not name its container. But a DEL that is under way removes the lease last.
    const address = new Address(entry.key);
    add(address.text, spec.leases().find(({ lease }) => lease.address.equals(address))?.lease.owner.containerId ?? "");
  }
}

export function compareMasquerade(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (spec.isPrimary) compareStale(spec, snapshot, drifts);
  for (const pod of spec.pods) {
    const owner = pod.owner;
    if (owner !== undefined) drifts.add(comparePod(spec, snapshot.tables, pod, owner));
  }
}
