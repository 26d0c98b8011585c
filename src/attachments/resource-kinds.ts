// Everything that a pod can have on the host besides its link, leases and records. teardown.ts goes through this list,
// so a kind that is added here is removed by DEL, reclaim and GC alike.
import type { Attachment } from "../cni/attachment.ts";
import { runAll } from "../cni/steps.ts";
import type { Address } from "../ip/address.ts";
import { type Link, linkByIndex, linkByName } from "../netlink/route/link.ts";
import { removalOf, removeHostPorts } from "../rules/host-ports/remove.ts";
import { removeUpstreamHostPorts, type UpstreamHostPort } from "../rules/host-ports/upstream.ts";
import { sweepIptablesMasquerade } from "../rules/masquerade/iptables.ts";
import { disableMasquerade, sweepMasquerade } from "../rules/masquerade/nftables.ts";
import { sweepUpstreamMasquerade } from "../rules/masquerade/upstream-nftables.ts";
import { onlyOwners, type OwnerFilter } from "../rules/owner-filter.ts";
import { removeSpoofChecks } from "../rules/spoof-check.ts";
import type { HostNetwork } from "./host-network.ts";
import { mayHaveIfb, removeIfbs } from "./ifb.ts";
import { PeerReader } from "./peer-addresses.ts";
import { IPTABLES_MASQUERADE, NFT_MASQUERADE, SPOOF_CHECK, type VethAlias } from "./veth-alias.ts";
import { lazyInventory, type VethInventory } from "./veth-inventory.ts";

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
    settleByAlias: (_host, _owner, alias) => !alias.rules.includes(IPTABLES_MASQUERADE),
    remove: (host, removal) => {
      const inventory = lazyInventory(host.socket, host.newVethIndex);
      const usersOf = (address: Address): Attachment[] =>
        removal.addresses.some((known) => known.equals(address)) ? [] : ownersOfHolders(host, inventory(), address);
      sweepIptablesMasquerade(host.nft, removal.filter, removal.mayHaveIptablesMasquerade, usersOf);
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
    // portmap's own DEL has usually been here. It has not if someone has put upstream's portmap in its place.
    settleByAlias: (host, owner, _alias) => {
      removeHostPorts(host.nft, host.socket, removalOf(onlyOwners(owner.network, [owner]), false));
      return true;
    },
    remove: (host, { occasion, filter, addresses }) => {
      removeHostPorts(host.nft, host.socket, {
        filter,
        // A repeated DEL has no address to free, and is spared the search.
        searchesKernel: occasion !== "DEL" || addresses.length > 0,
        isAddedAgain: (veth) => isLive(host, linkByIndex(host.socket, veth.index)),
      });
    },
  };
}

function upstreamHostPorts(): ResourceKind {
  return {
    isChained: true,
    settleByAlias: (_host, _owner, _alias) => true,
    remove: (host, removal) => {
      const inventory = lazyInventory(host.socket, host.newVethIndex);
      // The rules name only the container. A port stays if the container still has its address, on another interface or
      // because it has been added again. It also stays if the holder cannot be told, unless the address is being freed.
      const isSpared = ({ forward, containerId }: UpstreamHostPort): boolean => {
        if (removal.filter.isAllBut) return false;
        const isFreed = removal.addresses.some((known) => known.equals(forward.target));
        return ownersOfHolders(host, inventory(), forward.target).some((holder) =>
          holder.containerId === "" || containerId === undefined ? !isFreed : holder.containerId === containerId,
        );
      };
      // On DEL, portmap has been called with the mappings, and has looked into iptables-legacy itself.
      removeUpstreamHostPorts(host.nft, removal.filter, removal.occasion !== "DEL", isSpared);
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
    upstreamHostPorts(),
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
