// Lists the kinds of resource that a pod can have on the host besides its link, leases and records. DEL, reclaim and GC
// all remove a kind that is added here.
import { type Attachment, attachmentTag } from "../cni/attachment.ts";
import { runAll } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import { linkByIndex, linkByName } from "../netlink/route/link.ts";
import { hasRecordFile } from "../rules/host-ports/records.ts";
import type { MasqueradeJump } from "../rules/masquerade/iptables.ts";
import { disableMasquerade, sweepMasquerade } from "../rules/masquerade/nftables.ts";
import { sweepUpstreamMasquerade } from "../rules/masquerade/upstream-nftables.ts";
import type { OwnerFilter } from "../rules/owner-filter.ts";
import { removeSpoofChecks } from "../rules/spoof-check.ts";
import { masqueradeChainOf } from "../rules/upstream-names.ts";
import { ADMISSIONS } from "./admission/records.ts";
import { removeAdmissions } from "./admission/withdraw.ts";
import type { HostNetwork } from "./host-network.ts";
import { migrateOldPorts } from "./host-ports/migrate.ts";
import { restorePorts, wantedPorts } from "./host-ports/publish.ts";
import { findPortsOf, type SparedTest, withdrawPorts } from "./host-ports/withdraw.ts";
import { sweepIptablesMasquerade } from "./masquerade.ts";
import { mayHaveIfb, removeIfbs } from "./shaping/ifb.ts";
import { removeTunings, TUNINGS } from "./tuning/records.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, SPOOF_CHECK, type VethAlias } from "./veths/alias.ts";
import { lazyInventory, type VethInventory } from "./veths/inventory.ts";
import { mayHavePodRecord } from "./veths/pod-records.ts";

/**
 * Why a pod is torn down. With "unlisted" (GC's list leaves it out) and "dead" (it is proven gone), no runtime will
 * call the other plugins of the chain, so what they made is ours to remove too.
 */
export type TeardownReason = "failed ADD" | "DEL" | "unlisted" | "dead";

/** What a kind is asked to remove. The owners' links are gone by then, and no lock is held. */
interface Removal {
  readonly reason: TeardownReason;
  readonly filter: OwnerFilter;
  /** The addresses that the owners are known to have had. */
  readonly addresses: readonly Address[];
  /** Whether to search iptables-legacy for masquerade, which runs a program. */
  readonly mayHaveIptablesMasquerade: boolean;
}

export interface ResourceKind {
  /** Whether a later plugin of the chain makes the resource. A failed ADD leaves that alone: it is an earlier pod's. */
  readonly isChained: boolean;
  /**
   * Removes the resource of a veth that has our alias, before the link is deleted. Its cost must not grow with the
   * number of pods. Returns false if `remove` must run too.
   */
  readonly tryFastRemove: (host: HostNetwork, owner: Attachment, alias: VethAlias) => boolean;
  /** Searches for everything of this kind that the filter selects, and removes it. It can be repeated. */
  readonly remove: (host: HostNetwork, removal: Removal) => void;
}

/**
 * Lists the owners of the veths that have this address now. Upstream's veths have no alias, so a sole holder's owner is
 * read from the lease. An owner that stays unknown has an empty container id, and may be anyone.
 */
function ownersOfHolders(host: HostNetwork, inventory: VethInventory, address: Address): Attachment[] {
  const anyone: Attachment = { network: host.conf.name, containerId: "", ifName: "" };
  if (!inventory.isComplete) return [anyone];
  const holders = inventory.holdersOf(address);
  const lease = holders.length === 1 ? host.files?.read(address) : undefined;
  return holders.map((port) => port.alias?.owner ?? lease?.owner ?? anyone);
}

function removeIptablesMasquerade(host: HostNetwork, removal: Removal): void {
  const inventory = lazyInventory(host.socket, host.newVethIndex);
  // A jump stays if another interface of the container may be using its address. GC's list would name that interface.
  const isSpared = ({ source, chain }: MasqueradeJump): boolean =>
    !removal.filter.isAllBut &&
    source.hostBits() === 0 &&
    !removal.addresses.some((known) => known.equals(source.address)) &&
    ownersOfHolders(host, inventory(), source.address).some(
      (user) => user.containerId === "" || masqueradeChainOf(user.network, user.containerId) === chain,
    );
  sweepIptablesMasquerade(host.tables, removal.filter, removal.mayHaveIptablesMasquerade, isSpared);
}

function removeHostPorts(host: HostNetwork, { reason, filter, addresses }: Removal): void {
  const inventory = lazyInventory(host.socket, host.newVethIndex);
  const portHost = host.portHost();
  // The rules name only the container. A port stays if the container still has its address, on another interface or
  // because it has been added again. It also stays if the holder is unknown, unless the address is being freed.
  const isSpared: SparedTest = (ports, target) =>
    !filter.isAllBut &&
    ownersOfHolders(host, inventory(), target).some((holder) =>
      holder.containerId === "" ? !addresses.some((known) => known.equals(target)) : ports.isOf(holder),
    );
  migrateOldPorts(portHost);
  withdrawPorts(portHost, {
    filter,
    // On DEL, portmap has been called with the mappings, and has searched iptables-legacy itself.
    mayBeInLegacy: reason !== "DEL",
    isSpared,
    isAddedAgain: (vethIndex) => host.isLive(linkByIndex(host.socket, vethIndex)),
  });
  if (filter.isAllBut) return;
  // A new ADD may have overtaken us, and found the rules as it wanted them just before we removed them.
  for (const owner of filter.owners) {
    const wanted = wantedPorts(portHost, owner);
    if (wanted !== undefined) restorePorts(portHost, wanted);
  }
}

export function resourceKinds(): ResourceKind[] {
  return [
    {
      isChained: false,
      // A missing element needs the search: an ADD that restores a flushed ruleset adds it while the link exists.
      tryFastRemove: (host, owner, alias) =>
        !alias.rules.includes(NFT_MASQUERADE) || disableMasquerade(host.nft, owner, alias.addresses),
      remove: (host, { filter }) => sweepMasquerade(host.nft, filter),
    },
    {
      isChained: false,
      tryFastRemove: (_host, _owner, _alias) => true,
      remove: (host, { filter }) => sweepUpstreamMasquerade(host.nft, filter),
    },
    {
      isChained: false,
      // The rules go after the link, or an ADD that heals the table could put them back.
      tryFastRemove: (host, _owner, alias) => {
        if (!alias.rules.includes(IPTABLES_MASQUERADE)) return true;
        host.nft.openEarly();
        return false;
      },
      remove: removeIptablesMasquerade,
    },
    {
      isChained: false,
      tryFastRemove: (_host, _owner, alias) => !alias.rules.includes(SPOOF_CHECK),
      // Spoof checks name no network, so they can be removed only for named owners.
      remove: (host, { filter }) => {
        const isLive = (name: string): boolean => name !== "" && host.isLive(linkByName(host.socket, name));
        if (!filter.isAllBut) removeSpoofChecks(host.nft, filter.owners, isLive);
      },
    },
    {
      isChained: true,
      // portmap's DEL has usually removed the ports, but upstream's does nothing if it is sent no mappings.
      tryFastRemove: (host, owner, _alias) =>
        !hasRecordFile(attachmentTag(owner)) && findPortsOf(host.tables, [owner], false).length === 0,
      remove: removeHostPorts,
    },
    {
      isChained: true,
      // bandwidth's DEL has usually removed the ifb, unless the conflist has lost that plugin since the ADD.
      tryFastRemove: (host, owner, _alias) => !mayHaveIfb(host.socket, owner),
      remove: (host, { filter }) => removeIfbs(host.socket, filter),
    },
    {
      isChained: true,
      tryFastRemove: (_host, owner, alias) => !mayHavePodRecord(ADMISSIONS, owner, alias),
      remove: (host, { filter, addresses }) => removeAdmissions(host.tables, host.socket, filter, addresses),
    },
    {
      isChained: true,
      tryFastRemove: (_host, owner, alias) => !mayHavePodRecord(TUNINGS, owner, alias),
      remove: (host, { filter }) => removeTunings(host.socket, filter),
    },
  ];
}

/** Removes every kind even if one fails, and then throws the first failure. */
export function removeResources(host: HostNetwork, kinds: readonly ResourceKind[], removal: Removal): void {
  const steps: (() => void)[] = [];
  for (const kind of kinds) steps.push(() => kind.remove(host, removal));
  runAll(steps);
}
