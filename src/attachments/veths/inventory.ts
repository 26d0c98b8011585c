// Lists every veth and bridge port on the host. That costs time for each pod, so it is done only when files cannot be
// trusted, or something is in the way.
import type { Attachment } from "../../cni/attachment.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { AddressesInUse, ForeignPort, HeldAddress } from "../../ipam/store/addresses-in-use.ts";
import { type Link, linkByIndex, listLinks } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { parseAlias, type VethAlias } from "./alias.ts";
import { findVethOf, isOurVeth, isVethOf, vethMac } from "./identity.ts";
import { isFromBeforeRestart, isSharedWithAnotherHost } from "./other-hosts.ts";
import { isLiveVeth, PeerReader } from "./peer-addresses.ts";

export interface HostVeth {
  readonly link: Link;
  readonly isOurs: boolean;
  readonly alias: VethAlias | undefined;
  /** The addresses that the veth's peer has now. */
  readonly addresses: readonly Prefix[];
}

/** Lists the peer's addresses and the alias's, which the pod may not have yet or may have moved into a guest. */
export function addressesHeldBy(port: HostVeth): Address[] {
  return [...(port.alias?.addresses ?? []), ...port.addresses].map((prefix) => prefix.address);
}

/**
 * Whether the link is the recorded veth with a changed name and MAC. An index that another pod of ours has reused is
 * not.
 */
function isRecordedVeth(link: Link, recordedIndex: number): boolean {
  return link.index === recordedIndex && link.kind === "veth" && !isOurVeth(link);
}

/** Whether the alias could be the owner's. This cheap test rules out most ports. */
function mayNameOwner(alias: VethAlias | undefined, owner: Attachment): boolean {
  return alias !== undefined && (alias.owner?.containerId ?? owner.containerId) === owner.containerId;
}

export class VethInventory {
  readonly links: readonly Link[];
  /** The veths and bridge ports, except veths whose namespace is being destroyed. */
  readonly ports: HostVeth[] = [];
  /** False if the list of links kept changing, or if we were not allowed to look behind a bridge's port. */
  readonly isComplete: boolean;
  readonly #socket: Netlink;
  readonly #ignoredIndex: number;

  /** `ignoredIndex` is the veth of the ADD under way in this process, or 0. */
  constructor(host: Netlink, ignoredIndex: number) {
    const list = listLinks(host);
    const peers = new PeerReader(host);
    this.links = list.links;
    this.#socket = host;
    this.#ignoredIndex = ignoredIndex;
    let isComplete = list.isConsistent;
    for (const link of list.links) {
      if (link.index === ignoredIndex) continue;
      if (link.kind === "veth") {
        const { addresses, isDying, isForbidden } = peers.read(link);
        if (isForbidden && link.master !== 0 && !isOurVeth(link)) isComplete = false;
        if (!isDying) this.ports.push({ link, isOurs: isOurVeth(link), alias: parseAlias(link.alias), addresses });
      } else if (link.master !== 0) {
        this.ports.push({ link, isOurs: false, alias: undefined, addresses: [] });
      }
    }
    this.isComplete = isComplete;
  }

  #isVethGone(owner: Attachment, recordedIndex: number): boolean {
    if (isLiveVeth(this.#socket, findVethOf(this.#socket, owner), this.#ignoredIndex)) return false;
    const link = linkByIndex(this.#socket, recordedIndex);
    const isOwners =
      link !== undefined && (isRecordedVeth(link, recordedIndex) || isVethOf(link, owner, vethMac(owner)));
    return !(isOwners && isLiveVeth(this.#socket, link, this.#ignoredIndex));
  }

  #isVlanGateway(link: Link, bridge: string): boolean {
    if (link.kind !== "veth" || link.peerNamespace !== undefined) return false;
    return this.links.some((peer) => peer.index === link.peerIndex && peer.name.startsWith(`${bridge}.`));
  }

  /** Lists the bridge's ports, except those of its VLAN gateways. */
  portsOf(bridge: string): HostVeth[] {
    const index = this.links.find((link) => link.name === bridge)?.index ?? -1;
    return this.ports.filter((port) => port.link.master === index && !this.#isVlanGateway(port.link, bridge));
  }

  /** Lists the veths that have no master. Pods keep their addresses when their bridge is deleted. */
  detachedPorts(): HostVeth[] {
    return this.ports.filter((port) => port.link.master === 0 && port.link.name.startsWith("veth"));
  }

  /** Lists the ports that may lead to a pod that upstream attached to this bridge. */
  foreignPortsOn(bridge: string): HostVeth[] {
    return [...this.portsOf(bridge), ...this.detachedPorts()].filter((port) => !port.isOurs);
  }

  holdersOf(address: Address): HostVeth[] {
    return this.ports.filter((port) => addressesHeldBy(port).some((held) => held.equals(address)));
  }

  vethOf(owner: Attachment, recordedIndex: number): HostVeth | undefined {
    const mac = vethMac(owner);
    return this.ports.find(
      ({ link, alias }) =>
        isRecordedVeth(link, recordedIndex) ||
        ((link.mac === mac || mayNameOwner(alias, owner)) && isVethOf(link, owner, mac)),
    );
  }

  addressesInUse(bridge: string): AddressesInUse {
    const held: HeldAddress[] = [];
    for (const { alias, addresses } of this.ports) {
      const given: readonly Prefix[] = alias?.addresses ?? [];
      for (const { address } of given) held.push({ address, owner: alias?.owner });
      for (const { address } of addresses) {
        if (!given.some((prefix) => prefix.address.equals(address))) held.push({ address, owner: undefined });
      }
    }
    const foreignPorts = this.foreignPortsOn(bridge).map((port): ForeignPort => ({ addresses: addressesHeldBy(port) }));
    const hasBridge = this.links.some((link) => link.name === bridge && link.kind === "bridge");
    return {
      isComplete: this.isComplete,
      held,
      foreignPorts,
      hasVeth: (owner, recordedIndex) => this.vethOf(owner, recordedIndex) !== undefined,
      isVethGone: (owner, recordedIndex) => this.#isVethGone(owner, recordedIndex),
      hasBridge,
      isSharedWithAnotherHost: (leaseDirectory) => isSharedWithAnotherHost(leaseDirectory, bridge),
      isFromBeforeRestart: (namespace, hostName) => hasBridge && isFromBeforeRestart(namespace, hostName, bridge),
    };
  }
}

/** Returns a function that takes the inventory on its first call, and keeps it. */
export function lazyInventory(host: Netlink, ignoredIndex: number = 0): () => VethInventory {
  let inventory: VethInventory | undefined;
  return () => {
    const result = inventory ?? new VethInventory(host, ignoredIndex);
    inventory = result;
    return result;
  };
}
