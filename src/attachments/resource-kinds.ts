// Everything that a pod can have on the host besides its link, leases and records. teardown.ts goes through this list,
// so a kind that is added here is removed by DEL, reclaim and GC alike.
import { type Attachment, attachmentTag } from "../cni/attachment.ts";
import { runAll } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import { type Link, linkByIndex, linkByName } from "../netlink/route/link.ts";
import { hasRecordFile } from "../rules/host-ports/records.ts";
import type { MasqueradeJump } from "../rules/masquerade/iptables.ts";
import { disableMasquerade, sweepMasquerade } from "../rules/masquerade/nftables.ts";
import { sweepUpstreamMasquerade } from "../rules/masquerade/upstream-nftables.ts";
import type { OwnerFilter } from "../rules/owner-filter.ts";
import { removeSpoofChecks } from "../rules/spoof-check.ts";
import { masqueradeChainOf } from "../rules/upstream-names.ts";
import type { HostNetwork } from "./host-network.ts";
import { migrateOldPorts } from "./host-ports/migrate.ts";
import { restorePorts, wantedNow } from "./host-ports/publish.ts";
import { findEverywhere, type SparedPorts, withdrawPorts } from "./host-ports/withdraw.ts";
import { mayHaveIfb, removeIfbs } from "./shaping/ifb.ts";
import { sweepIptablesMasquerade } from "./masquerade.ts";
import { PeerReader } from "./veths/peer-addresses.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, SPOOF_CHECK, type VethAlias } from "./veths/alias.ts";
import { lazyInventory, type VethInventory } from "./veths/inventory.ts";

/**
 * Why a pod is torn down. With "unlisted" (GC's list leaves it out) and "dead" (it is proven gone), no runtime will
 * call the other plugins of the chain, so what they made is ours to remove too.
 */
export type Occasion = "failed ADD" | "DEL" | "unlisted" | "dead";

/** What a kind is asked to remove. The owners' links are gone by then, and no lock is held. */
export interface Removal {
  readonly occasion: Occasion;
  readonly filter: OwnerFilter;
  /** Addresses that are known to have been the owners'. */
  readonly addresses: readonly Address[];
  /** Only the iptables program can look into iptables-legacy, so it is asked about masquerade only with a reason. */
  readonly mayHaveIptablesMasquerade: boolean;
}

export interface ResourceKind {
  /** Whether a later plugin of the chain makes it. A failed ADD leaves such kinds alone: they are an earlier pod's. */
  readonly isChained: boolean;
  /**
   * The quick way, for a veth with our alias. It is called before the link is deleted, and its cost must not grow with
   * the number of pods. It returns true if the owner has nothing of this kind, or nothing any more.
   */
  readonly settleByAlias: (host: HostNetwork, owner: Attachment, alias: VethAlias) => boolean;
  /** Searches for everything of this kind that the filter selects, and removes it. It can be repeated. */
  readonly remove: (host: HostNetwork, removal: Removal) => void;
}

function nftablesMasquerade(): ResourceKind {
  return {
    isChained: false,
    // If an element is missing, an ADD that restores a flushed ruleset may still add it, as long as it sees the link.
    settleByAlias: (host, owner, alias) =>
      !alias.rules.includes(NFT_MASQUERADE) || disableMasquerade(host.nft, owner, alias.addresses),
    remove: (host, removal) => {
      sweepMasquerade(host.nft, removal.filter);
    },
  };
}

function upstreamNftablesMasquerade(): ResourceKind {
  return {
    isChained: false,
    settleByAlias: (_host, _owner, _alias) => true,
    remove: (host, removal) => {
      sweepUpstreamMasquerade(host.nft, removal.filter);
    },
  };
}

/**
 * The owners of the veths that have this address now. Upstream's veths have no alias, so for a single one the lease
 * tells. Where nothing tells, the list holds an owner with an empty container id, which stands for anyone.
 */
function ownersOfHolders(host: HostNetwork, inventory: VethInventory, address: Address): Attachment[] {
  const anyone: Attachment = { network: host.conf.name, containerId: "", ifName: "" };
  if (!inventory.isComplete) return [anyone];
  const holders = inventory.holdersOf(address);
  const lease = holders.length === 1 ? host.files?.read(address) : undefined;
  return holders.map((port) => port.alias?.owner ?? lease?.owner ?? anyone);
}

function iptablesMasquerade(): ResourceKind {
  return {
    isChained: false,
    // The rules go after the link, or an ADD that heals the table could put them back.
    settleByAlias: (host, _owner, alias) => {
      if (!alias.rules.includes(IPTABLES_MASQUERADE)) return true;
      host.nft.openEarly();
      return false;
    },
    remove: (host, removal) => {
      const inventory = lazyInventory(host.socket, host.newVethIndex);
      // A jump stays if another interface of the same container may be using its address. GC's list would name it.
      const isSpared = ({ source, chain }: MasqueradeJump): boolean =>
        !removal.filter.isAllBut &&
        source.hostBits() === 0 &&
        !removal.addresses.some((known) => known.equals(source.address)) &&
        ownersOfHolders(host, inventory(), source.address).some(
          (user) => user.containerId === "" || masqueradeChainOf(user.network, user.containerId) === chain,
        );
      sweepIptablesMasquerade(host.tables, removal.filter, removal.mayHaveIptablesMasquerade, isSpared);
    },
  };
}

function isLive(host: HostNetwork, link: Link | undefined): boolean {
  return link !== undefined && link.index !== host.newVethIndex && !new PeerReader(host.socket).read(link).isDying;
}

function isLiveVeth(host: HostNetwork, name: string): boolean {
  return name !== "" && isLive(host, linkByName(host.socket, name));
}

function spoofCheck(): ResourceKind {
  return {
    isChained: false,
    settleByAlias: (_host, _owner, alias) => !alias.rules.includes(SPOOF_CHECK),
    // These rules name no network, so they can be removed only for owners that are named.
    remove: (host, { filter }) => {
      if (!filter.isAllBut) removeSpoofChecks(host.nft, filter.owners, (name) => isLiveVeth(host, name));
    },
  };
}

function ifbDevice(): ResourceKind {
  return {
    isChained: true,
    // bandwidth's own DEL has usually removed it by now, but not if the conflist has lost that plugin since the ADD.
    settleByAlias: (host, owner, _alias) => !mayHaveIfb(host.socket, owner),
    remove: (host, removal) => {
      removeIfbs(host.socket, removal.filter);
    },
  };
}

function hostPorts(): ResourceKind {
  return {
    isChained: true,
    // portmap's own DEL has usually been here. But upstream's removes nothing if the runtime sends it no mappings.
    settleByAlias: (host, owner, _alias) =>
      !hasRecordFile(attachmentTag(owner)) && findEverywhere(host.tables, [owner], false).length === 0,
    remove: (host, { occasion, filter, addresses }) => {
      const inventory = lazyInventory(host.socket, host.newVethIndex);
      // The rules name only the container. A port stays if the container still has its address, on another interface or
      // because it has been added again. It also stays if the holder cannot be told, unless the address is being freed.
      const isSpared: SparedPorts = (ports, target) =>
        !filter.isAllBut &&
        ownersOfHolders(host, inventory(), target).some((holder) =>
          holder.containerId === "" ? !addresses.some((known) => known.equals(target)) : ports.isOf(holder),
        );
      migrateOldPorts(host.portHost());
      withdrawPorts(host.portHost(), {
        filter,
        // On DEL, portmap has been called with the mappings, and has looked into iptables-legacy itself.
        mayBeInLegacy: occasion !== "DEL",
        isSpared,
        isAddedAgain: (vethIndex) => isLive(host, linkByIndex(host.socket, vethIndex)),
      });
      if (filter.isAllBut) return;
      // A new ADD may have overtaken us, and found the rules as it wanted them just before we removed them.
      for (const owner of filter.owners) {
        const wanted = wantedNow(host.portHost(), owner);
        if (wanted !== undefined) restorePorts(host.portHost(), wanted);
      }
    },
  };
}

export function resourceKinds(): ResourceKind[] {
  return [
    nftablesMasquerade(),
    upstreamNftablesMasquerade(),
    iptablesMasquerade(),
    spoofCheck(),
    hostPorts(),
    ifbDevice(),
  ];
}

/** Goes on after a kind has failed, and then throws the first failure. */
export function removeResources(host: HostNetwork, kinds: readonly ResourceKind[], removal: Removal): void {
  const steps: (() => void)[] = [];
  for (const kind of kinds) {
    steps.push(() => {
      kind.remove(host, removal);
    });
  }
  runAll(steps);
}
