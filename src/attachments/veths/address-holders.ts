// Tells whether a rule's container still has the rule's address. A rule outlives its pod when no DEL comes, and a saved
// ruleset can bring it back. Only the kernel is asked, so this also works for other runtimes' and plugins' pods.
import type { Attachment } from "../../cni/attachment.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { type HostVeth, lazyInventory, type VethInventory } from "./inventory.ts";

/** Names the container that has an address, where the caller knows more than the veths' aliases do. */
export type KnownOwners = (address: Address) => Attachment | undefined;

export class AddressHolders {
  readonly #routes: Netlink;
  readonly #knownOwner: KnownOwners;
  /** The inventory is taken on first use, and so after the rules were read: a pod gets its veth before its rules. */
  readonly inventory: () => VethInventory;

  constructor(routes: Netlink, knownOwner: KnownOwners) {
    this.#routes = routes;
    this.#knownOwner = knownOwner;
    this.inventory = lazyInventory(routes);
  }

  /**
   * Whether a pod could have the address although no veth shows it, as a virtual machine or a macvlan pod does. Such a
   * pod is behind the link that the address is routed to, or behind a veth whose bridge was deleted.
   */
  #mayBeHidden(address: Address): boolean {
    const inventory = this.inventory();
    const hides = (port: HostVeth): boolean => !port.isOurs && port.addresses.length === 0;
    const route = routeTo(this.#routes, address);
    const link = route.gateway === undefined ? linkByIndex(this.#routes, route.linkIndex) : undefined;
    if (link === undefined) return inventory.detachedPorts().some((port) => hides(port));
    return link.kind !== "bridge" || inventory.foreignPortsOn(link.name).some((port) => hides(port));
  }

  /** Whether it is proven that no container for which `isOwner` holds has the address. */
  isGone(address: Address, isOwner: (owner: Attachment) => boolean): boolean {
    const known = this.#knownOwner(address);
    if (known !== undefined) return !isOwner(known);
    const inventory = this.inventory();
    const holders = inventory.holdersOf(address);
    const isAnothers = (port: HostVeth): boolean => {
      const owner = port.alias?.owner;
      return owner !== undefined && !isOwner(owner);
    };
    if (!inventory.isComplete || !holders.every((port) => isAnothers(port))) return false;
    return holders.length > 0 || !this.#mayBeHidden(address);
  }
}

export function onlyKnownOwner(owner: Attachment, addresses: readonly Prefix[]): KnownOwners {
  return (address) => (addresses.some((own) => own.address.equals(address)) ? owner : undefined);
}

export function noKnownOwners(): KnownOwners {
  return (_address) => undefined;
}
